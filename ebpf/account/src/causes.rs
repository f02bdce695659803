//! The evidence for causes beyond faults and calls: waits for the lock, shootdowns, files, and the code to blame.

use serde::{Deserialize, Serialize};

use crate::{EventKind, Frame};

/// Waits for the address-space lock (`mmap_lock`).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct LockWaits {
    /// How many there were.
    pub count: u64,
    /// From asking for the lock to running with it.
    pub ns: u64,
    /// The part of `ns` in page faults. The rest is in calls.
    pub in_faults_ns: u64,
    /// The part of `ns` that was spent on a CPU.
    pub spinning_ns: u64,
}

impl LockWaits {
    /// Combines each figure with the same one of `other`.
    #[must_use]
    pub fn zip_with(self, other: Self, combine: fn(u64, u64) -> u64) -> Self {
        Self {
            count: combine(self.count, other.count),
            ns: combine(self.ns, other.ns),
            in_faults_ns: combine(self.in_faults_ns, other.in_faults_ns),
            spinning_ns: combine(self.spinning_ns, other.spinning_ns),
        }
    }
}

/// Interrupts with which a thread that changes mappings makes other CPUs flush their TLBs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Shootdowns {
    /// The flushes that threads asked for. Each interrupts the CPUs that are running their process, which may be none.
    pub sent: u64,
    /// The interrupts that threads took.
    pub received: u64,
    /// An estimate of what one costs its receiver. It is calibrated only once there are many.
    pub receiver_ns: Option<u64>,
    /// The same for its sender, which waits for it inside a call or a fault.
    pub sender_ns: Option<u64>,
}

/// The faults on one file, or on swap.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct FileFaults {
    /// A user's text. It is unknown for a replay's trace, and for a file of which little is mapped.
    pub path: Option<String>,
    /// Whether this is swap.
    pub is_swap: bool,
    /// How many there were.
    pub faults: u64,
    /// Those that waited for the disk.
    pub major: u64,
    /// Those that came just after the thread's last one in this file.
    pub in_order: u64,
    /// What they read from disk, read-ahead included.
    pub read_bytes: u64,
    /// Their time in a fault row.
    pub ns: u64,
    /// Their time in the row `blocked`.
    pub asleep_ns: u64,
    /// The size of its largest mapping.
    pub mapped_bytes: u64,
}

impl FileFaults {
    pub(crate) fn since(&self, earlier: &[Self]) -> Self {
        let is_same = |then: &&Self| (&then.path, then.is_swap) == (&self.path, self.is_swap);
        let Some(then) = earlier.iter().find(is_same) else { return self.clone() };
        Self {
            faults: self.faults.saturating_sub(then.faults),
            major: self.major.saturating_sub(then.major),
            in_order: self.in_order.saturating_sub(then.in_order),
            read_bytes: self.read_bytes.saturating_sub(then.read_bytes),
            ns: self.ns.saturating_sub(then.ns),
            asleep_ns: self.asleep_ns.saturating_sub(then.asleep_ns),
            ..self.clone()
        }
    }
}

/// What a place in the code is to blame for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Blame {
    /// It touches new memory.
    FirstTouch,
    /// It touches memory that was given back.
    Repeat,
    /// It reads memory that was never written.
    ZeroPage,
    /// It writes to pages that a fork shares.
    Copy,
    /// It writes to a private mapping of a file.
    FileCopy,
    /// It faults on a file or on swap.
    File,
    /// It touches shared memory that is warm.
    Shared,
    /// It asks for memory after as much was given back.
    Regain,
    /// It gives memory back.
    Release,
    /// It spends time in mapping calls.
    Call,
    /// It holds the address-space lock while others wait.
    Lock,
    /// It sends TLB shootdowns.
    Shootdown,
    /// It forks.
    Fork,
    /// It was running when a signal came.
    Signal,
    /// It stalls to compact or reclaim memory.
    Stall,
    /// It is a garbage collector's code.
    Collector,
}

impl Blame {
    /// Every one, in the probes' order.
    pub const ALL: [Self; 16] = [
        Self::FirstTouch,
        Self::Repeat,
        Self::ZeroPage,
        Self::Copy,
        Self::FileCopy,
        Self::File,
        Self::Shared,
        Self::Regain,
        Self::Release,
        Self::Call,
        Self::Lock,
        Self::Shootdown,
        Self::Fork,
        Self::Signal,
        Self::Stall,
        Self::Collector,
    ];
}

/// One place that a sample of stacks blames.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Culprit {
    /// For what.
    pub blame: Blame,
    /// The innermost frame outside allocators, standard libraries and runtimes.
    pub frame: Frame,
    /// The mapping call or the fault that it was in, if any.
    pub call: Option<EventKind>,
    /// Whether an allocator or a runtime did it on that code's behalf.
    pub is_by_allocator: bool,
    /// The mean size of that call.
    pub bytes: u64,
    /// An estimate of the cost that it is blamed for. A page of memory counts as 2 µs.
    pub weight_ns: u64,
    /// Its share (0 to 1) of all that has this blame.
    pub share: f64,
    /// When it was first sampled, on CLOCK_MONOTONIC.
    pub first_ns: u64,
    /// When it was last sampled.
    pub last_ns: u64,
}
