//! What a recording's chunks hold. These types are the stored format: see `docs/reference/recordings.md` before changing one.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use faultline_account::machine::Machine;
use faultline_account::outcome::RunResult;
use faultline_account::{Event, EventKind, Group, Measurement, Region, Row};
use faultline_account::{Frame, Mode, RuleMatch, SiteMatch};

/// One `Start`, any number of `Slice`s and, unless the recorder was killed, one `End`.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Chunk {
    /// What was recorded.
    Start(Box<Provenance>),
    /// A stretch of time, after the table entries that it needs.
    Slice(Box<(Tables, Slice)>),
    /// How the run ended.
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
    /// What was run, and how it ended.
    pub result: Option<RunResult>,
    /// Why the run is not a whole and successful one: it failed, or was interrupted.
    pub shortfall: Option<String>,
}

/// Entries for the tables that stacks are made of. Each slice appends those that it is the first to use.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Tables {
    /// Places in the code.
    pub frames: Vec<Frame>,
    /// Chains of frames.
    pub calls: Vec<Call>,
    /// What samples and sites refer to.
    pub stacks: Vec<StoredStack>,
    /// Frames that take the place of earlier ones, by number: generated code that was named after it ran.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub renamed: Vec<(u32, Frame)>,
}

/// A frame, and the call that it was called from, which comes earlier in the table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Call(pub u32, pub Option<u32>);

/// A [`faultline_account::Stack`] whose frames are a chain of calls.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct StoredStack {
    /// The innermost call.
    pub call: u32,
    /// User or kernel.
    pub mode: Mode,
    /// The phase of its user code.
    pub phase: String,
    /// The rule that chose the phase.
    pub rule: Option<RuleMatch>,
    /// The frame that its faults or calls are charged to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub site: Option<SiteMatch>,
}

impl StoredStack {
    /// The row of user time that a sample of this stack speaks for, if any.
    pub(crate) fn user_row(&self) -> Option<Row> {
        Some(Row::named(&self.phase)).filter(|row| self.mode == Mode::User && row.group() == Group::User)
    }
}

/// What happened from the end of the slice before to `measurement.span_ns`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Slice {
    /// Cumulative.
    pub measurement: Measurement,
    /// Cumulative.
    pub accesses: Option<u64>,
    /// The most that was seen resident in it. Anonymous pages that a fork shares count once for each process.
    pub resident_bytes: Option<u64>,
    /// The CPU time of one sample; 0 if nothing was sampled yet.
    pub period_ns: u64,
    /// How often each thread was seen at each stack.
    pub samples: Vec<SampleCount>,
    /// The samples that a full buffer dropped.
    pub lost_samples: u64,
    /// `None` without probes, when there are no events at all.
    pub dropped_events: Option<u64>,
    /// All events, added up.
    pub totals: Vec<EventTotal>,
    /// The slowest faults, mapping calls and stalls.
    pub slowest: Vec<KeptEvent>,
    /// Faults by address and time.
    pub heat: Heat,
    /// `None` without probes, and in what release 0.1 recorded.
    pub sites: Option<SiteSums>,
    /// What limits the stacks, as of this slice.
    pub remarks: Vec<String>,
}

/// Thread (0 for several), stack and count.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct SampleCount(pub u32, pub u32, pub u32);

/// The events of one kind in one mapping.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct EventTotal {
    /// What happened.
    pub kind: EventKind,
    /// The mapping's name, or its region's.
    pub mapping: String,
    /// How often.
    pub count: u64,
    /// How long they took together.
    pub ns: u64,
    /// The longest.
    pub max_ns: u64,
    /// The lengths of their ranges together.
    pub bytes: u64,
}

impl EventTotal {
    /// With no events yet.
    pub fn new(kind: EventKind, mapping: &str) -> Self {
        Self { kind, mapping: mapping.to_owned(), count: 0, ns: 0, max_ns: 0, bytes: 0 }
    }

    /// Adds `count` events.
    pub fn add(&mut self, count: u64, ns: u64, max_ns: u64, bytes: u64) {
        self.count = self.count.saturating_add(count);
        self.ns = self.ns.saturating_add(ns);
        self.max_ns = self.max_ns.max(max_ns);
        self.bytes = self.bytes.saturating_add(bytes);
    }
}

/// One of the slowest events.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeptEvent {
    /// As `trace` gives it.
    #[serde(flatten)]
    pub event: Event,
    /// The mapping's name, or its region's.
    pub mapping: String,
}

/// Faults counted in cells of 2^`time_bits` nanoseconds by 2^`address_bits` bytes.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Heat {
    /// The logarithm of a cell's length.
    pub time_bits: u32,
    /// The logarithm of a cell's height.
    pub address_bits: u32,
    /// Those that have faults.
    pub cells: Vec<HeatCell>,
}

/// Region, address and time in units of a cell, and the count.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct HeatCell(pub Region, pub u64, pub u64, pub u32);

/// A slice's faults by who asked for the memory and who touched it. Stacks are given by their numbers.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SiteSums {
    /// Faults, by site and line.
    pub faults: Vec<FaultSum>,
    /// What was asked for.
    pub requests: Vec<RequestSum>,
    /// What was given back.
    pub releases: Vec<ReleaseSum>,
    /// The largest ranges that took faults.
    pub ranges: Vec<SiteRange>,
    /// Whether calls came so fast that only some had their stacks taken, which makes the sums estimates.
    pub is_sampled: bool,
    /// `None` if calls were not followed, as in a replay.
    pub lost_calls: Option<u64>,
    /// `None` if calls were not followed, if the pages were too scattered to keep track of, once the hooks have had a
    /// gap, and in version 1.
    pub held: Option<Held>,
}

/// The resident bytes of anonymous memory that each origin held.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Held {
    /// When their sum was largest in the slice.
    pub at_peak: Vec<(Origin, u64)>,
    /// At its end, or just before the exit if the program has ended.
    pub at_end: Vec<(Origin, u64)>,
}

impl Held {
    /// The sum of `at_peak`.
    pub fn peak_bytes(&self) -> u64 {
        self.at_peak.iter().fold(0, |sum, &(_, bytes)| sum.saturating_add(bytes))
    }
}

impl SiteSums {
    /// Every stack that this names.
    pub(crate) fn stacks(&self) -> impl Iterator<Item = u32> {
        let faults = self.faults.iter().flat_map(|sum| [sum.origin.stack(), sum.line]);
        let releases = self.releases.iter().flat_map(|sum| [sum.origin.stack(), Some(sum.stack)]);
        let requests = self.requests.iter().map(|sum| sum.stack);
        let held = self.held.iter().flat_map(|held| held.at_peak.iter().chain(&held.at_end));
        faults
            .chain(releases)
            .chain(held.map(|(origin, _)| origin.stack()))
            .flatten()
            .chain(requests)
            .chain(self.ranges.iter().map(|range| range.stack))
    }
}

/// Who asked for memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Origin {
    /// The call with this stack.
    Stack(u32),
    /// A call whose stack was lost.
    NoStack,
    /// The kernel mapped it at `exec`, or the call came before the recording.
    NoCall,
    /// It is a file's, or a replay's.
    NotAnonymous,
}

impl Origin {
    /// The stack, if it is known.
    pub fn stack(self) -> Option<u32> {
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
    pub(crate) fn add(&mut self, other: Self) {
        self.faults = self.faults.saturating_add(other.faults);
        self.repeat_faults = self.repeat_faults.saturating_add(other.repeat_faults);
        self.fault_ns = self.fault_ns.saturating_add(other.fault_ns);
    }
}

/// The faults that one line took on one site's memory.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FaultSum {
    /// Who asked for the memory.
    pub origin: Origin,
    /// A stack that was sampled at the faults' instruction.
    pub line: Option<u32>,
    /// The faults.
    #[serde(flatten)]
    pub cost: FaultCost,
}

/// The calls of one kind by which a stack asked for memory.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RequestSum {
    /// Who asked.
    pub stack: u32,
    /// By which system call.
    pub call: EventKind,
    /// How often.
    pub count: u64,
    /// For how much in all.
    pub bytes: u64,
    /// The smallest range.
    pub smallest_bytes: u64,
    /// The largest.
    pub largest_bytes: u64,
}

/// What `stack` gave back of what `origin` had asked for.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReleaseSum {
    /// Who had asked.
    pub origin: Origin,
    /// Who gave back.
    pub stack: u32,
    /// By which system call.
    pub call: EventKind,
    /// How much.
    pub bytes: u64,
}

/// Addresses that one stack asked for.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SiteRange {
    /// The process.
    pub pid: u32,
    /// The first address.
    pub start: u64,
    /// The one after the last.
    pub end: u64,
    /// Who asked.
    pub stack: u32,
}
