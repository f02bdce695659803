//! Text traces in columns: one reader for the many small formats of courses and simulators, and for spreadsheets.
//!
//! A [`Table`] reads lines whose columns have given roles. The roles come from the user, from a [`Known`] format, or
//! are inferred from a [`Survey`] of the first lines.

mod cells;
mod infer;
pub(super) mod known;
mod names;
mod quick;
mod survey;
mod table;

pub(super) use self::infer::{Doubt, Inferred, infer};
pub(super) use self::known::{Known, Trust};
pub use self::names::Columns;
pub(super) use self::survey::Survey;
pub(super) use self::table::Table;

/// What a column holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    Op,
    Address,
    Size,
    Value,
    /// Anything, which is passed over.
    Other,
    /// A known format's cycle or gap, which is passed over but must be a decimal number.
    Count,
    /// In Ramulator's CPU traces, the address of a store after the load, or -1 for none.
    WriteBack,
}
