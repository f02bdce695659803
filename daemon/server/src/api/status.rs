//! The daemon's state as a whole.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use faultline_mapping::Purpose;
use serde::{Deserialize, Serialize};

/// The answer to `GET /v1/status`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Status {
    /// The daemon's release.
    pub version: String,
    /// Its process, as its own PID namespace numbers it.
    pub pid: u32,
    /// How long it has been up.
    pub uptime_ns: u64,
    /// Every user's jobs.
    pub jobs: JobCounts,
    /// The one budget of all jobs and named memories.
    pub memory: MemoryBudget,
    /// How many named memories there are.
    pub memories: u64,
    /// The whale and region caches.
    pub cache: CacheStatus,
    /// The mapping calls made for replays.
    pub syscalls: MappingCalls,
    /// The same calls, by what the mapping holds.
    pub syscalls_by_purpose: BTreeMap<Purpose, MappingCalls>,
    /// Open connections to the API.
    pub connections: u64,
    /// Open descriptors.
    pub descriptors: Option<u64>,
    /// Jobs' own measurements and clients' streams that keep the probes attached.
    pub attachments: u64,
    /// The threads that the eBPF probes follow. Unknown until the probes have been loaded.
    pub probe_slots: Option<u64>,
    /// Where metrics are served, if anywhere.
    pub metrics_address: Option<SocketAddr>,
}

/// Jobs that wait or run now, and those that have ended since the daemon started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct JobCounts {
    /// Waiting now.
    pub queued: u64,
    /// Running now.
    pub running: u64,
    /// Replayed to the end.
    pub done: u64,
    /// Ended by an error.
    pub failed: u64,
    /// Cancelled by a client, or by its going away.
    pub cancelled: u64,
    /// Found cut off at the start.
    pub interrupted: u64,
    /// The most that may wait.
    pub max_queued: u64,
    /// The most that may run at once.
    pub max_running: u64,
}

/// The memory budget.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct MemoryBudget {
    /// The most that may be in use.
    pub limit_bytes: u64,
    /// In use now. What the caches keep is not.
    pub used_bytes: u64,
    /// The most that was in use at once.
    pub peak_bytes: u64,
    /// The resident size of the whole daemon, caches included.
    pub resident_bytes: Option<u64>,
}

/// Both caches.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct CacheStatus {
    /// Freed blocks that stay resident.
    pub whale: CacheCounts,
    /// Freed blocks that keep only their mapping.
    pub region: CacheCounts,
}

/// One cache.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct CacheCounts {
    /// Requests that it served.
    pub hits: u64,
    /// Requests that it could not.
    pub misses: u64,
    /// Blocks that it let go.
    pub evictions: u64,
    /// The size of the blocks in it now.
    pub bytes: u64,
    /// The most that it may keep.
    pub limit_bytes: u64,
}

impl CacheCounts {
    /// The share (0 to 1) of requests that it served, if there were any.
    pub fn hit_rate(&self) -> Option<f64> {
        let requests = self.hits.saturating_add(self.misses);
        (requests > 0).then(|| self.hits as f64 / requests as f64)
    }
}

/// The daemon's own count of its mapping calls.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct MappingCalls {
    /// `mmap`.
    pub mmap: CallCount,
    /// `munmap`.
    pub munmap: CallCount,
    /// `madvise`.
    pub madvise: CallCount,
}

impl MappingCalls {
    /// Each call with its name.
    pub fn named(&self) -> [(&'static str, CallCount); 3] {
        [("mmap", self.mmap), ("munmap", self.munmap), ("madvise", self.madvise)]
    }
}

/// The calls of one system call.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct CallCount {
    /// How many were made.
    pub count: u64,
    /// The sum of their lengths.
    pub bytes: u64,
}
