//! How much faster one arm is than another, from runs paired by round, and when enough rounds have run.
//!
//! Each round gives the logarithm of the ratio of two arms' times, in which drift that both felt cancels. The estimate
//! is a trimmed mean of these with its winsorized standard error, so a wild run counts for no more than the next
//! wildest.
//!
//! Looking after every round and stopping on a tight interval would make an ordinary t interval miss too often. The 5%
//! of error is therefore split in two. One half goes to a confidence sequence, which holds at all rounds at once, and
//! covers every stop that depends on the result. The other goes to a t interval at the one round where the runs or the
//! time are spent. With more than two arms, each half is divided among all pairs.
//!
//! Both intervals are exact for untrimmed normal data only; the simulations in `statistics/tests.rs` hold them to
//! their promise on skewed noise with drift and outliers.

mod order;

use serde::{Deserialize, Serialize};
use statrs::distribution::{ContinuousCDF, StudentsT};

pub use self::order::rounds;

/// The chance that any of a comparison's intervals misses the truth.
const ERROR_RATE: f64 = 0.05;

/// Precision of the confidence sequence's prior on the effect, in units of the noise. Tightest near 5 to 30 rounds.
const PRIOR_PRECISION: f64 = 0.25;

/// No comparison stops of its own accord before this many rounds.
pub const FEWEST_ROUNDS: usize = 6;

/// An interval also counts as tight when it is this small a part of the effect that it surrounds.
const TIGHT_SHARE_OF_EFFECT: f64 = 0.2;

/// Why the rounds ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stop {
    /// Every interval was tight.
    Tight,
    /// The runs were spent.
    Runs,
    /// The time was spent.
    Time,
    /// The user interrupted.
    Interrupted,
    /// More rounds could not have led to a verdict.
    Futile,
}

/// One arm's cost over another's.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ratio {
    /// The estimate.
    pub ratio: f64,
    /// Its 95% interval, or nothing when there were too few rounds to bound it.
    pub interval: Option<[f64; 2]>,
}

impl Ratio {
    /// The ratio of `over` to `under`, which hold a cost for each round, in a comparison of `arms` arms.
    pub fn paired(over: &[f64], under: &[f64], arms: usize, stop: Stop) -> Option<Self> {
        Self::among(over, under, arms * (arms - 1) / 2, stop)
    }

    /// The same ratio, as one of so many `intervals` that must all hold together.
    pub fn among(over: &[f64], under: &[f64], intervals: usize, stop: Stop) -> Option<Self> {
        let sample = Trimmed::of(over.iter().zip(under).map(|(over, under)| (over / under).ln()).collect())?;
        let error_rate = ERROR_RATE / 2.0 / intervals.max(1) as f64;
        let multiplier = match stop {
            Stop::Runs | Stop::Time => one_look(sample.kept, error_rate),
            Stop::Tight | Stop::Interrupted | Stop::Futile => every_look(sample.kept, error_rate),
        };
        // Past a factor of a thousand either way, an interval bounds nothing.
        let margin = multiplier.map(|multiplier| multiplier * sample.error).filter(|margin| margin.exp() < 1e3);
        let interval = margin.map(|margin| [(sample.mean - margin).exp(), (sample.mean + margin).exp()]);
        Some(Self { ratio: sample.mean.exp(), interval })
    }

    /// Whether the whole interval lies above 1.
    pub fn is_above_one(&self) -> bool {
        self.interval.is_some_and(|[low, _]| low > 1.0)
    }

    /// The smallest difference whose interval would have left out 1, as a fraction.
    pub(super) fn detectable(&self) -> Option<f64> {
        self.interval.map(|[_, high]| high / self.ratio - 1.0)
    }

    fn is_tight(&self, precision: f64) -> bool {
        let allowed = precision.ln_1p().max(self.ratio.ln().abs() * TIGHT_SHARE_OF_EFFECT);
        self.detectable().is_some_and(|margin| margin.ln_1p() <= allowed)
    }
}

/// Whether to stop after these rounds. `times` holds each arm's runs; a `precision` of 0 never stops.
pub fn is_tight(times: &[Vec<f64>], precision: f64) -> bool {
    let rounds = times.iter().map(Vec::len).min().unwrap_or(0);
    if precision <= 0.0 || !is_whole_turn(rounds, times.len()) {
        return false;
    }
    let ranking = ranking(times);
    ranking[1..].iter().all(|&arm| {
        Ratio::paired(&times[arm], &times[ranking[0]], times.len(), Stop::Tight)
            .is_some_and(|ratio| ratio.is_tight(precision))
    })
}

/// The half-width, as a logarithm, of the interval after `rounds` whose logarithms have this `deviation`.
pub fn margin(deviation: f64, rounds: usize) -> Option<f64> {
    Some(one_look(rounds, ERROR_RATE / 2.0)? * deviation / (rounds as f64).sqrt())
}

/// Whether a comparison may stop here of its own accord: each arm has stood in each position equally often.
pub(super) fn is_whole_turn(rounds: usize, arms: usize) -> bool {
    rounds >= FEWEST_ROUNDS && rounds.is_multiple_of(arms)
}

/// The arms' indices, fastest first, by how many others each beats round for round.
pub(super) fn ranking(times: &[Vec<f64>]) -> Vec<usize> {
    let beats = |arm: usize, other: &[f64]| {
        Ratio::paired(other, &times[arm], times.len(), Stop::Tight).is_some_and(|found| found.ratio > 1.0)
    };
    let mut order: Vec<usize> = (0..times.len()).collect();
    order.sort_by_cached_key(|&arm| std::cmp::Reverse(times.iter().filter(|other| beats(arm, other)).count()));
    order
}

/// The middle value, or the mean of the middle two.
pub(super) fn median(values: impl IntoIterator<Item = u64>) -> Option<u64> {
    let mut sorted: Vec<u64> = values.into_iter().collect();
    sorted.sort_unstable();
    let upper = *sorted.get(sorted.len() / 2)?;
    Some(upper.midpoint(sorted[(sorted.len() - 1) / 2]))
}

/// A trimmed mean with its standard error.
struct Trimmed {
    mean: f64,
    error: f64,
    kept: usize,
}

impl Trimmed {
    fn of(mut values: Vec<f64>) -> Option<Self> {
        if values.is_empty() {
            return None;
        }
        values.sort_by(f64::total_cmp);
        // Close to a fifth from each end, and nothing from a sample too small to spare it.
        let cut = values.len().saturating_sub(3) / 5;
        let middle = &values[cut..values.len() - cut];
        let kept = middle.len();
        let winsorized = values.iter().map(|value| value.clamp(middle[0], middle[kept - 1]));
        let centre = winsorized.clone().sum::<f64>() / values.len() as f64;
        let squares: f64 = winsorized.map(|value| (value - centre).powi(2)).sum();
        let error = (squares / (kept * (kept - 1)).max(1) as f64).sqrt();
        Some(Self { mean: middle.iter().sum::<f64>() / kept as f64, error, kept })
    }
}

/// How many standard errors make an interval that is looked at once.
fn one_look(samples: usize, error_rate: f64) -> Option<f64> {
    Some(StudentsT::new(0.0, 1.0, samples as f64 - 1.0).ok()?.inverse_cdf(1.0 - error_rate / 2.0))
}

/// How many standard errors make an interval that holds however often it is looked at.
///
/// This is the t statistic at which the Bayes factor of a normal prior on the standardized effect reaches
/// 1 / `error_rate`. That factor is a martingale when there is no effect, so by Ville's inequality it ever gets there
/// with at most that probability (Wang and Ramdas, arXiv:2310.03722).
fn every_look(samples: usize, error_rate: f64) -> Option<f64> {
    let samples = samples as f64;
    let shrinkage = PRIOR_PRECISION / (samples + PRIOR_PRECISION);
    let root = (error_rate.powi(2) * shrinkage).powf(1.0 / samples);
    (root > shrinkage).then(|| ((samples - 1.0) * (1.0 - root) / (root - shrinkage)).sqrt())
}

#[cfg(test)]
mod tests;
