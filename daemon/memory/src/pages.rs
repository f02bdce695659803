//! Everything behind the page cache: finds a page's bytes in whichever tier has them, and makes pages writable.
//!
//! A page is looked for in the table, then among the zero pages, then in the snapshot; otherwise it is unwritten.
//! A pointer that this module returns is valid until its next call with `&mut self`, or for as long as the page
//! cache holds it. A call that fails has lost nothing.

use std::sync::Arc;

use faultline_mapping::MapError;
use faultline_mapping::observe::{self, Activity};
use faultline_mapping::registry::Range;

use crate::arena::Arena;
use crate::page::{PAGE_SIZE, Page, PageBytes, ZEROS};
use crate::page_cache::PageCache;
use crate::table::{Entry, Place, Table};
use crate::tier::Tiers;
use crate::zero_map::ZeroMap;
use crate::{Error, Options, Snapshot, Usage};

#[derive(Debug)]
pub(crate) struct Pages {
    pub(crate) table: Table,
    pub(crate) arena: Arena,
    pub(crate) zeros: ZeroMap,
    pub(crate) tiers: Option<Box<Tiers>>,
    pub(crate) snapshot: Option<Arc<Snapshot>>,
    /// Pages that have a frame.
    pub(crate) resident: u64,
    /// Pages of the snapshot that were written, and so live here now.
    copied: u64,
    /// Look-ups that the page cache could not serve.
    pub(crate) misses: u64,
}

impl Pages {
    pub(crate) fn new(options: Options) -> Result<Self, MapError> {
        let Options { mapper, hasher, thp, prefault, resident_bytes, spill } = options;
        let beside_spill = spill.as_ref().map(|_| mapper.budget().limit() / 2);
        let resident_bytes = resident_bytes.into_iter().chain(beside_spill).min();
        Ok(Self {
            table: Table::new(hasher, &mapper, thp)?,
            arena: Arena::new(&mapper, thp, prefault, resident_bytes),
            zeros: ZeroMap::new(&mapper),
            tiers: resident_bytes.map(|bytes| Box::new(Tiers::new(bytes / PAGE_SIZE as u64, spill, &mapper))),
            snapshot: None,
            resident: 0,
            copied: 0,
            misses: 0,
        })
    }

    /// The bytes of `page`, to read.
    #[inline(always)]
    pub(crate) fn readable(&mut self, page: Page, cache: &PageCache) -> Result<*const PageBytes, Error> {
        let entry = self.table.get(page);
        match entry.map(Entry::ready) {
            Some(Some(frame)) => Ok(frame),
            None if self.snapshot.is_none() => Ok(&ZEROS),
            _ => self.fetch_readable(page, entry, cache),
        }
    }

    #[cold]
    fn fetch_readable(
        &mut self,
        page: Page,
        entry: Option<Entry>,
        cache: &PageCache,
    ) -> Result<*const PageBytes, Error> {
        match entry.map(Entry::place) {
            Some(Place::Snapshot(bytes)) => Ok(bytes),
            Some(_) => self.fetch_writable(page, entry, cache).map(<*mut PageBytes>::cast_const),
            None => {
                let Some(bytes) = self.in_snapshot(page)? else { return Ok(&ZEROS) };
                // The entry only saves checking the page again, so a full budget is no reason to fail a read.
                if self.table.reserve().is_ok() {
                    self.table.set(page, Entry::new(Place::Snapshot(bytes)));
                }
                Ok(bytes)
            }
        }
    }

    /// The bytes of `page`, to write. `None` if only zeros are to be written and the page reads as zeros without a
    /// frame: it is then noted as touched, and nothing is left to do.
    #[inline(always)]
    pub(crate) fn writable(
        &mut self,
        page: Page,
        only_zeros: bool,
        cache: &PageCache,
    ) -> Result<Option<*mut PageBytes>, Error> {
        let entry = self.table.get(page);
        match entry.map(Entry::ready) {
            Some(Some(frame)) => Ok(Some(frame)),
            None if only_zeros && self.absorb_zeros(page)? => Ok(None),
            _ => self.fetch_writable(page, entry, cache).map(Some),
        }
    }

    fn absorb_zeros(&mut self, page: Page) -> Result<bool, Error> {
        let absorbed = self.in_snapshot(page)?.is_none();
        if absorbed {
            self.with_room(|pages| pages.zeros.insert(page))?;
        }
        Ok(absorbed)
    }

    #[inline(never)]
    fn fetch_writable(&mut self, page: Page, entry: Option<Entry>, cache: &PageCache) -> Result<*mut PageBytes, Error> {
        let original = match entry.map(Entry::place) {
            Some(Place::Frame(frame)) => {
                // The clock hand had marked it cold.
                self.table.set(page, Entry::new(Place::Frame(frame)));
                return Ok(frame);
            }
            Some(Place::Compressed(_) | Place::Spilled(_)) => {
                return observe::during(Activity::Tier, || self.bring_back(page, cache));
            }
            Some(Place::Snapshot(bytes)) => Some(bytes),
            None => {
                self.with_room(|pages| pages.table.reserve())?;
                self.in_snapshot(page)?
            }
        };
        let frame = self.new_frame(cache)?;
        if let Some(original) = original {
            // SAFETY: the snapshot lives as long as `self`, and the frame is a fresh one of the arena's.
            unsafe { frame.copy_from_nonoverlapping(original, 1) };
            self.copied += 1;
        }
        self.zeros.remove(page);
        self.install(page, frame, cache);
        Ok(frame)
    }

    /// Makes `frame` the home of `page`, for which the table has room.
    pub(crate) fn install(&mut self, page: Page, frame: *mut PageBytes, cache: &PageCache) {
        observe::page_placed(page.address(), frame.addr());
        self.table.set(page, Entry::new(Place::Frame(frame)));
        cache.invalidate(page);
        self.resident += 1;
        if let Some(tiers) = &mut self.tiers {
            tiers.admit(page);
        }
    }

    /// The snapshot's bytes of a page that has no entry, unless zeros have been written over them.
    #[inline]
    fn in_snapshot(&self, page: Page) -> Result<Option<*const PageBytes>, Error> {
        match &self.snapshot {
            Some(snapshot) if !self.zeros.contains(page) => Ok(snapshot.find(page)?.map(std::ptr::from_ref)),
            _ => Ok(None),
        }
    }

    /// Shows `visit` every page that may hold anything but zeros, moving none. They come in order if `sorted`, which
    /// takes 16 bytes a page.
    pub(crate) fn for_each(
        &self,
        sorted: bool,
        mut visit: impl FnMut(Page, &PageBytes) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let own = self.table.iter().filter(|(_, entry)| !matches!(entry.place(), Place::Snapshot(_)));
        let own: Box<dyn Iterator<Item = (Page, Entry)>> = if sorted {
            let mut own: Vec<_> = own.collect();
            own.sort_unstable_by_key(|&(page, _)| page);
            Box::new(own.into_iter())
        } else {
            Box::new(own)
        };
        let mut own = own.peekable();
        let mut scratch = [0; PAGE_SIZE];
        for found in self.snapshot.iter().flat_map(|snapshot| snapshot.pages()) {
            let (page, bytes) = found?;
            while let Some((earlier, entry)) = own.next_if(|&(other, _)| other < page) {
                visit(earlier, self.peek(entry, &mut scratch)?)?;
            }
            let rewritten = self.table.get(page).is_some_and(|entry| !matches!(entry.place(), Place::Snapshot(_)));
            if !rewritten && !self.zeros.contains(page) {
                visit(page, bytes)?;
            }
        }
        own.try_for_each(|(page, entry)| visit(page, self.peek(entry, &mut scratch)?))?;
        self.check_snapshot()
    }

    /// The bytes that `entry` names, decoded into `scratch` if they have no frame.
    fn peek<'a>(&'a self, entry: Entry, scratch: &'a mut PageBytes) -> Result<&'a PageBytes, Error> {
        match entry.place() {
            // SAFETY: frames and the snapshot live as long as `self`, and nothing writes while it is borrowed.
            Place::Frame(bytes) => Ok(unsafe { &*bytes }),
            // SAFETY: as above.
            Place::Snapshot(bytes) => Ok(unsafe { &*bytes }),
            place => {
                scratch.fill(0);
                self.tiers.as_ref().expect("only tiers encode pages").decode(place, scratch)?;
                Ok(scratch)
            }
        }
    }

    pub(crate) fn check_snapshot(&self) -> Result<(), Error> {
        Ok(self.snapshot.as_ref().map_or(Ok(()), |snapshot| snapshot.check_unchanged())?)
    }

    pub(crate) fn usage(&self) -> Usage {
        Usage {
            resident_pages: self.resident,
            zero_pages: self.zeros.pages(),
            zero_bytes: self.zeros.bytes(),
            snapshot_pages: self.snapshot.as_ref().map_or(0, |snapshot| snapshot.page_count() - self.copied),
            table_bytes: self.table.bytes(),
            ..self.tiers.as_ref().map(|tiers| tiers.usage()).unwrap_or_default()
        }
    }

    pub(crate) fn ranges(&self) -> Vec<Range> {
        let pool = self.tiers.iter().flat_map(|tiers| tiers.blocks());
        let blocks = self.arena.blocks().iter().chain(self.zeros.blocks()).chain(pool);
        let snapshot = self.snapshot.as_ref().map(|snapshot| snapshot.range());
        blocks.map(|block| block.range()).chain(self.table.ranges()).chain(snapshot).collect()
    }
}
