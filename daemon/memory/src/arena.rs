//! The frames that hold uncompressed pages, packed in blocks that double in size. They are handed out singly, or a
//! region's worth at a time.
//!
//! The budget is charged an extent at a time, since one touch can make a whole huge page resident.

use faultline_mapping::{Block, Charge, FaultAhead, MapError, Mapper, Purpose, Thp};

use crate::page::{PAGE_SIZE, PageBytes, REGION_BYTES, REGION_PAGES};
use crate::storage::Storage;

const LARGEST_BLOCK: usize = 32 << 20;
/// A helper may fault blocks in once the arena is this large, and while the budget has as much left, since the blocks
/// that wait are not charged. They are small, so that the few which go unused hardly add to the faults.
const AHEAD_FROM: u64 = 256 << 20;
const AHEAD_BLOCK: usize = 8 << 20;
/// The extent where huge pages are not in use.
const SMALL_EXTENT: usize = 64 << 10;
/// The first block of an arena that starts small. It has no huge pages.
const SMALL_BLOCK: usize = 1 << 20;

/// Where a memory's first pages go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FirstPages {
    /// As `Small`, but the very first lies on the heap, so that making the memory takes no system call.
    Heap,
    /// In a MiB without huge pages, so that a memory which stays small takes little.
    Small,
    /// Where the later ones do.
    Usual,
}

#[derive(Debug)]
pub(crate) struct Arena {
    mapper: Mapper,
    thp: Thp,
    prefault: bool,
    starts_small: bool,
    /// The most bytes of frames that will be asked for.
    limit: u64,
    blocks: Vec<Block>,
    /// The bytes handed out from the last block, and those of it that are charged.
    used: usize,
    charged: usize,
    charge: Charge,
    /// Whether a helper may still be started.
    may_fault_ahead: bool,
    ahead: Option<FaultAhead>,
    /// Freed frames, zeroed.
    free: Vec<*mut PageBytes>,
    /// The first frame of each region's worth that is free, and zeroed.
    free_regions: Vec<*mut PageBytes>,
    _heap_frame: Option<Storage>,
}

/// Regions' worths of frames that are being emptied, each by its first frame, in ascending order.
pub(crate) struct Emptied(Vec<*mut PageBytes>);

impl Emptied {
    pub(crate) fn contains(&self, frame: *mut PageBytes) -> bool {
        self.0.binary_search(&first_in_region(frame)).is_ok()
    }
}

/// Blocks start on a huge page's border, and so on a region's.
fn first_in_region(frame: *mut PageBytes) -> *mut PageBytes {
    frame.map_addr(|address| address - address % REGION_BYTES)
}

impl Arena {
    pub(crate) fn new(
        mapper: &Mapper,
        thp: Thp,
        prefault: bool,
        first: FirstPages,
        limit: Option<u64>,
    ) -> Result<Self, MapError> {
        let first = if prefault || thp == Thp::Collapse { FirstPages::Usual } else { first };
        let heap_frame = (first == FirstPages::Heap).then(|| Storage::new(PAGE_SIZE, mapper, thp)).transpose()?;
        Ok(Self {
            mapper: mapper.clone(),
            thp,
            prefault,
            starts_small: first != FirstPages::Usual,
            limit: limit.unwrap_or(u64::MAX),
            blocks: Vec::new(),
            used: 0,
            charged: 0,
            charge: mapper.budget().empty_charge(),
            may_fault_ahead: false,
            ahead: None,
            free: heap_frame.iter().map(|frame| frame.as_raw().cast()).collect(),
            free_regions: Vec::new(),
            _heap_frame: heap_frame,
        })
    }

    /// Allows a helper thread, unless the arena is bounded or is populated in another way.
    pub(crate) fn allow_faults_ahead(&mut self) {
        self.may_fault_ahead = self.limit == u64::MAX && !self.prefault && self.thp != Thp::Collapse;
    }

    /// A zeroed frame, perhaps not touched yet. It stays where it is until the arena is dropped.
    #[inline]
    pub(crate) fn allocate(&mut self) -> Result<*mut PageBytes, MapError> {
        if let Some(frame) = self.free.pop() {
            return Ok(frame);
        }
        let Some(first) = self.free_regions.pop() else { return self.take_fresh(PAGE_SIZE) };
        self.free.extend((1..REGION_PAGES as usize).rev().map(|place| first.wrapping_add(place)));
        Ok(first)
    }

    /// The first of a region's worth of zeroed frames, which lie side by side.
    pub(crate) fn allocate_region(&mut self) -> Result<*mut PageBytes, MapError> {
        if let Some(first) = self.free_regions.pop() {
            return Ok(first);
        }
        // What is left up to the next border serves single pages.
        let starts_small = |arena: &Self| arena.starts_small && arena.blocks.is_empty();
        while starts_small(self) || !(self.used.is_multiple_of(REGION_BYTES) || self.is_block_full()) {
            let frame = self.take_fresh(PAGE_SIZE)?;
            self.free.push(frame);
        }
        self.take_fresh(REGION_BYTES)
    }

    fn is_block_full(&self) -> bool {
        self.blocks.last().is_none_or(|block| self.used == block.size())
    }

    /// The next `bytes`, which are a page, or a region's worth from a border.
    #[inline]
    fn take_fresh(&mut self, bytes: usize) -> Result<*mut PageBytes, MapError> {
        while self.charged - self.used < bytes {
            self.extend()?;
        }
        let frame = self.blocks[self.blocks.len() - 1].as_raw().wrapping_add(self.used);
        self.used += bytes;
        Ok(frame.cast())
    }

    /// Whether the next frame would take more of the budget.
    #[inline]
    pub(crate) fn is_used_up(&self) -> bool {
        self.free.is_empty() && self.free_regions.is_empty() && self.used == self.charged
    }

    /// If no region's worth is free and at least `fewest` single frames are, picks the regions' worths that have the
    /// most of those. Their free frames are handed out no more, and the others suffice for the pages in them.
    pub(crate) fn set_aside(&mut self, fewest: usize) -> Option<Emptied> {
        if !self.free_regions.is_empty() || self.free.len() < fewest.max(2 * REGION_PAGES as usize) {
            return None;
        }
        // Only what was handed out whole can come free whole. That leaves out the heap's frame and a small block.
        let last = self.blocks.len() - 1;
        let handed_out = self.blocks.iter().enumerate().map(|(index, block)| {
            let bytes = if index == last { self.used } else { block.size() };
            block.as_raw().addr()..block.as_raw().addr() + (bytes - bytes % REGION_BYTES)
        });
        let handed_out: Vec<_> = handed_out.collect();
        self.free.sort_unstable();
        let groups = self.free.chunk_by(|&a, &b| first_in_region(a) == first_in_region(b));
        let groups = groups.filter(|group| handed_out.iter().any(|range| range.contains(&group[0].addr())));
        let mut groups: Vec<_> = groups.map(|group| (group.len(), first_in_region(group[0]))).collect();
        groups.sort_unstable();
        let emptiest = groups.iter().rev().take(self.free.len() / REGION_PAGES as usize);
        let mut emptied = Emptied(emptiest.map(|&(_, first)| first).collect());
        emptied.0.sort_unstable();
        self.free.retain(|&frame| !emptied.contains(frame));
        Some(emptied)
    }

    /// # Safety
    /// All of the frames hold zeros, and nothing will use them until they are allocated again.
    pub(crate) unsafe fn free_regions(&mut self, emptied: Emptied) {
        self.free_regions.extend(emptied.0);
    }

    /// # Safety
    /// As for [`Arena::free`], and `frame` holds zeros.
    pub(crate) unsafe fn free_zeroed(&mut self, frame: *mut PageBytes) {
        self.free.push(frame);
    }

    /// # Safety
    /// `frame` came from this arena, and nothing will use it until it is allocated again.
    pub(crate) unsafe fn free(&mut self, frame: *mut PageBytes) {
        // SAFETY: the caller's promise.
        unsafe { frame.write_bytes(0, 1) };
        self.free.push(frame);
    }

    fn next_block(&mut self) -> Result<Block, MapError> {
        if self.starts_small && self.blocks.is_empty() {
            // A cached block would arrive with pages that nothing is charged for.
            return self.mapper.uncached().reserve(Purpose::Guest, SMALL_BLOCK, Thp::None);
        }
        // Under a limit of a few huge pages, a single one would take most of it.
        if self.limit.min(self.mapper.budget().limit() / 2) < faultline_host::huge_page_size() as u64 {
            self.thp = Thp::None;
        }
        let map =
            |size: usize| self.mapper.reserve(Purpose::Guest, size.max(faultline_host::huge_page_size()), self.thp);
        let held = self.charge.bytes();
        if held.min(self.mapper.budget().available()) < AHEAD_FROM {
            self.ahead = None;
        } else if std::mem::take(&mut self.may_fault_ahead) {
            self.ahead = FaultAhead::start();
        }
        match &mut self.ahead {
            Some(ahead) => ahead.take(|| map(AHEAD_BLOCK)),
            None => map((held as usize).next_power_of_two().min(LARGEST_BLOCK)),
        }
    }

    /// Charges the next extent, in a new block if the last one is full.
    #[cold]
    fn extend(&mut self) -> Result<(), MapError> {
        let huge = faultline_host::huge_page_size();
        if self.blocks.last().is_none_or(|block| self.charged == block.size()) {
            let block = self.next_block()?;
            self.blocks.push(block);
            (self.used, self.charged) = (0, 0);
        }
        let block = &self.blocks[self.blocks.len() - 1];
        let mut len = if self.thp == Thp::None || block.size() < huge { SMALL_EXTENT } else { huge };
        let rest = block.size() - self.charged;
        // Populating takes the rest of the block, unless that would leave the tables short.
        let room = || (self.mapper.budget().available() / 2).min(self.limit.saturating_sub(self.charge.bytes()));
        if self.prefault && rest as u64 <= room() {
            len = rest;
        }
        self.charge.grow(len as u64)?;
        let extent = self.charged..self.charged + len;
        self.charged = extent.end;
        // Both calls only make later faults fewer. If the kernel refuses, smaps and the fault counts show it.
        if self.thp == Thp::Collapse {
            for start in extent.clone().step_by(huge) {
                // SAFETY: within the block, in frames that were not handed out yet.
                unsafe { block.as_raw().add(start).write_volatile(0) };
            }
            let _ = block.collapse(extent.clone());
        }
        if self.prefault {
            let _ = block.populate(extent);
        }
        Ok(())
    }

    pub(crate) fn blocks(&self) -> &[Block] {
        &self.blocks
    }
}

impl Drop for Arena {
    fn drop(&mut self) {
        if let Some(last) = self.blocks.pop() {
            // SAFETY: no frame from `used` on was handed out, and `extend` writes only zeros there.
            unsafe { last.free_with_clean_tail(self.used) };
        }
    }
}
