//! The parts of a memory, and its pages: finds a page's bytes in whichever tier has them, and makes pages writable.
//!
//! A page is looked for in its home, if it lies in the window or a dense region, then in the table, then among the zero
//! pages, then in the snapshot; otherwise it is unwritten.
//! A pointer that this module returns is valid until its next call with `&mut self`, or for as long as the TLB holds
//! it. A call that fails has lost nothing. Nothing here checks a right or tells the checkpoint: `access` does that.

use std::ops::Range;
use std::sync::Arc;

use faultline_mapping::observe::{self, Activity};
use faultline_mapping::{Mapper, registry};

use crate::arena::Arena;
use crate::batch::BATCH;
use crate::checkpoint::Checkpoint;
use crate::dense::Density;
use crate::page::{self, ALL_PAGES, PAGE_SIZE, Page, PageBytes, ZEROS};
use crate::page_set::PageSet;
use crate::rights::RightsMap;
use crate::snapshot::Snapshot;
use crate::table::{Entry, Home, Place, Regions, Table};
use crate::tier::Tiers;
use crate::tlb::Tlb;
use crate::tracking::Tracking;
use crate::window::RamWindow;
use crate::{Error, Operation, Options, Thp, Usage};

/// What a memory has of a page.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum State {
    Unwritten,
    /// A bit in the zero map.
    Zero,
    /// Its bytes, in any tier or in the snapshot.
    Held,
}

#[derive(Debug)]
pub(crate) struct Pages {
    pub(crate) window: RamWindow,
    pub(crate) tlb: Tlb,
    pub(crate) rights: RightsMap,
    pub(crate) checkpoint: Option<Checkpoint>,
    pub(crate) tracking: Option<Box<Tracking>>,
    pub(crate) table: Table,
    pub(crate) regions: Regions,
    pub(crate) density: Density,
    pub(crate) arena: Arena,
    /// The pages that were written but hold only zeros.
    pub(crate) zeros: PageSet,
    pub(crate) tiers: Option<Box<Tiers>>,
    pub(crate) snapshot: Option<Arc<Snapshot>>,
    /// The copy that is lent in place of a mapped snapshot's page, which others could change.
    pub(crate) lent: Option<Box<PageBytes>>,
    /// Pages that have a frame of the arena.
    pub(crate) resident: u64,
    /// Pages of the snapshot that were written or unmapped, and so live here now.
    replaced: u64,
    /// How often a page has left its frame.
    pub(crate) moves: u64,
    /// Whether bins are running. They hold pointers, so no page may move, and they touch the new frames themselves.
    pub(crate) is_binning: bool,
    pub(crate) mapper: Mapper,
    pub(crate) thp: Thp,
}

impl Pages {
    pub(crate) fn new(options: Options) -> Result<Self, Error> {
        let Options { mapper, hasher, thp, prefault, window, dense_regions, first_pages, moves_from_bytes, .. } =
            options;
        let window = RamWindow::new(page::numbers_of(window)?, &mapper, thp, prefault)?;
        #[cfg(feature = "tiers")]
        let (tiers, resident_bytes) = Tiers::new(options.resident_bytes, options.spill, &window, &mapper).unzip();
        #[cfg(not(feature = "tiers"))]
        let (tiers, resident_bytes) = (None, None);
        Ok(Self {
            window,
            tlb: Tlb::new(&mapper, thp)?,
            rights: RightsMap::default(),
            checkpoint: None,
            tracking: None,
            table: Table::new(hasher, &mapper, thp)?,
            regions: Regions::new(&mapper),
            // Tiers bound and move single pages.
            density: Density::new(dense_regions && tiers.is_none(), moves_from_bytes),
            arena: Arena::new(&mapper, thp, prefault, first_pages, resident_bytes)?,
            zeros: PageSet::new(&mapper),
            tiers,
            snapshot: None,
            lent: None,
            resident: 0,
            replaced: 0,
            moves: 0,
            is_binning: false,
            mapper,
            thp,
        })
    }

    /// The home of `page`, if it lies in the window or in a dense region.
    #[inline(always)]
    pub(crate) fn home(&self, page: Page) -> Option<Home> {
        self.window.home(page).or_else(|| self.regions.home(page))
    }

    /// Where the bytes of `page` are, if it has any but those of a snapshot's page that was never reached.
    #[inline(always)]
    fn entry(&self, page: Page) -> Option<Entry> {
        match self.home(page) {
            Some(home) if home.is_written() => Some(Entry::new(Place::Frame(home.frame))),
            Some(_) if self.snapshot.is_none() => None,
            _ => self.table.get(page),
        }
    }

    /// Replaces each of up to [`BATCH`] page numbers with the word of its entry, or 0. The cache misses overlap.
    #[inline(always)]
    pub(crate) fn get_many(&self, pages: &mut [u64]) {
        if self.regions.len() == 0 && self.window.written == 0 {
            return self.table.get_many(pages);
        }
        let (mut places, mut others, mut count) = ([0; BATCH], [0; BATCH], 0);
        for (place, page) in pages.iter_mut().enumerate() {
            match self.home(Page(*page)) {
                Some(home) => *page = Entry::new(Place::Frame(home.frame)).0 * u64::from(home.is_written()),
                None => (places[count], others[count], count) = (place, *page, count + 1),
            }
        }
        self.table.get_many(&mut others[..count]);
        places[..count].iter().zip(others).for_each(|(&place, entry)| pages[place] = entry);
    }

    /// The written pages that have a home, among those with these numbers.
    fn at_home(&self, pages: Range<u64>) -> impl Iterator<Item = (Page, Home)> {
        let dense = self.regions.overlapping(pages.clone()).into_iter();
        let dense = dense.flat_map(|region| self.regions.written_in(region));
        self.window.written_in(pages.clone()).chain(dense.filter(move |(page, _)| pages.contains(&page.0)))
    }

    /// Every page that has an entry, in no particular order.
    pub(crate) fn entries(&self) -> impl Iterator<Item = (Page, Entry)> {
        let at_home = self.at_home(ALL_PAGES).map(|(page, home)| (page, Entry::new(Place::Frame(home.frame))));
        self.table.iter().chain(at_home)
    }

    /// The bytes of `page`, to read.
    #[inline(always)]
    pub(crate) fn readable(&mut self, page: Page) -> Result<*const PageBytes, Error> {
        let entry = self.entry(page);
        match entry.map(Entry::ready) {
            Some(Some(frame)) => Ok(frame),
            None if self.snapshot.is_none() => Ok(&ZEROS),
            _ => self.fetch_readable(page, entry),
        }
    }

    #[cold]
    fn fetch_readable(&mut self, page: Page, entry: Option<Entry>) -> Result<*const PageBytes, Error> {
        match entry.map(Entry::place) {
            Some(Place::Snapshot(bytes)) => Ok(bytes),
            Some(_) => self.fetch_writable(page, entry).map(<*mut PageBytes>::cast_const),
            None => {
                let Some(bytes) = self.in_snapshot(page)? else { return Ok(&ZEROS) };
                // The entry only saves checking the page again, so a full budget is no reason to fail a read.
                if self.table.reserve_for(1).is_ok() {
                    self.table.set(page, Entry::new(Place::Snapshot(bytes)));
                }
                Ok(bytes)
            }
        }
    }

    /// The bytes of `page`, to write. `None` if only zeros are to be written and the page reads as zeros without a
    /// frame: it is then noted as touched, and nothing is left to do.
    #[inline(always)]
    pub(crate) fn writable(&mut self, page: Page, only_zeros: bool) -> Result<Option<*mut PageBytes>, Error> {
        let entry = self.entry(page);
        match entry.map(Entry::ready) {
            Some(Some(frame)) => Ok(Some(frame)),
            None if only_zeros && self.absorb_zeros(page)? => Ok(None),
            _ => self.fetch_writable(page, entry).map(Some),
        }
    }

    /// The bytes of `page`, to write anything.
    #[inline]
    pub(crate) fn frame_to_write(&mut self, page: Page) -> Result<*mut PageBytes, Error> {
        let entry = self.entry(page);
        entry.and_then(Entry::ready).map_or_else(|| self.fetch_writable(page, entry), Ok)
    }

    fn absorb_zeros(&mut self, page: Page) -> Result<bool, Error> {
        let absorbed = self.home(page).is_none() && self.in_snapshot(page)?.is_none();
        if absorbed {
            self.with_room(|pages| pages.zeros.insert(page))?;
        }
        Ok(absorbed)
    }

    #[inline(never)]
    fn fetch_writable(&mut self, page: Page, entry: Option<Entry>) -> Result<*mut PageBytes, Error> {
        let original = match entry.map(Entry::place) {
            Some(Place::Frame(frame)) => {
                // The clock hand had marked it cold.
                self.table.set(page, Entry::new(Place::Frame(frame)));
                return Ok(frame);
            }
            Some(Place::Compressed(_) | Place::Spilled(_)) => {
                return observe::during(Activity::Tier, || self.bring_back(page));
            }
            Some(Place::Snapshot(bytes)) => Some(bytes),
            None => self.in_snapshot(page)?,
        };
        let frame = self.first_frame(page)?;
        if let Some(original) = original {
            // SAFETY: the snapshot lives as long as `self`, and no other page has the frame.
            unsafe { frame.copy_from_nonoverlapping(original, 1) };
            self.replaced += 1;
        } else if !self.is_binning {
            // SAFETY: the frame holds zeros, and no other page has it.
            unsafe { touch(frame) };
        }
        self.zeros.remove(page);
        self.install(page, frame);
        Ok(frame)
    }

    /// A zeroed frame for `page`, which has none, and room for its entry.
    fn first_frame(&mut self, page: Page) -> Result<*mut PageBytes, Error> {
        if self.home(page).is_none() {
            self.consider_region_of(page);
        }
        if let Some(home) = self.home(page) {
            return Ok(home.frame);
        }
        if self.regions.len() > 0 && self.arena.is_used_up() {
            self.reclaim_unwritten_frames();
        }
        self.with_room(|pages| pages.table.reserve_for(1))?;
        self.new_frame()
    }

    /// Gives `page` its home, or else `frame` and an entry, for which the table has room.
    pub(crate) fn install(&mut self, page: Page, frame: *mut PageBytes) {
        if !page.is_copy() {
            observe::page_placed(page.address(), frame.addr());
        }
        self.tlb.invalidate(page);
        let Some(home) = self.home(page) else {
            self.table.set(page, Entry::new(Place::Frame(frame)));
            self.resident += 1;
            self.tiers.iter_mut().for_each(|tiers| tiers.admit(page));
            return;
        };
        home.set_written(true);
        if self.snapshot.is_some() {
            self.table.remove(page);
        }
        if self.window.home(page).is_some() {
            self.window.note_written(page);
        } else {
            self.resident += 1;
            self.regions.written += 1;
        }
    }

    /// Makes the next `operation` on `page` miss the TLB.
    #[inline]
    pub(crate) fn close(&mut self, operation: Operation, page: Page) {
        self.tlb.invalidate_for(operation, page);
        self.home(page).into_iter().for_each(|home| home.close(operation));
    }

    /// Takes the pages with these numbers out of the TLB.
    pub(crate) fn invalidate_range(&mut self, pages: Range<u64>) {
        self.tlb.invalidate_range(pages.clone());
        self.at_home(pages).for_each(|(_, home)| home.set_written(true));
    }

    #[inline]
    pub(crate) fn state(&self, page: Page) -> Result<State, Error> {
        Ok(match self.entry(page) {
            Some(_) => State::Held,
            None if self.zeros.contains(page) => State::Zero,
            None if self.snapshot_has(page)? => State::Held,
            None => State::Unwritten,
        })
    }

    /// Frees what the table and the zero map have of `page`.
    pub(crate) fn discard(&mut self, page: Page) {
        self.zeros.remove(page);
        self.tlb.invalidate(page);
        let Some(place) = self.entry(page).map(Entry::place) else { return };
        if let Some(home) = self.home(page).filter(|home| home.is_written()) {
            // SAFETY: the frame is this page's, and no reference to it is live.
            unsafe { home.frame.write_bytes(0, 1) };
            home.set_written(false);
            if self.window.home(page).is_some() {
                self.window.written -= 1;
            } else {
                self.resident -= 1;
                self.regions.written -= 1;
                self.density.note_discarded(page);
            }
            return;
        }
        self.table.remove(page);
        match place {
            Place::Frame(frame) => {
                // SAFETY: neither the table nor the TLB names the frame any more.
                unsafe { self.arena.free(frame) };
                self.resident -= 1;
                self.tidy_clock();
            }
            Place::Compressed(_) | Place::Spilled(_) => self.free_encoded(place),
            Place::Snapshot(_) => {}
        }
    }

    /// Takes `page` back to a state in which it held no bytes.
    pub(crate) fn revert(&mut self, page: Page, state: State) -> Result<(), Error> {
        self.discard(page);
        // The page's bit was set before, so the map has its line and needs no memory.
        Ok(if state == State::Zero { self.zeros.insert(page) } else { Ok(()) }?)
    }

    /// Makes `page` read as zeros, and frees what it held.
    pub(crate) fn erase(&mut self, page: Page) -> Result<(), Error> {
        if !self.snapshot_has(page)? {
            return self.revert(page, State::Unwritten);
        }
        // Only a bit in the zero map hides the snapshot's page. Setting it is the one step that can fail.
        let was_replaced = self.is_replaced(page);
        self.with_room(|pages| pages.zeros.insert(page))?;
        self.replaced += u64::from(!was_replaced);
        self.revert(page, State::Zero)
    }

    /// Whether `page` is this memory's own, and hides any that the snapshot has.
    fn is_replaced(&self, page: Page) -> bool {
        self.zeros.contains(page) || self.entry(page).is_some_and(|entry| !entry.is_in_snapshot())
    }

    fn snapshot_has(&self, page: Page) -> Result<bool, Error> {
        Ok(self.snapshot.as_ref().map_or(Ok(false), |snapshot| snapshot.has(page))?)
    }

    /// The snapshot's bytes of a page that has no entry, unless zeros have been written over them.
    #[inline]
    fn in_snapshot(&self, page: Page) -> Result<Option<*const PageBytes>, Error> {
        match &self.snapshot {
            Some(snapshot) if !self.zeros.contains(page) => Ok(snapshot.find(page, &mut [0; PAGE_SIZE])?),
            _ => Ok(None),
        }
    }

    /// Shows `visit` every page of the guest that may hold anything but zeros, moving none. They come in order if
    /// `sorted`, which takes 16 bytes a page.
    pub(crate) fn for_each(
        &self,
        sorted: bool,
        mut visit: impl FnMut(Page, &PageBytes) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let own = self.entries().filter(|(page, entry)| !page.is_copy() && !entry.is_in_snapshot());
        let own: Box<dyn Iterator<Item = (Page, Entry)>> = if sorted {
            let mut own: Vec<_> = own.collect();
            own.sort_unstable_by_key(|&(page, _)| page);
            Box::new(own.into_iter())
        } else {
            Box::new(own)
        };
        let mut own = own.peekable();
        let mut scratch = [0; PAGE_SIZE];
        if let Some(snapshot) = &self.snapshot {
            snapshot.for_each(|page, bytes| {
                while let Some((earlier, entry)) = own.next_if(|&(other, _)| other < page) {
                    visit(earlier, self.peek(entry, &mut scratch)?)?;
                }
                if self.is_replaced(page) { Ok(()) } else { visit(page, bytes) }
            })?;
        }
        own.try_for_each(|(page, entry)| visit(page, self.peek(entry, &mut scratch)?))?;
        self.check_snapshot()
    }

    /// The bytes that `entry` names, which are not in the snapshot, decoded into `scratch` if they have no frame.
    fn peek<'a>(&'a self, entry: Entry, scratch: &'a mut PageBytes) -> Result<&'a PageBytes, Error> {
        match entry.place() {
            // SAFETY: frames live as long as `self`, and nothing writes while it is borrowed.
            Place::Frame(bytes) => Ok(unsafe { &*bytes }),
            place => {
                scratch.fill(0);
                self.tiers.as_ref().expect("only tiers encode pages").decode(place, scratch)?;
                Ok(scratch)
            }
        }
    }

    /// Fills `bytes` with `page`, which is not in the snapshot, and moves no page.
    pub(crate) fn copy_out(&self, page: Page, bytes: &mut PageBytes) -> Result<(), Error> {
        match self.entry(page).map(|entry| (entry, entry.place())) {
            // SAFETY: the frame lives as long as `self`, and is not the one that `bytes` borrows.
            Some((_, Place::Frame(frame))) => bytes.copy_from_slice(unsafe { &*frame }),
            Some((encoded, _)) => _ = self.peek(encoded, bytes)?,
            None => bytes.fill(0),
        }
        Ok(())
    }

    pub(crate) fn check_snapshot(&self) -> Result<(), Error> {
        Ok(self.snapshot.as_ref().map_or(Ok(()), |snapshot| snapshot.check_unchanged())?)
    }

    fn snapshot_pages(&self) -> u64 {
        self.snapshot.as_ref().map_or(0, |snapshot| snapshot.page_count() - self.replaced)
    }

    /// The pages that have a frame of their own in the arena.
    #[inline]
    pub(crate) fn paged(&self) -> u64 {
        self.resident - self.regions.written
    }

    /// The pages that only a page's line of the TLB can name.
    #[inline]
    pub(crate) fn needing_lines(&self) -> u64 {
        self.paged() + self.snapshot_pages()
    }

    pub(crate) fn usage(&self) -> Usage {
        Usage {
            resident_pages: self.resident,
            window_pages: self.window.written,
            zero_pages: self.zeros.pages(),
            zero_bytes: self.zeros.bytes(),
            snapshot_pages: self.snapshot_pages(),
            checkpoint_pages: self.checkpoint.as_ref().map_or(0, |checkpoint| checkpoint.copies),
            dense_regions: self.regions.len(),
            table_bytes: self.table.bytes() + self.regions.bytes(),
            ..self.tiers.as_ref().map(|tiers| tiers.usage()).unwrap_or_default()
        }
    }

    pub(crate) fn ranges(&self) -> Vec<registry::Range> {
        let pool = self.tiers.iter().flat_map(|tiers| tiers.blocks());
        let blocks = self.arena.blocks().iter().chain(pool).map(|block| block.range());
        let tables = self.table.ranges().into_iter().chain(self.zeros.ranges()).chain(self.tlb.ranges());
        let snapshot = self.snapshot.as_ref().map(|snapshot| snapshot.range());
        blocks.chain(self.window.range()).chain(tables).chain(self.regions.range()).chain(snapshot).collect()
    }
}

/// Takes the fault of a new frame. A store reads the word that it changes: as the first touch, that read would map the
/// zero page, and the write would fault again.
///
/// # Safety
/// The frame holds zeros, and is the caller's to write.
#[inline]
pub(crate) unsafe fn touch(frame: *mut PageBytes) {
    // SAFETY: the caller's promise.
    unsafe { frame.cast::<u8>().write_volatile(0) };
}
