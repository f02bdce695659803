//! Accesses that wait in bins by address and are then done bin by bin, for guests far larger than the host's caches.
//!
//! In trace order, nearly every access of such a guest waits for a page walk. A bin's accesses lie in a few regions of
//! 2 MiB, so their walks share cache lines. A page always falls in the same bin, which keeps the order within each
//! page, and the results depend on nothing else. For the same reason, bins can go to different threads.
//!
//! A run has three passes. The first finds the frames that exist, and the last does the accesses: both go bin by bin on
//! any thread. Between them, one thread makes the missing pages. Only that can fail, and no byte has changed by then, so
//! a failure leaves an exact prefix of the accesses.
//!
//! While the guest grows, a pass before those finds the regions that the run will fill. They become dense at once, so
//! their pages need not move later, and the first pass can make them on any thread.

use std::hint::select_unpredictable;
use std::ptr::{with_exposed_provenance, with_exposed_provenance_mut};

use bytemuck::{Pod, Zeroable};
use faultline_mapping::{Block, Charge, Purpose, observe};

use crate::batch::{Access, BATCH};
use crate::dense::{Moves, PageBits};
use crate::page::{self, ALL_PAGES, PAGE_SIZE, Page, PageBytes, ZEROS};
use crate::pages::{self, Pages, State};
use crate::table::Entry;
use crate::tlb::{LAST_WORD, prefetch};
use crate::{Error, Memory};

const BINS: usize = 256;
/// The parts of a bin are kept in chunks of one batch each. All come from one block, so a bin may take any share.
const CHUNK: usize = BATCH;
/// A word is asked for again this many parts before its own. In a long burst of prefetches, not every one arrives.
const FETCH_AGAIN: usize = 24;
/// Multiplying by it spreads neighbouring and strided numbers alike over the upper bits.
const GOLDEN: u64 = 0x9E37_79B9_7F4A_7C15;
/// What a chunk is charged: its parts, and their places in the lists of those that found no frame.
const CHUNK_CHARGE: u64 = (CHUNK * (size_of::<Part>() + size_of::<u32>())) as u64;
/// The regions of one bin whose coming pages are counted. A bin with more has lone pages, or a guest of 32 GiB.
const FORESEEN_REGIONS: usize = 64;
/// The guest is growing while more than one part in this many makes a page.
const PARTS_PER_NEW_PAGE: u64 = 64;
/// The most that a new page takes: its frame and its share of the table, which may be doubling.
const NEW_PAGE_BYTES: u64 = PAGE_SIZE as u64 + 256;

/// An access, or what a straddle has in one page. It lies within a word that lies within the page.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed(4))]
struct Part {
    /// The word's address: the guest's, and the host's once its page is found.
    address: u64,
    /// What a store writes, or what the value of a load is multiplied by.
    operand: u64,
    /// From the lowest bit: the bytes less one (3), the bytes of the word before them (3), whether it stores (1), and
    /// the number of accesses before it in the run.
    tag: u32,
}

/// What a part does, as masks. The compiler turns a choice between a load and a store into a branch, which is
/// mispredicted half of the time.
#[derive(Clone, Copy)]
#[repr(align(32))]
struct Masks {
    /// The bytes of the word that it reads, and those that it writes.
    read: u64,
    written: u64,
    /// All ones for a store.
    is_store: usize,
}

/// By the low seven bits of a part's tag.
static MASKS: [Masks; 128] = {
    let mut masks = [Masks { read: 0, written: 0, is_store: 0 }; 128];
    let mut shape = 0;
    while shape < 64 {
        let bytes = u64::MAX >> (56 - 8 * (shape % 8)) << (shape / 8 * 8);
        masks[shape].read = bytes;
        masks[shape | Part::STORE as usize] = Masks { read: 0, written: bytes, is_store: usize::MAX };
        shape += 1;
    }
    masks
};

impl Part {
    const STORE: u32 = 1 << 6;
    const ORDINAL_SHIFT: u32 = 7;

    fn is_store(self) -> bool {
        self.tag & Self::STORE != 0
    }

    fn ordinal(self) -> u32 {
        self.tag >> Self::ORDINAL_SHIFT
    }

    #[inline(always)]
    fn masks(self) -> Masks {
        MASKS[self.tag as usize % MASKS.len()]
    }

    #[inline(always)]
    fn skipped_bits(self) -> u32 {
        self.tag & 0b111_000
    }

    /// Whether it loads, or stores only zeros.
    #[inline(always)]
    fn writes_no_bit(self) -> bool {
        (self.operand << self.skipped_bits()) & self.masks().written == 0
    }

    #[inline(always)]
    fn point_into(&mut self, bytes: *const PageBytes) {
        self.address = (bytes.expose_provenance() + page::offset_of(self.address)) as u64;
    }

    /// Turns it into a load that adds nothing.
    fn cancel(&mut self) {
        (self.address, self.tag) = (ZEROS.as_ptr().expose_provenance() as u64, self.tag & !Self::STORE);
    }
}

/// Runs a function on each of some items, on any threads.
///
/// # Safety
/// `for_each` returns only if it has run `work` to its end on each item exactly once.
pub unsafe trait Workers {
    /// Items that are neighbours should mostly go to the same thread. The calling thread does `first` before it joins in.
    fn for_each<T: Send>(&mut self, items: &mut [T], work: impl Fn(&mut T) + Sync, first: impl FnOnce());
}

#[derive(Default)]
#[repr(align(128))]
struct Bin {
    /// The index of each chunk's first part, and the end of the last chunk's parts.
    chunks: Vec<u32>,
    end: u32,
    /// The indexes of the parts that found no frame, in order.
    missing: Vec<u32>,
    /// The regions that it stores to, each with those pages.
    coming: Vec<(u64, PageBits)>,
    /// The pages of dense regions that the first pass made, each with the ordinal of its first store.
    begun: Vec<(Page, u32)>,
    /// The addresses of the frames that were made for it, and have not been touched.
    new_frames: Vec<usize>,
    /// How often its pages were looked up in the table.
    look_ups: u64,
    sum: u64,
}

/// What the threads of a pass share.
#[derive(Clone, Copy)]
struct Shared<'a> {
    parts: *mut Part,
    pages: &'a Pages,
}

// SAFETY: a pass only looks pages up, and sets the flags of its bin's own regions. It reaches parts only through
// `Bin::parts`, and no two bins have the same chunk or region.
unsafe impl Sync for Shared<'_> {}

/// The table's entries for the pages that a bin met lately. A bin has few pages, so this stays in the core's cache.
struct Recent {
    slots: Vec<(u64, u64)>,
    misses: u64,
}

impl Recent {
    fn for_parts(parts: usize) -> Self {
        Self { slots: vec![(u64::MAX, 0); (parts / 4).clamp(2, 4096).next_power_of_two()], misses: 0 }
    }

    #[inline(always)]
    fn slot(&mut self, page: u64) -> &mut (u64, u64) {
        let index = (page.wrapping_mul(GOLDEN) >> 52) as usize & (self.slots.len() - 1);
        &mut self.slots[index]
    }

    /// The word of the entry of each part's page, or 0. Meanwhile it prefetches the chunk at `next`.
    #[inline(always)]
    fn look_up(&mut self, pages: &Pages, parts: &[Part], next: *const Part) -> [u64; CHUNK] {
        let (mut entries, mut unknown, mut keys, mut count) = ([0; CHUNK], [0; CHUNK], [0; CHUNK], 0);
        for (index, (part, entry)) in parts.iter().zip(&mut entries).enumerate() {
            prefetch(next.wrapping_add(index).cast());
            let page = Page::of(part.address).0;
            let (known, known_entry) = *self.slot(page);
            (*entry, unknown[count % CHUNK], keys[count % CHUNK]) = (known_entry, index, page);
            count += usize::from(known != page);
        }
        pages.get_many(&mut keys[..count]);
        self.misses += count as u64;
        for (&index, &entry) in unknown[..count].iter().zip(&keys) {
            let page = Page::of(parts[index].address).0;
            (entries[index], *self.slot(page)) = (entry, (page, entry));
        }
        entries
    }
}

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

    /// Notes the pages that get anything but zeros, unless they lie in too many regions.
    fn foresee(&mut self, shared: &Shared<'_>) {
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

    /// Serves the missing parts that lie in dense regions, where a new page takes only a flag.
    fn begin_dense_pages(&mut self, shared: &Shared<'_>) {
        self.missing.retain(|&index| {
            // SAFETY: the part is this bin's.
            let part = unsafe { &mut *shared.parts.add(index as usize) };
            let page = Page::of(part.address);
            let Some(home) = shared.pages.regions.home(page) else { return true };
            if !home.is_written() && part.is_store() {
                home.set_written(true);
                self.begun.push((page, part.ordinal()));
                self.new_frames.push(home.frame.expose_provenance());
            }
            part.point_into(if home.is_written() { home.frame } else { &ZEROS });
            false
        });
    }

    /// The first pass: points each part into its frame, or lists it as missing.
    fn find_frames(&mut self, shared: &Shared<'_>) {
        let (mut any_store, mut all_missing) = (false, Vec::new());
        let mut recent = Recent::for_parts(self.chunks.len() * CHUNK);
        for (first, next) in self.chunks_and_next() {
            // SAFETY: this thread has the bin, and takes one chunk at a time.
            let parts = unsafe { self.parts(shared.parts, first) };
            let entries = recent.look_up(shared.pages, parts, shared.parts.wrapping_add(next as usize));
            let (mut missing, mut count) = ([0; CHUNK], 0);
            for ((part, &entry), index) in parts.iter_mut().zip(&entries).zip(first..) {
                let is_missing = Entry(entry).ready().is_none_or(|frame| frame.is_null());
                let in_frame = entry + page::offset_of(part.address) as u64;
                part.address = select_unpredictable(is_missing, part.address, in_frame);
                any_store |= is_missing & part.is_store();
                missing[count % CHUNK] = index;
                count += usize::from(is_missing);
            }
            all_missing.extend_from_slice(&missing[..count]);
        }
        (self.missing, self.look_ups) = (all_missing, recent.misses);
        if shared.pages.snapshot.is_some() {
            return;
        }
        if any_store && shared.pages.regions.len() > 0 {
            self.begin_dense_pages(shared);
        } else if !any_store {
            // All are loads from pages that stay unwritten.
            // SAFETY: the parts are this bin's.
            self.missing.drain(..).for_each(|index| unsafe { &mut *shared.parts.add(index as usize) }.cancel());
        }
    }

    /// The last pass. Loads and stores alternate at random, so both are done and no branch asks which: a load stores
    /// to `unused`.
    ///
    /// # Safety
    /// Each part points to a word that is readable, and writable if it is a store, in a page that no other bin has.
    unsafe fn access(&mut self, shared: &Shared<'_>) {
        // SAFETY: the frames are new, so they hold zeros and are this bin's.
        self.new_frames.iter().for_each(|&frame| unsafe { pages::touch(with_exposed_provenance_mut(frame)) });
        let (mut sum, mut unused) = (0u64, [0u8; 8]);
        let unused = (&raw mut unused).expose_provenance();
        let fetch = |part: &Part| prefetch(with_exposed_provenance(part.address as usize));
        for (first, next) in self.chunks_and_next() {
            // SAFETY: this thread has the bin, and takes one chunk at a time.
            let parts = unsafe { self.parts(shared.parts, first) };
            parts.iter().for_each(fetch);
            for (index, &part) in parts.iter().enumerate() {
                fetch(&parts[(index + FETCH_AGAIN).min(parts.len() - 1)]);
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

/// What a run of the bins did.
pub struct Ran {
    /// The sum, wrapping, over the loads that were done of the value times the load's weight.
    pub sum: u64,
    /// The pages that were written for the first time.
    pub new_pages: u64,
    /// The look-ups in the table, which are roughly as many as the pages that were met.
    pub look_ups: u64,
    /// The ordinal of the access that failed, and why. Those before it were done, and no others.
    pub failure: Option<(u32, Error)>,
}

/// Accesses that have not been done yet, and the memory that holds them.
pub struct Bins {
    block: Block,
    charge: Charge,
    /// For each bin, where its next part goes. On a chunk's border, it needs a new chunk first.
    next: Box<[u32; BINS]>,
    bins: Box<[Bin]>,
    /// The parts that wait, and how many make the bins full.
    parts: usize,
    most_parts: usize,
    /// The chunks in use.
    chunks: usize,
    /// Whether the last run made many pages, or there was none.
    is_growing: bool,
}

impl Bins {
    /// The most accesses that can wait.
    pub const MOST_ACCESSES: usize = 4 << 20;
    /// The most accesses that may be added between two calls of [`Bins::is_full`].
    pub const STEP: usize = 8192;

    /// Whether the order of accesses to different pages makes no difference to `memory`. With tiers it decides which
    /// page leaves next. Rights and checkpoints are seen to only by the TLB's slow path, and so is the window.
    pub fn suit(memory: &Memory) -> bool {
        memory.pages.tiers.is_none() && !memory.pages.is_guarded() && memory.pages.window.len() == 0
    }

    /// Bins that can come to hold `most_accesses`, and hold none until [`Bins::allow`]. They are charged to the budget
    /// of `memory`. `None` if the kernel refuses the mapping.
    pub fn new(memory: &Memory, most_accesses: usize) -> Option<Self> {
        let Pages { mapper, thp, .. } = &memory.pages;
        let bytes = Self::chunks_for(most_accesses.min(Self::MOST_ACCESSES)) * CHUNK * size_of::<Part>();
        Some(Self {
            block: mapper.reserve(Purpose::Buffer, bytes, *thp).ok()?,
            charge: mapper.budget().empty_charge(),
            next: Box::new([0; BINS]),
            bins: (0..BINS).map(|_| Bin::default()).collect(),
            parts: 0,
            most_parts: 0,
            chunks: 0,
            is_growing: true,
        })
    }

    /// The last step may be all straddles, and each bin's last chunk nearly empty.
    fn chunks_for(parts: usize) -> usize {
        (parts + 2 * Self::STEP) / CHUNK + BINS
    }

    /// The most accesses that the mapping holds.
    pub fn capacity(&self) -> usize {
        (self.block.size() / size_of::<Part>() / CHUNK - Self::chunks_for(0)) * CHUNK
    }

    /// The most accesses that may wait if the budget of `memory` is to let each write a new page. Within that, bins
    /// cause no failure that the accesses would not meet in order.
    pub fn affordable(memory: &Memory) -> u64 {
        let Pages { mapper, table, .. } = &memory.pages;
        // The table may double at once, the arena takes a huge page at a time, and the bins need their slack.
        let slack =
            2 * table.bytes() + faultline_host::huge_page_size() as u64 + Self::chunks_for(0) as u64 * CHUNK_CHARGE;
        (mapper.budget().available().saturating_sub(slack) / NEW_PAGE_BYTES).saturating_sub(2 * Self::STEP as u64)
    }

    /// Lets about `accesses` wait, within the capacity. Gives false if the budget refuses.
    pub fn allow(&mut self, accesses: usize) -> bool {
        self.most_parts = accesses.min(self.capacity());
        let more = (Self::chunks_for(self.most_parts) as u64 * CHUNK_CHARGE).saturating_sub(self.charge.bytes());
        self.charge.grow(more).is_ok()
    }

    /// Whether they must run before another step is added.
    pub fn is_full(&self) -> bool {
        self.parts >= self.most_parts
    }

    /// Adds `access`, whose ordinal counts the accesses that wait already. A load's `value` is its weight.
    /// Gives false, and adds nothing, if it runs past the end of the address space.
    #[inline(always)]
    pub fn add(&mut self, access: Access) -> bool {
        let tag = access.ordinal << Part::ORDINAL_SHIFT | (u32::from(access.store) * Part::STORE);
        if page::offset_of(access.address) > LAST_WORD {
            return self.add_at_border(access.address, access.width.bytes(), access.value, tag);
        }
        self.push(Part {
            address: access.address,
            operand: access.value,
            tag: tag | (access.width.bytes() as u32 - 1),
        });
        true
    }

    #[cold]
    fn add_at_border(&mut self, address: u64, bytes: usize, operand: u64, tag: u32) -> bool {
        if address.checked_add(bytes as u64 - 1).is_none() {
            return false;
        }
        for (page, inside, part) in page::pieces(address, bytes) {
            let word = inside.start.min(LAST_WORD);
            let shape = ((inside.start - word) << 3 | (inside.len() - 1)) as u32;
            // The second part of a load weighs as much more as its bytes stand higher.
            let operand =
                if tag & Part::STORE != 0 { operand >> (8 * part.start) } else { operand << (8 * part.start) };
            self.push(Part { address: page.address() + word as u64, operand, tag: tag | shape });
        }
        true
    }

    #[inline(always)]
    fn push(&mut self, part: Part) {
        let bin = (Page::of(part.address).region().wrapping_mul(GOLDEN) >> (64 - BINS.ilog2())) as usize;
        let mut index = self.next[bin];
        if (index as usize).is_multiple_of(CHUNK) {
            index = self.begin_chunk(bin);
        }
        let place = self.block.as_raw().cast::<Part>().wrapping_add(index as usize);
        // The processor's own prefetcher cannot follow this many streams.
        prefetch(place.wrapping_add(6).cast());
        // SAFETY: the place is in a chunk, which `begin_chunk` checked to lie in the block.
        unsafe { place.write(part) };
        self.next[bin] = index + 1;
        self.parts += 1;
    }

    #[cold]
    fn begin_chunk(&mut self, bin: usize) -> u32 {
        assert!(self.chunks < Self::chunks_for(self.most_parts), "the bins are full");
        let first = (self.chunks * CHUNK) as u32;
        self.bins[bin].chunks.push(first);
        self.chunks += 1;
        first
    }

    /// Does the accesses that wait, in a memory that the bins [suit](Bins::suit). Once all are sure to be done, this
    /// thread calls `meanwhile`, while the other workers begin the last pass.
    pub fn run(&mut self, memory: &mut Memory, workers: &mut impl Workers, meanwhile: impl FnOnce()) -> Ran {
        assert!(Self::suit(memory), "the memory has changed its kind while accesses waited");
        // Taken out, so that a panic leaves no part behind to be used again.
        let mut bins = std::mem::take(&mut self.bins);
        bins.iter_mut().zip(std::mem::replace(&mut *self.next, [0; BINS])).for_each(|(bin, end)| bin.end = end);
        let count = std::mem::take(&mut self.parts) as u64;
        self.chunks = 0;
        let (pages, parts) = (&mut memory.pages, self.block.as_raw().cast::<Part>());

        if self.is_growing && pages.density.is_enabled {
            let shared = Shared { parts, pages };
            workers.for_each(&mut bins, |bin| bin.foresee(&shared), || ());
            let coming = bins.iter_mut().flat_map(|bin| std::mem::take(&mut bin.coming));
            promote(pages, coming.map(|(region, bits)| (region, Some(bits))), workers);
        }
        let shared = Shared { parts, pages };
        workers.for_each(&mut bins, |bin| bin.find_frames(&shared), || ());
        let before = pages.resident;
        let failure = make_pages(pages, &mut bins, bytemuck::cast_slice_mut(&mut self.block));
        let shared = Shared { parts, pages };
        let first = || failure.is_none().then(meanwhile).unwrap_or_default();
        // SAFETY: the passes above have pointed each part into its page or cancelled it, and no page has moved
        // since. A page's parts are all in one bin.
        workers.for_each(&mut bins, |bin| unsafe { bin.access(&shared) }, first);

        let sum = bins.iter().map(|bin| bin.sum).fold(0, u64::wrapping_add);
        let look_ups = bins.iter().map(|bin| bin.look_ups).sum();
        for bin in &mut bins {
            bin.chunks.clear();
            (bin.missing, bin.new_frames) = (Vec::new(), Vec::new());
        }
        self.bins = bins;
        let mut postponed = std::mem::take(&mut pages.density.postponed);
        postponed.sort_unstable();
        postponed.dedup();
        promote(pages, postponed.into_iter().map(|region| (region, None)), workers);
        let new_pages = pages.resident - before;
        self.is_growing = new_pages * PARTS_PER_NEW_PAGE > count;
        Ran { sum, new_pages, look_ups, failure }
    }
}

/// [`Pages::promote`], with the workers sharing the copies and the faults.
fn promote(pages: &mut Pages, regions: impl Iterator<Item = (u64, Option<PageBits>)>, workers: &mut impl Workers) {
    pages.promote(regions, |moves| workers.for_each(moves, Moves::run, || ()));
}

/// The second pass: finds or makes the page of each missing part. Gives the earliest access whose page could not be
/// had; it and all later ones are then cancelled.
fn make_pages(pages: &mut Pages, bins: &mut [Bin], parts: &mut [Part]) -> Option<(u32, Error)> {
    let mut failure: Option<(u32, Error)> = None;
    // Each page that a store changed the state of, with that store's ordinal and the state before.
    let mut begun = Vec::new();
    for bin in bins.iter_mut() {
        for ((page, ordinal), &frame) in std::mem::take(&mut bin.begun).into_iter().zip(&bin.new_frames) {
            observe::page_placed(page.address(), frame);
            begun.push((page, ordinal, if pages.zeros.remove(page) { State::Zero } else { State::Unwritten }));
        }
    }
    if !begun.is_empty() {
        pages.resident += begun.len() as u64;
        pages.regions.written += begun.len() as u64;
        // It may still have them as unwritten.
        pages.tlb.invalidate_range(ALL_PAGES);
    }
    pages.is_binning = true;
    for bin in bins.iter_mut() {
        for indexes in bin.missing.chunks(BATCH) {
            let entries = &mut [0; BATCH][..indexes.len()];
            entries.iter_mut().zip(indexes).for_each(|(entry, &at)| *entry = Page::of(parts[at as usize].address).0);
            // This only brings the table's lines into the cache, all at once.
            pages.table.get_many(entries);
            for &index in indexes {
                let part = &mut parts[index as usize];
                if failure.as_ref().is_none_or(|(failed, _)| part.ordinal() < *failed)
                    && let Err(error) = place(pages, part, &mut begun, &mut bin.new_frames)
                {
                    failure = Some((part.ordinal(), error));
                }
            }
        }
    }
    pages.is_binning = false;
    let (failed, _) = failure.as_ref()?;
    for bin in bins {
        bin.new_frames.clear();
        for &first in &bin.chunks {
            let chunk = &mut parts[first as usize..][..CHUNK];
            chunk.iter_mut().filter(|part| part.ordinal() >= *failed).for_each(Part::cancel);
        }
    }
    for &(page, _, state) in begun.iter().rev().filter(|(_, ordinal, _)| ordinal >= failed) {
        // The page reads as zeros either way.
        let _ = pages.revert(page, state);
    }
    failure
}

/// Points `part` into its page as that is now. Parts come in their order, so a load sees the stores before it.
#[inline]
fn place(
    pages: &mut Pages,
    part: &mut Part,
    begun: &mut Vec<(Page, u32, State)>,
    new_frames: &mut Vec<usize>,
) -> Result<(), Error> {
    let page = Page::of(part.address);
    if !part.is_store() {
        part.point_into(pages.readable(page)?);
        return Ok(());
    }
    let before = pages.state(page)?;
    let frame = pages.writable(page, part.writes_no_bit())?;
    if before != State::Held {
        begun.push((page, part.ordinal(), before));
        new_frames.extend(frame.map(<*mut PageBytes>::expose_provenance));
    }
    match frame {
        Some(frame) => part.point_into(frame),
        None => part.cancel(),
    }
    Ok(())
}
