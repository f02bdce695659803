//! What a set of processes holds in memory: by part, by process and by mapping.

mod growth;
mod mapping;

use serde::{Deserialize, Serialize};

pub use self::growth::{Growth, ProcessGrowth, Series, Trend};
pub use self::mapping::{Mapping, MappingPurpose, SmallPageCause};

/// How much is resident, and no more.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Residency {
    /// All of it.
    pub resident_bytes: u64,
    /// What of that is in huge pages.
    pub huge_bytes: u64,
}

/// The memory of some processes at one time. A page that several of them share counts once.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Footprint {
    /// The kernel's RSS for one process, and the sum of its PSS for several; with hugetlb pages.
    pub resident_bytes: u64,
    /// What that is made of.
    pub parts: Parts,
    /// What `malloc_trim` would give back.
    pub returnable_bytes: Option<u64>,
    /// What is in huge pages, of any size.
    pub huge_bytes: u64,
    /// What is resident, but which `MADV_FREE` has left for the kernel to take.
    pub lazy_free_bytes: u64,
    /// The kernel's page tables for the processes. They are not part of what is resident.
    pub page_table_bytes: u64,
    /// What is in swap.
    pub swapped_bytes: u64,
    /// glibc's heaps, if any was found.
    pub heap: Option<Heap>,
    /// Where the padding is, the most first.
    pub padding: Vec<Padding>,
    /// Why a part that would have been read is not known.
    pub why_unknown: Option<Unknown>,
    /// The runtimes and allocators of the processes that have other anonymous memory, the most first.
    pub owners: Vec<Owner>,
    /// The processes, the largest first.
    pub processes: Vec<ProcessFootprint>,
    /// Members that this user may not look at. They are in no figure.
    pub unread_processes: u64,
    /// Each large mapping, and the small ones added up by purpose. The most resident comes first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub mappings: Vec<Mapping>,
}

impl Footprint {
    /// Its totals.
    pub fn residency(&self) -> Residency {
        Residency { resident_bytes: self.resident_bytes, huge_bytes: self.huge_bytes }
    }
}

/// Every resident byte is in one of these. Those of a part that is not known count as other anonymous memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Parts<Bytes: Default = u64> {
    /// Blocks that glibc's `malloc` has handed out, with their headers.
    pub heap_in_use: Option<Bytes>,
    /// What glibc holds for later blocks.
    pub heap_freed: Option<Bytes>,
    /// An estimate of what is resident only because it shares a huge page with something that was touched.
    pub huge_padding: Option<Bytes>,
    /// Threads' stacks.
    pub stacks: Bytes,
    /// All other private memory.
    pub other_anonymous: Bytes,
    /// Shared memory.
    pub shared: Bytes,
    /// Pages of mapped files, code included.
    pub files: Bytes,
}

impl<Bytes: Copy + Default> Parts<Bytes> {
    /// Each part, with its name for a reader.
    pub fn named(&self) -> [(&'static str, Option<Bytes>); 7] {
        [
            ("heap, in use", self.heap_in_use),
            ("heap, freed", self.heap_freed),
            ("huge-page padding", self.huge_padding),
            ("stacks", Some(self.stacks)),
            ("other anonymous", Some(self.other_anonymous)),
            ("shared memory", Some(self.shared)),
            ("files", Some(self.files)),
        ]
    }
}

/// What is resident of glibc's arenas. The figures are of the arenas that could be read.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Heap {
    /// How many were read.
    pub arenas: u64,
    /// What of them has been freed.
    pub freed_bytes: u64,
    /// What of that `malloc_trim` would give back.
    pub returnable_bytes: u64,
    /// Whether an arena was changing, so that two walks which agreed stand for it.
    pub is_estimate: bool,
    /// How many could not be read.
    pub unknown_arenas: u64,
    /// The most that those hold.
    pub unknown_bytes: u64,
    /// The sizes of the blocks in use that hold most, the most first.
    pub blocks: Vec<Blocks>,
}

/// The blocks in use within a range of sizes. A size includes the 8 bytes of `malloc`'s header.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Blocks {
    /// The smallest of them.
    pub smallest_bytes: u64,
    /// The largest.
    pub largest_bytes: u64,
    /// How many there are.
    pub count: u64,
    /// What of them is resident.
    pub resident_bytes: u64,
}

/// The padding in mappings of one kind.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Padding {
    /// What they hold. glibc's arenas and large blocks are `heap`.
    pub purpose: MappingPurpose,
    /// The name that the program gave them: a user's text.
    pub name: Option<String>,
    /// Whether they have `MADV_HUGEPAGE`. Otherwise the host's mode gave them huge pages.
    pub is_advised: bool,
    /// How many have padding.
    pub mappings: u64,
    /// Their padding.
    pub padding_bytes: u64,
}

/// Why the inside of some memory is not known.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Unknown {
    /// This user may not read the process's memory.
    Denied,
    /// The process ended or called exec.
    Ended,
    /// The heap changed too much while it was read.
    Changing,
    /// Some of it is in swap, where it is left.
    Swapped,
    /// Reading it would have cost more than was allowed.
    Skipped,
    /// Its headers do not fit together.
    #[serde(other)]
    Damaged,
}

impl Unknown {
    /// The reason, as the end of a sentence.
    pub fn text(self) -> &'static str {
        match self {
            Self::Denied => "reading a process's memory needs the right to trace it; try sudo",
            Self::Ended => "a process ended while it was read",
            Self::Changing => "the heap changed too much while it was read; try a quieter moment",
            Self::Swapped => "some of the heap is in swap, and reading it would bring it back",
            Self::Skipped => "reading it was cut short",
            Self::Damaged => "the heap is damaged, or is not in one piece",
        }
    }
}

/// What manages memory whose inside is not known.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Owner {
    /// Such as `jemalloc`, `the JVM` or `Python`.
    pub name: String,
    /// The other anonymous memory of the processes that use it.
    pub bytes: u64,
}

/// One process's memory.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ProcessFootprint {
    /// Its id.
    pub pid: u32,
    /// Its parent's.
    pub parent_pid: u32,
    /// Its short name: a user's text.
    pub name: String,
    /// All that it maps and that is resident, as `ps` shows it.
    pub resident_bytes: u64,
    /// What of that no other process maps.
    pub private_bytes: u64,
    /// The rest.
    pub shared_bytes: u64,
    /// Its share of the total. These add up to it.
    pub proportional_bytes: u64,
    /// For a forked child of another of the processes, its private pages at addresses where the parent has pages too.
    pub copied_bytes: Option<u64>,
    /// Its share of what glibc holds of freed memory.
    pub heap_freed_bytes: Option<u64>,
    /// Its page tables.
    pub page_table_bytes: u64,
    /// What of it is in swap.
    pub swapped_bytes: u64,
}
