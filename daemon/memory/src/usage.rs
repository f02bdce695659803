//! Where a memory's pages are.

use crate::PAGE_SIZE;

/// Where a memory's pages are, and what they take. Each written page is in exactly one tier.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Usage {
    /// Uncompressed pages in the arena.
    pub resident_pages: u64,
    /// The [dense regions](crate::Options::dense_regions). Each takes 2 MiB, and its written pages count as resident.
    pub dense_regions: u64,
    /// Written pages in the [window](crate::Options::window).
    pub window_pages: u64,
    /// Pages that were written but hold only zeros. Each is one bit.
    pub zero_pages: u64,
    /// The bytes of the bitmap of those.
    pub zero_bytes: u64,
    /// Pages in the compressed pool.
    pub compressed_pages: u64,
    /// The bytes of the pool, unfilled slots included.
    pub compressed_bytes: u64,
    /// Pages in the spill file.
    pub spilled_pages: u64,
    /// The bytes of the slots that they fill there.
    pub spilled_bytes: u64,
    /// Pages that are still only in the snapshot behind the memory.
    pub snapshot_pages: u64,
    /// How many of all those pages are not the guest's, but copies that a reset restores.
    pub checkpoint_pages: u64,
    /// The bytes of the page table.
    pub table_bytes: u64,
    /// How often a page left the arena.
    pub evictions: u64,
    /// How often a page came back from the pool or the spill file.
    pub returns: u64,
}

impl Usage {
    /// The bytes of all written pages, as the guest sees them.
    pub fn touched_bytes(&self) -> u64 {
        let uncompressed = self.resident_pages + self.window_pages + self.snapshot_pages;
        let pages = uncompressed + self.zero_pages + self.compressed_pages + self.spilled_pages;
        pages.saturating_sub(self.checkpoint_pages) * PAGE_SIZE as u64
    }
}
