//! The frames that hold uncompressed pages, packed in blocks that double in size.
//!
//! The budget is charged an extent at a time, since one touch can make a whole huge page resident.

use faultline_mapping::{Block, Charge, FaultAhead, MapError, Mapper, Purpose, Thp};

use crate::page::{PAGE_SIZE, PageBytes};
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
    _heap_frame: Option<Storage>,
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
        if self.used == self.charged {
            self.extend()?;
        }
        let frame = self.blocks[self.blocks.len() - 1].as_raw().wrapping_add(self.used);
        self.used += PAGE_SIZE;
        Ok(frame.cast())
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
