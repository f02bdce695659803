//! What is made of a run's data: views, pages and exports.
//!
//! Nothing here measures. Every view draws on the types of `faultline-account`, so their numbers agree.

pub mod account;
pub mod comparison;
mod document;
pub mod footprint;
pub mod html;
pub mod inspection;
pub mod live;
mod outcome;
mod pprof;
pub mod recording;

pub use document::Table;
