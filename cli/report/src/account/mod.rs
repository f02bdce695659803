//! The account as people read it: its rows and shares, the tables beside it, the findings and `stat`'s text.

pub mod findings;
mod rows;
mod summary;
mod tables;
mod text;

pub use rows::{RowView, Work};
pub use text::{StatText, bar};
