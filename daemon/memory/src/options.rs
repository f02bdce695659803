//! How a memory is set up.

use std::ops::Range;

use faultline_mapping::{Mapper, Thp};

use crate::Hasher;
use crate::arena::FirstPages;

/// How a [`Memory`](crate::Memory) is set up. No choice here changes what it reads as.
///
/// ```
/// use faultline_memory::{Budget, Memory, Options};
///
/// let mut options = Options::default();
/// options.mapper = options.mapper.with_budget(Budget::new("the guest's limit", 1 << 30));
/// options.resident_bytes = Some(256 << 20);
/// let memory = Memory::with_options(options)?;
/// # Ok::<(), faultline_memory::Error>(())
/// ```
#[derive(Debug)]
#[non_exhaustive]
pub struct Options {
    /// Where pages and tables come from, and the budget that they are charged to.
    pub mapper: Mapper,
    /// The hasher of the page table.
    pub hasher: Hasher,
    /// What to ask about huge pages.
    pub thp: Thp,
    /// Whether to populate the arena ahead of use.
    pub prefault: bool,
    /// The most bytes of uncompressed pages. Beyond it, cold pages are compressed. At least two pages are kept.
    #[cfg(feature = "tiers")]
    pub resident_bytes: Option<u64>,
    /// An empty file, open for reading and writing, that takes the compressed pages for which the budget has no
    /// room. With it, uncompressed pages get at most half of the budget.
    #[cfg(feature = "tiers")]
    pub spill: Option<std::fs::File>,
    /// Whether an aligned 2 MiB that is more than half written becomes one frame, which is faster to reach and at most
    /// doubles what those pages take. On by default. A memory with tiers has no such regions.
    pub dense_regions: bool,
    /// The whole pages of the guest's dense RAM, if it has any. They lie side by side in one host mapping, where a load
    /// or fetch takes one comparison. All of the window is charged to the budget at once, and its pages are never
    /// compressed. Empty by default.
    pub window: Range<u64>,
    #[doc(hidden)]
    pub first_pages: FirstPages,
    /// While the memory holds less, pages move only for bins and in a region that is written in order.
    #[doc(hidden)]
    pub moves_from_bytes: u64,
}

impl Options {
    /// The defaults, but with `mapper`.
    #[doc(hidden)]
    pub fn with_mapper(mapper: Mapper) -> Self {
        Self {
            mapper,
            hasher: Hasher::default(),
            thp: Thp::default(),
            prefault: false,
            #[cfg(feature = "tiers")]
            resident_bytes: None,
            #[cfg(feature = "tiers")]
            spill: None,
            dense_regions: true,
            window: 0..0,
            first_pages: FirstPages::Heap,
            moves_from_bytes: 0,
        }
    }
}

impl Default for Options {
    fn default() -> Self {
        Self::with_mapper(Mapper::default())
    }
}
