//! The `fast` backend's loop for a packed trace. It takes a block's run at a time, and makes no raw records.
//!
//! The hot loop does only what the TLB holds, and so has no call in it. A run that misses is finished outside it.

mod decode;

use faultline_memory::engine::{Cached, Port};
use faultline_memory::{Error, Memory};
use faultline_trace::Flaw;
use faultline_trace::packed::{Runs, Stretch};

use self::decode::{Action, Op, Plan, Plans, next_run};
use crate::replay::ReplayError;
use crate::totals::Totals;
use crate::tuned::ACCESSES_PER_MISS;

/// A step ends with the run that brings it to this many numbers. In a real program, each stands for about four accesses.
const STEP_NUMBERS: usize = 4 << 10;

/// The state of a packed replay between steps.
#[derive(Default)]
pub(crate) struct Packed {
    plans: Plans,
    /// Whether the last step missed the TLB so often that the loops over raw records should take over.
    is_missing: bool,
}

impl Packed {
    pub(crate) fn is_missing(&self) -> bool {
        self.is_missing
    }

    /// Replays the next few thousand accesses. Gives false when the trace has ended.
    ///
    /// Other loops may have stored to `memory` since the last step only if that one was missing.
    pub(crate) fn step(
        &mut self,
        runs: &mut Runs,
        memory: &mut Memory,
        totals: &mut Totals,
    ) -> Result<bool, ReplayError> {
        match runs.next_stretch(|stretch| self.take(stretch, memory, totals))? {
            None => Ok(false),
            Some(Ok(())) => Ok(true),
            Some(Err(Error::PastEnd { address, len })) => {
                Err(runs.error(Flaw::PastTheEnd { address, size: len }).into())
            }
            Some(Err(cause)) => Err(ReplayError::Memory { position: totals.accesses + 1, cause: cause.into() }),
        }
    }

    fn take(&mut self, stretch: &mut Stretch<'_>, memory: &mut Memory, totals: &mut Totals) -> Result<(), Error> {
        let port = &mut Cached::new(memory);
        self.plans.catch_up(stretch, port);
        if self.is_missing {
            self.plans.look_again(stretch, port);
        }
        let (start, misses) = (totals.accesses, port.misses());
        // The trace may count its positions from a part that was skipped when it was written.
        let origin = stretch.position.wrapping_sub(start);
        let step = StepBounds { origin, kept: stretch.numbers.left().saturating_sub(STEP_NUMBERS) as u32 };
        while let Some((block, ordinal)) = step.run(self.plans.all(), stretch, port, totals) {
            self.finish(block, ordinal, step, stretch, port, totals)?;
        }
        stretch.position = step.origin.wrapping_add(totals.accesses);
        self.is_missing =
            (port.misses() - misses) * ACCESSES_PER_MISS > (totals.accesses - start).max(STEP_NUMBERS as u64);
        Ok(())
    }

    /// Does a run from its access `ordinal` on, and counts it. On failure it counts those before the one that failed.
    fn finish(
        &mut self,
        block: usize,
        ordinal: u32,
        step: StepBounds,
        stretch: &Stretch<'_>,
        port: &mut Cached<'_>,
        totals: &mut Totals,
    ) -> Result<(), Error> {
        let index_of = |plan: &Plan, ordinal| plan.ops.partition_point(|earlier| earlier.ordinal < ordinal);
        let mut index = index_of(&self.plans.all()[block], ordinal);
        while let Some(&op) = self.plans.all()[block].ops.get(index) {
            index += 1;
            if step.do_if_cached(&op, stretch.variables, port, totals.accesses, &mut totals.load_checksum) {
                continue;
            }
            let address = op.address(stretch.variables);
            let loaded = match op.action {
                Action::Load => port.load(address, op.width),
                _ => port.store(address, op.width, step.value(&op, stretch.variables, totals.accesses)).map(|()| 0),
            };
            let loaded = loaded.inspect_err(|_| {
                let before = &self.plans.all()[block].ops[..index - 1];
                totals.stores += before.iter().filter(|earlier| earlier.action != Action::Load).count() as u64;
                totals.accesses += u64::from(op.ordinal) - 1;
            })?;
            add_load(&mut totals.load_checksum, loaded, &op, totals.accesses);
            // The TLB holds no unwritten page for writing, so the first store to one comes this way.
            if op.action != Action::Load && self.plans.note_store(address, op.width, stretch) {
                index = index_of(&self.plans.all()[block], op.ordinal + 1);
            }
        }
        let plan = &self.plans.all()[block];
        totals.accesses += u64::from(plan.accesses);
        totals.stores += u64::from(plan.stores);
        Ok(())
    }
}

/// What is the same for all runs of a step.
#[derive(Clone, Copy)]
struct StepBounds {
    /// What the trace's positions are ahead of the totals.
    origin: u64,
    /// The numbers that are left to later steps.
    kept: u32,
}

/// The block whose run met a miss, and the ordinal of that access. The totals have the run's loads so far in their
/// checksum, and do not count it.
type Miss = (usize, u32);

impl StepBounds {
    /// Replays runs up to the end or a miss, with the widest instructions that this processor has.
    fn run(
        self,
        plans: &[Plan],
        stretch: &mut Stretch<'_>,
        port: &mut Cached<'_>,
        totals: &mut Totals,
    ) -> Option<Miss> {
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("bmi2") {
            // SAFETY: the processor has both extensions.
            return unsafe { self.run_with_avx2(plans, stretch, port, totals) };
        }
        self.run_anywhere(plans, stretch, port, totals)
    }

    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx2,bmi2")]
    fn run_with_avx2(
        self,
        plans: &[Plan],
        stretch: &mut Stretch<'_>,
        port: &mut Cached<'_>,
        totals: &mut Totals,
    ) -> Option<Miss> {
        self.run_anywhere(plans, stretch, port, totals)
    }

    #[inline(always)]
    fn run_anywhere(
        self,
        plans: &[Plan],
        stretch: &mut Stretch<'_>,
        port: &mut Cached<'_>,
        totals: &mut Totals,
    ) -> Option<Miss> {
        // Copies, which the compiler can keep in registers: a store to the guest might alias the originals.
        let (mut numbers, variables) = (stretch.numbers, &mut *stretch.variables);
        let (mut done, mut stores, mut checksum) = (totals.accesses, 0u32, totals.load_checksum);
        let mut miss = None;
        'runs: while let Some((block, plan)) = next_run(plans, &mut numbers, self.kept, variables) {
            for op in &plan.ops {
                if !self.do_if_cached(op, variables, port, done, &mut checksum) {
                    std::hint::cold_path();
                    miss = Some((block, op.ordinal));
                    break 'runs;
                }
            }
            done += u64::from(plan.accesses);
            stores += plan.stores;
        }
        stretch.numbers = numbers;
        *totals = Totals { accesses: done, stores: totals.stores + u64::from(stores), load_checksum: checksum };
        miss
    }

    /// Does an access of a run that comes after `done` accesses, if the TLB holds its page. Says whether it did.
    #[inline(always)]
    fn do_if_cached(self, op: &Op, variables: &[u64], port: &mut Cached<'_>, done: u64, checksum: &mut u64) -> bool {
        let address = op.address(variables);
        match op.action {
            Action::Load => {
                port.load_if_cached(address, op.width).map(|loaded| add_load(checksum, loaded, op, done)).is_some()
            }
            _ => port.store_if_cached(address, op.width, self.value(op, variables, done)),
        }
    }

    #[inline(always)]
    fn value(self, op: &Op, variables: &[u64], done: u64) -> u64 {
        op.value(variables, self.origin.wrapping_add(done))
    }
}

#[inline(always)]
fn add_load(checksum: &mut u64, loaded: u64, op: &Op, done: u64) {
    *checksum = checksum.wrapping_add(loaded.wrapping_mul(done + u64::from(op.ordinal)));
}
