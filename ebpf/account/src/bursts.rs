//! How a measurement kept to a limit on its cost.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// The hooks of a measurement with a limit on its cost. With no gap they were on throughout, and nothing is estimated.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Bursts {
    /// The limit.
    pub max_overhead_percent: f64,
    /// How often the hooks on faults, calls and switches were detached.
    pub gaps: u64,
    /// For how long they were on.
    pub hooked_ns: u64,
    /// The wall time that measuring cost a busy program, whether or not it was the one measured.
    pub cost_ns: u64,
}

impl Bursts {
    pub(crate) fn since(&self, earlier: Option<&Self>) -> Self {
        let less = |figure: fn(&Self) -> u64| figure(self).saturating_sub(earlier.map_or(0, figure));
        Self {
            gaps: less(|bursts| bursts.gaps),
            hooked_ns: less(|bursts| bursts.hooked_ns),
            cost_ns: less(|bursts| bursts.cost_ns),
            ..*self
        }
    }
}

/// The counts that are estimates, by their path in JSON, such as `faults.repeat`. Each may be off by so much either way.
pub type Estimates = BTreeMap<String, u64>;

/// The error of what a sum of independent estimates has gained. Their variances add up.
pub(crate) fn error_since(now: u64, then: u64) -> u64 {
    ((now as f64).powi(2) - (then as f64).powi(2)).max(0.0).sqrt() as u64
}
