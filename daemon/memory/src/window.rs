//! The window: a range of dense guest RAM whose pages lie side by side in one host mapping.
//!
//! A written page of the window is in the table like any other; only its frame is fixed, and it never leaves it. An
//! unwritten one holds zeros. So the mapping always reads as the guest does, and a load or fetch needs one comparison:
//! with the longest stretch that allows it. A store also tests a flag of its page, which stands for a line of the TLB.
//! Whatever the window does not serve goes to the TLB.

use std::ops::Range;
use std::ptr::null_mut;

use faultline_mapping::{Block, MapError, Mapper, Purpose, Thp, registry};

use crate::Operation;
use crate::page::{self, PAGE_SIZE, Page, PageBytes};
use crate::rights::RightsMap;
use crate::storage::Storage;

/// Guest addresses at which a whole word lies in the window.
#[derive(Clone, Copy, Debug, Default)]
struct Span {
    start: u64,
    len: u64,
}

impl Span {
    fn of(pages: Range<u64>) -> Self {
        Self { start: Page(pages.start).address(), len: Page(pages.end - pages.start).address().saturating_sub(7) }
    }

    #[inline(always)]
    fn offset(self, address: u64) -> Option<usize> {
        let offset = address.wrapping_sub(self.start);
        (offset < self.len).then_some(offset as usize)
    }
}

/// A memory without a window has one of no pages.
#[derive(Debug)]
pub(crate) struct RamWindow {
    loads: Span,
    fetches: Span,
    whole: Span,
    /// Where guest address 0 would be.
    origin: *mut u8,
    /// For each page, whether a store needs no bookkeeping.
    is_open: *mut bool,
    pages: Range<u64>,
    /// The pages that were written.
    pub(crate) written: u64,
    /// The bytes, and the flags.
    memory: Option<(Block, Storage)>,
}

impl RamWindow {
    pub(crate) fn new(pages: Range<u64>, mapper: &Mapper, thp: Thp, prefault: bool) -> Result<Self, MapError> {
        let (count, whole) = ((pages.end - pages.start) as usize, Span::of(pages.clone()));
        let (mut origin, mut is_open, mut memory) = (null_mut(), null_mut(), None);
        if count > 0 {
            // The guest touches the window in any order, so there is no moment at which to collapse a part.
            let thp = if thp == Thp::Collapse { Thp::Madvise } else { thp };
            let block = mapper.block(Purpose::Guest, count * PAGE_SIZE, thp)?;
            let flags = Storage::new(count, mapper, thp)?;
            if prefault {
                // If the kernel refuses, the faults come on first use.
                let _ = block.populate(0..block.size());
            }
            (origin, is_open) = (block.as_raw().wrapping_sub(whole.start as usize), flags.as_raw().cast());
            memory = Some((block, flags));
        }
        Ok(Self { loads: whole, fetches: whole, whole, origin, is_open, pages, written: 0, memory })
    }

    /// The `T` at `address`, which is no longer than a word, if the window serves `operation` there.
    #[inline(always)]
    pub(crate) fn find<T>(&self, operation: Operation, address: u64) -> Option<*mut T> {
        let is_served = match operation {
            Operation::Load => self.loads.offset(address).is_some(),
            Operation::Fetch => self.fetches.offset(address).is_some(),
            Operation::Store => {
                let offset = self.whole.offset(address)?;
                // SAFETY: the offset lies in the window, each of whose pages has a flag.
                let is_open = unsafe { self.is_open.add(offset / PAGE_SIZE).read() };
                is_open && page::offset_of(address) <= PAGE_SIZE - size_of::<T>()
            }
        };
        is_served.then(|| self.origin.wrapping_add(address as usize).cast())
    }

    pub(crate) fn pages(&self) -> Range<u64> {
        self.pages.clone()
    }

    /// The frame of `page`, if it lies in the window.
    #[inline]
    pub(crate) fn frame(&self, page: Page) -> Option<*mut PageBytes> {
        self.pages.contains(&page.0).then(|| self.origin.wrapping_add(page.address() as usize).cast())
    }

    /// Lets stores to those of `pages` that lie in the window go straight to their frames, or stops that.
    #[inline]
    pub(crate) fn set_open(&mut self, pages: Range<u64>, is_open: bool) {
        for page in pages.start.max(self.pages.start)..pages.end.min(self.pages.end) {
            // SAFETY: the page lies in the window, and so has a flag.
            unsafe { self.is_open.add((page - self.pages.start) as usize).write(is_open) };
        }
    }

    /// Serves only the loads and fetches that `rights` allow.
    pub(crate) fn follow(&mut self, rights: &RightsMap) {
        self.loads = Span::of(rights.longest_allowing(Operation::Load, self.pages()));
        self.fetches = Span::of(rights.longest_allowing(Operation::Fetch, self.pages()));
    }

    pub(crate) fn ranges(&self) -> impl Iterator<Item = registry::Range> {
        self.memory.iter().flat_map(|(block, flags)| flags.range().into_iter().chain([block.range()]))
    }
}
