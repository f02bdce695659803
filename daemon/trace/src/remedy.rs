//! What the caller can change when a trace is refused, or read by a guess.
//!
//! Messages give the cause only. The caller knows how its user sets [`ReadOptions`](crate::ReadOptions), and puts the
//! remedy in those terms.

use crate::{Columns, Format};

/// A change to [`ReadOptions`](crate::ReadOptions) that settles an error or a remark.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Remedy {
    /// Set `format` to this, if the trace is in that format.
    Format(Format),
    /// Set `format` to the one that the trace is in.
    NameFormat,
    /// Correct `format`, or leave it unset.
    DetectFormat,
    /// Set `format` to this guess, or else set `columns`.
    ConfirmFormat(Format),
    /// Set `columns`; these are the likeliest.
    Columns(Columns),
    /// Set `columns`; there is no good evidence for any roles.
    NameColumns,
    /// Set `columns` to this guess, or else to the right roles.
    ConfirmColumns(Columns),
    /// Set `radix` to this, if that is the base of the addresses.
    Radix(u32),
    /// Set `radix` to this guess, or else to the other base.
    ConfirmRadix(u32),
    /// Leave `strict` unset.
    Lenient,
}

/// Something that the user should be told about a trace.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Remark {
    /// What was guessed or left out.
    pub text: String,
    /// The option that settles it, if there is one.
    pub remedy: Option<Remedy>,
}

impl Remark {
    pub(crate) fn with(text: String, remedy: Remedy) -> Self {
        Self { text, remedy: Some(remedy) }
    }
}

impl From<String> for Remark {
    fn from(text: String) -> Self {
        Self { text, remedy: None }
    }
}
