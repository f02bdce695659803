//! What a recording's chunks hold. These types are the stored format: see `docs/recordings.md` before changing one.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::live::Stat;
use faultline_account::machine::Machine;
use faultline_account::{Event, EventKind, Group, Measurement, Region, Row};
use faultline_account::{Frame, Mode, RuleMatch, SiteMatch};

/// One `Start`, any number of `Slice`s and, unless the recorder was killed, one `End`.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Chunk {
    Start(Box<Provenance>),
    Slice(Box<(Tables, Slice)>),
    End(Box<Ending>),
}

/// What was recorded, how and where.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Provenance {
    /// The traces' names, or the words of the command.
    pub subject: Vec<String>,
    /// When recording began, in RFC 3339.
    pub started: String,
    /// When recording began, on `CLOCK_MONOTONIC`.
    pub started_ns: u64,
    /// Whether the run was already going when recording began.
    pub joined: bool,
    /// The traces, if it was a replay.
    pub traces: Vec<TraceIdentity>,
    /// The options of the replay and of measuring.
    pub options: Map<String, Value>,
    /// The build, kernel, CPU and THP settings.
    pub machine: Machine,
}

/// Enough of a trace to tell it from another.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct TraceIdentity {
    /// As the user named it.
    pub name: String,
    /// Its size, unless it was a pipe.
    pub bytes: Option<u64>,
    /// The CRC-32 of its first and last 64 KiB, unless it was a pipe.
    pub fingerprint: Option<String>,
}

impl TraceIdentity {
    /// That of a regular file. Only its ends are read, since reading it all would warm the page cache under the run.
    pub fn of(name: &str, file: &File) -> io::Result<Self> {
        const END_BYTES: u64 = 64 << 10;
        let bytes = file.metadata()?.len();
        let mut checksum = crc32fast::Hasher::new();
        let mut end = vec![0; bytes.min(END_BYTES) as usize];
        for offset in [0, bytes.saturating_sub(END_BYTES)] {
            file.read_exact_at(&mut end, offset)?;
            checksum.update(&end);
        }
        Ok(Self {
            name: name.to_owned(),
            bytes: Some(bytes),
            fingerprint: Some(format!("{:08x}", checksum.finalize())),
        })
    }
}

/// How the run ended.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Ending {
    /// The final measurement, with every thread.
    pub measurement: Measurement,
    /// What `stat --json` prints, without the measurement.
    #[serde(deserialize_with = "super::summary::read_stat")]
    pub result: Stat,
    /// Why the run is not a whole and successful one: it failed, or was interrupted.
    pub shortfall: Option<String>,
}

/// Entries for the tables that stacks are made of. Each slice appends those that it is the first to use.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Tables {
    pub(super) frames: Vec<Frame>,
    pub(super) calls: Vec<Call>,
    pub(super) stacks: Vec<StoredStack>,
    /// Frames that take the place of earlier ones, by number: generated code that was named after it ran.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) renamed: Vec<(u32, Frame)>,
}

/// A frame, and the call that it was called from, which comes earlier in the table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Call(pub(super) u32, pub(super) Option<u32>);

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct StoredStack {
    /// The innermost call.
    pub(super) call: u32,
    pub(super) mode: Mode,
    pub(super) phase: String,
    pub(super) rule: Option<RuleMatch>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) site: Option<SiteMatch>,
}

impl StoredStack {
    /// The row of user time that a sample of this stack speaks for, if any.
    pub(super) fn user_row(&self) -> Option<Row> {
        Some(Row::named(&self.phase)).filter(|row| self.mode == Mode::User && row.group() == Group::User)
    }
}

/// What happened from the end of the slice before to `measurement.span_ns`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Slice {
    /// Cumulative.
    pub(super) measurement: Measurement,
    /// Cumulative.
    pub(super) accesses: Option<u64>,
    /// The CPU time of one sample; 0 if nothing was sampled yet.
    pub(super) period_ns: u64,
    pub(super) samples: Vec<SampleCount>,
    pub(super) lost_samples: u64,
    /// `None` without probes, when there are no events at all.
    pub(super) dropped_events: Option<u64>,
    pub(super) totals: Vec<EventTotal>,
    /// The slowest faults, mapping calls and stalls.
    pub(super) slowest: Vec<KeptEvent>,
    pub(super) heat: Heat,
    /// `None` without probes, and in what release 0.1 recorded.
    pub(super) sites: Option<SiteSums>,
    /// What limits the stacks, as of this slice.
    pub(super) remarks: Vec<String>,
}

/// Thread (0 for several), stack and count.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct SampleCount(pub(super) u32, pub(super) u32, pub(super) u32);

/// The events of one kind in one mapping.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct EventTotal {
    pub(super) kind: EventKind,
    pub(super) mapping: String,
    pub(super) count: u64,
    pub(super) ns: u64,
    pub(super) max_ns: u64,
    pub(super) bytes: u64,
}

impl EventTotal {
    pub(super) fn new(kind: EventKind, mapping: &str) -> Self {
        Self { kind, mapping: mapping.to_owned(), count: 0, ns: 0, max_ns: 0, bytes: 0 }
    }

    pub(super) fn add(&mut self, count: u64, ns: u64, max_ns: u64, bytes: u64) {
        self.count = self.count.saturating_add(count);
        self.ns = self.ns.saturating_add(ns);
        self.max_ns = self.max_ns.max(max_ns);
        self.bytes = self.bytes.saturating_add(bytes);
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct KeptEvent {
    #[serde(flatten)]
    pub(super) event: Event,
    pub(super) mapping: String,
}

/// Faults counted in cells of 2^`time_bits` nanoseconds by 2^`address_bits` bytes.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Heat {
    pub(super) time_bits: u32,
    pub(super) address_bits: u32,
    pub(super) cells: Vec<HeatCell>,
}

/// Region, address and time in units of a cell, and the count.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct HeatCell(pub(super) Region, pub(super) u64, pub(super) u64, pub(super) u32);

/// A slice's faults by who asked for the memory and who touched it. Stacks are given by their numbers.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct SiteSums {
    pub(super) faults: Vec<FaultSum>,
    pub(super) requests: Vec<RequestSum>,
    pub(super) releases: Vec<ReleaseSum>,
    /// The largest ranges that took faults.
    pub(super) ranges: Vec<SiteRange>,
    /// Whether calls came so fast that only some had their stacks taken, which makes the sums estimates.
    pub(super) is_sampled: bool,
    /// `None` if calls were not followed, as in a replay.
    pub(super) lost_calls: Option<u64>,
}

impl SiteSums {
    /// Every stack that this names.
    pub(super) fn stacks(&self) -> impl Iterator<Item = u32> {
        let faults = self.faults.iter().flat_map(|sum| [sum.origin.stack(), sum.line]);
        let releases = self.releases.iter().flat_map(|sum| [sum.origin.stack(), Some(sum.stack)]);
        let requests = self.requests.iter().map(|sum| sum.stack);
        faults.chain(releases).flatten().chain(requests).chain(self.ranges.iter().map(|range| range.stack))
    }
}

/// Who asked for memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Origin {
    Stack(u32),
    /// A call whose stack was lost.
    NoStack,
    /// The kernel mapped it at `exec`, or the call came before the recording.
    NoCall,
    /// It is a file's, or a replay's.
    NotAnonymous,
}

impl Origin {
    pub(super) fn stack(self) -> Option<u32> {
        if let Self::Stack(stack) = self { Some(stack) } else { None }
    }
}

/// Some faults, and the time from the entry of each to its completion.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct FaultCost {
    /// How many there were.
    pub faults: u64,
    /// How many of them were repeats.
    pub repeat_faults: u64,
    /// How long they took together.
    pub fault_ns: u64,
}

impl FaultCost {
    pub(super) fn add(&mut self, other: Self, times: u32) {
        let add = |sum: &mut u64, part: u64| *sum = sum.saturating_add(part.saturating_mul(times.into()));
        add(&mut self.faults, other.faults);
        add(&mut self.repeat_faults, other.repeat_faults);
        add(&mut self.fault_ns, other.fault_ns);
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct FaultSum {
    pub(super) origin: Origin,
    /// A stack that was sampled at the faults' instruction.
    pub(super) line: Option<u32>,
    #[serde(flatten)]
    pub(super) cost: FaultCost,
}

/// The calls of one kind by which a stack asked for memory.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct RequestSum {
    pub(super) stack: u32,
    pub(super) call: EventKind,
    pub(super) count: u64,
    pub(super) bytes: u64,
    pub(super) smallest_bytes: u64,
    pub(super) largest_bytes: u64,
}

/// What `stack` gave back of what `origin` had asked for.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct ReleaseSum {
    pub(super) origin: Origin,
    pub(super) stack: u32,
    pub(super) call: EventKind,
    pub(super) bytes: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct SiteRange {
    pub(super) pid: u32,
    pub(super) start: u64,
    pub(super) end: u64,
    pub(super) stack: u32,
}
