//! A loop that shares a step's accesses among threads by page, for traces that wait on the host's page walks.
//!
//! The step is decoded into lots, and a page always falls in the same lot, so the order within each page is kept. That
//! is all that the results depend on, as the checksum is a sum. Whichever thread reaches a lot first does it: if no
//! helper turns up, the replay's own thread does them all. Accesses to pages without a frame are done last, in order,
//! by that thread.

use std::sync::mpsc::{SyncSender, sync_channel};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

use faultline_host::lock;
use faultline_mapping::observe::{self, Activity};
use faultline_memory::PAGE_SIZE;
use faultline_memory::engine::{Access, BATCH, Cached, Frames};

use crate::decode::Cursor;
use crate::totals::{Halt, Totals};

/// Enough that the threads end a step nearly together, and few enough that each fills several batches.
const LOTS: usize = 16;

/// The accesses of a step to one share of the pages. Each has a cache line of its own.
#[derive(Default)]
#[repr(align(128))]
struct Lot {
    accesses: Vec<Access>,
    /// Set while the lot waits to be done.
    frames: Option<Frames>,
    /// The accesses before this step.
    before: u64,
    checksum: u64,
    left: Vec<Access>,
}

impl Lot {
    fn run(&mut self) {
        let Some(frames) = self.frames.take() else { return };
        let (before, mut checksum) = (self.before, 0u64);
        for batch in self.accesses.chunks(BATCH) {
            let add = |access: &Access, loaded| checksum = checksum.wrapping_add(weighed(before, access, loaded));
            // SAFETY: `frames` is set only within `Crew::run`, which leaves the memory alone until it has held each
            // lot's lock and seen it done. `deal` lets no straddle in, and gives no page to two lots.
            unsafe { frames.run_batch(batch, &mut self.left, add) };
        }
        self.checksum = checksum;
    }
}

#[inline(always)]
fn weighed(before: u64, access: &Access, loaded: u64) -> u64 {
    loaded.wrapping_mul(before + u64::from(access.ordinal))
}

/// The helper threads, and the lots that they share with the replay's own.
pub(crate) struct Crew {
    lots: Arc<[Mutex<Lot>; LOTS]>,
    helpers: Vec<(SyncSender<()>, JoinHandle<()>)>,
    dealt: [Vec<Access>; LOTS],
    left: Vec<Access>,
}

impl Crew {
    /// Starts as many of `helpers` as can be had and used.
    pub(crate) fn start(helpers: usize) -> Self {
        let lots: Arc<[Mutex<Lot>; LOTS]> = Arc::default();
        let start = |_| {
            let (lots, (bell, rung)) = (lots.clone(), sync_channel(1));
            let thread = observe::spawn_helper("share", move || {
                while observe::during(Activity::Idle, || rung.recv()).is_ok() {
                    lots.iter().rev().filter_map(|lot| lot.try_lock().ok()).for_each(|mut lot| lot.run());
                }
            });
            Some((bell, thread.ok()?))
        };
        let helpers = (0..helpers.min(LOTS - 1)).map_while(start).collect();
        Self { lots, helpers, dealt: Default::default(), left: Vec::new() }
    }

    /// Replays up to the end of the cursor, a straddle or a bad record. Without frames to share, it does nothing.
    ///
    /// If the memory fails, `totals.accesses` is right, but later accesses have been done too.
    #[inline(never)]
    pub(crate) fn run(
        &mut self,
        port: &mut Cached<'_>,
        cursor: &mut Cursor<'_>,
        totals: &mut Totals,
    ) -> Result<(), Halt> {
        let Some(frames) = port.frames() else { return Ok(()) };
        let before = totals.accesses;
        deal(cursor, &mut self.dealt, totals);
        for (lot, dealt) in self.lots.iter().zip(&mut self.dealt) {
            let lot = &mut *lock(lot);
            std::mem::swap(&mut lot.accesses, dealt);
            (lot.frames, lot.before) = (Some(frames), before);
        }
        // A bell that is still ringing needs no second ring.
        self.helpers.iter().for_each(|(bell, _)| _ = bell.try_send(()));
        self.lots.iter().filter_map(|lot| lot.try_lock().ok()).for_each(|mut lot| lot.run());
        self.left.clear();
        for lot in self.lots.iter() {
            let mut lot = lock(lot);
            lot.run();
            totals.load_checksum = totals.load_checksum.wrapping_add(lot.checksum);
            self.left.append(&mut lot.left);
        }
        assert!(!self.lots.iter().any(Mutex::is_poisoned), "a helper has panicked");
        self.left.sort_unstable_by_key(|access| access.ordinal);
        for batch in self.left.chunks_mut(BATCH) {
            if let Err((failed, error)) = port.run_batch(batch) {
                totals.accesses = before + u64::from(batch[failed].ordinal) - 1;
                return Err(error.into());
            }
            let sum = |sum: u64, access: &Access| sum.wrapping_add(weighed(before, access, access.value));
            totals.load_checksum = batch.iter().fold(totals.load_checksum, sum);
        }
        Ok(())
    }
}

/// Decodes into `lots` and counts, up to the end, a straddle or a bad record. Ordinals start from 1.
#[inline(always)]
fn deal(cursor: &mut Cursor<'_>, lots: &mut [Vec<Access>; LOTS], totals: &mut Totals) {
    lots.iter_mut().for_each(Vec::clear);
    let (mut at, mut ahead, mut ordinal, mut stores) = (*cursor, *cursor, 0, 0);
    while let Some(access) = ahead.next() {
        ahead.prefetch();
        let (page, offset) = (access.address / PAGE_SIZE as u64, access.address as usize % PAGE_SIZE);
        if offset > PAGE_SIZE - 8 && offset + access.width.bytes() > PAGE_SIZE {
            break;
        }
        (at, ordinal, stores) = (ahead, ordinal + 1, stores + u64::from(access.store));
        let lot = page.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> (64 - LOTS.ilog2());
        lots[lot as usize].push(Access { ordinal, ..access });
    }
    *cursor = at;
    totals.accesses += u64::from(ordinal);
    totals.stores += stores;
}

impl Drop for Crew {
    fn drop(&mut self) {
        for (bell, thread) in self.helpers.drain(..) {
            drop(bell);
            let _ = thread.join();
        }
    }
}

#[cfg(test)]
mod tests {
    use faultline_memory::{Budget, Memory, Options};
    use faultline_trace::{Access, MAX_RECORD};

    use super::*;
    use crate::fused;

    /// Accesses of every width to a few words at both ends of `pages` pages, none of which straddles.
    fn trace(pages: u64, accesses: u64) -> Vec<u8> {
        let (mut bytes, mut state) = (Vec::new(), 1u64);
        for _ in 0..accesses {
            state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            let (width, page) = (1u8 << (state >> 62), (state >> 40) % pages);
            let address = page << 12 | ((4084 + (state >> 20) % 24) % 4096).min(4096 - u64::from(width));
            let is_store = state >> 33 & 1 == 1;
            if is_store { Access::store(address, width, state) } else { Access::load(address, width) }
                .encode(&mut bytes);
        }
        bytes
    }

    /// Runs `trace` three times over, so that the crew meets new pages and then pages with frames.
    fn thrice(trace: &[u8], mut crew: Option<Crew>, options: Options) -> (bool, Totals, u64) {
        let (mut memory, mut totals) = (Memory::with_options(options).unwrap(), Totals::default());
        let is_whole = (0..3).all(|_| {
            let (port, cursor) = (&mut Cached::new(&mut memory), &mut Cursor::new(trace));
            let result = match &mut crew {
                Some(crew) => crew.run(port, cursor, &mut totals),
                None => fused::run(port, cursor, &mut totals),
            };
            result.is_ok() && cursor.left() < MAX_RECORD
        });
        (is_whole, totals, memory.digest().unwrap())
    }

    #[test]
    fn any_number_of_helpers_gives_the_fused_loops_results() {
        let trace = trace(24, if cfg!(miri) { 200 } else { 100_000 });
        let expected = thrice(&trace, None, Options::default());
        assert!(expected.0 && expected.1.load_checksum != 0);
        for helpers in [0, 1, 3] {
            assert_eq!(thrice(&trace, Some(Crew::start(helpers)), Options::default()), expected, "{helpers}");
        }
    }

    #[test]
    fn a_full_budget_fails_at_the_same_access() {
        let [alone, shared] = [None, Some(Crew::start(1))].map(|crew| {
            let mut options = Options::default();
            options.mapper = options.mapper.with_budget(Budget::new("the test's limit", 256 << 10));
            let (is_whole, totals, _) = thrice(&trace(200, 300), crew, options);
            (is_whole, totals.accesses)
        });
        assert!(!alone.0 && alone.1 > 0);
        assert_eq!(shared, alone);
    }
}
