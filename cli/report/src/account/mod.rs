//! The account as people read it: its rows and shares, the tables beside it, `stat`'s text and its advice.

mod advice;
mod rows;
mod tables;
mod text;

pub use rows::{RowView, Work};
pub use text::{StatText, bar};
