//! What a bin remembers of the pages and regions that it has met, so that it seldom has to look one up.

use std::hint::select_unpredictable;
use std::ptr::null_mut;

use super::part::Part;
use super::{CHUNK, GOLDEN};
use crate::page::{Page, REGION_BYTES};
use crate::pages::Pages;
use crate::table::Home;
use crate::tlb::prefetch;

/// So many pages of dense regions are told apart in a bin. That is enough to show that its parts are scattered.
const MET_PAGES: usize = 1024;

/// The table's entries for the pages that a bin met lately. A bin has few pages, so this stays in the core's cache.
pub(super) struct Recent {
    slots: Vec<(u64, u64)>,
    pub(super) misses: u64,
}

impl Recent {
    pub(super) fn for_parts(parts: usize) -> Self {
        Self { slots: vec![(u64::MAX, 0); (parts / 4).clamp(2, 4096).next_power_of_two()], misses: 0 }
    }

    #[inline(always)]
    fn slot(&mut self, page: u64) -> &mut (u64, u64) {
        let index = (page.wrapping_mul(GOLDEN) >> 52) as usize & (self.slots.len() - 1);
        &mut self.slots[index]
    }

    /// Replaces each page's number with the word of its entry, or 0.
    #[inline(always)]
    pub(super) fn look_up(&mut self, pages: &Pages, entries: &mut [u64]) {
        let (mut unknown, mut keys, mut count) = ([0; CHUNK], [0; CHUNK], 0);
        for (index, entry) in entries.iter_mut().enumerate() {
            let (page, (known, known_entry)) = (*entry, *self.slot(*entry));
            (unknown[count % CHUNK], keys[count % CHUNK]) = (index, page);
            *entry = select_unpredictable(known == page, known_entry, page);
            count += usize::from(known != page);
        }
        pages.table.get_many(&mut keys[..count]);
        self.misses += count as u64;
        for (&index, &entry) in unknown[..count].iter().zip(&keys) {
            let page = std::mem::replace(&mut entries[index], entry);
            *self.slot(page) = (page, entry);
        }
    }
}

/// A dense region's number, and the home of its first page.
#[derive(Clone, Copy)]
#[repr(align(32))]
struct Slot {
    region: u64,
    first: Home,
}

/// The dense regions that a bin met lately.
pub(super) struct RecentRegions {
    slots: [Slot; 64],
    /// A one for each page that was met, of those that can be told apart.
    pub(super) met: [u8; MET_PAGES],
}

impl RecentRegions {
    pub(super) fn new() -> Self {
        let empty = Slot { region: u64::MAX, first: Home { frame: null_mut(), flags: null_mut() } };
        Self { slots: [empty; _], met: [0; _] }
    }

    #[inline(always)]
    fn slot(&mut self, page: Page) -> &mut Slot {
        // The bits above these picked the bin.
        &mut self.slots[(page.region().wrapping_mul(GOLDEN) >> 48) as usize % self.slots.len()]
    }

    /// Points each part on a written page of these regions into its frame. It lists the others, and gives their number.
    /// Meanwhile it prefetches the chunk at `next`.
    #[inline(never)]
    pub(super) fn sift(&mut self, parts: &mut [Part], next: *const Part, others: &mut [usize; CHUNK]) -> usize {
        let mut count = 0;
        for (index, part) in parts.iter_mut().enumerate() {
            prefetch(next.wrapping_add(index).cast());
            let page = Page::of(part.address);
            let &mut Slot { region, first } = self.slot(page);
            self.met[page.0 as usize % MET_PAGES] = 1;
            if region == page.region() && first.after(page.place_in_region()).is_written() {
                part.address = first.frame.expose_provenance() as u64 + part.address % REGION_BYTES as u64;
            } else {
                std::hint::cold_path();
                (others[count % CHUNK], count) = (index, count + 1);
            }
        }
        count
    }

    #[inline(always)]
    pub(super) fn home(&mut self, pages: &Pages, page: Page) -> Option<Home> {
        let slot = self.slot(page);
        if slot.region != page.region() {
            *slot = Slot { region: page.region(), first: pages.regions.home(Page::first_of(page.region()))? };
        }
        Some(slot.first.after(page.place_in_region()))
    }
}
