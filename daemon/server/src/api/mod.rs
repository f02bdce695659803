//! What crosses the socket: version 1 of the API.
//!
//! A request with an unknown key is refused, since ignoring it would give a wrong result in silence.
//! An answer may gain keys within a version.

mod job;
mod memory;
mod status;

use std::path::PathBuf;

pub use job::{EventBatch, JobInfo, JobList, JobRequest, JobState, Measure, TraceRef, WatchRequest};
pub use memory::{Digest, LoadRequest, MemoryInfo, MemoryList, Saved, check_memory_name};
use serde::{Deserialize, Serialize};
pub use status::{CacheCounts, CacheStatus, CallCount, JobCounts, MappingCalls, MemoryBudget, Status};

/// What every route begins with.
pub(crate) const PREFIX: &str = "/v1";
/// The `Server` header of every answer. A client works only with a daemon of its own release.
pub(crate) const RELEASE: &str = concat!("faultline/", env!("CARGO_PKG_VERSION"));
/// The header of a stream that can be closed, with its id.
pub(crate) const STREAM_HEADER: &str = "faultline-stream";
/// The most bytes in a request's body, and in one read of a memory.
pub const MAX_BODY_BYTES: usize = 1 << 20;
/// The most descriptors that one request may pass.
pub(crate) const MAX_DESCRIPTORS: usize = 4096;

/// The body of every refusal.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Failure {
    pub(crate) error: String,
}

/// A file, by either `path` or `descriptor`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct FileRef {
    /// What messages call it.
    #[serde(skip_serializing_if = "is_default")]
    pub name: Option<String>,
    /// An absolute path. Only the daemon's own user may give one.
    #[serde(skip_serializing_if = "is_default")]
    pub path: Option<PathBuf>,
    /// A position, from 0, among the descriptors that came with the request.
    #[serde(skip_serializing_if = "is_default")]
    pub descriptor: Option<usize>,
}

impl FileRef {
    pub(crate) fn shown(&self) -> String {
        shown(self.name.as_ref(), self.path.as_ref(), self.descriptor)
    }
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

fn shown(name: Option<&String>, path: Option<&PathBuf>, descriptor: Option<usize>) -> String {
    let unnamed = || format!("descriptor {}", descriptor.unwrap_or_default());
    name.cloned().or_else(|| Some(path?.display().to_string())).unwrap_or_else(unnamed)
}
