//! All that `stat` adds to the result of a replay.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::bursts::error_since;
use super::{
    Account, Accuracy, Bursts, Culprit, Estimates, Faults, FileFaults, LockWaits, Method, Resident, Row, Shootdowns,
};

/// What measured the kernel's side.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Probes {
    /// The eBPF probes.
    Ebpf,
    /// What needs no privilege: CPU clocks, the scheduler's statistics and rusage.
    #[default]
    Fallback,
}

impl fmt::Display for Probes {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(match self {
            Self::Ebpf => "ebpf",
            Self::Fallback => "fallback",
        })
    }
}

/// The clock behind `virtual_ns`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum VirtualClock {
    /// The virtual TSC: it runs only while the program's own code does.
    VirtualTsc,
    /// The thread's CPU clock less tier time. It also runs during faults and system calls.
    #[default]
    ThreadCpu,
}

/// What a thread is for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ThreadRole {
    /// It replays accesses.
    #[default]
    Replay,
    /// It works ahead for a replay thread. Its idle waits are left out of the account.
    Helper,
    /// It belongs to a command or process that the user named.
    Program,
}

/// One thread's part of the account.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Thread {
    /// The thread's name. That of a command's thread is a user's text.
    pub name: String,
    /// Its process, as faultline's PID namespace numbers it.
    pub pid: u32,
    /// Its id, likewise. Zero for an entry that sums up threads which have ended.
    pub tid: u32,
    /// What it is for.
    pub role: ThreadRole,
    /// For how long it was measured: its account and `idle_ns` together.
    pub span_ns: u64,
    /// A helper's idle waits, which are in no row.
    pub idle_ns: u64,
    /// Time on its virtual clock.
    pub virtual_ns: Option<u64>,
    /// The page faults that it took outside populate calls.
    pub faults: Option<u64>,
    /// Where its time went.
    pub account: Account,
}

/// The calls of one system call.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Calls {
    /// How many were made.
    pub count: Option<u64>,
    /// The bytes that they covered; for `read`, the bytes that they returned.
    pub bytes: Option<u64>,
    /// For `brk` and `mremap`, the bytes by which they shrank memory. Those of `brk` are part of its `bytes`.
    /// For `madvise`, the part of its `bytes` with advice that gives memory back.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub released_bytes: Option<u64>,
    /// The time from entry to return, with any faults and sleeps inside.
    pub ns: Option<u64>,
    /// Their own time on a CPU. That of `fork` includes freeing the copied page tables, at the child's exec or exit.
    pub cpu_ns: Option<u64>,
    /// The resident memory that they gave back.
    pub freed_bytes: Option<u64>,
}

/// The system calls that change mappings, fork and read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Syscalls {
    /// `mmap`.
    pub mmap: Calls,
    /// `munmap`.
    pub munmap: Calls,
    /// `madvise` and `process_madvise`.
    pub madvise: Calls,
    /// `read` and `pread64`.
    pub read: Calls,
    /// `brk`. Its bytes are those by which the heap grew or shrank.
    pub brk: Calls,
    /// `mremap`. Its bytes are the new lengths.
    pub mremap: Calls,
    /// `mprotect`.
    pub mprotect: Calls,
    /// Every call that starts a process. Its bytes are the anonymous memory that became copy-on-write.
    pub fork: Calls,
}

impl Syscalls {
    /// Each call with its name in JSON.
    pub fn named(&self) -> [(&'static str, Calls); 8] {
        { *self }.named_mut().map(|(name, calls)| (name, *calls))
    }

    /// The same, to be changed.
    pub fn named_mut(&mut self) -> [(&'static str, &mut Calls); 8] {
        let Self { mmap, munmap, madvise, read, brk, mremap, mprotect, fork } = self;
        [
            ("mmap", mmap),
            ("munmap", munmap),
            ("madvise", madvise),
            ("read", read),
            ("brk", brk),
            ("mremap", mremap),
            ("mprotect", mprotect),
            ("fork", fork),
        ]
    }

    /// Combines each figure with the same one of `other`.
    #[must_use]
    pub fn zip_with(&self, other: &Self, combine: impl Fn(Option<u64>, Option<u64>) -> Option<u64>) -> Self {
        let calls = |ours: Calls, theirs: Calls| Calls {
            count: combine(ours.count, theirs.count),
            bytes: combine(ours.bytes, theirs.bytes),
            released_bytes: combine(ours.released_bytes, theirs.released_bytes),
            ns: combine(ours.ns, theirs.ns),
            cpu_ns: combine(ours.cpu_ns, theirs.cpu_ns),
            freed_bytes: combine(ours.freed_bytes, theirs.freed_bytes),
        };
        Self {
            mmap: calls(self.mmap, other.mmap),
            munmap: calls(self.munmap, other.munmap),
            madvise: calls(self.madvise, other.madvise),
            read: calls(self.read, other.read),
            brk: calls(self.brk, other.brk),
            mremap: calls(self.mremap, other.mremap),
            mprotect: calls(self.mprotect, other.mprotect),
            fork: calls(self.fork, other.fork),
        }
    }
}

/// Signals that were delivered to a handler.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Signals {
    /// How many there were.
    pub count: Option<u64>,
    /// Those that a fault raised, as on a guard page.
    pub from_faults: Option<u64>,
    /// Their part of the row `kernel_other`: those faults, building the handlers' frames, and returning from them.
    pub ns: Option<u64>,
}

/// Stalls of one kind. Their time is also in the row of the fault or call around them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stall {
    /// How many there were.
    pub count: u64,
    /// How long they took together.
    pub ns: u64,
}

/// The times that a thread had to make memory free before it could have any.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Stalls {
    /// Direct compaction.
    pub compaction: Option<Stall>,
    /// Direct reclaim.
    pub reclaim: Option<Stall>,
}

/// Hardware counters, where the host has them. They count user code only.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Counters {
    /// CPU cycles.
    pub cycles: Option<u64>,
    /// Instructions retired.
    pub instructions: Option<u64>,
    /// Loads that looked in the data TLB.
    pub dtlb_loads: Option<u64>,
    /// Loads that missed it.
    pub dtlb_misses: Option<u64>,
}

/// Second opinions, from sources other than the probes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Witness {
    /// The threads' CPU clocks. The rows other than `runqueue` and `blocked` should add up to this.
    pub cpu_ns: Option<u64>,
    /// Samples that found a thread in user code.
    pub user_samples: u64,
    /// Samples that found a thread in the kernel, if the sampler can see there.
    pub kernel_samples: Option<u64>,
}

/// Everything measured about a run so far. No key clashes with one of a replay's result.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Measurement {
    /// What measured the kernel's side.
    pub probes: Probes,
    /// CLOCK_MONOTONIC when measuring began. An event's `wall_ns` counts from here.
    pub origin_ns: u64,
    /// The wall time that this covers. After a late attach it is less than the run's.
    pub span_ns: u64,
    /// Where the time went, summed over `threads`.
    pub account: Account,
    /// How each measured row was found, and how uncertain it is.
    pub accuracy: BTreeMap<Row, Accuracy>,
    /// Time on the virtual clock: the largest among threads that are not helpers.
    pub virtual_ns: Option<u64>,
    /// `virtual_ns` may be off by this much either way.
    pub virtual_error_ns: Option<u64>,
    /// The clock behind `virtual_ns`.
    pub virtual_clock: VirtualClock,
    /// Page faults.
    pub faults: Faults,
    /// Mapping calls and reads.
    pub syscalls: Syscalls,
    /// Signals.
    pub signals: Signals,
    /// Compaction and reclaim.
    pub stalls: Stalls,
    /// Waits for the address-space lock.
    pub lock_waits: Option<LockWaits>,
    /// TLB shootdowns.
    pub shootdowns: Option<Shootdowns>,
    /// The files whose faults cost most, costliest first.
    pub files: Vec<FileFaults>,
    /// For each blame, the places that have most of it.
    pub culprits: Vec<Culprit>,
    /// Hardware counters.
    pub counters: Counters,
    /// Second opinions.
    pub witness: Witness,
    /// How the hooks kept to a limit on their cost, if they had one.
    pub bursts: Option<Bursts>,
    /// The counts that are estimates, and their errors.
    pub estimates: Estimates,
    /// What a program holds now. Unknown once it has ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resident: Option<Resident>,
    /// Events, samples and threads that any buffer or map dropped.
    pub lost_events: u64,
    /// Each thread's own account.
    pub threads: Vec<Thread>,
    /// What is missing or doubtful, and why: one sentence or two each.
    pub caveats: Vec<String>,
}

impl Measurement {
    /// What happened between `earlier` and this. The longest fault is known only to within its bucket.
    #[must_use]
    pub fn since(&self, earlier: &Self) -> Self {
        let threads = self.threads.iter().map(|thread| {
            let before = earlier.threads.iter().find(|old| (old.tid, &old.name) == (thread.tid, &thread.name));
            let renamed = || earlier.threads.iter().find(|old| old.tid == thread.tid);
            before.or_else(renamed).map_or_else(|| thread.clone(), |before| thread.since(before))
        });
        let is_recent = |culprit: &&Culprit| culprit.last_ns >= earlier.origin_ns.saturating_add(earlier.span_ns);
        Self {
            span_ns: self.span_ns.saturating_sub(earlier.span_ns),
            account: self.account.since(&earlier.account),
            accuracy: self
                .accuracy
                .iter()
                .map(|(row, now)| (row.clone(), now.since(earlier.accuracy.get(row))))
                .collect(),
            virtual_ns: less(self.virtual_ns, earlier.virtual_ns),
            virtual_error_ns: less(self.virtual_error_ns, earlier.virtual_error_ns),
            faults: self.faults.since(&earlier.faults),
            syscalls: self.syscalls.zip_with(&earlier.syscalls, less),
            signals: Signals {
                count: less(self.signals.count, earlier.signals.count),
                from_faults: less(self.signals.from_faults, earlier.signals.from_faults),
                ns: less(self.signals.ns, earlier.signals.ns),
            },
            stalls: Stalls {
                compaction: self.stalls.compaction.map(|stall| stall.since(earlier.stalls.compaction)),
                reclaim: self.stalls.reclaim.map(|stall| stall.since(earlier.stalls.reclaim)),
            },
            lock_waits: self
                .lock_waits
                .map(|now| now.zip_with(earlier.lock_waits.unwrap_or_default(), u64::saturating_sub)),
            shootdowns: self.shootdowns.map(|now| {
                let then = earlier.shootdowns.unwrap_or_default();
                let received = now.received.saturating_sub(then.received);
                Shootdowns { sent: now.sent.saturating_sub(then.sent), received, ..now }
            }),
            files: self.files.iter().map(|file| file.since(&earlier.files)).collect(),
            culprits: self.culprits.iter().filter(is_recent).cloned().collect(),
            counters: Counters {
                cycles: less(self.counters.cycles, earlier.counters.cycles),
                instructions: less(self.counters.instructions, earlier.counters.instructions),
                dtlb_loads: less(self.counters.dtlb_loads, earlier.counters.dtlb_loads),
                dtlb_misses: less(self.counters.dtlb_misses, earlier.counters.dtlb_misses),
            },
            witness: Witness {
                cpu_ns: less(self.witness.cpu_ns, earlier.witness.cpu_ns),
                user_samples: self.witness.user_samples.saturating_sub(earlier.witness.user_samples),
                kernel_samples: less(self.witness.kernel_samples, earlier.witness.kernel_samples),
            },
            bursts: self.bursts.as_ref().map(|bursts| bursts.since(earlier.bursts.as_ref())),
            estimates: (self.estimates.iter())
                .map(|(key, &now)| (key.clone(), error_since(now, earlier.estimates.get(key).copied().unwrap_or(0))))
                .collect(),
            resident: self.resident.clone(),
            lost_events: self.lost_events.saturating_sub(earlier.lost_events),
            threads: threads.collect(),
            caveats: self.caveats.clone(),
            ..*self
        }
    }
}

impl Accuracy {
    fn since(self, earlier: Option<&Self>) -> Self {
        let then = earlier.map_or(0, |earlier| earlier.error_ns);
        let error_ns = match self.method {
            Method::Sampled | Method::Estimated => error_since(self.error_ns, then),
            // An error for each event grows with the events.
            _ => self.error_ns.saturating_sub(then),
        };
        Self { error_ns, ..self }
    }
}

impl Thread {
    fn since(&self, earlier: &Self) -> Self {
        Self {
            name: self.name.clone(),
            span_ns: self.span_ns.saturating_sub(earlier.span_ns),
            idle_ns: self.idle_ns.saturating_sub(earlier.idle_ns),
            virtual_ns: less(self.virtual_ns, earlier.virtual_ns),
            faults: less(self.faults, earlier.faults),
            account: self.account.since(&earlier.account),
            ..*self
        }
    }
}

impl Stall {
    fn since(self, earlier: Option<Self>) -> Self {
        let earlier = earlier.unwrap_or_default();
        Self { count: self.count.saturating_sub(earlier.count), ns: self.ns.saturating_sub(earlier.ns) }
    }
}

pub(crate) fn less(now: Option<u64>, then: Option<u64>) -> Option<u64> {
    now.map(|now| now.saturating_sub(then.unwrap_or(0)))
}
