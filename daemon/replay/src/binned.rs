//! A loop that deals a window of many steps into [`Bins`] and then runs them, for guests that wait on the host's page
//! walks. The checksum is a sum, so it does not depend on the order between pages.
//!
//! The totals count an access only once it is done. So they and the memory always stand at the same exact prefix.

use std::hint::select_unpredictable;
use std::mem::{swap, take};
use std::time::Duration;

use faultline_memory::Memory;
use faultline_memory::engine::{Access, Bins};
use faultline_trace::{Reader, TraceError};

use crate::decode::Cursor;
use crate::pool::WorkerPool;
use crate::totals::{Halt, Totals};
use crate::tuned::STEP_BYTES;

/// Bins pay when the guest is too large for a core's caches and TLB.
const FROM_PAGES: u64 = 8192;
/// The accesses in a window for each page of the guest. So a window takes a twentieth of what the guest does.
const ACCESSES_PER_PAGE: u64 = 8;
/// Bins are mapped this many times as large as they need to be, so that a growing guest seldom outgrows them.
const GROWTH: usize = 4;
/// A window is kept to about this many new pages, since the replay cannot be stopped while it takes their faults.
const NEW_PAGES: u64 = 512 << 10;
/// While more than one access in this many makes a page, a window is at least so long. The guest will soon be much
/// larger, and the regions that fill within one window become dense with no page to move.
const GROWING_FROM: u64 = 8;
const GROWING_ACCESSES: u64 = 1 << 20;
/// Fewer accesses do not repay waking the helpers.
const SHARED_FROM_ACCESSES: u64 = if cfg!(miri) { 0 } else { 8192 };
/// With more accesses than this for each page that they met, the fused loop may do better again.
const MOST_PER_PAGE: u64 = 32;

/// Bins, and the accesses that wait in them.
struct Backlog {
    bins: Bins,
    accesses: u32,
    stores: u64,
}

impl Backlog {
    /// Makes `window`, which is empty, hold about `accesses`, or else frees it.
    fn fit(window: &mut Option<Self>, memory: &Memory, accesses: usize) {
        window.take_if(|window| accesses == 0 || window.bins.capacity() < accesses);
        if window.is_none() && accesses > 0 {
            let bins = Bins::new(memory, GROWTH * accesses.next_power_of_two());
            *window = bins.map(|bins| Self { bins, accesses: 0, stores: 0 });
        }
        window.take_if(|window| !window.bins.allow(accesses));
    }

    /// Deals up to the end of the cursor or a bad record. `before` accesses come before the window.
    #[inline(never)]
    fn deal(&mut self, cursor: &mut Cursor<'_>, before: u64) {
        let (mut at, mut ahead, mut ordinal, mut stores) = (*cursor, *cursor, self.accesses, self.stores);
        while let Some(access) = ahead.next() {
            ahead.prefetch();
            let value = select_unpredictable(access.store, access.value, before + 1 + u64::from(ordinal));
            if !self.bins.add(Access { value, ordinal, ..access }) {
                break;
            }
            (at, ordinal, stores) = (ahead, ordinal + 1, stores + u64::from(access.store));
        }
        (*cursor, self.accesses, self.stores) = (at, ordinal, stores);
    }

    /// Deals what `reader` has at hand, until the window is full. Anything out of the ordinary is left in the reader.
    fn deal_from(&mut self, reader: &mut Reader, before: u64) -> Result<(), TraceError> {
        while !self.bins.is_full() && reader.is_ready(Duration::ZERO) {
            let chunk = reader.fill()?;
            let records = &chunk[..chunk.len().min(STEP_BYTES)];
            let cursor = &mut Cursor::new(records);
            self.deal(cursor, before);
            match records.len() - cursor.left() {
                0 => break,
                used => reader.consume(used),
            }
        }
        Ok(())
    }
}

pub(crate) struct Binned {
    helpers: usize,
    /// Started when first needed.
    pool: Option<WorkerPool>,
    window: Option<Backlog>,
    /// An empty window, into which this thread deals while the helpers run the other.
    next: Option<Backlog>,
    /// The accesses for each new page in the last window.
    accesses_per_new_page: u64,
    /// Whether the last window met so many pages that the next is best binned too.
    is_scattered: bool,
}

impl Binned {
    pub(crate) fn new(helpers: usize) -> Self {
        Self { helpers, pool: None, window: None, next: None, accesses_per_new_page: 2, is_scattered: false }
    }

    pub(crate) fn is_waiting(&self) -> bool {
        self.waiting() > 0
    }

    /// Whether [`Binned::flush_and_read_on`] must come before more is dealt.
    pub(crate) fn is_full(&self) -> bool {
        self.is_waiting() && self.window.as_ref().is_some_and(|window| window.bins.is_full())
    }

    fn waiting(&self) -> u64 {
        self.window.as_ref().map_or(0, |window| window.accesses.into())
    }

    /// The accesses that the next window should hold, or 0 if bins do not suit `memory` and its budget.
    fn next_length(&self, memory: &Memory) -> usize {
        let usage = memory.usage();
        let pages = usage.resident_pages + usage.snapshot_pages;
        let least = if self.accesses_per_new_page < GROWING_FROM { GROWING_ACCESSES } else { 0 };
        let most = (NEW_PAGES * self.accesses_per_new_page).min(Bins::MOST_ACCESSES as u64);
        let wanted = (ACCESSES_PER_PAGE * pages).max(least).min(most);
        let accesses = wanted.min(Bins::affordable(memory).saturating_sub(self.waiting())) as usize;
        if pages >= FROM_PAGES && Bins::suit(memory) { accesses } else { 0 }
    }

    /// Makes room for a window while nothing waits, if bins suit `memory` and its budget. Otherwise frees them, and
    /// gives false.
    pub(crate) fn prepare(&mut self, memory: &Memory) -> bool {
        self.next = None;
        let accesses = self.next_length(memory);
        Backlog::fit(&mut self.window, memory, accesses);
        self.window.is_some()
    }

    /// Frees the bins, in which nothing waits.
    pub(crate) fn release(&mut self) {
        (self.window, self.next) = (None, None);
    }

    /// Deals up to the end of the cursor. At a bad record, it does the accesses that wait.
    pub(crate) fn run(
        &mut self,
        memory: &mut Memory,
        cursor: &mut Cursor<'_>,
        totals: &mut Totals,
    ) -> Result<(), Halt> {
        self.window.as_mut().expect("the bins were prepared").deal(cursor, totals.accesses);
        if cursor.holds(1) { self.flush(memory, totals).and(Err(Halt::BadRecord)) } else { Ok(()) }
    }

    /// Does the accesses that wait.
    pub(crate) fn flush(&mut self, memory: &mut Memory, totals: &mut Totals) -> Result<(), Halt> {
        self.flush_while(memory, totals, |_, _| ())
    }

    /// The same, and where helpers can do them, deals the next window meanwhile. Gives how reading that went.
    pub(crate) fn flush_and_read_on(
        &mut self,
        memory: &mut Memory,
        totals: &mut Totals,
        reader: &mut Reader,
    ) -> Result<Result<(), TraceError>, Halt> {
        let accesses = if self.helpers > 0 && self.is_scattered { self.next_length(memory) } else { 0 };
        Backlog::fit(&mut self.next, memory, accesses);
        let mut read = Ok(());
        self.flush_while(memory, totals, |next, before| read = next.deal_from(reader, before))?;
        Ok(read)
    }

    /// `meanwhile` gets the next window, if there is one, and the number of accesses before it.
    #[inline(never)]
    fn flush_while(
        &mut self,
        memory: &mut Memory,
        totals: &mut Totals,
        meanwhile: impl FnOnce(&mut Backlog, u64),
    ) -> Result<(), Halt> {
        let Some(window) = self.window.as_mut().filter(|window| window.accesses > 0) else { return Ok(()) };
        let (accesses, stores) = (u64::from(take(&mut window.accesses)), take(&mut window.stores));
        let mut alone = WorkerPool::default();
        let pool = match accesses >= SHARED_FROM_ACCESSES {
            true => self.pool.get_or_insert_with(|| WorkerPool::start(self.helpers)),
            false => &mut alone,
        };
        let ran = window.bins.run(memory, pool, || {
            if let Some(next) = &mut self.next {
                meanwhile(next, totals.accesses + accesses);
            }
        });
        totals.load_checksum = totals.load_checksum.wrapping_add(ran.sum);
        if let Some((failed, error)) = ran.failure {
            totals.accesses += u64::from(failed);
            return Err(error.into());
        }
        totals.accesses += accesses;
        totals.stores += stores;
        self.accesses_per_new_page = accesses.div_ceil(ran.new_pages.max(1));
        self.is_scattered = ran.pages_met * MOST_PER_PAGE > accesses;
        if self.next.as_ref().is_some_and(|next| next.accesses > 0) {
            swap(&mut self.window, &mut self.next);
        } else {
            // Bins that the budget has no more room for must not stand in the way of the next step.
            self.prepare(memory);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use faultline_memory::engine::Cached;
    use faultline_memory::{Budget, Options, Snapshot};
    use faultline_trace::{Access, MAX_RECORD};

    use super::*;
    use crate::fused;

    const ACCESSES: usize = if cfg!(miri) { 120 } else { 4000 };

    /// Accesses of every width around the borders of `regions` regions, so that many straddle two bins. One store in
    /// four writes zero.
    fn accesses(regions: u64) -> Vec<Access> {
        let mut state = regions;
        let access = || {
            state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            let (width, address) =
                (1u8 << (state >> 62), ((1 + (state >> 40) % regions) << 21) - 12 + (state >> 20) % 24);
            match state >> 33 & 7 {
                0 => Access::store(address, width, 0),
                1..4 => Access::store(address, width, state),
                _ => Access::load(address, width),
            }
        };
        std::iter::repeat_with(access).take(ACCESSES).collect()
    }

    /// The records, and so much of another that a cursor holds the last of them.
    fn encoded(accesses: &[Access]) -> Vec<u8> {
        let mut bytes = Vec::new();
        accesses.iter().for_each(|access| access.encode(&mut bytes));
        bytes.extend([0; MAX_RECORD - 1]);
        bytes
    }

    fn in_order(accesses: &[Access], memory: &mut Memory, totals: &mut Totals) {
        assert!(fused::run(&mut Cached::new(memory), &mut Cursor::new(&encoded(accesses)), totals).is_ok());
    }

    /// Deals `accesses` into bins of the least size.
    fn dealt(accesses: &[Access], helpers: usize, memory: &mut Memory, totals: &mut Totals) -> Binned {
        let mut bins = Bins::new(memory, 2 * Bins::STEP).unwrap();
        assert!(bins.allow(2 * Bins::STEP));
        let mut binned = Binned { window: Some(Backlog { bins, accesses: 0, stores: 0 }), ..Binned::new(helpers) };
        assert!(binned.run(memory, &mut Cursor::new(&encoded(accesses)), totals).is_ok() && binned.is_waiting());
        binned
    }

    fn state(memory: &Memory) -> (u64, u64) {
        (memory.digest().unwrap(), memory.usage().touched_bytes())
    }

    #[test]
    fn bins_give_the_fused_loops_results_on_new_pages_on_old_ones_and_over_a_snapshot() {
        let (few, more, file) = (accesses(3), accesses(6), tempfile::tempfile().unwrap());
        let mut first = Memory::new().unwrap();
        in_order(&few, &mut first, &mut Totals::default());
        first.save(&file).unwrap();
        let snapshot = Arc::new(Snapshot::open(file).unwrap());
        let restored = || Memory::restore(snapshot.clone(), Options::default()).unwrap();
        for [mut expected, mut found] in [[Memory::new().unwrap(), Memory::new().unwrap()], [restored(), restored()]] {
            let [mut expected_totals, mut totals] = [Totals::default(); 2];
            for (accesses, helpers) in [(&more[..20], 0), (&more[..], 1), (&few[..], 3)] {
                in_order(accesses, &mut expected, &mut expected_totals);
                assert!(dealt(accesses, helpers, &mut found, &mut totals).flush(&mut found, &mut totals).is_ok());
                assert_eq!((totals, state(&found)), (expected_totals, state(&expected)), "{helpers} helpers");
            }
            assert_ne!(totals.load_checksum, 0);
        }
    }

    /// Loads and stores all over the first `pages` of two regions, and a few on lone pages beside them.
    fn filling(pages: u64) -> Vec<Access> {
        let access = |index: u64| {
            let bits = (index + pages).wrapping_mul(0x9E37_79B9_7F4A_7C15);
            let page = if index % 50 == 49 { (9 + index) << 9 } else { (index / 3 % 2) << 9 | (index / 6 * 7 % pages) };
            let address = page << 12 | bits >> 52;
            if bits >> 40 & 3 == 0 {
                Access::load(address, 8)
            } else {
                Access::store(address, 8, bits * (index % 5).min(1))
            }
        };
        (0..6 * pages).map(access).collect()
    }

    #[test]
    fn regions_become_dense_before_and_between_runs_with_the_same_results() {
        let file = tempfile::tempfile().unwrap();
        let mut first = Memory::new().unwrap();
        in_order(&filling(20), &mut first, &mut Totals::default());
        first.save(&file).unwrap();
        let snapshot = Arc::new(Snapshot::open(file).unwrap());
        let restored = || Memory::restore(snapshot.clone(), Options::default()).unwrap();
        let pairs = [[Memory::new().unwrap(), Memory::new().unwrap()], [restored(), restored()]];
        for [mut expected, mut found] in pairs.into_iter().take(if cfg!(miri) { 1 } else { 2 }) {
            let [mut expected_totals, mut totals] = [Totals::default(); 2];
            for (pages, dense) in [(100, 0), (320, 2), (400, 2)] {
                in_order(&filling(pages), &mut expected, &mut expected_totals);
                assert!(dealt(&filling(pages), 1, &mut found, &mut totals).flush(&mut found, &mut totals).is_ok());
                assert_eq!((totals, found.usage().dense_regions), (expected_totals, dense), "{pages} pages");
            }
            assert_eq!(state(&found), state(&expected));
        }
    }

    #[test]
    fn a_budget_that_another_spends_meanwhile_leaves_an_exact_prefix() {
        assert_exact_prefix(&accesses(40), 10);
        if !cfg!(miri) {
            // Pages of dense regions are begun before a lone one fails.
            let lone = (0..2000).map(|index| Access::store((99 + index) << 30, 1, 1));
            let mixed = filling(500).into_iter().step_by(2).zip(lone).flat_map(<[Access; 2]>::from);
            let later = filling(512).into_iter().filter(|access| access.address >> 12 & 511 >= 500);
            assert_exact_prefix(&filling(300).into_iter().chain(mixed).chain(later).collect::<Vec<_>>(), 1800);
        }
    }

    /// The budget is spent after the `first` accesses, while the others wait.
    fn assert_exact_prefix(accesses: &[Access], first: usize) {
        let budget = Budget::new("the test's limit", 1 << 30);
        let mut options = Options::default();
        options.mapper = options.mapper.with_budget(budget.clone());
        let (mut memory, mut totals) = (Memory::with_options(options).unwrap(), Totals::default());
        in_order(&accesses[..first], &mut memory, &mut totals);
        let mut binned = dealt(&accesses[first..], 1, &mut memory, &mut totals);
        let mut other = budget.empty_charge();
        other.grow(budget.available()).unwrap();
        assert!(matches!(binned.flush(&mut memory, &mut totals), Err(Halt::Memory(_))));

        let (mut expected, mut expected_totals) = (Memory::new().unwrap(), Totals::default());
        in_order(&accesses[..totals.accesses as usize], &mut expected, &mut expected_totals);
        assert_eq!((totals.load_checksum, state(&memory)), (expected_totals.load_checksum, state(&expected)));
        assert!(accesses[totals.accesses as usize].value.is_some(), "only a store can fail");
    }
}
