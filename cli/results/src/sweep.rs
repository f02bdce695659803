//! The results of a sweep, counted.

use serde::Serialize;

use crate::{Comparison, Finding};

/// A comparison for each trace, and a summary.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Sweep {
    /// The comparisons that were made, in the order of their traces.
    pub comparisons: Vec<Comparison>,
    /// The traces that have none.
    pub failed: Vec<Failure>,
    /// The verdicts, counted.
    pub summary: Summary,
}

/// A trace whose comparison failed or never ran.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Failure {
    /// The trace as the user named it.
    pub trace: String,
    /// Why.
    pub error: String,
}

/// The verdicts of a sweep, counted.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Summary {
    /// Each arm's record.
    pub arms: Vec<ArmSummary>,
    /// Traces on which no difference was shown.
    pub no_difference: usize,
    /// Traces that were compared, but got no verdict.
    pub no_verdict: usize,
}

/// One arm's record over a sweep.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct ArmSummary {
    /// The arm's name.
    pub name: String,
    /// The traces on which it won.
    pub wins: usize,
    /// The geometric mean of its speed against the first arm's. It describes these traces, and has no interval.
    pub speed: Option<f64>,
}

impl Sweep {
    /// Sums up `comparisons`, which all have the same arms.
    pub fn new(comparisons: Vec<Comparison>, failed: Vec<Failure>) -> Self {
        let verdicts = || comparisons.iter().map(|comparison| &comparison.verdict);
        let arms = comparisons.iter().take(1).flat_map(|first| first.arms.iter().enumerate()).map(|(index, arm)| {
            let speeds = comparisons.iter().filter_map(|comparison| comparison.arms.get(index)?.speed);
            let logs: Vec<f64> = speeds.map(|speed| speed.ratio.ln()).collect();
            ArmSummary {
                name: arm.name().to_owned(),
                wins: verdicts().filter(|verdict| verdict.winner.as_deref() == Some(arm.name())).count(),
                speed: (!logs.is_empty()).then(|| (logs.iter().sum::<f64>() / logs.len() as f64).exp()),
            }
        });
        let found = |finding| verdicts().filter(|verdict| verdict.finding == finding).count();
        let no_difference = found(Finding::NoDifference);
        let no_verdict = comparisons.len() - no_difference - found(Finding::Winner);
        let summary = Summary { arms: arms.collect(), no_difference, no_verdict };
        Self { comparisons, failed, summary }
    }
}
