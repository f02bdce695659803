//! What a replay did and what it took, as far as can be told without probes. These are the keys of `replay --json`.

use serde::{Deserialize, Serialize};

use super::Hex;

/// The result of a replay. With several traces, counts, checksums and digests are the wrapping sums of theirs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Outcome {
    /// Whether the replay was stopped before the end of its trace, or that trace is cut off.
    pub partial: bool,
    /// Whether it is partial only because a packed trace is cut off.
    pub cut_off: bool,
    /// Loads and stores.
    pub accesses: u64,
    /// Loads.
    pub loads: u64,
    /// Stores.
    pub stores: u64,
    /// The sum over loads of value times position.
    pub load_checksum: Hex,
    /// The digest of the memory at the end, if it was asked for and the replay got there.
    pub memory_digest: Option<Hex>,
    /// From opening the trace through teardown.
    pub wall_ns: u64,
    /// The processor time of all the job's threads.
    pub cpu_ns: u64,
    /// Guest memory that the kernel really backed with huge pages.
    pub huge_bytes: Option<u64>,
    /// Guest memory that was resident at the end.
    pub resident_bytes: Option<u64>,
    /// The most that was ever resident in the process. Unknown in the daemon, where jobs share one.
    pub peak_resident_bytes: Option<u64>,
    /// The kernel's count of page faults in the job's threads.
    pub fault_count: Option<u64>,
    /// Those of them that waited for a disk.
    pub major_fault_count: Option<u64>,
    /// The share of the traces' bytes that were in the page cache at the start.
    pub trace_cached_share: Option<f64>,
    /// Whether `PR_SET_THP_DISABLE` denied the process huge pages.
    pub thp_disabled: bool,
    /// Whether any store wrote a value that its trace did not give.
    pub values_made_up: bool,
    /// The memory behind the job's mappings at the end, by what they hold.
    pub mappings: Vec<PurposeUsage>,
    /// The mapping calls that the job's threads made for guest pages, tables, buffers and files.
    pub mapping_calls: MappingCalls,
    /// Where the written pages were at the end.
    pub tiers: Tiers,
    /// Each trace's own results, in the order given.
    pub cpus: Vec<Cpu>,
    /// The largest lead of one virtual CPU over the slowest. Unknown with one trace.
    pub largest_drift_ns: Option<u64>,
    /// The pages in the snapshot that the job saved.
    pub saved_pages: Option<u64>,
    /// With `--repeat`, the wall time of every job in turn. All else describes the last.
    pub repeat_wall_ns: Vec<u64>,
    /// What the user should be told: guesses made, lines skipped, requests not granted.
    pub remarks: Vec<String>,
}

/// One trace, replayed on its own thread into its own address space.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Cpu {
    /// The trace's name.
    pub trace: String,
    /// Its format, unless the replay was stopped before that was known.
    pub format: Option<String>,
    /// Loads and stores.
    pub accesses: u64,
    /// Loads.
    pub loads: u64,
    /// Stores.
    pub stores: u64,
    /// The sum over loads of value times position.
    pub load_checksum: Hex,
    /// The digest of its memory, if it was asked for.
    pub memory_digest: Option<Hex>,
    /// From opening the trace through teardown.
    pub wall_ns: u64,
    /// The time on its virtual clock at the end, if there are several traces. Without probes that is its thread's CPU
    /// time less tier time.
    pub virtual_ns: Option<u64>,
}

/// The mappings of one purpose, by `/proc/self/smaps`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PurposeUsage {
    /// What they hold: `guest`, `table`, `pool` or `snapshot`.
    pub purpose: String,
    /// Their address space.
    pub size_bytes: u64,
    /// What of that is resident.
    pub resident_bytes: u64,
    /// What of that is in huge pages.
    pub huge_bytes: u64,
}

/// How often each mapping call was made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct MappingCalls {
    /// Calls of `mmap`.
    pub mmap: u64,
    /// Calls of `munmap`.
    pub munmap: u64,
    /// Calls of `madvise`.
    pub madvise: u64,
}

/// The pages in one tier, and the bytes that hold them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tier {
    /// Guest pages.
    pub pages: u64,
    /// The host's bytes for them.
    pub bytes: u64,
}

/// Where the written pages are. Each is in exactly one tier.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Tiers {
    /// The size of all written pages, as the guest sees them.
    pub touched_bytes: u64,
    /// Uncompressed.
    pub resident: Tier,
    /// All zeros, one bit each.
    pub zero: Tier,
    /// In the compressed pool.
    pub compressed: Tier,
    /// In the spill file.
    pub spilled: Tier,
    /// Still only in the restored snapshot.
    pub snapshot: Tier,
    /// The size of the compressed and spilled pages over the bytes that hold them. Unknown if there are none.
    pub compression_ratio: Option<f64>,
    /// The bytes of the page tables.
    pub table_bytes: u64,
    /// How often a page left the resident tier.
    pub evictions: u64,
    /// How often a compressed or spilled page came back to it.
    pub returns: u64,
}

impl Tiers {
    /// Each tier with its name.
    pub fn named(&self) -> [(&'static str, Tier); 5] {
        [
            ("resident", self.resident),
            ("zero", self.zero),
            ("compressed", self.compressed),
            ("spilled", self.spilled),
            ("snapshot", self.snapshot),
        ]
    }
}
