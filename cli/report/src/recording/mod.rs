//! Recordings of a run, and what is made of them.
//!
//! A [`Recorder`] writes one and [`Recording`] reads it. A [`Window`] is all of it or a stretch of time, and the
//! report, the page, the exports and the difference of two recordings are all drawn from windows.

mod diff;
mod export;
mod flame;
mod format;
mod gate;
mod layout;
mod model;
mod names;
mod new_rules;
mod overhead;
mod page;
mod reader;
mod recorder;
mod report;
mod site_tables;
mod sites;
mod summary;
#[cfg(test)]
mod tests;
mod window;

pub use diff::Difference;
pub use export::Export;
pub use format::ReadError;
pub use model::{Ending, FaultCost, Provenance, TraceIdentity};
pub use names::short_name;
pub use overhead::Sort;
pub use reader::Recording;
pub use recorder::Recorder;
pub use report::Report;
pub use sites::{AddressRange, CodePlace, FaultingLine, Release, Site};
pub use window::{RangeError, Window};
