//! What a run of each block has to do. The phase rules count what is inlined from here as `parse`.
//!
//! A load from a fixed address on an unwritten page gives zero, and so adds nothing to the checksum. Nearly all
//! instruction fetches are such loads. A block's plan leaves them out until something is stored to their page.

use std::collections::HashMap;

use faultline_memory::PAGE_SIZE;
use faultline_memory::engine::{Cached, Width, prefetch};
use faultline_trace::packed::{Defined, Kind, Numbers, Operand, Piece, Stretch, Value};

/// How far ahead the numbers are fetched, in bytes. Another core has just written them.
const AHEAD: usize = 1024;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Action {
    Load,
    Store,
    StoreByPosition,
}

/// One access of a block. Its variables are indices into those of all blocks.
#[derive(Clone, Copy)]
pub(super) struct Op {
    address_offset: u64,
    value_offset: u64,
    pub(super) width: Width,
    address_variable: u32,
    value_variable: u32,
    /// Its place among the block's accesses, from 1.
    pub(super) ordinal: u32,
    pub(super) action: Action,
    shift: u8,
}

impl Op {
    fn new(piece: Piece, ordinal: u32, first_variable: usize) -> Self {
        let (action, value) = match piece.value {
            None => (Action::Load, Operand::default()),
            Some(Value::Given(value)) => (Action::Store, value),
            Some(Value::ByPosition) => (Action::StoreByPosition, Operand::default()),
        };
        Self {
            address_offset: piece.address.offset,
            value_offset: value.offset,
            width: Width::new(piece.width).expect("a piece has a valid width"),
            address_variable: piece.address.index_from(first_variable),
            value_variable: value.index_from(first_variable),
            ordinal,
            action,
            shift: piece.shift,
        }
    }

    #[inline(always)]
    pub(super) fn address(&self, variables: &[u64]) -> u64 {
        variables[self.address_variable as usize].wrapping_add(self.address_offset)
    }

    /// What a store writes, in a run that comes after `position` accesses of the trace.
    #[inline(always)]
    pub(super) fn value(&self, variables: &[u64], position: u64) -> u64 {
        if self.action == Action::StoreByPosition {
            return Value::at_position(position.wrapping_add(self.ordinal.into()));
        }
        variables[self.value_variable as usize].wrapping_add(self.value_offset) >> self.shift
    }
}

/// The accesses of one block that have to be done, and the counts of all of them.
pub(super) struct Plan {
    pub(super) ops: Box<[Op]>,
    first_variable: u32,
    variables: u32,
    pub(super) accesses: u32,
    pub(super) stores: u32,
}

/// The plans of the known blocks.
#[derive(Default)]
pub(super) struct Plans {
    plans: Vec<Plan>,
    generation: u64,
    /// The pages of fixed loads. For one that has been unwritten ever since its first such load, the blocks whose
    /// plans leave those out.
    pages: HashMap<u64, Option<Vec<u32>>, rustc_hash::FxBuildHasher>,
}

/// Passes the next run, and gives its block's number and plan. `None` if only `kept` numbers are left, or no run of a known block.
#[inline(always)]
pub(super) fn next_run<'a>(
    plans: &'a [Plan],
    numbers: &mut Numbers<'_>,
    kept: u32,
    variables: &mut [u64],
) -> Option<(usize, &'a Plan)> {
    prefetch(numbers.as_ptr().wrapping_add(AHEAD));
    let block = numbers.block(kept)?;
    let plan = plans.get(block)?;
    numbers.pass(variables, plan.first_variable as usize, plan.variables as usize).then_some((block, plan))
}

impl Plans {
    #[inline(always)]
    pub(super) fn all(&self) -> &[Plan] {
        &self.plans
    }

    /// Plans the blocks that have been described since the last call.
    pub(super) fn catch_up(&mut self, stretch: &Stretch<'_>, port: &mut Cached<'_>) {
        if self.generation != stretch.generation {
            *self = Self { generation: stretch.generation, ..Self::default() };
        }
        for block in self.plans.len()..stretch.blocks.len() {
            let plan = plan(&stretch.blocks[block], stretch.skips_fetches, |page| {
                let look = || port.is_unwritten(page * PAGE_SIZE as u64).then(Vec::new);
                let Some(blocks) = self.pages.entry(page).or_insert_with(look) else { return false };
                if blocks.last() != Some(&(block as u32)) {
                    blocks.push(block as u32);
                }
                true
            });
            self.plans.push(plan);
        }
    }

    /// Brings the loads from the pages of a store back into their plans, and says whether there were any.
    pub(super) fn note_store(&mut self, address: u64, width: Width, stretch: &Stretch<'_>) -> bool {
        let [first, last] = pages(address, width);
        self.note_written(first, stretch) | (last != first && self.note_written(last, stretch))
    }

    /// Does the same for the stores of another loop.
    pub(super) fn look_again(&mut self, stretch: &Stretch<'_>, port: &mut Cached<'_>) {
        let watched = self.pages.iter().filter(|(_, blocks)| blocks.is_some()).map(|(&page, _)| page);
        let written: Vec<u64> = watched.filter(|page| !port.is_unwritten(page * PAGE_SIZE as u64)).collect();
        for page in written {
            self.note_written(page, stretch);
        }
    }

    fn note_written(&mut self, page: u64, stretch: &Stretch<'_>) -> bool {
        let Some(blocks) = self.pages.get_mut(&page).and_then(Option::take) else { return false };
        for block in blocks {
            let is_unwritten = |page| matches!(self.pages.get(&page), Some(Some(_)));
            self.plans[block as usize] = plan(&stretch.blocks[block as usize], stretch.skips_fetches, is_unwritten);
        }
        true
    }
}

/// The numbers of the first and last page of an access.
fn pages(address: u64, width: Width) -> [u64; 2] {
    [address, address.wrapping_add(width.bytes() as u64 - 1)].map(|byte| byte / PAGE_SIZE as u64)
}

fn plan(defined: &Defined, skips_fetches: bool, mut is_unwritten: impl FnMut(u64) -> bool) -> Plan {
    let steps = defined.block.steps().iter().filter(|step| step.kind != Kind::Fetch || !skips_fetches);
    let all = steps.flat_map(|step| step.pieces()).zip(1..);
    let all = all.map(|(piece, ordinal)| Op::new(piece, ordinal, defined.first_variable));
    let needed = all.filter(|op| {
        let [first, last] = pages(op.address_offset, op.width);
        let is_fixed_load = op.action == Action::Load && op.address_variable == 0 && first <= last;
        !(is_fixed_load && is_unwritten(first) && (last == first || is_unwritten(last)))
    });
    let ops: Box<[Op]> = needed.collect();
    Plan {
        stores: ops.iter().filter(|op| op.action != Action::Load).count() as u32,
        ops,
        first_variable: defined.first_variable as u32,
        variables: defined.block.variables() as u32,
        accesses: defined.accesses as u32,
    }
}
