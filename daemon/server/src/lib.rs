//! The daemon: its queue, API, client and metrics.
//!
//! [`serve`] runs the daemon. It speaks HTTP with JSON over a Unix socket, in the types of [`api`], and takes files as
//! descriptors. [`Client`] is the blocking way to talk to it.

pub mod api;
mod client;
mod daemon;
mod metrics;
mod socket;

pub use api::{EventBatch, JobInfo, JobState, Measure, MemoryInfo, Status};
pub use client::{Client, ClientError, MemoryName, Next, Stream, Submission};
pub use daemon::{Config, serve};
pub use metrics::{ProgramGauges, ProgramMetrics};
