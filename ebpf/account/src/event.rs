//! Single events, as `trace` prints them and recordings keep them.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::{FaultKind, Row};

/// What happened.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EventKind {
    /// A page fault.
    Fault,
    /// A call of `mmap`.
    Mmap,
    /// A call of `munmap`.
    Munmap,
    /// A call of `madvise`.
    Madvise,
    /// A call of `mremap`.
    Mremap,
    /// A call of `brk`.
    Brk,
    /// A call of `mlock`.
    Mlock,
    /// The thread compacted memory to get a huge page.
    Compaction,
    /// The thread reclaimed memory to get a page.
    Reclaim,
    /// A call of `mprotect`.
    Mprotect,
    /// A call that starts a process.
    Fork,
}

impl EventKind {
    /// Every kind.
    pub const ALL: [Self; 11] = [
        Self::Fault,
        Self::Mmap,
        Self::Munmap,
        Self::Madvise,
        Self::Mremap,
        Self::Brk,
        Self::Mlock,
        Self::Compaction,
        Self::Reclaim,
        Self::Mprotect,
        Self::Fork,
    ];

    /// The kind's name in JSON and on the command line.
    pub fn key(self) -> &'static str {
        match self {
            Self::Fault => "fault",
            Self::Mmap => "mmap",
            Self::Munmap => "munmap",
            Self::Madvise => "madvise",
            Self::Mremap => "mremap",
            Self::Brk => "brk",
            Self::Mlock => "mlock",
            Self::Compaction => "compaction",
            Self::Reclaim => "reclaim",
            Self::Mprotect => "mprotect",
            Self::Fork => "fork",
        }
    }
}

impl fmt::Display for EventKind {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.key())
    }
}

impl FromStr for EventKind {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let unknown = || format!("the kinds of event are {}", Self::ALL.map(Self::key).join(", "));
        Self::ALL.into_iter().find(|kind| kind.key() == text).ok_or_else(unknown)
    }
}

/// What the memory at an event's address is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Region {
    /// Guest pages.
    Guest,
    /// The page table.
    Table,
    /// A buffer for reading or decoding.
    Buffer,
    /// The mapped trace.
    Trace,
    /// A mapped snapshot.
    Snapshot,
    /// The pool of compressed pages.
    Pool,
    /// A command's anonymous memory.
    Anonymous,
    /// A file that a command mapped.
    File,
    /// Anything else, such as faultline's own code, heap and stacks.
    Other,
}

impl Region {
    /// The region's name in JSON.
    pub fn key(self) -> &'static str {
        match self {
            Self::Guest => "guest",
            Self::Table => "table",
            Self::Buffer => "buffer",
            Self::Trace => "trace",
            Self::Snapshot => "snapshot",
            Self::Pool => "pool",
            Self::Anonymous => "anonymous",
            Self::File => "file",
            Self::Other => "other",
        }
    }

    /// The row that faults in this region go to.
    pub fn fault_row(self) -> Row {
        match self {
            Self::Guest | Self::Snapshot | Self::Anonymous => Row::FaultGuest,
            Self::Trace | Self::File => Row::FaultTrace,
            Self::Table | Self::Buffer | Self::Pool | Self::Other => Row::FaultOther,
        }
    }
}

impl fmt::Display for Region {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.key())
    }
}

/// One fault, mapping call or stall.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Event {
    /// What happened.
    pub kind: EventKind,
    /// The process, as faultline's PID namespace numbers it.
    pub pid: u32,
    /// The thread, likewise.
    pub tid: u32,
    /// When it began, since the measurement did.
    pub wall_ns: u64,
    /// The thread's virtual time when it began.
    pub virtual_ns: u64,
    /// How long it took, with any sleep or stall inside it.
    pub duration_ns: u64,
    /// Whether that is the mean of similar faults, because this one was not timed.
    #[serde(default)]
    pub estimated: bool,
    /// The address that faulted, or the start of a call's range. A stall has that of the fault around it.
    pub address: Option<u64>,
    /// For a fault on guest memory, the guest's address of the page.
    pub guest_address: Option<u64>,
    /// The length of a call's range. For `brk`, the change of the heap; for a fork, the memory that it shares.
    pub bytes: Option<u64>,
    /// The bytes by which `brk` or `mremap` shrank memory, if it did.
    pub released_bytes: Option<u64>,
    /// For a fault, the anonymous memory that it added: none for a read of the zero page.
    #[serde(default)]
    pub new_bytes: Option<u64>,
    /// What the memory at `address` is for.
    pub region: Option<Region>,
    /// For a fault in user code, the address of the instruction.
    pub ip: Option<u64>,
    /// For a fault that completed, one of [`FaultKind::CAUSES`].
    pub fault_kind: Option<FaultKind>,
    /// Whether a fault mapped a huge page.
    #[serde(default)]
    pub huge: bool,
    /// Whether a fault had to wait for I/O.
    pub major: bool,
    /// Whether a call returned an error, or a fault ended in a signal or `EFAULT`.
    pub failed: bool,
    /// The advice that `madvise` was given, as the kernel numbers it.
    pub advice: Option<u32>,
    /// Time in compaction inside it.
    pub compaction_ns: u64,
    /// Time in direct reclaim inside it.
    pub reclaim_ns: u64,
}

/// Which events a reader wants. The probes apply it in the kernel. The default passes everything.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct EventFilter {
    /// The kinds to pass; empty for all.
    pub kinds: Vec<EventKind>,
    /// The least duration to pass.
    pub min_duration_ns: u64,
    /// Whether dense faults may come with an estimated duration, which spares timing them all.
    pub allows_estimates: bool,
}

impl EventFilter {
    /// Passes everything, at the least cost to what is measured.
    pub fn cheapest() -> Self {
        Self { allows_estimates: true, ..Self::default() }
    }

    /// Whether events of this kind pass, if they last long enough.
    pub fn wants(&self, kind: EventKind) -> bool {
        self.kinds.is_empty() || self.kinds.contains(&kind)
    }
}

/// What became of the events that passed a filter. Once the reader has drained, `produced = delivered + dropped`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct EventCounts {
    /// Events that passed the filter, as counted in the kernel.
    pub produced: u64,
    /// Events handed to the reader.
    pub delivered: u64,
    /// Events that found a buffer full.
    pub dropped: u64,
}
