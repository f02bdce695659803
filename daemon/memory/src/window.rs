//! The window: a range of dense guest RAM whose pages lie side by side in one host mapping.
//!
//! Each page has a [`Home`] there, as in a dense region, and an unwritten one holds zeros. So the mapping always reads
//! as the guest does, and a load needs only one comparison: with a stretch that allows it. Whatever that does not
//! serve goes to the TLB.
//!
//! Clearing a huge page takes longer than a tiny guest runs, so the window starts with small ones.

use std::collections::BTreeSet;
use std::ops::Range;
use std::ptr::null_mut;

use faultline_mapping::{Block, MapError, Mapper, Purpose, Thp, registry};

use crate::Operation;
use crate::page::{PAGE_SIZE, Page, REGION_BYTES, REGION_PAGES};
use crate::rights::RightsMap;
use crate::table::Home;
use crate::tlb::Span;

/// The pages that are written before huge ones are asked for.
const SMALL_PAGES: u64 = 256;

/// Where the [window](crate::Options::window) lies in the host, for generated code or an interpreter in assembly. See
/// [`Memory::raw_window`](crate::Memory::raw_window) for what may be done with it.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct RawWindow {
    /// The guest's address of the first byte.
    pub start: u64,
    /// Its length in bytes.
    pub len: usize,
    /// The first byte. The others follow it.
    pub bytes: *mut u8,
    /// A byte of flags for each page, from the first one on. Only [`RawWindow::MAY_STORE`] has a promised meaning.
    pub flags: *const u8,
}

impl RawWindow {
    /// The flag of a page on which a store needs neither a check nor a note.
    pub const MAY_STORE: u8 = Home::open_to(Operation::Store);
}

/// A memory without a window has one of no pages.
#[derive(Debug)]
pub(crate) struct RamWindow {
    pub(crate) loads: Span,
    pub(crate) fetches: Span,
    /// The home of the first page.
    first: Home,
    pages: Range<u64>,
    /// The pages that were written.
    pub(crate) written: u64,
    /// The parts in which a page was ever written. They are as long as regions, and count from the window's start.
    used_parts: BTreeSet<u64>,
    huge_pages: HugePages,
    /// The bytes, and then the flags.
    block: Option<Block>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum HugePages {
    NotAskedFor,
    Due,
    AskedFor,
}

impl RamWindow {
    pub(crate) fn new(pages: Range<u64>, mapper: &Mapper, thp: Thp, prefault: bool) -> Result<Self, MapError> {
        let asks = matches!(thp, Thp::Madvise | Thp::Collapse);
        let mut this = Self {
            loads: Span::EMPTY,
            fetches: Span::EMPTY,
            first: Home { frame: null_mut(), flags: null_mut() },
            pages,
            written: 0,
            used_parts: BTreeSet::new(),
            huge_pages: if asks { HugePages::Due } else { HugePages::NotAskedFor },
            block: None,
        };
        if this.pages.is_empty() {
            return Ok(this);
        }
        // The TLB reads the flag of any page in a region that the window has a part of.
        let (lead, len) = (Page(this.pages.start).place_in_region(), this.len());
        let flags = lead + (this.pages.end.next_multiple_of(REGION_PAGES) - this.pages.start) as usize;
        // The advice changes, which a cache could not follow.
        let block =
            mapper.uncached().block(Purpose::Guest, len.saturating_add(flags), if asks { Thp::None } else { thp })?;
        this.first = Home { frame: block.as_raw().cast(), flags: block.as_raw().wrapping_add(len + lead) };
        this.block = Some(block);
        (this.loads, this.fetches) = (this.span(this.pages()), this.span(this.pages()));
        if prefault {
            this.ask_for_huge_pages();
            // If the kernel refuses, the faults come on first use.
            this.block.iter().for_each(|block| drop(block.populate(0..len)));
        }
        Ok(this)
    }

    pub(crate) fn pages(&self) -> Range<u64> {
        self.pages.clone()
    }

    /// In bytes.
    pub(crate) fn len(&self) -> usize {
        (self.pages.end - self.pages.start) as usize * PAGE_SIZE
    }

    /// The home of `page`, if it lies in the window.
    #[inline(always)]
    pub(crate) fn home(&self, page: Page) -> Option<Home> {
        self.pages.contains(&page.0).then(|| self.first.after((page.0 - self.pages.start) as usize))
    }

    /// The written pages among those with these numbers.
    pub(crate) fn written_in(&self, pages: Range<u64>) -> impl Iterator<Item = (Page, Home)> {
        let [start, end] = [pages.start, pages.end].map(|page| page.clamp(self.pages.start, self.pages.end));
        let part_of = |page: u64| (page - self.pages.start) / REGION_PAGES;
        let firsts = self.used_parts.range(part_of(start)..=part_of(end));
        let firsts = firsts.map(|part| self.pages.start + part * REGION_PAGES);
        let pages = firsts.flat_map(move |first| first.max(start)..end.min(first + REGION_PAGES)).map(Page);
        pages.filter_map(|page| Some((page, self.home(page).filter(|home| home.is_written())?)))
    }

    /// Counts `page`, which has just been touched for its first write.
    pub(crate) fn note_written(&mut self, page: Page) {
        self.written += 1;
        let part = (page.0 - self.pages.start) / REGION_PAGES;
        if self.used_parts.insert(part) && self.huge_pages == HugePages::AskedFor {
            // Loads may have given it small pages before.
            self.collapse(part);
        }
        if self.written > SMALL_PAGES && self.huge_pages == HugePages::Due {
            self.ask_for_huge_pages();
        }
    }

    #[cold]
    fn ask_for_huge_pages(&mut self) {
        let whole = self.len() - self.len() % REGION_BYTES;
        let is_granted = self.huge_pages == HugePages::Due
            && self.block.as_ref().is_some_and(|block| block.ask_for_huge_pages(0..whole));
        self.huge_pages = if is_granted { HugePages::AskedFor } else { HugePages::NotAskedFor };
        self.used_parts.iter().filter(|_| is_granted).for_each(|&part| self.collapse(part));
    }

    fn collapse(&self, part: u64) {
        let start = part as usize * REGION_BYTES;
        if let Some(block) = self.block.as_ref().filter(|_| start + REGION_BYTES <= self.len()) {
            // Where the kernel refuses, as it does before 6.1, it collapses the part later by itself.
            drop(block.collapse(start..start + REGION_BYTES));
        }
    }

    fn span(&self, pages: Range<u64>) -> Span {
        let pages = pages.start.max(self.pages.start)..pages.end.min(self.pages.end);
        let first = self.home(Page(pages.start)).filter(|_| !pages.is_empty());
        first.map_or(Span::EMPTY, |first| Span::new(pages, first.frame))
    }

    fn served(&mut self, operation: Operation) -> &mut Span {
        if operation == Operation::Fetch { &mut self.fetches } else { &mut self.loads }
    }

    /// Offers to serve `operation` on all the pages around `page` that have its rights, which allow it. Fetches follow
    /// the latest offer, and loads keep the longest.
    #[inline]
    pub(crate) fn offer(&mut self, operation: Operation, page: Page, rights: &RightsMap) {
        if self.pages.contains(&page.0) && !self.served(operation).pages().contains(&page.0) {
            let offered = self.span(rights.run_around(page));
            if operation == Operation::Fetch || offered.is_longer_than(self.loads) {
                *self.served(operation) = offered;
            }
        }
    }

    /// Stops serving loads or fetches on `pages`, and keeps the longer of the stretches on either side.
    pub(crate) fn withdraw(&mut self, operation: Operation, pages: Range<u64>) {
        let served = self.served(operation).pages();
        if pages.start < served.end && served.start < pages.end {
            let [below, above] = [served.start..pages.start, pages.end..served.end].map(|side| self.span(side));
            *self.served(operation) = if above.is_longer_than(below) { above } else { below };
        }
    }

    pub(crate) fn as_raw(&self) -> Option<RawWindow> {
        let (start, Home { frame, flags }) = (Page(self.pages.start).address(), self.first);
        self.block.is_some().then(|| RawWindow { start, len: self.len(), bytes: frame.cast(), flags })
    }

    pub(crate) fn range(&self) -> Option<registry::Range> {
        self.block.as_ref().map(Block::range)
    }
}
