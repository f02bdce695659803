//! Watching and stopping a job from another thread.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Instant;

use crate::JobProfiler;
use crate::outcome::Tiers;
use faultline_account::Residency;
use faultline_mapping::registry::Range;
use faultline_mapping::{Purpose, smaps};
use faultline_memory::{Memory, Usage};
use serde::{Deserialize, Serialize};

/// How far a job has got.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Progress {
    /// Accesses replayed.
    pub accesses: u64,
    /// Bytes of the traces read, as they are stored.
    pub bytes_done: u64,
    /// Their length, unless one is a pipe.
    pub bytes_total: Option<u64>,
    /// The time since the job started.
    pub elapsed_ns: u64,
    /// Where the written pages were, at most a tenth of a second of replay ago.
    pub tiers: Tiers,
}

/// What is resident of the guest's memory.
pub(crate) fn guest_residency(usage: &[smaps::Usage]) -> Residency {
    let guest = usage.iter().filter(|usage| usage.purpose == Purpose::Guest);
    guest.fold(Residency::default(), |sum, usage| Residency {
        resident_bytes: sum.resident_bytes + usage.resident_bytes,
        huge_bytes: sum.huge_bytes + usage.huge_bytes,
    })
}

/// A job, as other threads see it. Clones stand for the same job.
#[derive(Clone)]
pub struct Handle(Arc<Shared>);

struct Shared {
    stop: Arc<AtomicBool>,
    profiler: JobProfiler,
    started: OnceLock<Instant>,
    ended: OnceLock<Instant>,
    gauges: Vec<Gauge>,
}

/// What one virtual CPU shows of itself. The alignment keeps each on its own cache lines.
#[derive(Default)]
#[repr(align(128))]
pub(crate) struct Gauge {
    accesses: AtomicU64,
    bytes_done: AtomicU64,
    /// 0 while unknown.
    bytes_total: AtomicU64,
    memory: Mutex<(Usage, Vec<Range>)>,
}

impl Gauge {
    pub(crate) fn show_progress(&self, accesses: u64, (bytes_done, bytes_total): (u64, Option<u64>)) {
        self.accesses.store(accesses, Relaxed);
        self.bytes_done.store(bytes_done, Relaxed);
        self.bytes_total.store(bytes_total.unwrap_or(0), Relaxed);
    }

    pub(crate) fn show_memory(&self, memory: &Memory) {
        *self.memory() = (memory.usage(), memory.ranges());
    }

    /// The memory's mappings are about to go, and their addresses may become another job's.
    pub(crate) fn forget_ranges(&self) {
        self.memory().1.clear();
    }

    fn memory(&self) -> std::sync::MutexGuard<'_, (Usage, Vec<Range>)> {
        faultline_host::lock(&self.memory)
    }
}

impl Handle {
    pub(crate) fn new(cpus: usize) -> Self {
        Self(Arc::new(Shared {
            stop: Arc::default(),
            profiler: JobProfiler::default(),
            started: OnceLock::new(),
            ended: OnceLock::new(),
            gauges: (0..cpus).map(|_| Gauge::default()).collect(),
        }))
    }

    /// Asks the job to stop. It then gives a partial outcome, and neither digests nor saves its memory.
    pub fn cancel(&self) {
        self.0.stop.store(true, Relaxed);
    }

    /// What measures the job. It costs nothing until something attaches, before the start or in mid-run.
    pub fn profiler(&self) -> &JobProfiler {
        &self.0.profiler
    }

    /// How far the job has got. This is cheap.
    pub fn progress(&self) -> Progress {
        let gauges = || self.0.gauges.iter();
        let now = self.0.ended.get().copied().unwrap_or_else(Instant::now);
        Progress {
            accesses: gauges().map(|gauge| gauge.accesses.load(Relaxed)).sum(),
            bytes_done: gauges().map(|gauge| gauge.bytes_done.load(Relaxed)).sum(),
            bytes_total: gauges().map(|gauge| Some(gauge.bytes_total.load(Relaxed)).filter(|&total| total > 0)).sum(),
            elapsed_ns: self.0.started.get().map_or(0, |&started| (now - started).as_nanos() as u64),
            tiers: crate::tiers(gauges().map(|gauge| gauge.memory().0)),
        }
    }

    /// The job's guest memory now, or `None` unless it is running. The kernel walks page tables for this, which can
    /// take milliseconds: ask about once a second at most, and not on an asynchronous thread.
    pub fn footprint(&self) -> Option<Residency> {
        let ranges: Vec<Range> = self.0.gauges.iter().flat_map(|gauge| gauge.memory().1.clone()).collect();
        (!ranges.is_empty()).then(|| smaps::usage(&ranges).ok())?.map(|usage| guest_residency(&usage))
    }

    pub(crate) fn stop_flag(&self) -> &Arc<AtomicBool> {
        &self.0.stop
    }

    pub(crate) fn gauge(&self, cpu: usize) -> &Gauge {
        &self.0.gauges[cpu]
    }

    pub(crate) fn mark_started(&self) {
        self.0.started.get_or_init(Instant::now);
    }

    pub(crate) fn mark_ended(&self) {
        self.0.ended.get_or_init(Instant::now);
    }
}
