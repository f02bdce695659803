//! The `fast` backend: picks the loop that suits the trace just now, by what the last steps met.
//!
//! It runs the fused loop until that misses the TLB often, then batches, and tries the fused loop again at
//! growing intervals. Between stretches of the fused loop it looks for a run of loads from one unwritten page, which
//! add nothing to the checksum and can be validated with vector instructions. Where batches go on over a large guest,
//! bins take their place.

use faultline_memory::Memory;
use faultline_memory::engine::{Bins, Cached, Port};
use faultline_trace::RECORD_HEAD;

use crate::binned::Binned;
use crate::decode::Cursor;
use crate::totals::{Halt, Totals};
use crate::{batched, fused};

/// The bytes of raw records in a step.
pub(crate) const STEP_BYTES: usize = 64 << 10;
const _: () = assert!(STEP_BYTES / RECORD_HEAD <= Bins::STEP);
/// Batching pays when more than one access in this many misses the TLB.
pub(crate) const ACCESSES_PER_MISS: u64 = 6;
/// The steps that are batched before the fused loop is tried again. They double for as long as it keeps missing.
const BATCHED_STEPS: [u32; 2] = [2, 256];
/// Once they have doubled to this many, the misses are no passing burst, and bins may take over.
const BINNED_FROM_STEPS: u32 = 4;
/// The bytes of the fused loop between looks for a run. They grow for as long as none is found that is
/// long enough to repay the look.
const FIRST_STRETCH: usize = 256;
const WORTHWHILE_RUN: u64 = 64;

#[derive(Default)]
pub(crate) struct Tuned {
    batched_steps_left: u32,
    last_batched_steps: u32,
    /// `None` if every access must be done within its own step.
    pub(crate) binned: Option<Binned>,
}

impl Tuned {
    /// Whether the last steps missed the TLB often, or left accesses waiting in bins.
    pub(crate) fn is_missing(&self) -> bool {
        self.last_batched_steps > 0 || self.binned.as_ref().is_some_and(Binned::is_waiting)
    }

    /// Starts with batches, since another loop has just missed often.
    pub(crate) fn expect_misses(&mut self) {
        (self.batched_steps_left, self.last_batched_steps) = (BATCHED_STEPS[0], BATCHED_STEPS[0]);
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
        let is_batching = self.batched_steps_left > 0;
        self.batched_steps_left -= u32::from(is_batching);
        if let Some(binned) = &mut self.binned {
            let keeps_missing = self.last_batched_steps >= BINNED_FROM_STEPS;
            if binned.is_waiting() || (is_batching && keeps_missing && binned.prepare(memory)) {
                return binned.run(memory, cursor, totals);
            }
            if !keeps_missing {
                binned.release();
            }
        }
        let port = &mut Cached::new(memory);
        if is_batching {
            return batched::run(port, cursor, totals);
        }
        let (misses, accesses) = (port.misses(), totals.accesses);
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
        self.batched_steps_left = self.last_batched_steps;
        Ok(())
    }
}
