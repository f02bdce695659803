//! What makes one run better than another, and the words for that.

use faultline_account::text::{bytes, count, duration};
use serde::{Deserialize, Serialize};

use crate::text::{factor, percent, span};
use crate::{Arm, Measure, Ratio, Run};

/// What is to be made smaller.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Goal {
    /// Wall time, or the metric that stands in for it.
    #[default]
    Time,
    /// Peak resident memory.
    Memory,
}

/// How runs are judged.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Objective {
    /// What is to be made smaller.
    pub goal: Goal,
    /// The pattern of a figure that each run prints, which then takes the place of wall time.
    pub metric: Option<String>,
    /// Whether that figure is a rate.
    pub higher_is_better: bool,
}

impl Objective {
    /// What the goal is measured by.
    pub fn measure(&self) -> Measure {
        if self.goal == Goal::Memory { Measure::Memory } else { self.speed() }
    }

    /// What speed is measured by.
    pub fn speed(&self) -> Measure {
        if self.metric.is_some() { Measure::Metric } else { Measure::Wall }
    }

    /// A run's figure for `measure`, turned so that less is better.
    pub fn cost(&self, measure: Measure, run: &Run) -> Option<f64> {
        let figure = measure.of(run)?;
        Some(match measure {
            Measure::Metric if self.higher_is_better => figure.recip(),
            Measure::Metric => figure,
            _ => figure.max(1.0),
        })
    }

    /// The cost of each of `runs`. It is empty unless all have one, since runs are paired by their places.
    pub fn costs(&self, measure: Measure, runs: &[Run]) -> Vec<f64> {
        runs.iter().map(|run| self.cost(measure, run)).collect::<Option<_>>().unwrap_or_default()
    }
}

impl Measure {
    /// A run's figure.
    pub fn of(self, run: &Run) -> Option<f64> {
        if self == Self::Metric { run.metric } else { self.count_of(run).map(|count| count as f64) }
    }

    /// The median of an arm's figures.
    pub fn median(self, arm: &Arm) -> Option<f64> {
        if self == Self::Metric {
            arm.metric
        } else {
            arm.median_of(|run| self.count_of(run)).map(|count| count as f64)
        }
    }

    fn count_of(self, run: &Run) -> Option<u64> {
        match self {
            Self::Wall => Some(run.wall_ns),
            Self::Cpu => run.cpu_ns,
            Self::Faults => run.fault_count,
            Self::Memory => run.peak_resident_bytes,
            Self::Metric => None,
        }
    }

    /// Such a figure, with its unit.
    pub fn show(self, figure: f64) -> String {
        match self {
            Self::Wall | Self::Cpu => duration(figure as u64),
            Self::Memory => bytes(figure as u64),
            Self::Metric if figure < 1000.0 => {
                format!("{figure:.*}", (3.0 - figure.log10().floor()).clamp(0.0, 12.0) as usize)
            }
            Self::Faults | Self::Metric => count(figure.round() as u64),
        }
    }

    /// A gain by this measure, which is a loss below 1: `2.00x as fast`, `50.0% smaller`.
    pub fn gain(self, ratio: f64) -> String {
        match (self, ratio >= 1.0) {
            (Self::Memory, true) => format!("{} smaller", percent(1.0 - ratio.recip())),
            (Self::Memory, false) => format!("{} larger", percent(ratio.recip() - 1.0)),
            (Self::Metric, _) => format!("{}x as good", factor(ratio)),
            _ => format!("{}x as fast", factor(ratio)),
        }
    }

    /// The same gain against a rival.
    pub fn gain_over(self, ratio: f64, rival: &str) -> String {
        format!("{} {} {rival}", self.gain(ratio), if self == Self::Memory { "than" } else { "as" })
    }

    /// The same gain with its interval.
    pub fn with_interval(self, gain: Ratio) -> String {
        let interval = gain.interval.map(|interval| format!(" (95% interval {})", self.gains(interval)));
        self.gain(gain.ratio) + &interval.unwrap_or_default()
    }

    /// The interval of such a gain.
    pub fn gains(self, interval: [f64; 2]) -> String {
        match self {
            Self::Memory => format!("{} to {}", self.gain(interval[0]), self.gain(interval[1])),
            _ => span(interval),
        }
    }
}
