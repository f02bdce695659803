//! Plain data about a run, and what is made of it: the account, recordings, statistics, pages and exports.
//!
//! Nothing here measures. The terminal report, the TUI, the pages and the metrics all draw on these types, so their
//! numbers agree.

pub mod account;
pub mod comparison;
mod document;
pub mod html;
pub mod live;
pub mod machine;
pub mod outcome;
pub mod recording;
pub mod text;
