//! The account as `stat` prints it, with its line of advice.

mod advice;
mod text;

pub use text::StatText;
