//! One replay with its options and measurement, synchronous.
//!
//! A [`Job`] is a [`Spec`], which is plain data, and [`Files`], which are open descriptors. It opens no path, so it
//! can reach nothing that its giver could not. The command line and the daemon run the same job.

mod assemble;
pub mod checks;
mod cpu;
mod error;
mod files;
pub mod flags;
mod handle;
mod job;
mod profiler;
mod resources;
mod spec;
mod spending;

pub use assemble::tiers;
pub use error::JobError;
pub use faultline_account::outcome;
pub use faultline_replay::Backend;
pub use files::{Files, Named, Trace};
pub use handle::{Handle, Progress};
pub use job::Job;
pub use profiler::{JobProfiler, OWN_RULES};
pub use resources::Resources;
pub use spec::{MAX_TRACES, Spec};
