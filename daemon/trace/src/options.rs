//! How to read a trace.

use serde::{Deserialize, Serialize};

use crate::error::{Result, TraceError};
use crate::{Columns, Format, MAX_ACCESS_SIZE, MAX_BUFFER};

/// How to read a trace. The default finds everything out from the content.
///
/// Later releases may add fields, so end a literal with `..ReadOptions::default()`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ReadOptions {
    /// The format, where the content does not settle it.
    pub format: Option<Format>,
    /// The roles of a text trace's columns, where the content does not settle them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub columns: Option<Columns>,
    /// How [`Reader::open_in_place`](crate::Reader::open_in_place) fetches bytes. By default it maps a file, unless
    /// `buffer` is set, and reads anything else. The safe ways to open a trace always read.
    pub input: Option<Input>,
    /// The bytes asked of each `read` call.
    pub buffer: Option<u64>,
    /// Drop instruction fetches instead of replaying them as loads.
    pub skip_fetches: bool,
    /// What stores write where the trace has no values.
    pub values: Values,
    /// The size of an access where the trace gives none, in place of the format's convention.
    pub size: Option<u64>,
    /// The base, 10 or 16, of addresses written without `0x`.
    pub radix: Option<u32>,
    /// Refuse lines that are not records, text after a record's last field, and an unfinished last line.
    pub strict: bool,
    /// The most threads that may parse the trace or share its accesses. With 1, no helper maps or decompresses it ahead either.
    pub threads: Option<u32>,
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
#[non_exhaustive]
pub enum Values {
    /// The low bytes of one SplitMix64 step from the access's position.
    #[default]
    Mix,
    /// Zeros.
    Zero,
}
