//! What a program holds in memory, mapping by mapping.

use std::ops::Range;

use serde::{Deserialize, Serialize};

/// One mapping, all those of one file or segment, or several small ones of one purpose.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Mapping {
    /// What it holds.
    pub purpose: MappingPurpose,
    /// The file's path, or the name that the program gave it: a user's text.
    pub name: Option<String>,
    /// Its process. Unknown for a sum.
    pub pid: Option<u32>,
    /// Its addresses. Unknown for a sum.
    pub addresses: Option<Range<u64>>,
    /// How many mappings this stands for. The kernel joins like neighbours into one.
    pub count: u64,
    /// Its address space.
    pub size_bytes: u64,
    /// What of that is resident.
    pub resident_bytes: u64,
    /// What of that is in full-size huge pages: anonymous, shared, a file's or hugetlb's.
    pub huge_bytes: u64,
    /// An estimate of what is in smaller huge pages. It is made only where the host has such sizes on, and by root.
    pub smaller_huge_bytes: Option<u64>,
    /// An estimate of what in its full-size anonymous huge pages was never touched.
    pub padding_bytes: Option<u64>,
    /// Why most of it is in small pages, if it is large enough for that to matter.
    pub why_small_pages: Option<SmallPageCause>,
}

/// What a program's mapping holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MappingPurpose {
    /// What `brk` gives.
    Heap,
    /// A stack. Any but the main thread's is inferred from the guard page below it.
    Stack,
    /// A memfd.
    Memfd,
    /// Other shared memory: shared anonymous, System V or `/dev/shm`.
    Shared,
    /// Pages from the hugetlb pool.
    Hugetlb,
    /// A file.
    File,
    /// Any other private memory.
    #[default]
    #[serde(other)]
    Anonymous,
}

impl MappingPurpose {
    /// Its name in JSON.
    pub fn key(self) -> &'static str {
        match self {
            Self::Heap => "heap",
            Self::Stack => "stack",
            Self::Memfd => "memfd",
            Self::Shared => "shared",
            Self::Hugetlb => "hugetlb",
            Self::File => "file",
            Self::Anonymous => "anonymous",
        }
    }
}

/// Why a mapping is in small pages.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SmallPageCause {
    /// The host's mode is `never`, or its kernel has no transparent huge pages.
    HostMode,
    /// The process has `PR_SET_THP_DISABLE`.
    Disabled,
    /// It has `MADV_NOHUGEPAGE`.
    AdvisedAgainst,
    /// It is shared memory, for which the host has a mode of its own.
    SharedMemoryMode,
    /// No aligned huge page fits in it.
    TooSmall,
    /// The host, or `PR_THP_DISABLE_EXCEPT_ADVISED`, gives huge pages only on `MADV_HUGEPAGE`.
    NotAdvised,
    /// Inferred: huge pages were split when parts of them were given back.
    Split,
    /// Inferred: it was eligible, and the kernel had no huge page to give.
    Refused,
    /// Inferred: it is eligible now, but was not when its pages were first touched.
    #[serde(other)]
    TouchedFirst,
}

impl SmallPageCause {
    /// The cause in a few words.
    pub fn text(self) -> &'static str {
        match self {
            Self::HostMode => "the host has huge pages off",
            Self::Disabled => "PR_SET_THP_DISABLE is set",
            Self::AdvisedAgainst => "refused by MADV_NOHUGEPAGE",
            Self::SharedMemoryMode => "shared memory's own mode (shmem_enabled) gives none",
            Self::TooSmall => "too small for an aligned huge page",
            Self::NotAdvised => "not advised with MADV_HUGEPAGE",
            Self::Split => "probably split when parts were given back",
            Self::Refused => "probably refused: the kernel had none free",
            Self::TouchedFirst => "probably touched before it was advised or large enough",
        }
    }
}
