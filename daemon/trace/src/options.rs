//! How to read a trace.

#[cfg(feature = "clap")]
use clap::builder::{PossibleValuesParser, TypedValueParser};
use serde::{Deserialize, Serialize};

use crate::error::{Result, TraceError};
use crate::{Columns, Format, MAX_ACCESS_SIZE, MAX_BUFFER};

/// How to read a trace. The default finds everything out from the content.
///
/// Later releases may add fields, so end a literal with `..ReadOptions::default()`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[cfg_attr(feature = "clap", derive(clap::Args))]
#[cfg_attr(feature = "clap", command(next_help_heading = "Only for a trace: reading it", long_about = None))]
pub struct ReadOptions {
    /// The trace's format. By default its content tells.
    #[cfg_attr(feature = "clap", arg(long, ignore_case = true, value_parser = PossibleValuesParser::new(
        Format::all().map(Format::name)).try_map(|name| name.parse::<Format>())))]
    pub format: Option<Format>,

    /// The columns of a text trace, as in core,op,address: op, address, size, value, or any other name to pass one over.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[cfg_attr(feature = "clap", arg(long, value_name = "NAMES"))]
    pub columns: Option<Columns>,

    /// How [`Reader::open_in_place`](crate::Reader::open_in_place) fetches bytes. By default it maps a file, unless
    /// `buffer` is set, and reads anything else. The safe ways to open a trace always read.
    #[cfg_attr(feature = "clap", arg(long, value_name = "MODE", hide_possible_values = true))]
    #[cfg_attr(feature = "clap", arg(help = "mmap or read. By default a file is mapped, unless --buffer is given"))]
    pub input: Option<Input>,

    /// How much each read call asks for. The default is 256 KiB.
    #[cfg_attr(feature = "clap", arg(long, value_name = "SIZE", value_parser = parse_size))]
    pub buffer: Option<u64>,

    /// Drop instruction fetches instead of replaying them as loads.
    #[cfg_attr(feature = "clap", arg(long))]
    pub skip_fetches: bool,

    /// What stores write where the trace has no values: a mix of their position, or zero.
    #[cfg_attr(feature = "clap", arg(long, default_value = "mix", hide_possible_values = true))]
    pub values: Values,

    /// The size of an access where the trace gives none. The default is the format's convention, or else 8.
    #[cfg_attr(feature = "clap", arg(long, value_name = "BYTES", value_parser = parse_size))]
    pub size: Option<u64>,

    /// The base, 10 or 16, of addresses written without 0x. The default is the likelier, with a remark if unclear.
    #[cfg_attr(feature = "clap", arg(long, value_name = "BASE"))]
    pub radix: Option<u32>,

    /// Refuse lines that are not records, text after a record's last field, and an unfinished last line.
    #[cfg_attr(feature = "clap", arg(long))]
    pub strict: bool,

    /// The most threads that share a trace's accesses (by default 2) or parse its text (4). With 1, none works ahead.
    #[cfg_attr(feature = "clap", arg(long, value_name = "N"))]
    pub threads: Option<u32>,
}

/// A size in bytes: `4096`, `512M`, `2GiB`. Every suffix is a power of 1024.
#[cfg(feature = "clap")]
pub fn parse_size(text: &str) -> std::result::Result<u64, String> {
    let parsed = parse_size::Config::new().with_binary().parse_size(text);
    parsed.map_err(|error| format!("{error}; write a size like 4096, 512M or 2GiB"))
}

impl ReadOptions {
    pub(crate) fn allows_helpers(&self) -> bool {
        self.threads != Some(1)
    }

    /// Refuses values outside their limits. Opening a reader does this too.
    pub fn check(&self) -> Result<()> {
        let refuse = |(field, limit)| Err(TraceError::Options(format!("the option `{field}` must be {limit}")));
        self.outside_limits().map_or(Ok(()), refuse)
    }

    /// The name of a field that [`check`](Self::check) refuses, and what it must be.
    #[doc(hidden)]
    pub fn outside_limits(&self) -> Option<(&'static str, String)> {
        if self.buffer.is_some_and(|bytes| !(1..=MAX_BUFFER).contains(&bytes)) {
            Some(("buffer", format!("from 1 byte to {} GiB", MAX_BUFFER >> 30)))
        } else if self.size.is_some_and(|bytes| !(1..=MAX_ACCESS_SIZE).contains(&bytes)) {
            Some(("size", format!("from 1 to {MAX_ACCESS_SIZE} bytes")))
        } else if self.radix.is_some_and(|radix| radix != 10 && radix != 16) {
            Some(("radix", "10 or 16".to_owned()))
        } else if self.columns.is_some() && self.format.is_some_and(|format| format != Format::COLUMNS) {
            Some(("columns", "left out where a format with columns of its own is named".to_owned()))
        } else {
            (self.threads == Some(0)).then(|| ("threads", "at least 1".to_owned()))
        }
    }
}

/// How the bytes of a file are fetched.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[cfg_attr(feature = "clap", derive(clap::ValueEnum))]
#[non_exhaustive]
pub enum Input {
    /// Through a mapped window that slides over the file.
    Mmap,
    /// By `read` calls into a buffer.
    Read,
}

/// What a store writes where the trace has no value for it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[cfg_attr(feature = "clap", derive(clap::ValueEnum))]
#[non_exhaustive]
pub enum Values {
    /// The low bytes of one SplitMix64 step from the access's position.
    #[default]
    Mix,
    /// Zeros.
    Zero,
}
