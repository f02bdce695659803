//! When a region becomes dense, and when it goes back to single pages.
//!
//! A region becomes dense once more than half of its pages have frames, or when writing runs on into it from a full
//! one. Its pages then move into one frame of 2 MiB, and the frames that they leave serve other pages or are gathered
//! for other regions. A region goes back, with no page moving, when frames are needed and the region is
//! less than half full again, or when the budget runs short. So what a dense region wastes is at most what it holds.
//!
//! None of this changes what the memory reads as, so a step that finds no room is left out.

use std::collections::BTreeSet;

use faultline_mapping::observe;

use crate::batch::BATCH;
use crate::page::{ALL_PAGES, Page, PageBytes, REGION_BYTES, REGION_PAGES};
use crate::pages::Pages;
use crate::table::{Entry, Place};

const HALF: usize = REGION_PAGES as usize / 2;
/// A region is looked at when the last of each this many of its pages is first written. Counting instead would take a
/// second table, as large as the first where pages lie alone.
const SAMPLE_EVERY: usize = 16;
/// The pages that move before their frames are freed.
const MOST_MOVING: usize = 8 * REGION_PAGES as usize;
/// What the budget must have left beyond its share, since the arena grows by as much as this at once.
const SLACK_BYTES: u64 = 2 * REGION_BYTES as u64;

/// A bit for each page of a region.
pub(crate) type PageBits = [u64; REGION_PAGES as usize / 64];

#[derive(Debug, Default)]
pub(crate) struct Density {
    pub(crate) is_enabled: bool,
    moves_from_pages: u64,
    /// The regions that wait to be looked at, while no page may move.
    pub(crate) postponed: Vec<u64>,
    /// The dense regions that have lost pages.
    thinned: BTreeSet<u64>,
    /// Whether every dense region is known to be full.
    are_full: bool,
}

impl Density {
    pub(crate) fn new(is_enabled: bool, moves_from_bytes: u64) -> Self {
        Self { is_enabled, moves_from_pages: Page::of(moves_from_bytes).0, ..Self::default() }
    }

    /// Notes that `page`, of a dense region, is unwritten again.
    pub(crate) fn note_discarded(&mut self, page: Page) {
        self.thinned.insert(page.region());
        self.are_full = false;
    }
}

/// The pages of one region on their way into its frame, each from and to. They are the only way to those frames.
pub(crate) struct Moves(Vec<(*mut PageBytes, *mut PageBytes)>);

// SAFETY: frames belong to no thread, and nothing else uses these until the moves are done.
unsafe impl Send for Moves {}

impl Moves {
    /// Copies the pages, and zeroes the frames that they leave.
    pub(crate) fn run(&mut self) {
        for &(from, to) in &self.0 {
            // SAFETY: both are frames of the arena, and they differ.
            unsafe {
                to.copy_from_nonoverlapping(from, 1);
                from.write_bytes(0, 1);
            }
        }
    }
}

impl Pages {
    /// Makes the region of `page`, which is about to get its first frame, dense if it is time for that.
    #[inline]
    pub(crate) fn consider_region_of(&mut self, page: Page) {
        let is_due = match page.place_in_region() {
            0 => self.follows_a_full_region(page.region()),
            place => place % SAMPLE_EVERY == SAMPLE_EVERY - 1 && self.may_move_around(page),
        };
        if !is_due || !self.density.is_enabled || page.is_copy() {
            return;
        }
        if self.is_binning {
            self.density.postponed.push(page.region());
        } else {
            self.promote([(page.region(), None)], |moves| moves.iter_mut().for_each(Moves::run));
        }
    }

    /// Writing in order is always worth one move, since it runs on into further regions with none.
    fn may_move_around(&self, page: Page) -> bool {
        let is_in_order = || {
            let place = page.place_in_region();
            place == HALF + SAMPLE_EVERY - 1 && self.frames_in(page.region())[..place].iter().all(Option::is_some)
        };
        self.paged() >= HALF as u64 && (self.resident >= self.density.moves_from_pages || is_in_order())
    }

    /// Makes those of `regions` dense that should be, each counting the pages that are sure to be written next, if it
    /// has such. `run` must run each of the moves that it is given, once.
    #[inline(never)]
    pub(crate) fn promote(
        &mut self,
        regions: impl IntoIterator<Item = (u64, Option<PageBits>)>,
        mut run: impl FnMut(&mut [Moves]),
    ) {
        let (mut moves, mut moving) = (Vec::new(), 0);
        for (region, coming) in regions {
            if !self.should_be_dense(region, coming) {
                continue;
            }
            if moves.is_empty() {
                self.split_a_thin_region();
                self.compact();
            }
            let Some(new) = self.begin_moves(region) else { break };
            moving += new.0.len();
            moves.push(new);
            if moving >= MOST_MOVING {
                self.finish_moves(std::mem::take(&mut moves), &mut run);
                moving = 0;
            }
        }
        self.finish_moves(moves, &mut run);
    }

    fn should_be_dense(&self, region: u64, coming: Option<PageBits>) -> bool {
        let (first, window) = (Page::first_of(region), self.window.pages());
        let meets_window = !window.is_empty() && window.start < first.0 + REGION_PAGES && first.0 < window.end;
        if meets_window || self.regions.home(first).is_some() {
            return false;
        }
        let is_dense = self.follows_a_full_region(region)
            || match coming {
                Some(coming) => self.is_over_half_with(region, coming),
                None => self.has_a_dense_sample(region) && self.is_over_half_with(region, PageBits::default()),
            };
        let budget = self.mapper.budget();
        is_dense && budget.available() >= budget.limit() / 2 + SLACK_BYTES
    }

    fn follows_a_full_region(&self, region: u64) -> bool {
        region > 0 && self.regions.written_in(region - 1).count() == REGION_PAGES as usize
    }

    fn has_a_dense_sample(&self, region: u64) -> bool {
        let first = Page::first_of(region).0 as usize;
        let mut sample: [u64; REGION_PAGES as usize / SAMPLE_EVERY] =
            std::array::from_fn(|index| (first + (index + 1) * SAMPLE_EVERY - 1) as u64);
        self.table.get_many(&mut sample);
        // A little under half, so that chance seldom hides a dense region.
        8 * sample.iter().filter(|&&entry| entry != 0).count() >= 3 * sample.len()
    }

    fn is_over_half_with(&self, region: u64, coming: PageBits) -> bool {
        let is_coming = |place: usize| coming[place / 64] >> (place % 64) & 1 == 1;
        let frames = self.frames_in(region);
        (0..frames.len()).filter(|&place| frames[place].is_some() || is_coming(place)).count() > HALF
    }

    /// The frame that the table has for each page of `region`.
    fn frames_in(&self, region: u64) -> [Option<*mut PageBytes>; REGION_PAGES as usize] {
        let mut entries: [u64; REGION_PAGES as usize] =
            std::array::from_fn(|place| Page::first_of(region).0 + place as u64);
        entries.chunks_mut(BATCH).for_each(|pages| self.table.get_many(pages));
        entries.map(|entry| Entry(entry).ready().filter(|frame| !frame.is_null()))
    }

    /// Makes `region` dense in all but the bytes, which must move before anything else happens to the memory.
    fn begin_moves(&mut self, region: u64) -> Option<Moves> {
        let first = self.regions.insert(region, || self.arena.allocate_region()).ok()?;
        let mut moves = Vec::new();
        for ((page, frame), place) in Page::all_of(region).zip(self.frames_in(region)).zip(0..) {
            let (Some(frame), home) = (frame, first.after(place)) else { continue };
            self.table.remove(page);
            self.tlb.invalidate(page);
            home.set_written(true);
            observe::page_placed(page.address(), home.frame.addr());
            moves.push((frame, home.frame));
        }
        self.regions.written += moves.len() as u64;
        self.moves += moves.len() as u64;
        self.density.are_full = false;
        Some(Moves(moves))
    }

    fn finish_moves(&mut self, mut moves: Vec<Moves>, run: &mut impl FnMut(&mut [Moves])) {
        if moves.is_empty() {
            return;
        }
        run(&mut moves);
        for (left, _) in moves.into_iter().flat_map(|moves| moves.0) {
            // SAFETY: the page has left the frame, and the move has zeroed it.
            unsafe { self.arena.free_zeroed(left) };
        }
        self.table.shrink();
    }

    /// Once a quarter of the single frames are free, moves pages into them, so that whole regions' worth come free.
    fn compact(&mut self) {
        let Some(emptied) = self.arena.set_aside(self.paged() as usize / 3) else { return };
        let in_the_way =
            |(page, entry): (Page, Entry)| Some((page, entry.ready().filter(|&frame| emptied.contains(frame))?));
        for (page, from) in self.table.iter().filter_map(in_the_way).collect::<Vec<_>>() {
            let to = self.arena.allocate().expect("as many frames are free as pages are in the way");
            Moves(vec![(from, to)]).run();
            self.table.set(page, Entry::new(Place::Frame(to)));
            if !page.is_copy() {
                self.tlb.invalidate(page);
                observe::page_placed(page.address(), to.addr());
            }
            self.moves += 1;
        }
        // SAFETY: every page has left these frames, and zeroed its own.
        unsafe { self.arena.free_regions(emptied) };
    }

    /// Frees the unwritten frames of the dense regions that waste too much, so that the arena need not grow.
    #[cold]
    pub(crate) fn reclaim_unwritten_frames(&mut self) {
        let budget = self.mapper.budget();
        if !self.density.are_full && budget.available() < budget.limit() / 4 + SLACK_BYTES {
            self.regions.overlapping(ALL_PAGES).into_iter().for_each(|region| self.split_below(region, 2 * HALF));
            self.density.are_full = true;
        }
        if self.arena.is_used_up() {
            self.split_a_thin_region();
        }
    }

    fn split_a_thin_region(&mut self) {
        let before = self.regions.len();
        while self.regions.len() == before
            && let Some(region) = self.density.thinned.pop_first()
        {
            self.split_below(region, HALF);
        }
    }

    /// Takes `region` back to single pages, which stay where they are, if it has fewer than `fewest`.
    fn split_below(&mut self, region: u64, fewest: usize) {
        let written = self.regions.written_in(region).count();
        let Some(first) = self.regions.home(Page::first_of(region)).filter(|_| written < fewest) else { return };
        if self.table.reserve_for(written).is_err() {
            return;
        }
        for (page, home) in Page::all_of(region).zip((0..).map(|place| first.after(place))) {
            if home.is_written() {
                self.table.set(page, Entry::new(Place::Frame(home.frame)));
            } else {
                // SAFETY: an unwritten page's frame holds zeros, and nothing has a pointer to it.
                unsafe { self.arena.free_zeroed(home.frame) };
            }
        }
        self.regions.written -= written as u64;
        self.tlb.regions.invalidate(region);
        // SAFETY: only the TLB keeps a home, and it has just dropped this region's.
        unsafe { self.regions.remove(region) };
    }
}
