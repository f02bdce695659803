//! The `fast` backend: picks the loop that suits the trace just now, by what the last steps met.
//!
//! It runs the fused loop until that misses the page cache often, then batches, and tries the fused loop again at
//! growing intervals. Between stretches of the fused loop it looks for a run of loads from one unwritten page, which
//! add nothing to the checksum and can be validated with vector instructions. Where batches go on over a large guest
//! and seldom meet a new page, it shares them among threads.

use faultline_memory::Memory;
use faultline_memory::engine::{Cached, Port};

use crate::decode::Cursor;
use crate::shared::Crew;
use crate::totals::{Halt, Totals};
use crate::{batched, fused};

/// The bytes of raw records in a step, and in one that must repay waking the helpers.
const STEP_BYTES: usize = 64 << 10;
const SHARED_STEP_BYTES: usize = 256 << 10;
/// Sharing pays when the guest is too large for a core's caches and TLB, and at most one access in this many is left
/// to the replay's own thread.
const SHARED_FROM_PAGES: u64 = 8192;
const ACCESSES_PER_LEFT: u64 = 8;
/// Batching pays when more than one access in this many misses the page cache.
const ACCESSES_PER_MISS: u64 = 6;
/// The steps that are batched before the fused loop is tried again. They double for as long as it keeps missing.
const BATCHED_STEPS: [u32; 2] = [2, 256];
/// The bytes of the fused loop between looks for a run. They grow for as long as none is found that is
/// long enough to repay the look.
const FIRST_STRETCH: usize = 256;
const WORTHWHILE_RUN: u64 = 64;

#[derive(Default)]
pub(crate) struct Tuned {
    batched_steps_left: u32,
    last_batched_steps: u32,
    helpers: usize,
    /// Started when first needed.
    crew: Option<Crew>,
    /// Whether the last batched step would have paid to share, and whether a straddle ended a shared one early.
    is_worth_sharing: bool,
    met_straddles: bool,
}

impl Tuned {
    pub(crate) fn with_helpers(helpers: usize) -> Self {
        Self { helpers, ..Self::default() }
    }

    /// The most bytes that the next step should have.
    pub(crate) fn step_bytes(&self) -> usize {
        if self.shares_next() { SHARED_STEP_BYTES } else { STEP_BYTES }
    }

    fn shares_next(&self) -> bool {
        self.batched_steps_left > 0 && self.is_worth_sharing && !self.met_straddles
    }

    /// Replays while the cursor holds a record, with the widest instructions that this processor has.
    pub(crate) fn run(
        &mut self,
        memory: &mut Memory,
        cursor: &mut Cursor<'_>,
        totals: &mut Totals,
    ) -> Result<(), Halt> {
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("bmi2") {
            // SAFETY: the processor has both extensions.
            return unsafe { self.run_with_avx2(memory, cursor, totals) };
        }
        self.run_anywhere(memory, cursor, totals)
    }

    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx2,bmi2")]
    fn run_with_avx2(&mut self, memory: &mut Memory, cursor: &mut Cursor<'_>, totals: &mut Totals) -> Result<(), Halt> {
        self.run_anywhere(memory, cursor, totals)
    }

    #[inline(always)]
    pub(crate) fn run_anywhere(
        &mut self,
        memory: &mut Memory,
        cursor: &mut Cursor<'_>,
        totals: &mut Totals,
    ) -> Result<(), Halt> {
        let may_share = self.helpers > 0 && memory.usage().resident_pages >= SHARED_FROM_PAGES;
        let port = &mut Cached::new(memory);
        let (misses, accesses) = (port.misses(), totals.accesses);
        if self.batched_steps_left > 0 {
            if self.shares_next() {
                let bytes = cursor.left();
                self.crew.get_or_insert_with(|| Crew::start(self.helpers)).run(port, cursor, totals)?;
                self.met_straddles = cursor.left() > bytes / 2;
            }
            self.batched_steps_left -= 1;
            batched::run(port, cursor, totals)?;
            let are_few_left = (port.misses() - misses) * ACCESSES_PER_LEFT < totals.accesses - accesses;
            self.is_worth_sharing = may_share && port.frames().is_some() && are_few_left;
            return Ok(());
        }
        let mut stretch_bytes = FIRST_STRETCH;
        while cursor.holds(1) {
            let mut stretch = cursor.at_most(stretch_bytes);
            let result = fused::run(port, &mut stretch, totals);
            cursor.catch_up(stretch);
            result?;
            let passed = port.blank().map_or(0, |page| cursor.pass_run_from(page));
            totals.accesses += passed;
            stretch_bytes = if passed >= WORTHWHILE_RUN { FIRST_STRETCH } else { stretch_bytes.saturating_mul(4) };
        }
        let is_missing = (port.misses() - misses) * ACCESSES_PER_MISS > totals.accesses - accesses;
        let [fewest, most] = BATCHED_STEPS;
        self.last_batched_steps = if is_missing { (2 * self.last_batched_steps).clamp(fewest, most) } else { 0 };
        (self.batched_steps_left, self.met_straddles) = (self.last_batched_steps, false);
        Ok(())
    }
}
