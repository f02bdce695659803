//! The `fast` backend's loop for a packed trace. It takes a block's run at a time, and makes no raw records.

mod decode;

use faultline_memory::engine::{Cached, Port};
use faultline_memory::{Error, Memory};
use faultline_trace::Flaw;
use faultline_trace::packed::{Runs, Stretch};

use self::decode::{Action, Op, Plans, next_run};
use crate::replay::ReplayError;
use crate::totals::Totals;

/// A step ends with the run that brings it to this many accesses.
const STEP_ACCESSES: u64 = 16 << 10;

/// The state of a packed replay between steps.
#[derive(Default)]
pub(crate) struct Packed {
    plans: Plans,
}

/// Why a run was left after one of its accesses.
enum Break {
    /// It stored to a page that plans take for unwritten.
    Stored,
    Failed(Box<Error>),
}

/// A run that was left at `op`. The totals do not count it yet, but for the checksum.
struct Unfinished {
    block: usize,
    op: Op,
    why: Break,
}

impl Packed {
    /// Replays the next few thousand accesses. Gives false when the trace has ended.
    pub(crate) fn step(
        &mut self,
        runs: &mut Runs,
        memory: &mut Memory,
        totals: &mut Totals,
    ) -> Result<bool, ReplayError> {
        match runs.next_stretch(|stretch| self.take(stretch, memory, totals))? {
            None => Ok(false),
            Some(Ok(())) => Ok(true),
            Some(Err(cause)) => Err(match *cause {
                Error::PastEnd { address, len } => runs.error(Flaw::PastTheEnd { address, size: len }).into(),
                _ => ReplayError::Memory { position: totals.accesses + 1, cause },
            }),
        }
    }

    fn take(&mut self, stretch: &mut Stretch<'_>, memory: &mut Memory, totals: &mut Totals) -> Result<(), Box<Error>> {
        self.plans.catch_up(stretch, &mut Cached::new(memory));
        // The trace may count its positions from a part that was skipped when it was written.
        let origin = stretch.position.wrapping_sub(totals.accesses);
        let finished = match run(&self.plans, stretch, memory, totals, origin) {
            Ok(()) => Ok(()),
            Err(unfinished) => self.finish(unfinished, stretch, memory, totals, origin),
        };
        stretch.position = origin.wrapping_add(totals.accesses);
        finished
    }

    /// Does the rest of a run by the plan that holds now, or counts its accesses up to the one that failed.
    #[cold]
    fn finish(
        &mut self,
        Unfinished { block, mut op, mut why }: Unfinished,
        stretch: &Stretch<'_>,
        memory: &mut Memory,
        totals: &mut Totals,
        origin: u64,
    ) -> Result<(), Box<Error>> {
        let port = &mut Cached::new(memory);
        loop {
            if let Break::Failed(cause) = why {
                let before = self.plans.all()[block].ops.iter().take_while(|earlier| earlier.ordinal < op.ordinal);
                totals.stores += before.filter(|earlier| earlier.action != Action::Load).count() as u64;
                totals.accesses += u64::from(op.ordinal) - 1;
                return Err(cause);
            }
            self.plans.note_store(op.address(stretch.variables), op.width, stretch);
            let plan = &self.plans.all()[block];
            let rest = &plan.ops[plan.ops.partition_point(|done| done.ordinal <= op.ordinal)..];
            let Err((left_at, cause)) = do_ops(rest, &self.plans, stretch.variables, port, totals, origin) else {
                totals.accesses += u64::from(plan.accesses);
                totals.stores += u64::from(plan.stores);
                return Ok(());
            };
            (op, why) = (*left_at, cause);
        }
    }
}

/// Replays a step's worth of runs, with the widest instructions that this processor has.
fn run(
    plans: &Plans,
    stretch: &mut Stretch<'_>,
    memory: &mut Memory,
    totals: &mut Totals,
    origin: u64,
) -> Result<(), Unfinished> {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("bmi2") {
        // SAFETY: the processor has both extensions.
        return unsafe { run_with_avx2(plans, stretch, memory, totals, origin) };
    }
    run_anywhere(plans, stretch, memory, totals, origin)
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2,bmi2")]
fn run_with_avx2(
    plans: &Plans,
    stretch: &mut Stretch<'_>,
    memory: &mut Memory,
    totals: &mut Totals,
    origin: u64,
) -> Result<(), Unfinished> {
    run_anywhere(plans, stretch, memory, totals, origin)
}

#[inline(always)]
fn run_anywhere(
    plans: &Plans,
    stretch: &mut Stretch<'_>,
    memory: &mut Memory,
    totals: &mut Totals,
    origin: u64,
) -> Result<(), Unfinished> {
    // Copies, which the compiler can keep in registers: a store to the guest might alias the originals.
    let (mut numbers, variables, mut sum) = (stretch.numbers, &mut *stretch.variables, *totals);
    let (port, all_plans) = (&mut Cached::new(memory), plans.all());
    let (end, mut result) = (sum.accesses + STEP_ACCESSES, Ok(()));
    while sum.accesses < end
        && let Some((block, plan)) = next_run(all_plans, &mut numbers, variables)
    {
        if let Err((&op, why)) = do_ops(&plan.ops, plans, variables, port, &mut sum, origin) {
            result = Err(Unfinished { block, op, why });
            break;
        }
        sum.accesses += u64::from(plan.accesses);
        sum.stores += u64::from(plan.stores);
    }
    (stretch.numbers, *totals) = (numbers, sum);
    result
}

/// Does `ops` of a run that comes after `totals.accesses`, and adds their loads to the checksum.
#[inline(always)]
fn do_ops<'a>(
    ops: &'a [Op],
    plans: &Plans,
    variables: &[u64],
    port: &mut Cached<'_>,
    totals: &mut Totals,
    origin: u64,
) -> Result<(), (&'a Op, Break)> {
    for op in ops {
        let failed = |error| (op, failure(error));
        let address = op.address(variables);
        if op.action == Action::Load {
            let loaded = port.load(address, op.width).map_err(failed)?;
            let position = totals.accesses + u64::from(op.ordinal);
            totals.load_checksum = totals.load_checksum.wrapping_add(loaded.wrapping_mul(position));
            continue;
        }
        let value = op.value(variables, origin.wrapping_add(totals.accesses));
        // The page cache holds no unwritten page for writing, so only a miss can be a store to one.
        if !port.store_if_cached(address, op.width, value) {
            std::hint::cold_path();
            port.store(address, op.width, value).map_err(failed)?;
            if plans.is_watching(address, op.width) {
                return Err((op, Break::Stored));
            }
        }
    }
    Ok(())
}

#[cold]
fn failure(error: Error) -> Break {
    Break::Failed(Box::new(error))
}
