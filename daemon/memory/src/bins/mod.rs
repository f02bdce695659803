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

mod bin;
mod part;
mod recent;

use faultline_mapping::{Block, Charge, Purpose, observe};

use self::bin::{Bin, Shared};
use self::part::Part;
use crate::batch::{Access, BATCH};
use crate::dense::{Moves, PageBits};
use crate::page::{self, ALL_PAGES, PAGE_SIZE, Page, PageBytes};
use crate::pages::{Pages, State};
use crate::tlb::{LAST_WORD, prefetch};
use crate::{Error, Memory};

const BINS: usize = 256;
/// The parts of a bin are kept in chunks of one batch each. All come from one block, so a bin may take any share.
const CHUNK: usize = BATCH;
/// Multiplying by it spreads neighbouring and strided numbers alike over the upper bits.
const GOLDEN: u64 = 0x9E37_79B9_7F4A_7C15;
/// What a chunk is charged: its parts, and their places in the lists of those that found no frame.
const CHUNK_CHARGE: u64 = (CHUNK * (size_of::<Part>() + size_of::<u32>())) as u64;
/// The guest is growing while more than one part in this many makes a page.
const PARTS_PER_NEW_PAGE: u64 = 64;
/// The most that a new page takes: its frame and its share of the table, which may be doubling.
const NEW_PAGE_BYTES: u64 = PAGE_SIZE as u64 + 256;

/// Runs a function on each of some items, on any threads.
///
/// # Safety
/// `for_each` returns only if it has run `work` to its end on each item exactly once.
pub unsafe trait Workers {
    /// Items that are neighbours should mostly go to the same thread. The calling thread does `first` before it joins in.
    fn for_each<T: Send>(&mut self, items: &mut [T], work: impl Fn(&mut T) + Sync, first: impl FnOnce());
}

/// What a run of the bins did.
pub struct Ran {
    /// The sum, wrapping, over the loads that were done of the value times the load's weight.
    pub sum: u64,
    /// The pages that were written for the first time.
    pub new_pages: u64,
    /// Roughly how many pages were met.
    pub pages_met: u64,
    /// The ordinal of the access that failed, and why. Those before it were done, and no others.
    pub failure: Option<(u32, Error)>,
}

/// Accesses that have not been done yet, and the memory that holds them.
pub struct Bins {
    block: Block,
    charge: Charge,
    /// For each bin, where its next part goes. On a chunk's border, it needs a new chunk first.
    next: [u32; BINS],
    bins: Box<[Bin]>,
    /// How many parts make the bins full.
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
            next: [0; BINS],
            bins: (0..BINS).map(|_| Bin::default()).collect(),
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
        self.chunks * CHUNK >= self.most_parts && self.len() >= self.most_parts
    }

    /// The parts that wait.
    fn len(&self) -> usize {
        self.chunks * CHUNK - self.next.iter().map(|&next| next.wrapping_neg() as usize % CHUNK).sum::<usize>()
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
        let count = self.len() as u64;
        // Taken out, so that a panic leaves no part behind to be used again.
        let mut bins = std::mem::take(&mut self.bins);
        bins.iter_mut().zip(std::mem::replace(&mut self.next, [0; BINS])).for_each(|(bin, end)| bin.end = end);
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
        let pages_met = bins.iter().map(|bin| bin.pages_met).sum();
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
        Ran { sum, new_pages, pages_met, failure }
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
        for (page, ordinal, frame) in std::mem::take(&mut bin.begun) {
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
