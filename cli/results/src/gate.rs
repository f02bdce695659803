//! A comparison as a test that can fail: no arm may be worse than the first by more than a limit.
//!
//! An arm fails only if its whole interval lies above the limit. So noise can leave a check undecided, but it makes an
//! arm that is within the limit fail in at most 1 comparison of 40.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::statistics::is_whole_turn;
use crate::{Arm, Objective, Ratio, Stop};

/// What a gate can hold to its limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Measure {
    /// Wall time.
    Wall,
    /// CPU time, over all threads and children.
    Cpu,
    /// Page faults.
    Faults,
    /// Peak resident memory.
    Memory,
    /// The figure that the runs print.
    Metric,
}

impl fmt::Display for Measure {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(match self {
            Self::Wall => "wall time",
            Self::Cpu => "CPU time",
            Self::Faults => "page faults",
            Self::Memory => "peak memory",
            Self::Metric => "the metric",
        })
    }
}

/// The limit, and what is held to it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Gate {
    /// By how much an arm may exceed the first.
    pub limit_percent: f64,
    /// What is checked.
    pub measures: Vec<Measure>,
}

/// One measure of one arm, against the first arm's.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GateCheck {
    /// The arm's name.
    pub arm: String,
    /// What was checked.
    pub measure: Measure,
    /// By how much it may exceed the first arm's.
    pub limit_percent: f64,
    /// This arm's figure over the first arm's, paired by round; for a rate, the first arm's over this one's.
    pub ratio: Option<f64>,
    /// The 95% interval of `ratio`.
    pub interval: Option<[f64; 2]>,
    /// Where that lies.
    pub outcome: GateOutcome,
}

/// Where an interval lies against the limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum GateOutcome {
    /// Wholly at or below it.
    Passed,
    /// Across it, or there is no interval.
    Undecided,
    /// Wholly above it.
    Failed,
}

impl Gate {
    /// Checks every arm but the first.
    pub fn check(&self, arms: &[Arm], objective: &Objective, stop: Stop) -> Vec<GateCheck> {
        let Some((first, others)) = arms.split_first() else { return Vec::new() };
        let limit = 1.0 + self.limit_percent / 100.0;
        let check = |arm: &Arm, measure: Measure| {
            let [over, under] = [arm, first].map(|arm| objective.costs(measure, &arm.runs));
            let intervals = others.len() * self.measures.len();
            let found = Ratio::among(&over, &under, intervals, stop);
            let interval = found.and_then(|found| found.interval);
            let outcome = match interval {
                Some([low, _]) if low > limit => GateOutcome::Failed,
                Some([_, high]) if high <= limit => GateOutcome::Passed,
                _ => GateOutcome::Undecided,
            };
            let (arm, ratio) = (arm.name().to_owned(), found.map(|found| found.ratio));
            GateCheck { arm, measure, limit_percent: self.limit_percent, ratio, interval, outcome }
        };
        others.iter().flat_map(|arm| self.measures.iter().map(move |&measure| check(arm, measure))).collect()
    }

    /// Whether more rounds would tell nothing: each check is decided, or within `precision`. With 0 they always would.
    pub fn is_settled(&self, arms: &[Arm], objective: &Objective, precision: f64) -> bool {
        let is_settled = |check: &GateCheck| {
            let is_tight = check.interval.is_some_and(|[low, high]| (high / low).sqrt() <= 1.0 + precision / 2.0);
            check.outcome != GateOutcome::Undecided || is_tight
        };
        precision > 0.0
            && is_whole_turn(arms[0].runs.len(), arms.len())
            && self.check(arms, objective, Stop::Tight).iter().all(is_settled)
    }
}

impl GateCheck {
    /// Whether it has not failed, but must not pass for a success: it has no interval, or an estimate over the limit.
    pub fn is_in_doubt(&self) -> bool {
        let is_over = self.ratio.is_none_or(|ratio| ratio > 1.0 + self.limit_percent / 100.0);
        self.outcome == GateOutcome::Undecided && (self.interval.is_none() || is_over)
    }

    /// Takes back a pass that rests on runs which cannot show one.
    pub(crate) fn withhold(&mut self) {
        if self.outcome != GateOutcome::Failed {
            (self.ratio, self.interval, self.outcome) = (None, None, GateOutcome::Undecided);
        }
    }
}

impl fmt::Display for GateCheck {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { arm, measure, limit_percent, .. } = self;
        let worse = if *measure == Measure::Metric { " worse" } else { "" };
        let change = |ratio: f64| format!("{:+.1}%", (ratio - 1.0) * 100.0);
        let (Some(ratio), Some([low, high])) = (self.ratio.map(change), self.interval.map(|ends| ends.map(change)))
        else {
            let why = if self.ratio.is_some() {
                "too few rounds for an interval; allow more"
            } else {
                "these runs cannot tell"
            };
            return write!(formatter, "{arm}, {measure}: undecided, since {why}.");
        };
        let place = match self.outcome {
            GateOutcome::Passed => format!("within the limit of {limit_percent}%"),
            GateOutcome::Undecided => format!("undecided against the limit of {limit_percent}%; more runs may tell"),
            GateOutcome::Failed => format!("above the limit of {limit_percent}%"),
        };
        write!(
            formatter,
            "{arm}, {measure}: {ratio}{worse} against the first arm (95% interval {low} to {high}), {place}."
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Run;

    /// Twelve runs whose wall time wobbles by `wobble` around `ns`.
    fn arm(ns: u64, wobble: u64, faults: u64) -> Arm {
        let mut arm = Arm::default();
        for round in 0..12 {
            let wall_ns = if round % 2 == 0 { ns + wobble } else { ns - wobble };
            arm.push(Run { wall_ns, fault_count: Some(faults), ..Run::default() });
        }
        arm
    }

    #[test]
    fn only_an_interval_above_the_limit_fails() {
        let gate = Gate { limit_percent: 5.0, measures: vec![Measure::Wall, Measure::Faults, Measure::Memory] };
        let outcomes = |other: Arm| {
            let checks = gate.check(&[arm(1000, 0, 100), other], &Objective::default(), Stop::Runs);
            checks.iter().map(|check| check.outcome).collect::<Vec<_>>()
        };
        let [passed, undecided, failed] = [GateOutcome::Passed, GateOutcome::Undecided, GateOutcome::Failed];
        // Memory was not measured, and so cannot pass.
        assert_eq!(outcomes(arm(1150, 10, 100)), [failed, passed, undecided]);
        assert_eq!(outcomes(arm(1150, 400, 106)), [undecided, failed, undecided]);
        assert_eq!(outcomes(arm(500, 10, 104)), [passed, passed, undecided]);
    }
}
