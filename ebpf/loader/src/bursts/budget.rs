//! When the hooks may be on. It reads no clock, and attaches nothing.
//!
//! Costs are in nanoseconds of wall time lost, so a program that runs for a second at 2% has paid 20 ms. Credit grows
//! with time, the hooks use it up, and a gap lasts until it is back.

use std::time::Duration;

use crate::records::{fl_costs, fl_cpu};

/// The part of the limit that is spent. The calibrated costs are those of warm caches, and real ones are higher.
const SPENT: f64 = 0.6;
/// The part of that which the hooks get, whatever else has been spent.
const LEAST_FOR_HOOKS: f64 = 0.3;
/// Credit is saved for this long, so that a short flurry in a quiet program is seen whole.
const SAVED_NS: f64 = 5e8;
/// Attaching interrupts every CPU many times, which a shorter gap would not make up for.
const SHORTEST_GAP_NS: f64 = 5e7;

/// What measuring may cost.
#[derive(Clone, Copy, Debug)]
pub struct Budget {
    /// The share of its time that any program may lose, from 0 to 1.
    pub limit: f64,
    /// The time between two of the clock's samples.
    pub sample_period_ns: u64,
    /// What one sample costs.
    pub sample_ns: u64,
}

/// What happened in one interval.
pub(super) struct Interval {
    pub(super) ns: u64,
    /// What each CPU's counts gained.
    pub(super) cpus: Vec<fl_cpu>,
    /// The CPU time of attaching and detaching. Most of it is waiting for the other CPUs, which are interrupted meanwhile.
    pub(super) attaching_ns: u64,
    /// The CPU time of all else in this process.
    pub(super) own_ns: u64,
}

pub(super) struct Credit {
    budget: Budget,
    costs: fl_costs,
    ns: f64,
    /// What the credit gains in a nanosecond, at present.
    rate: f64,
    /// How many CPUs the measured threads have lately kept busy.
    busy_cpus: f64,
}

impl Credit {
    pub(super) fn new(budget: Budget, costs: fl_costs) -> Self {
        let rate = budget.limit * SPENT;
        Self { budget, costs, ns: rate * SAVED_NS, rate, busy_cpus: 0.0 }
    }

    /// Settles an interval, and gives all that it cost.
    pub(super) fn spend(&mut self, interval: &Interval) -> u64 {
        let (ns, cpus) = (interval.ns.max(1) as f64, interval.cpus.len().max(1) as f64);
        let samples: u64 = interval.cpus.iter().map(|cpu| cpu.samples).sum();
        let weight = (ns / SAVED_NS * 4.0).min(1.0);
        self.busy_cpus += weight * ((samples * self.budget.sample_period_ns) as f64 / ns - self.busy_cpus);

        // A process that is not measured pays less for an event than one that is, and is charged as much: it should
        // lose less. A switch runs as many hooks as a call.
        let on_cpu = |cpu: &fl_cpu| {
            let passed_over_ns = cpu.faults * self.costs.fault.probe_ns + cpu.calls * self.costs.call.probe_ns;
            (cpu.probe_ns + passed_over_ns + cpu.switches * self.costs.call.probe_ns) as f64
        };
        // Threads that wait for each other lose the sum of their costs. Those that work side by side each lose their own.
        let all: f64 = interval.cpus.iter().map(on_cpu).sum();
        let worst = interval.cpus.iter().map(on_cpu).fold(0.0, f64::max);
        let hooks_ns = worst.max(all / self.busy_cpus.max(1.0)).min(ns) + interval.attaching_ns as f64;
        let sampling_ns = (samples * self.budget.sample_ns) as f64 / self.busy_cpus.max(1.0);
        let other_ns = sampling_ns + interval.own_ns as f64 / cpus;

        let allowed = self.budget.limit * SPENT;
        self.rate += weight * ((allowed - other_ns / ns).clamp(-allowed, allowed) - self.rate);
        self.ns = (self.ns + self.gain() * ns - hooks_ns).min(allowed * SAVED_NS);
        (hooks_ns + other_ns) as u64
    }

    fn gain(&self) -> f64 {
        self.rate.max(self.budget.limit * SPENT * LEAST_FOR_HOOKS)
    }

    /// The gap that is due, if one is. `chance`, from 0 to 1, keeps bursts out of step with any rhythm of the program's.
    pub(super) fn gap(&self, chance: f64) -> Option<Duration> {
        let mean_ns = (-self.ns / self.gain()).max(SHORTEST_GAP_NS);
        (self.ns < 0.0).then(|| Duration::from_nanos((mean_ns * (0.5 + chance)) as u64))
    }
}

#[cfg(test)]
mod tests {
    use bytemuck::Zeroable;

    use super::*;

    const TICK_NS: u64 = 10_000_000;

    /// Runs a minute in which the hooks cost each CPU the given share. Gives the share of it with the hooks on, the
    /// share that the dearest CPU lost, and the gaps.
    fn minute(limit: f64, shares: &[f64], busy_cpus: u64) -> (f64, f64, u64) {
        let budget = Budget { limit, sample_period_ns: 2_000_000, sample_ns: 0 };
        let mut credit = Credit::new(budget, fl_costs::zeroed());
        let interval = |ns: u64, is_on: bool| {
            let cpu = |(index, share): (usize, &f64)| fl_cpu {
                probe_ns: if is_on { (share * ns as f64) as u64 } else { 0 },
                samples: if index == 0 { busy_cpus * ns / budget.sample_period_ns } else { 0 },
                ..fl_cpu::zeroed()
            };
            Interval { ns, cpus: shares.iter().enumerate().map(cpu).collect(), attaching_ns: 0, own_ns: 0 }
        };
        let (mut all_ns, mut on_ns, mut gaps) = (0, 0, 0);
        while all_ns < 60_000_000_000 {
            credit.spend(&interval(TICK_NS, true));
            (all_ns, on_ns) = (all_ns + TICK_NS, on_ns + TICK_NS);
            if let Some(gap) = credit.gap((gaps * 37 % 100) as f64 / 100.0) {
                credit.spend(&interval(gap.as_nanos() as u64, false));
                (all_ns, gaps) = (all_ns + gap.as_nanos() as u64, gaps + 1);
            }
        }
        let on = on_ns as f64 / all_ns as f64;
        (on, on * shares.iter().copied().fold(0.0, f64::max), gaps)
    }

    #[test]
    fn cheap_hooks_stay_on() {
        assert_eq!(minute(0.03, &[0.005, 0.005], 1), (1.0, 0.01 / 2.0, 0));
    }

    #[test]
    fn dear_hooks_use_most_of_the_limit_and_no_more() {
        for (limit, share) in [(0.03, 0.04), (0.03, 0.25), (0.03, 0.9), (0.005, 0.25), (0.2, 0.5)] {
            let (_, lost, gaps) = minute(limit, &[share, 0.0], 1);
            assert!((limit / 2.0..limit).contains(&lost) && gaps > 10, "{limit} {share}: {lost}, {gaps} gaps");
        }
    }

    #[test]
    fn threads_that_take_turns_pay_for_each_other() {
        let (side_by_side, taking_turns) = (minute(0.03, &[0.2; 4], 4).0, minute(0.03, &[0.2; 4], 1).0);
        assert!((3.0..5.0).contains(&(side_by_side / taking_turns)), "{side_by_side} {taking_turns}");
        // One dear thread is not hidden by many cheap ones.
        assert!(minute(0.03, &[0.5, 0.0, 0.0, 0.0], 4).1 < 0.03);
    }
}
