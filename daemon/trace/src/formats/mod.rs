//! The table of formats. To add one, write its file and give it a line in [`TABLE`].

mod champsim;
mod columns;
mod detect;
mod drmemtrace;
mod gem5;
mod lackey;
mod merge;
mod pinatrace;
mod radix;
mod raw;
mod spike;
#[cfg(test)]
mod tests;
mod text;
mod trial;

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

pub use self::columns::Columns;
use self::columns::{Known, known};
pub(crate) use self::detect::{Found, detect};
pub(crate) use self::drmemtrace::starts_drmemtrace;
pub(crate) use self::merge::merge;
use crate::decode::Binary;
use crate::decode::text::Syntax;

/// How the records of a format are laid out.
#[derive(Clone, Copy)]
enum Layout {
    Raw,
    Packed,
    /// Text with a syntax of its own.
    Text(fn() -> Arc<dyn Syntax>),
    /// Text in columns whose roles are fixed.
    Known(&'static Known),
    /// Text in columns whose roles are given or inferred.
    Columns,
    Binary(&'static Binary),
}

/// Lines with one name are a tool's dialects, told apart by content. Where two fit alike, the earlier wins.
const TABLE: &[(Format, Layout)] = &[
    (Format::RAW, Layout::Raw),
    (Format::PACKED, Layout::Packed),
    (Format::LACKEY, Layout::Text(|| Arc::new(lackey::Lackey))),
    (Format("pinatrace"), Layout::Text(|| Arc::new(pinatrace::Pinatrace))),
    (Format("rw"), Layout::Known(&known::RW)),
    (Format("dinero"), Layout::Known(&known::DINERO)),
    (Format("dinero"), Layout::Known(&known::DINERO_EXTENDED)),
    (Format("dramsim3"), Layout::Known(&known::DRAMSIM3)),
    (Format("ramulator"), Layout::Known(&known::RAMULATOR_MEMORY)),
    (Format("ramulator"), Layout::Known(&known::RAMULATOR_LOAD_STORE)),
    (Format("ramulator"), Layout::Known(&known::RAMULATOR_CPU)),
    (Format("ramulator"), Layout::Known(&known::RAMULATOR_UNFILTERED)),
    (Format::COLUMNS, Layout::Columns),
    (Format::SPIKE, Layout::Text(|| Arc::new(spike::Spike))),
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
    const LACKEY: Self = Self("lackey");
    const SPIKE: Self = Self("spike");
    pub(crate) const COLUMNS: Self = Self("columns");
    const CLOUDSUITE: Self = Self("cloudsuite");

    /// Every format.
    pub fn all() -> impl Iterator<Item = Self> {
        TABLE.chunk_by(|one, next| one.0 == next.0).map(|dialects| dialects[0].0)
    }

    /// The name, in lower case.
    pub fn name(self) -> &'static str {
        self.0
    }

    /// A line, a record or a log in this format, as a message puts it.
    pub(crate) fn describe(self, noun: &str) -> String {
        if self == Self::COLUMNS { noun.to_owned() } else { format!("{self} {noun}") }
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
