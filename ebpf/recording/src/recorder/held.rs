//! The memory that each site holds: the pages that faults have given it, less those that were given back.
//!
//! A page that a fork shares stays with the process that touched it, so it counts once.

use std::collections::HashMap;
use std::ops::Range;

use rangemap::RangeMap;

use super::payers::Payer;
use super::sites::{length, overlap};

/// For one process. Past it the figures are unknown.
const MOST_RUNS: usize = 1 << 20;
/// A peak is noted anew when it has grown by this part.
const PEAK_STEP: u64 = 256;
/// What an exit left is the run's end unless others go on to touch this part of it.
const NEGLIGIBLE_PART: u64 = 8;

pub(super) type Holdings = HashMap<Payer, u64>;

#[derive(Default)]
pub(super) struct HeldMemory {
    processes: HashMap<u32, RangeMap<u64, Payer>>,
    /// The pages last touched, while they follow each other. They are not yet in `processes`.
    run: Option<(u32, Range<u64>, Payer)>,
    now: Holdings,
    now_bytes: u64,
    /// The most since the last [`Self::take`].
    peak: (u64, Holdings),
    /// What was held before the exits that may be the last, and how much more may be touched if they are.
    before_exits: Option<(u64, Holdings)>,
    is_unknown: bool,
}

impl HeldMemory {
    pub(super) fn touch(&mut self, pid: u32, pages: Range<u64>, payer: Payer) {
        match &mut self.run {
            Some((last, run, owner)) if (*last, *owner, run.end) == (pid, payer, pages.start) => run.end = pages.end,
            _ => {
                self.settle();
                self.run = Some((pid, pages, payer)).filter(|(_, pages, _)| !pages.is_empty());
            }
        }
    }

    fn settle(&mut self) {
        let Some((pid, run, payer)) = self.run.take().filter(|_| !self.is_unknown) else { return };
        let pages = self.processes.entry(pid).or_default();
        for gap in pages.gaps(&run).collect::<Vec<_>>() {
            let bytes = length(&gap);
            pages.insert(gap, payer);
            *self.now.entry(payer).or_default() += bytes;
            self.now_bytes += bytes;
            self.before_exits =
                self.before_exits.take().and_then(|(left, held)| Some((left.checked_sub(bytes)?, held)));
        }
        if pages.len() > MOST_RUNS {
            *self = Self { is_unknown: true, ..Self::default() };
        }
    }

    /// Gives back what is resident of `range`, and says what that was.
    pub(super) fn release(&mut self, pid: u32, range: Range<u64>) -> Vec<Range<u64>> {
        self.settle();
        if self.now_bytes > self.peak.0 + self.peak.0 / PEAK_STEP {
            self.peak = (self.now_bytes, self.now.clone());
        }
        let Some(pages) = self.processes.get_mut(&pid).filter(|_| !range.is_empty()) else { return Vec::new() };
        let mut released = Vec::new();
        for (run, payer) in pages.overlapping(&range) {
            let part = overlap(run, &range);
            self.now.entry(*payer).and_modify(|bytes| *bytes -= length(&part));
            self.now_bytes -= length(&part);
            released.push(part);
        }
        pages.remove(range);
        released
    }

    /// Hands the pages of `from` to `payer`, at `to`.
    pub(super) fn relocate(&mut self, pid: u32, from: Range<u64>, to: u64, payer: Payer) {
        for run in self.release(pid, from.clone()) {
            self.touch(pid, to + (run.start - from.start)..to + (run.end - from.start), payer);
        }
    }

    pub(super) fn end(&mut self, pid: u32) {
        self.settle();
        self.before_exits.get_or_insert_with(|| (self.now_bytes / NEGLIGIBLE_PART, self.now.clone()));
        self.release(pid, 0..u64::MAX);
        self.processes.remove(&pid);
    }

    /// What was held at the peak since the last call, and what is held now. Once all have exited, that is what they left.
    pub(super) fn take(&mut self) -> Option<[Holdings; 2]> {
        self.settle();
        self.now.retain(|_, bytes| *bytes > 0);
        let (peak_bytes, peak) = std::mem::take(&mut self.peak);
        let left = self.before_exits.as_ref().filter(|_| self.processes.is_empty()).map(|(_, held)| held);
        let peak = if peak_bytes > self.now_bytes { peak } else { self.now.clone() };
        (!self.is_unknown).then(|| [peak, left.unwrap_or(&self.now).clone()])
    }
}
