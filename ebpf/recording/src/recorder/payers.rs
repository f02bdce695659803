//! Who pays for memory whose call has no stack, because calls came too fast or the buffer was full.
//!
//! Every fault is still seen. Those on such memory are shared out among the calls of the same size that were drawn, in
//! proportion to the faults that those took. So the total is exact, and a site that touches nothing gets nothing.

use std::collections::{BTreeMap, HashMap};

use crate::counts::apportion;
use crate::model::Origin;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Payer {
    Known(Origin),
    /// Calls whose size has this logarithm.
    Pool(u32),
}

/// For each pool, an estimate of the faults that each stack has in it.
#[derive(Default)]
pub(super) struct Pools {
    recent: HashMap<u32, BTreeMap<u32, u64>>,
    /// The last that there was, for a slice in which no call was drawn.
    settled: HashMap<u32, BTreeMap<u32, u64>>,
}

impl Pools {
    /// Notes `faults` on the memory of a call that was drawn, and that stands for `others` besides itself.
    pub(super) fn observe(&mut self, pool: u32, stack: u32, others: u32, faults: u64) {
        if others > 0 {
            *self.recent.entry(pool).or_default().entry(stack).or_default() += u64::from(others) * faults;
        }
    }

    /// Ends a slice.
    pub(super) fn settle(&mut self) {
        self.settled.extend(self.recent.drain());
    }

    /// The parts of each of `totals`, which add up to it.
    pub(super) fn split<const N: usize>(&self, payer: Payer, totals: [u64; N]) -> Vec<(Origin, [u64; N])> {
        let stacks = match payer {
            Payer::Known(origin) => return vec![(origin, totals)],
            Payer::Pool(pool) if let Some(stacks) = self.settled.get(&pool) => stacks,
            Payer::Pool(_) => return vec![(Origin::NoStack, totals)],
        };
        let weights: Vec<u64> = stacks.values().copied().collect();
        let parts = totals.map(|total| apportion(total, &weights));
        let part = |(index, &stack): (usize, &u32)| (Origin::Stack(stack), parts.each_ref().map(|parts| parts[index]));
        stacks.keys().enumerate().map(part).collect()
    }
}
