//! The table of formats. To add one, write its file and give it a line in [`TABLE`].

mod champsim;
mod detect;
mod dinero;
mod dram;
mod drmemtrace;
mod gem5;
mod lackey;
mod merge;
mod pinatrace;
mod radix;
mod raw;
mod rw;
mod spike;

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

pub(crate) use self::detect::{Found, detect};
pub(crate) use self::drmemtrace::starts_drmemtrace;
pub(crate) use self::merge::merge;
use crate::decode::{Binary, Syntax};

/// How the records of a format are laid out.
#[derive(Clone, Copy)]
pub(crate) enum Layout {
    Raw,
    Packed,
    Text(&'static Syntax),
    Binary(&'static Binary),
}

/// Lines with one name are a tool's dialects, told apart by content. Where two fit alike, the earlier wins.
const TABLE: &[(Format, Layout)] = &[
    (Format::RAW, Layout::Raw),
    (Format::PACKED, Layout::Packed),
    (Format("lackey"), Layout::Text(&lackey::SYNTAX)),
    (Format("pinatrace"), Layout::Text(&pinatrace::SYNTAX)),
    (Format("rw"), Layout::Text(&rw::SYNTAX)),
    (Format("dinero"), Layout::Text(&dinero::TRADITIONAL)),
    (Format("dinero"), Layout::Text(&dinero::EXTENDED)),
    (Format("dramsim3"), Layout::Text(&dram::DRAMSIM3)),
    (Format("ramulator"), Layout::Text(&dram::RAMULATOR_MEMORY)),
    (Format("ramulator"), Layout::Text(&dram::RAMULATOR_LOAD_STORE)),
    (Format("ramulator"), Layout::Text(&dram::RAMULATOR_CPU)),
    (Format("spike"), Layout::Text(&spike::SYNTAX)),
    (Format::DRMEMTRACE, Layout::Binary(&drmemtrace::BINARY)),
    (Format("gem5"), Layout::Binary(&gem5::BINARY)),
    (Format("champsim"), Layout::Binary(&champsim::STANDARD)),
    (Format::CLOUDSUITE, Layout::Binary(&champsim::CLOUDSUITE)),
];

/// A trace format, known by its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Format(&'static str);

impl Format {
    /// The format that is replayed without decoding, and that the generators write.
    pub const RAW: Self = Self("raw");
    /// The format that a [`Writer`](crate::Writer) writes.
    pub const PACKED: Self = Self("packed");
    pub(crate) const DRMEMTRACE: Self = Self("drmemtrace");
    const CLOUDSUITE: Self = Self("cloudsuite");

    /// Every format.
    pub fn all() -> impl Iterator<Item = Self> {
        TABLE.chunk_by(|one, next| one.0 == next.0).map(|dialects| dialects[0].0)
    }

    /// The name, in lower case.
    pub fn name(self) -> &'static str {
        self.0
    }

    fn names() -> String {
        Self::all().map(Self::name).collect::<Vec<_>>().join(", ")
    }
}

impl fmt::Display for Format {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.0)
    }
}

impl FromStr for Format {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        Self::all()
            .find(|format| format.0.eq_ignore_ascii_case(name))
            .ok_or_else(|| format!("unknown format {name:?}; the formats are {}", Self::names()))
    }
}

impl Serialize for Format {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.0)
    }
}

impl<'de> Deserialize<'de> for Format {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}
