//! The `fast` backend: picks the loop that suits the trace just now, by what the last steps met.
//!
//! It runs the fused loop until that misses the page cache often, then batches, and tries the fused loop again at
//! growing intervals. Between stretches of the fused loop it looks for a run of loads from one unwritten page, which
//! add nothing to the checksum and can be validated with vector instructions.

use faultline_memory::Memory;
use faultline_memory::engine::{Cached, Port};

use crate::decode::Cursor;
use crate::totals::{Halt, Totals};
use crate::{batched, fused};

/// Batching pays when more than one access in this many misses the page cache.
const ACCESSES_PER_MISS: u64 = 6;
/// The steps that are batched before the fused loop is tried again. They double for as long as it keeps missing.
const BATCHED_STEPS: [u32; 2] = [2, 256];
/// The bytes of the fused loop between looks for a run. They grow for as long as none is found that is
/// long enough to repay the look.
const FIRST_STRETCH: usize = 256;
const WORTHWHILE_RUN: u64 = 64;

pub(crate) struct Tuned {
    batched_steps_left: u32,
    next_batched_steps: u32,
}

impl Default for Tuned {
    fn default() -> Self {
        Self { batched_steps_left: 0, next_batched_steps: BATCHED_STEPS[0] }
    }
}

impl Tuned {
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
        let port = &mut Cached::new(memory);
        if self.batched_steps_left > 0 {
            self.batched_steps_left -= 1;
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
        if (port.misses() - misses) * ACCESSES_PER_MISS > totals.accesses - accesses {
            self.batched_steps_left = self.next_batched_steps;
            self.next_batched_steps = BATCHED_STEPS[1].min(2 * self.next_batched_steps);
        } else {
            self.next_batched_steps = BATCHED_STEPS[0];
        }
        Ok(())
    }
}
