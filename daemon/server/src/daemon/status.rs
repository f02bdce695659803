//! Gathers the daemon's state as a whole. `status` and the metrics both draw on it.

use faultline_mapping::calls::{self, Counts, Tally};
use faultline_mapping::{LayerStats, Purpose};

use super::Daemon;
use crate::api::{CacheCounts, CacheStatus, CallCount, MappingCalls, MemoryBudget, Status};

impl Daemon {
    pub(super) fn status(&self) -> Status {
        let (caches, limits) = (self.caches.stats(), self.config.cache_limits);
        let by_purpose = Purpose::ALL.map(|purpose| (purpose, mapping_calls(calls::purpose_counts(purpose))));
        Status {
            version: env!("CARGO_PKG_VERSION").to_owned(),
            pid: std::process::id(),
            uptime_ns: self.started.elapsed().as_nanos() as u64,
            jobs: self.queue.counts(),
            memory: MemoryBudget {
                limit_bytes: self.budget.limit(),
                used_bytes: self.budget.used(),
                peak_bytes: self.budget.peak(),
                resident_bytes: resident_bytes(),
            },
            memories: self.memories.count() as u64,
            cache: CacheStatus {
                whale: cache_counts(caches.whale, limits.whale_bytes),
                region: cache_counts(caches.region, limits.region_bytes),
            },
            syscalls: mapping_calls(calls::process_counts()),
            syscalls_by_purpose: by_purpose.into(),
            connections: self.connections.count() as u64,
            // One of them is the listing itself.
            descriptors: std::fs::read_dir("/proc/self/fd").ok().map(|open| open.skip(1).count() as u64),
            attachments: self.totals.attachments(),
            probe_slots: faultline_profile::slots_in_use(),
            metrics_address: self.metrics_address,
        }
    }
}

fn cache_counts(stats: LayerStats, limit_bytes: u64) -> CacheCounts {
    CacheCounts { hits: stats.hits, misses: stats.misses, evictions: stats.evictions, bytes: stats.bytes, limit_bytes }
}

fn mapping_calls(counts: Counts) -> MappingCalls {
    let count = |Tally { count, bytes }| CallCount { count, bytes };
    MappingCalls { mmap: count(counts.mmap), munmap: count(counts.munmap), madvise: count(counts.madvise) }
}

fn resident_bytes() -> Option<u64> {
    let pages = procfs::process::Process::myself().ok()?.statm().ok()?.resident;
    Some(pages * faultline_host::page_size() as u64)
}
