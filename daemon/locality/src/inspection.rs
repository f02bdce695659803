//! What is found of a trace. These are the keys of `inspect --json`.

use std::fmt;
use std::ops::AddAssign;

use faultline_trace::Format;
use serde::{Serialize, Serializer};

use crate::{CacheCounts, CacheShape, TlbMisses};

/// What a trace does. But for `records` and `cache`, it counts accesses as a replay makes them.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Inspection {
    /// The format that was read.
    pub format: Format,
    /// Whether the pass was interrupted, or the trace is cut off.
    pub partial: bool,
    /// The records as the file has them.
    pub records: RecordCounts,
    /// The accesses that a replay makes.
    pub accesses: u64,
    /// Those that load, fetches included.
    pub loads: u64,
    /// Those that store.
    pub stores: u64,
    /// The accesses of each width.
    pub widths: Vec<Width>,
    /// Pages that hold any accessed byte.
    pub pages: u64,
    /// Pages that hold any stored byte.
    pub pages_written: u64,
    /// The order in which pages were used, if it was asked for.
    #[serde(flatten)]
    pub sequence: Option<PageSequence>,
    /// How a TLB would do.
    pub tlb: TlbMisses,
    /// How the cache lab's cache would do, if one was asked for.
    pub cache: Option<CacheCounts>,
    /// The caches that `misses` are of.
    pub caches: Caches,
    /// How they would do.
    pub misses: Misses,
    /// By the function that the compiler emitted, the costliest first. Empty if no code has a name.
    pub functions: Vec<CodeCosts>,
    /// By source line, where that is known.
    pub lines: Vec<CodeCosts>,
    /// The costliest few instructions.
    pub instructions: Vec<CodeCosts>,
    /// By what was accessed.
    pub objects: Vec<Object>,
    /// For each size of page that was asked for.
    pub page_sizes: Vec<PageSize>,
    /// Why names are missing.
    pub remarks: Vec<String>,
    /// The sum over all objects.
    #[serde(skip)]
    pub total: Costs,
    /// By emitted function and line together, for exports.
    #[serde(skip)]
    pub code: Vec<CodeCosts>,
    /// The totals at a few hundred points of the trace.
    #[serde(skip)]
    pub timeline: Vec<Costs>,
}

/// Records as the file has them, before any is cut or dropped. A modify is a load and a store.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct RecordCounts {
    /// Instruction fetches.
    pub fetches: u64,
    /// Data loads.
    pub loads: u64,
    /// Data stores.
    pub stores: u64,
}

/// The accesses of one width.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Width {
    /// 1, 2, 4 or 8.
    pub bytes: u8,
    /// Loads of that width.
    pub loads: u64,
    /// Stores of that width.
    pub stores: u64,
}

/// The simulated caches. Their lines are a power of two long, from 4 bytes to a page.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Caches {
    /// Each of the two first-level caches, one for code and one for data.
    pub l1: CacheShape,
    /// The cache that is asked when either misses.
    pub last_level: CacheShape,
}

/// The lines that were missed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Misses {
    /// In the first-level cache for code.
    pub fetch_l1: u64,
    /// In that for data.
    pub data_l1: u64,
    /// In the last level, for both.
    pub last_level: u64,
}

/// What some code did, or what was done to some data. Fetches count too.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Costs {
    /// Accesses.
    pub accesses: u64,
    /// Pages that nothing in the trace had touched before.
    pub first_touches: u64,
    /// Misses in both first-level caches.
    pub l1_misses: u64,
    /// Those of them that were fetches.
    pub fetch_l1_misses: u64,
    /// Misses in the last-level cache.
    pub last_level_misses: u64,
    /// TLB misses if every page has 4 KiB.
    pub tlb_misses_4k: u64,
    /// TLB misses if every page has 2 MiB.
    pub tlb_misses_2m: u64,
}

/// Where a miss happens.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Level {
    /// The first-level caches.
    L1,
    /// The last-level cache.
    LastLevel,
    /// The TLB, with small pages.
    Tlb,
}

impl Level {
    /// All of them, in the order of their numbers.
    pub const ALL: [Self; 3] = [Self::L1, Self::LastLevel, Self::Tlb];
}

impl Costs {
    /// The misses at `level`.
    pub fn misses(&self, level: Level) -> u64 {
        [self.l1_misses, self.last_level_misses, self.tlb_misses_4k][level as usize]
    }

    /// Those misses, weighed roughly by how long each takes. It orders tables, and is no estimate of time.
    pub fn weight(&self, level: Level) -> u64 {
        self.misses(level) * [1, 10, 3][level as usize]
    }

    /// The weight of all its misses.
    pub fn whole_weight(&self) -> u64 {
        Level::ALL.map(|level| self.weight(level)).iter().sum()
    }

    pub(crate) fn rank(&self) -> impl Ord + use<> {
        std::cmp::Reverse((self.whole_weight(), self.accesses))
    }
}

impl AddAssign for Costs {
    fn add_assign(&mut self, more: Self) {
        self.accesses += more.accesses;
        self.first_touches += more.first_touches;
        self.l1_misses += more.l1_misses;
        self.fetch_l1_misses += more.fetch_l1_misses;
        self.last_level_misses += more.last_level_misses;
        self.tlb_misses_4k += more.tlb_misses_4k;
        self.tlb_misses_2m += more.tlb_misses_2m;
    }
}

/// A function, a line or an instruction.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct CodeLocation {
    /// The function, or the binary's name in brackets where there is no symbol.
    pub function: String,
    /// The source file.
    pub file: Option<String>,
    /// The line in it.
    pub line: Option<u32>,
    /// The name of the program or library.
    pub binary: Option<String>,
    /// Of one instruction: its address as its binary counts, or else as the trace does.
    #[serde(skip_serializing_if = "Option::is_none", serialize_with = "maybe_hexadecimal")]
    pub address: Option<u64>,
}

impl CodeLocation {
    /// Whether `function` is a real name.
    pub fn is_named(&self) -> bool {
        !self.function.starts_with('[')
    }

    /// `heat.c:12`, without the file's folder.
    pub fn short_line(&self) -> Option<String> {
        Some(format!("{}:{}", self.file.as_deref()?.rsplit('/').next()?, self.line?))
    }
}

/// `by_columns at heat.c:12`, or as much of that as is known.
impl fmt::Display for CodeLocation {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.short_line(), &self.binary, self.address.filter(|_| !self.is_named())) {
            (Some(line), ..) => write!(out, "{} at {line}", self.function),
            (_, Some(binary), Some(address)) => write!(out, "{binary}+{address:#x}"),
            (_, None, Some(address)) => write!(out, "the code at {address:#x}"),
            _ => out.write_str(&self.function),
        }
    }
}

/// Some code, and what it did.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct CodeCosts {
    /// The code.
    #[serde(flatten)]
    pub at: CodeLocation,
    /// What it did.
    #[serde(flatten)]
    pub costs: Costs,
}

/// What an object is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ObjectKind {
    /// A data symbol.
    Static,
    /// What no symbol covers in a binary's data.
    Section,
    /// A binary's instructions.
    Code,
    /// The main thread's stack, or those of all others.
    Stack,
    /// The large blocks that one line allocated, or the rest of the heap.
    Heap,
    /// A mapped file, or the anonymous memory that one line mapped.
    Mapping,
    /// Neighbouring addresses of which nothing is known.
    Unknown,
}

/// Some memory, and what was done to it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Object {
    /// A symbol, or a few words.
    pub name: String,
    /// What it is.
    pub kind: ObjectKind,
    /// The most that it held at one time. Of an unknown one, the pages touched.
    pub bytes: u64,
    /// The code that allocated or mapped it.
    pub allocated_at: Option<CodeLocation>,
    /// What was done to it.
    #[serde(flatten)]
    pub costs: Costs,
    /// What huge pages would do for it, if it could fill one.
    pub huge_pages: Option<HugePages>,
    /// By [`Level`]: the code with most of its misses, and their number.
    #[serde(skip)]
    pub missed_most_by: [Option<(CodeLocation, u64)>; 3],
}

/// What huge pages would do for one object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct HugePages {
    /// Its TLB misses with small pages, less those with huge ones. Other objects' small pages may leave it more.
    pub tlb_misses_removed: u64,
    /// The bytes of its huge pages that the trace never touches.
    pub extra_bytes: u64,
}

/// The trace, counted in pages of one size.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct PageSize {
    /// The size.
    pub bytes: u64,
    /// Pages that hold any accessed byte.
    pub pages: u64,
    /// Pages that hold any stored byte.
    pub pages_written: u64,
    /// The bytes of those pages that were never accessed.
    pub wasted_bytes: u64,
    /// How direct-mapped software TLBs would do.
    pub software_tlb: Vec<SoftwareTlbMisses>,
    /// Each segment in order, if they were asked for. The last may be short.
    pub segments: Vec<Segment>,
}

/// A software TLB indexed by the low bits of the page number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct SoftwareTlbMisses {
    /// Its size.
    pub entries: u64,
    /// Its misses.
    pub misses: u64,
}

/// The pages that a stretch of accesses needs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Segment {
    /// Its length.
    pub accesses: u64,
    /// Pages read or dirtied.
    pub pages: u64,
    /// Pages loaded or fetched from.
    pub pages_read: u64,
    /// Pages stored to.
    pub pages_dirtied: u64,
}

/// The order in which pages are used. Here an access belongs to the page of its first byte.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct PageSequence {
    /// Accesses that lie in two pages.
    pub straddles: u64,
    /// Accesses to another page than the access before.
    pub page_transitions: u64,
    /// Loads from a page in which nothing had been stored.
    pub unwritten_loads: u64,
    /// Runs of accesses to one page, by their length.
    pub run_lengths: Vec<Bucket>,
    /// Uses of a page after its first, by how many other pages came since the last. A straddle uses two pages.
    pub reuse_distances: Vec<Bucket>,
    /// The ten pages with most accesses.
    pub hottest_pages: Vec<HotPage>,
    /// How direct-mapped page caches of several sizes would do.
    pub page_caches: Vec<PageCacheRate>,
}

/// How many values lay in a range.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Bucket {
    /// The least value of the range.
    pub min: u64,
    /// The greatest.
    pub max: u64,
    /// The values in it.
    pub count: u64,
}

/// A page and its accesses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct HotPage {
    /// The page's first byte.
    #[serde(serialize_with = "hexadecimal")]
    pub address: u64,
    /// Loads from it.
    pub loads: u64,
    /// Stores to it.
    pub stores: u64,
}

/// A page cache indexed by the low bits of the page number.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct PageCacheRate {
    /// Its size.
    pub entries: u64,
    /// Accesses that found their page in it.
    pub hits: u64,
    /// Their share, from 0 to 1; `None` without accesses.
    pub hit_rate: Option<f64>,
}

/// JSON's numbers do not hold 64 bits everywhere.
fn hexadecimal<S: Serializer>(address: &u64, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&format_args!("{address:#x}"))
}

fn maybe_hexadecimal<S: Serializer>(address: &Option<u64>, serializer: S) -> Result<S::Ok, S::Error> {
    address.map(|address| format!("{address:#x}")).serialize(serializer)
}
