//! The account, as plain data: where each nanosecond of a run went, and how far to trust the figure.
//!
//! A [`Measurement`] is cumulative, so [`Measurement::since`] gives an interval. What was not measured is `None`.
//! Nothing here measures or draws. Every view is made from these types, so their numbers agree.

pub mod advice;
mod bursts;
mod causes;
mod event;
mod faults;
pub mod footprint;
mod histogram;
pub mod machine;
mod measurement;
pub mod names;
pub mod outcome;
mod resident;
mod row;
pub mod rules;
mod samples;
pub mod text;

pub use bursts::{Bursts, Estimates};
pub use causes::{Blame, Culprit, FileFaults, LockWaits, Shootdowns};
pub use event::{Event, EventCounts, EventFilter, EventKind, Region};
pub use faults::{Basis, FaultKind, Faults, KindDetail};
pub use footprint::{Footprint, Mapping, MappingPurpose, Residency, SmallPageCause};
pub use histogram::{Bucket, Histogram};
pub use measurement::{
    Calls, Counters, Measurement, Probes, Signals, Stall, Stalls, Syscalls, Thread, ThreadRole, VirtualClock, Witness,
};
pub use resident::{Resident, ResidentProcess};
pub use row::{Account, Accuracy, Group, Method, Row};
pub use samples::{
    CallEffect, Change, Frame, MappingChange, MemoryCall, Mode, RuleMatch, Sample, Samples, SiteMatch, Source, Stack,
    sampling_margin,
};
