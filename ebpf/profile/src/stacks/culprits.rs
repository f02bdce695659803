//! Adds up the stacks that the probes blame, by the place in the program that each is charged to.

use std::collections::{BTreeMap, HashMap};

use faultline_account::{Blame, Culprit, EventKind, Frame};

/// Past this many, a new place counts only in its blame's total.
const MOST_PLACES: usize = 1 << 12;
const MOST_FOR_A_BLAME: usize = 5;
const LEAST_SHARE: f64 = 0.03;

/// One sample of the blame, without its stack.
#[derive(Clone, Copy)]
pub(super) struct Blamed {
    pub(super) blame: Blame,
    pub(super) call: Option<EventKind>,
    pub(super) bytes: u64,
    pub(super) weight_ns: u64,
    pub(super) time_ns: u64,
}

#[derive(Default)]
pub(super) struct Culprits {
    places: HashMap<(Blame, Option<EventKind>, Frame), Culprit>,
    totals_ns: BTreeMap<Blame, u64>,
}

impl Culprits {
    pub(super) fn add(
        &mut self,
        Blamed { blame, call, bytes, weight_ns, time_ns }: Blamed,
        frame: Option<&Frame>,
        is_by_allocator: bool,
    ) {
        *self.totals_ns.entry(blame).or_default() += weight_ns;
        let Some(frame) = frame else { return };
        let key = (blame, call, frame.clone());
        if self.places.len() >= MOST_PLACES && !self.places.contains_key(&key) {
            return;
        }
        let new = || Culprit {
            blame,
            frame: frame.clone(),
            call,
            is_by_allocator,
            bytes,
            weight_ns: 0,
            share: 0.0,
            first_ns: time_ns,
            last_ns: time_ns,
        };
        let culprit = self.places.entry(key).or_insert_with(new);
        culprit.weight_ns += weight_ns;
        let part = weight_ns as f64 / culprit.weight_ns.max(1) as f64;
        culprit.bytes = (culprit.bytes as f64 * (1.0 - part) + bytes as f64 * part).round() as u64;
        culprit.last_ns = culprit.last_ns.max(time_ns);
    }

    /// Those with most of each blame.
    pub(super) fn chief(&self) -> Vec<Culprit> {
        let share = |culprit: &Culprit| culprit.weight_ns as f64 / self.totals_ns[&culprit.blame].max(1) as f64;
        let notable = self.places.values().filter(|culprit| share(culprit) >= LEAST_SHARE);
        let mut all: Vec<_> = notable.map(|culprit| Culprit { share: share(culprit), ..culprit.clone() }).collect();
        all.sort_by_key(|culprit| (culprit.blame, std::cmp::Reverse(culprit.weight_ns), culprit.first_ns));
        let by_blame = all.chunk_by(|one, next| one.blame == next.blame);
        by_blame.flat_map(|same| same.iter().take(MOST_FOR_A_BLAME)).cloned().collect()
    }
}
