//! Recordings: a run in one file.
//!
//! A [`Recorder`] writes one and [`Recording`] reads it. A [`TimeRange`] is all of it or a stretch of its time, and
//! every view is drawn from one. Nothing here measures or draws.

mod counts;
pub mod format;
pub mod model;
mod moments;
mod new_rules;
mod place;
mod reader;
mod recorder;
mod sites;
mod time_range;
mod version1;

pub use counts::Counts;
pub use format::ReadError;
pub use model::{Ending, FaultCost, Provenance, TraceIdentity};
pub use moments::Moment;
pub use place::CodePlace;
pub use reader::Recording;
pub use recorder::{CUT_CALLERS, KEPT_FAULTS, Recorder};
pub use sites::{AddressRange, CHAIN_LENGTH, FaultingLine, Release, Site};
pub use time_range::{RangeError, SliceDelta, TimeRange};
