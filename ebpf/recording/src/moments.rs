//! The stretches of a run in which memory cost far more than in the rest of it.

use std::ops::Range;

use faultline_account::{Account, Row};
use serde::Serialize;

use crate::{CodePlace, SliceDelta, TimeRange};

/// A stretch grows while its slices cost this many times the mean.
const ABOVE_MEAN: f64 = 1.25;
/// It counts if it costs this many times the rate of what is in no stretch.
const ABOVE_REST: f64 = 3.0;
/// And if it has this much lost time, or without the probes this many faults.
const LEAST_NS: f64 = 10e6;
const LEAST_FAULTS: f64 = 5000.0;
/// More are looked for than are named, so that spikes which recur do not pass for the usual.
const MOST_FOUND: usize = 32;

/// A spike of faults and mapping calls.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Moment {
    /// When it began, since measuring did.
    pub from_ns: u64,
    /// When it ended.
    pub to_ns: u64,
    /// The page faults in it.
    pub faults: Option<u64>,
    /// The time in faults, mapping calls and waits for their lock, summed over the threads. It is unknown without the probes.
    pub lost_ns: Option<u64>,
    /// The line whose faults cost most in it.
    pub at: Option<CodePlace>,
}

impl TimeRange<'_> {
    /// Up to `limit` moments, worst first. A run that costs the same throughout has none.
    pub fn worst_moments(&self, limit: usize) -> Vec<Moment> {
        let deltas = self.deltas();
        let is_timed = lost_ns(&self.measurement.account).is_some();
        let cost = |ns: Option<u64>, faults: Option<u64>| if is_timed { ns } else { faults }.unwrap_or(0) as f64;
        let slices: Vec<_> =
            deltas.iter().map(|delta| (cost(lost_ns(&delta.account), delta.faults), own_ns(delta))).collect();
        let moment = |spike: Range<usize>| {
            let (from_ns, to_ns) = (deltas[spike.start].range_ns.start, deltas[spike.end - 1].range_ns.end);
            let range = self.recording.range(from_ns..to_ns).ok()?;
            let lines = range.faulting_lines(usize::MAX).unwrap_or_default();
            let at = lines.into_iter().next().map(|line| line.place).filter(CodePlace::is_known);
            let (faults, lost_ns) = (range.measurement.faults.count, lost_ns(&range.measurement.account));
            Some(Moment { from_ns, to_ns, faults, lost_ns, at })
        };
        spikes(&slices, if is_timed { LEAST_NS } else { LEAST_FAULTS })
            .into_iter()
            .take(limit)
            .filter_map(moment)
            .collect()
    }
}

/// A slice's length, less the part in which it waited for a CPU. Getting one at last is no spike.
fn own_ns(SliceDelta { range_ns, account, .. }: &SliceDelta<'_>) -> f64 {
    let [waited, asleep] = [Row::Runqueue, Row::Blocked].map(|row| account.get(&row).unwrap_or(0) as f64);
    let (wall, awake) = ((range_ns.end - range_ns.start) as f64, (account.total_ns() as f64 - asleep).max(1.0));
    wall - wall.min(awake) * waited / awake
}

fn lost_ns(account: &Account) -> Option<u64> {
    let rows = [Row::FaultTrace, Row::FaultGuest, Row::FaultOther, Row::Mmap, Row::Munmap, Row::Madvise, Row::LockWait];
    rows.iter().filter_map(|row| account.get(row)).reduce(u64::saturating_add)
}

/// The spikes among `slices`, which each have a cost and a length, costliest first.
fn spikes(slices: &[(f64, f64)], least: f64) -> Vec<Range<usize>> {
    let total = |slices: &[(f64, f64)]| slices.iter().fold((0.0, 0.0), |sum, slice| (sum.0 + slice.0, sum.1 + slice.1));
    let mut rest = total(slices);
    let bar = ABOVE_MEAN * rest.0 / rest.1;
    let mut excess: Vec<f64> = slices.iter().map(|(cost, ns)| cost - bar * ns).collect();
    let mut found = Vec::new();
    while let Some(spike) = largest_sum(&excess).filter(|_| found.len() < MOST_FOUND) {
        excess[spike.clone()].fill(f64::NEG_INFINITY);
        let (cost, ns) = total(&slices[spike.clone()]);
        if cost >= least {
            rest = (rest.0 - cost, rest.1 - ns);
            found.push((spike, cost, ns));
        }
    }
    found.retain(|&(_, cost, ns)| cost * rest.1 >= ABOVE_REST * rest.0 * ns);
    found.sort_by(|one, other| other.1.total_cmp(&one.1));
    found.into_iter().map(|(spike, ..)| spike).collect()
}

/// The neighbours with the largest sum, if any is above zero.
fn largest_sum(values: &[f64]) -> Option<Range<usize>> {
    let (mut best, mut best_sum, mut start, mut sum) = (None, 0.0, 0, 0.0);
    for (index, value) in values.iter().enumerate() {
        sum += value;
        if sum <= 0.0 {
            (start, sum) = (index + 1, 0.0);
        } else if sum > best_sum {
            (best, best_sum) = (Some(start..index + 1), sum);
        }
    }
    best
}

#[cfg(test)]
mod tests {
    fn spikes(costs: &[u8]) -> Vec<(usize, usize)> {
        let slices: Vec<_> = costs.iter().map(|&cost| (f64::from(cost), 1.0)).collect();
        super::spikes(&slices, 10.0).into_iter().map(|spike| (spike.start, spike.end)).collect()
    }

    #[test]
    fn a_spike_stands_out_from_the_rest_and_noise_does_not() {
        assert_eq!(spikes(&[1, 20, 1, 1, 1, 1, 1, 1, 30, 5, 30, 1]), [(8, 11), (1, 2)]);
        assert_eq!(spikes(&[0, 50, 50, 50, 50, 0, 0]), [(1, 5)]);
        assert_eq!(spikes(&[20, 31, 18, 25, 40, 22]), []);
        assert_eq!(spikes(&[0, 0, 9, 0]), []);
        assert_eq!(spikes(&[0, 0]), []);
    }
}
