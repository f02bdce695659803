//! What a recording's chunks hold. These types are the stored format: see `docs/recordings.md` before changing one.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use faultline_account::machine::Machine;
use faultline_account::{Event, EventKind, Measurement, Region};
use faultline_account::{Frame, Mode, RuleMatch};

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
    /// The keys of `stat --json` that are not the measurement's.
    pub result: Map<String, Value>,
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
