//! Keeps the uncompressed pages within a bound, by moving cold ones to the zero map, the pool or the spill file.
//!
//! The order is that of a clock with two hands. The first marks a page cold and drops it from the TLB; its next
//! use misses, and clears the mark. So the hit path does no bookkeeping. A page that is still cold when the second
//! hand comes, half a turn later, leaves. A page is always stored in its new place before its old one is freed.

mod codec;
mod pool;
mod spill;

use std::collections::{HashSet, VecDeque};
use std::fs::File;

use faultline_mapping::observe::{self, Activity};
use faultline_mapping::{Block, MapError, Mapper};
use pool::Pool;
use spill::Spill;

use crate::page::{PAGE_SIZE, Page, PageBytes};
use crate::pages::Pages;
use crate::table::{Entry, Place, Table};
use crate::window::RamWindow;
use crate::{Error, Usage};

const FEWEST_FRAMES: u64 = 2;
/// Up to this many pages leave at once, and at most a sixteenth of all. Fewer, longer stretches are timed better.
const MOST_EVICTED: u64 = 64;

#[derive(Debug)]
pub(crate) struct Tiers {
    frames: u64,
    /// The resident pages before the first hand, and those between the two. A page that is discarded stays until a
    /// hand reaches it, so it may be here although it has no frame, or twice.
    warm: VecDeque<Page>,
    marked: VecDeque<Page>,
    pool: Pool,
    spill: Option<Spill>,
    evictions: u64,
    returns: u64,
}

impl Tiers {
    /// The tiers that these options ask for, if any, and the most bytes of frames that they keep.
    pub(crate) fn new(
        resident_bytes: Option<u64>,
        spill: Option<File>,
        window: &RamWindow,
        mapper: &Mapper,
    ) -> Option<(Box<Self>, u64)> {
        let beside_window = || mapper.budget().limit().saturating_sub(window.len() as u64);
        let bytes = resident_bytes.into_iter().chain(spill.as_ref().map(|_| beside_window() / 2)).min()?;
        let tiers = Self {
            frames: (bytes / PAGE_SIZE as u64).max(FEWEST_FRAMES),
            warm: VecDeque::new(),
            marked: VecDeque::new(),
            pool: Pool::new(mapper),
            spill: spill.map(Spill::new),
            evictions: 0,
            returns: 0,
        };
        Some((Box::new(tiers), bytes))
    }

    pub(crate) fn admit(&mut self, page: Page) {
        self.warm.push_back(page);
    }

    /// Puts an object in the pool, or in the spill file if the budget has no room.
    fn keep(&mut self, class: u8, object: &[u8]) -> Result<Place, Error> {
        match (self.pool.insert(class, object), &mut self.spill) {
            (Err(MapError::OverBudget { .. }), Some(spill)) => {
                spill.insert(class, object).map(Place::Spilled).map_err(Error::Spill)
            }
            (kept, _) => Ok(Place::Compressed(kept?)),
        }
    }

    /// Decodes the page at `place` into `bytes`, which are zero.
    pub(crate) fn decode(&self, place: Place, bytes: &mut PageBytes) -> Result<(), Error> {
        match (place, &self.spill) {
            (Place::Compressed(slot), _) => codec::decode(self.pool.get(slot), bytes),
            (Place::Spilled(slot), Some(spill)) => {
                let mut record = [0; size_of::<spill::Record>()];
                spill.get(slot, &mut record).and_then(|object| codec::decode(object, bytes))
            }
            _ => unreachable!("the page is not encoded"),
        }
        .map_err(Error::Spill)
    }

    pub(crate) fn usage(&self) -> Usage {
        let (spilled_pages, spilled_bytes) = self.spill.as_ref().map_or((0, 0), |spill| (spill.pages, spill.bytes));
        Usage {
            compressed_pages: self.pool.pages(),
            compressed_bytes: self.pool.bytes(),
            spilled_pages,
            spilled_bytes,
            evictions: self.evictions,
            returns: self.returns,
            ..Usage::default()
        }
    }

    pub(crate) fn blocks(&self) -> &[Block] {
        self.pool.blocks()
    }
}

/// The frame of a resident page, and whether it was used since it was marked.
fn frame_of(table: &Table, page: Page) -> Option<(*mut PageBytes, bool)> {
    let entry = table.get(page)?;
    let Place::Frame(frame) = entry.place() else { return None };
    Some((frame, entry.ready().is_some()))
}

impl Pages {
    fn tiers(&mut self) -> &mut Tiers {
        self.tiers.as_mut().expect("only a memory with tiers moves pages")
    }

    /// A zeroed frame, for which cold pages leave if they must.
    #[inline]
    pub(crate) fn new_frame(&mut self) -> Result<*mut PageBytes, Error> {
        if self.tiers.as_ref().is_some_and(|tiers| self.resident >= tiers.frames) {
            observe::during(Activity::Tier, || self.evict_some())?;
        }
        match self.with_room(|pages| pages.arena.allocate()) {
            // Others have spent a shared budget. This memory makes do with the frames that it has.
            Err(Error::Map(MapError::OverBudget { .. })) if self.tiers.is_some() && self.resident >= FEWEST_FRAMES => {
                observe::during(Activity::Tier, || self.evict_some())?;
                Ok(self.arena.allocate()?)
            }
            result => result,
        }
    }

    /// Drops the discarded pages from the clock, once they are the greater part of it.
    pub(crate) fn tidy_clock(&mut self) {
        let Some(Tiers { warm, marked, .. }) = self.tiers.as_deref_mut() else { return };
        if (warm.len() + marked.len()) as u64 > 2 * self.resident + MOST_EVICTED {
            let mut seen = HashSet::new();
            for pages in [warm, marked] {
                pages.retain(|&page| frame_of(&self.table, page).is_some() && seen.insert(page.0));
            }
        }
    }

    /// Moves the first hand until half of the resident pages lie behind it.
    fn mark_cold(&mut self) {
        while self.tiers().marked.len() < self.tiers().warm.len()
            && let Some(page) = self.tiers().warm.pop_front()
        {
            let Some((frame, _)) = frame_of(&self.table, page) else { continue };
            self.table.set(page, Entry::cold(frame));
            self.tlb.invalidate(page);
            self.tiers().marked.push_back(page);
        }
    }

    fn evict_some(&mut self) -> Result<(), Error> {
        let goal = self.resident - (self.resident / 16).clamp(1, MOST_EVICTED);
        let mut scratch = [0; size_of::<codec::Scratch>()];
        while self.resident > goal {
            self.mark_cold();
            let page = self.tiers().marked[0];
            let Some((frame, used)) = frame_of(&self.table, page) else {
                self.tiers().marked.pop_front();
                continue;
            };
            if used {
                self.tiers().marked.pop_front();
                self.tiers().admit(page);
                continue;
            }
            // SAFETY: the frame is this page's, and no reference to it is live.
            match codec::encode(page, unsafe { &*frame }, &mut scratch) {
                Some((class, object)) => {
                    let place = self.tiers().keep(class, object)?;
                    self.table.set(page, Entry::new(place));
                }
                None => {
                    self.with_room(|pages| pages.zeros.insert(page))?;
                    self.table.remove(page);
                }
            }
            // SAFETY: the table no longer names the frame, and the TLB dropped it when it was marked cold.
            unsafe { self.arena.free(frame) };
            self.resident -= 1;
            self.moves += 1;
            let tiers = self.tiers();
            tiers.marked.pop_front();
            tiers.evictions += 1;
        }
        Ok(())
    }

    /// Gives a frame to a page that is in the pool or the spill file.
    pub(crate) fn bring_back(&mut self, page: Page) -> Result<*mut PageBytes, Error> {
        let frame = self.new_frame()?;
        // Making room may have moved the page, so its place is read only now.
        let place = self.table.get(page).expect("an encoded page has an entry").place();
        // SAFETY: the frame is a fresh one of the arena's.
        if let Err(error) = self.tiers().decode(place, unsafe { &mut *frame }) {
            // SAFETY: nothing has learnt of the frame.
            unsafe { self.arena.free(frame) };
            return Err(error);
        }
        self.tiers().returns += 1;
        self.free_encoded(place);
        self.install(page, frame);
        Ok(frame)
    }

    /// Frees a place in the pool or the spill file.
    pub(crate) fn free_encoded(&mut self, place: Place) {
        let tiers = self.tiers();
        if let (Place::Spilled(slot), Some(spill)) = (place, &mut tiers.spill) {
            spill.remove(slot);
        } else if let Place::Compressed(slot) = place
            && let Some(moved) = tiers.pool.remove(slot)
        {
            self.table.set(moved, Entry::new(place));
        }
    }

    /// Runs `grow`. While the budget refuses it, compressed pages go to the spill file, if there is one.
    #[inline]
    pub(crate) fn with_room<T>(&mut self, grow: impl Fn(&mut Self) -> Result<T, MapError>) -> Result<T, Error> {
        loop {
            match grow(self) {
                Err(MapError::OverBudget { wanted, .. }) if self.can_spill() => {
                    observe::during(Activity::Tier, || self.spill_from_pool(wanted))?;
                }
                result => return Ok(result?),
            }
        }
    }

    fn can_spill(&self) -> bool {
        self.tiers.as_ref().is_some_and(|tiers| tiers.spill.is_some() && tiers.pool.bytes() > 0)
    }

    #[cold]
    fn spill_from_pool(&mut self, bytes: u64) -> Result<(), Error> {
        let goal = self.tiers().pool.bytes().saturating_sub(bytes);
        loop {
            let Tiers { pool, spill, .. } = self.tiers();
            pool.release_spare();
            let Some((slot, spill)) = pool.largest().zip(spill.as_mut()).filter(|_| pool.bytes() > goal) else {
                return Ok(());
            };
            let object = pool.get(slot);
            let (page, spilled) = (codec::page_of(object), spill.insert(slot.class, object).map_err(Error::Spill)?);
            pool.remove(slot);
            self.table.set(page, Entry::new(Place::Spilled(spilled)));
        }
    }
}
