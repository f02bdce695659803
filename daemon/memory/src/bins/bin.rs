//! One bin, and the passes over it that any thread can make.

use std::hint::select_unpredictable;
use std::ptr::{with_exposed_provenance, with_exposed_provenance_mut};

use super::part::{Masks, Part};
use super::recent::{Recent, RecentRegions};
use super::{CHUNK, GOLDEN};
use crate::dense::PageBits;
use crate::page::{self, Page, ZEROS};
use crate::pages::{self, Pages};
use crate::table::Entry;
use crate::tlb::prefetch;

/// A word is asked for this many parts before its own.
const AHEAD: usize = 64;
/// The regions of one bin whose coming pages are counted. A bin with more has lone pages, or a guest of 32 GiB.
const FORESEEN_REGIONS: usize = 64;

#[derive(Default)]
#[repr(align(128))]
pub(super) struct Bin {
    /// The index of each chunk's first part, and the end of the last chunk's parts.
    pub(super) chunks: Vec<u32>,
    pub(super) end: u32,
    /// The indexes of the parts that found no frame, in order.
    pub(super) missing: Vec<u32>,
    /// The regions that it stores to, each with those pages.
    pub(super) coming: Vec<(u64, PageBits)>,
    /// The pages of dense regions that the first pass made, each with the ordinal of its first store, and its frame.
    pub(super) begun: Vec<(Page, u32, usize)>,
    /// The addresses of the frames that were made for it, and have not been touched.
    pub(super) new_frames: Vec<usize>,
    pub(super) pages_met: u64,
    pub(super) sum: u64,
}

/// What the threads of a pass share.
#[derive(Clone, Copy)]
pub(super) struct Shared<'a> {
    pub(super) parts: *mut Part,
    pub(super) pages: &'a Pages,
}

// SAFETY: a pass only looks pages up, and sets the flags of its bin's own regions. It reaches parts only through
// `Bin::parts`, and no two bins have the same chunk or region.
unsafe impl Sync for Shared<'_> {}

impl Bin {
    /// The parts of the bin's chunk that starts at index `first`.
    ///
    /// # Safety
    /// `parts` are those of this bin's [`Bins`], and no other reference to that chunk is live.
    #[inline(always)]
    unsafe fn parts<'a>(&self, parts: *mut Part, first: u32) -> &'a mut [Part] {
        // Each chunk of a bin lies after the one before, so all but the last are full.
        let len = CHUNK.min((self.end - first) as usize);
        // SAFETY: the chunk lies in the block, and the rest is the caller's promise.
        unsafe { std::slice::from_raw_parts_mut(parts.add(first as usize), len) }
    }

    /// Each chunk's first index, and that of the chunk after it, or its own again.
    fn chunks_and_next(&self) -> impl Iterator<Item = (u32, u32)> + use<'_> {
        self.chunks.iter().copied().zip(self.chunks.iter().skip(1).chain(self.chunks.last()).copied())
    }

    /// Notes the pages that get anything but zeros, unless they lie in too many regions, or seem to lie in dense ones.
    pub(super) fn foresee(&mut self, shared: &Shared<'_>) {
        let is_dense = |&first: &u32| {
            // SAFETY: this thread has the bin, and takes one chunk at a time.
            let parts = unsafe { self.parts(shared.parts, first) };
            parts.iter().all(|part| shared.pages.regions.home(Page::of(part.address)).is_some())
        };
        if [self.chunks.first(), self.chunks.last()].into_iter().flatten().all(is_dense) {
            return;
        }
        const SLOTS: usize = 4 * FORESEEN_REGIONS;
        let (mut slots, mut taken) = ([(u64::MAX, PageBits::default()); SLOTS], 0);
        for (first, next) in self.chunks_and_next() {
            // SAFETY: this thread has the bin, and takes one chunk at a time.
            for (index, part) in unsafe { self.parts(shared.parts, first) }.iter().enumerate() {
                prefetch(shared.parts.wrapping_add(next as usize + index).cast());
                let page = Page::of(part.address);
                // The bits above these picked the bin.
                let mut slot = (page.region().wrapping_mul(GOLDEN) >> 48) as usize % SLOTS;
                while slots[slot].0 != page.region() {
                    if slots[slot].0 != u64::MAX {
                        slot = (slot + 1) % SLOTS;
                    } else if taken < FORESEEN_REGIONS {
                        (slots[slot].0, taken) = (page.region(), taken + 1);
                    } else {
                        return;
                    }
                }
                let place = page.place_in_region();
                slots[slot].1[place / 64] |= u64::from(!part.writes_no_bit()) << (place % 64);
            }
        }
        // A region with only a few coming pages is left to the usual rule, which costs less.
        let are_many = |bits: &PageBits| bits.iter().map(|word| word.count_ones()).sum::<u32>() >= 64;
        self.coming = slots.into_iter().filter(|(_, bits)| are_many(bits)).collect();
    }

    /// The first pass: points each part into its frame, or lists it as missing. In a dense region a new page takes only a
    /// flag, unless a snapshot may have its bytes.
    pub(super) fn find_frames(&mut self, shared: &Shared<'_>) {
        let (mut any_store, mut all_missing, has_snapshot) = (false, Vec::new(), shared.pages.snapshot.is_some());
        let (mut recent, mut regions) = (None, RecentRegions::new());
        let (mut others, mut entries, mut begun) = ([0; CHUNK], [0; CHUNK], Vec::new());
        for (first, next) in self.chunks_and_next() {
            // SAFETY: this thread has the bin, and takes one chunk at a time.
            let (parts, mut count) = (unsafe { self.parts(shared.parts, first) }, 0);
            for place in 0..regions.sift(parts, shared.parts.wrapping_add(next as usize), &mut others) {
                let (index, part) = (others[place], &mut parts[others[place]]);
                let page = Page::of(part.address);
                let Some(home) = regions.home(shared.pages, page).filter(|home| !has_snapshot || home.is_written())
                else {
                    (others[count % CHUNK], entries[count % CHUNK], count) = (index, page.0, count + 1);
                    continue;
                };
                if (u32::from(!home.is_written()) * Part::STORE) & part.tag != 0 {
                    home.set_written(true);
                    begun.push((page, part.ordinal(), home.frame.expose_provenance()));
                }
                part.point_into(select_unpredictable(home.is_written(), home.frame.cast_const(), &ZEROS));
            }
            if count == 0 {
                continue;
            }
            let recent = recent.get_or_insert_with(|| Recent::for_parts(self.chunks.len() * CHUNK));
            recent.look_up(shared.pages, &mut entries[..count]);
            let (mut missing, mut missed) = ([0; CHUNK], 0);
            for (&index, &entry) in others[..count].iter().zip(&entries) {
                let part = &mut parts[index];
                let is_missing = Entry(entry).ready().is_none_or(|frame| frame.is_null());
                let in_frame = entry + page::offset_of(part.address) as u64;
                part.address = select_unpredictable(is_missing, part.address, in_frame);
                any_store |= is_missing & part.is_store();
                missing[missed % CHUNK] = first + index as u32;
                missed += usize::from(is_missing);
            }
            all_missing.extend_from_slice(&missing[..missed]);
        }
        self.pages_met =
            recent.map_or(0, |recent| recent.misses).max(regions.met.iter().map(|&met| u64::from(met)).sum());
        if !any_store && !has_snapshot {
            // All are loads from pages that stay unwritten.
            // SAFETY: the parts are this bin's.
            all_missing.drain(..).for_each(|index| unsafe { &mut *shared.parts.add(index as usize) }.cancel());
        }
        self.new_frames = begun.iter().map(|&(_, _, frame)| frame).collect();
        (self.missing, self.begun) = (all_missing, begun);
    }

    /// The last pass. Loads and stores alternate at random, so both are done and no branch asks which: a load stores
    /// to `unused`.
    ///
    /// # Safety
    /// Each part points to a word that is readable, and writable if it is a store, in a page that no other bin has.
    pub(super) unsafe fn access(&mut self, shared: &Shared<'_>) {
        // SAFETY: the frames are new, so they hold zeros and are this bin's.
        self.new_frames.iter().for_each(|&frame| unsafe { pages::touch(with_exposed_provenance_mut(frame)) });
        let (mut sum, mut unused) = (0u64, [0u8; 8]);
        let unused = (&raw mut unused).expose_provenance();
        for (first, next) in self.chunks_and_next() {
            // SAFETY: this thread has the bin, and takes one chunk at a time.
            let parts = &*unsafe { self.parts(shared.parts, first) };
            for (index, &part) in parts.iter().enumerate() {
                let ahead = if index < CHUNK - AHEAD { first } else { next } as usize + (index + AHEAD) % CHUNK;
                // SAFETY: it lies in one of this bin's chunks. Past the last part is an older one, or zeros.
                prefetch(with_exposed_provenance(unsafe { *shared.parts.add(ahead) }.address as usize));
                prefetch(shared.parts.wrapping_add(next as usize + index).cast());
                let word = with_exposed_provenance_mut::<[u8; 8]>(part.address as usize);
                // SAFETY: the caller's promise.
                let old = u64::from_le_bytes(unsafe { word.read() });
                let Masks { read, written, is_store } = part.masks();
                let new = old ^ ((old ^ (part.operand << part.skipped_bits())) & written);
                let target = unused ^ ((unused ^ part.address as usize) & is_store);
                // SAFETY: the caller's promise, and `unused` is a local.
                unsafe { with_exposed_provenance_mut::<[u8; 8]>(target).write(new.to_le_bytes()) };
                sum = sum.wrapping_add(((old & read) >> part.skipped_bits()).wrapping_mul(part.operand));
            }
        }
        self.sum = sum;
    }
}
