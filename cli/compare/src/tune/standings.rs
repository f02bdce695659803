//! How the cures stand after the runs so far: which leads, and which need more runs.
//!
//! Each cure has few runs, so the noise is pooled over all of them and the baseline. All gains here are logarithms of
//! the baseline's cost over a cure's in the same round.
//!
//! "Nothing gains more than the highest upper bound" is false only if the bound of the truly best cure misses. So it
//! needs no allowance for the number of cures. The simulations in `tests.rs` hold it to 95%, stopping rule included.

use faultline_results::statistics::margin;
use faultline_results::{Goal, Measure, Objective, Ratio};

use super::Request;
use super::choice::{Standing, leaders};
use super::trial::{Progress, Trial};

/// The search goes on until it has ruled out the first of these gains. "Nothing helps" needs at least the second.
pub(super) const RULED_OUT: (f64, f64) = (1.05, 1.10);
/// The noise that is assumed in time and in memory, with the weight of so many rounds, until runs show otherwise.
const PRIOR_NOISE: (f64, f64, f64) = (0.1, 0.02, 2.0);
/// The standard errors to each end of an interval. It is more than 2, since a cure is dropped at the first chance.
const SPREAD: f64 = 2.4;
/// The most runs of a cure in the search: while some cure leads, and while none does.
const MOST_RUNS: (usize, usize) = (8, 60);
/// The fewest and the most fresh rounds that are planned at first.
pub(super) const FRESH_ROUNDS: (usize, usize) = (3, 40);

#[derive(Clone, Copy, Debug)]
pub(super) struct Estimate {
    pub(super) centre: f64,
    error: f64,
    pub(super) low: f64,
    pub(super) high: f64,
}

impl Estimate {
    fn of(mut gains: Vec<f64>, noise: f64) -> Option<Self> {
        gains.sort_by(f64::total_cmp);
        let (count, cut) = (gains.len(), (gains.len() + 1) / 4);
        let middle = gains.get(cut..count - cut).filter(|middle| !middle.is_empty())?;
        let centre = middle.iter().sum::<f64>() / middle.len() as f64;
        // A cure may be noisier than the rest.
        let own = if count < 5 { 0.0 } else { deviation(gains.iter().map(|gain| gain - centre).collect()) };
        let error = 1.15 * noise.max(own) / (count as f64).sqrt();
        // Either of two runs may have met a stall.
        let [low, high] = match gains[..] {
            [_] => [f64::NEG_INFINITY, f64::INFINITY],
            [low, high] => [low - SPREAD * error, high + SPREAD * error],
            _ => [centre - SPREAD * error, centre + SPREAD * error],
        };
        Some(Self { centre, error, low, high })
    }

    pub(super) fn ratio(self) -> Ratio {
        Ratio { ratio: self.centre.exp(), interval: self.high.is_finite().then(|| [self.low.exp(), self.high.exp()]) }
    }
}

/// The deviation of normal noise around zero, from its median size.
fn deviation(mut values: Vec<f64>) -> f64 {
    values.sort_by(|one, other| one.abs().total_cmp(&other.abs()));
    values.get(values.len() / 2).map_or(0.0, |median| median.abs() / 0.6745)
}

/// Each trial's gain by one measure.
pub(super) struct Gains {
    pub(super) each: Vec<Option<Estimate>>,
    /// The deviation of one round's gain.
    noise: f64,
}

impl Gains {
    fn of(progress: &Progress, objective: &Objective, measure: Measure) -> Self {
        let logs =
            |trial: &Trial| objective.costs(measure, &trial.arm.runs).into_iter().map(f64::ln).collect::<Vec<_>>();
        let baseline = logs(&progress.baseline);
        let gains = |trial: &Trial| {
            logs(trial).iter().zip(&trial.controls).filter_map(|(own, &at)| Some(baseline.get(at)? - own)).collect()
        };
        let gains: Vec<Vec<f64>> = progress.trials.iter().map(gains).collect();
        // Two runs of the baseline differ as a round's two runs do. Two rounds differ by √2 times that.
        let mut steps: Vec<f64> = baseline.windows(2).map(|pair| pair[1] - pair[0]).collect();
        steps.extend(gains.iter().flat_map(|gains| gains.windows(2)).map(|pair| (pair[1] - pair[0]) / 2f64.sqrt()));
        let (prior, weight) =
            (if measure == Measure::Memory { PRIOR_NOISE.1 } else { PRIOR_NOISE.0 }, steps.len() as f64);
        let noise =
            ((PRIOR_NOISE.2 * prior.powi(2) + weight * deviation(steps).powi(2)) / (PRIOR_NOISE.2 + weight)).sqrt();
        Self { each: gains.into_iter().map(|gains| Estimate::of(gains, noise)).collect(), noise }
    }

    /// The fresh rounds that should be enough to show a difference of `size`.
    fn rounds_to_show(&self, size: f64) -> usize {
        let is_enough = |&rounds: &usize| margin(self.noise, rounds).is_some_and(|margin| margin < 0.7 * size);
        // With the fewest, one stall spoils the test.
        (FRESH_ROUNDS.0 + 1..FRESH_ROUNDS.1).find(is_enough).unwrap_or(FRESH_ROUNDS.1)
    }
}

pub(super) struct Standings {
    /// By the goal.
    pub(super) gains: Gains,
    /// By speed, where the goal is memory.
    pub(super) paces: Option<Gains>,
    /// The least gain that is worth a setting.
    pub(super) least_gain: f64,
    /// The least pace that is allowed, and the least that its interval may reach down to.
    pub(super) least_pace: (f64, f64),
    /// The places of the trials that tie for the lead, with the one to choose first.
    pub(super) leaders: Vec<usize>,
}

impl Standings {
    pub(super) fn of(progress: &Progress, request: &Request) -> Self {
        let (objective, slowdown) = (&request.objective, request.most_slowdown_percent / 100.0);
        let is_memory = objective.goal == Goal::Memory;
        // The placing of code and data alone can make 2% of time, and that of a few pages a megabyte.
        let megabyte = f64::from(1 << 20) / progress.diagnosis.peak_resident_bytes.max(1) as f64;
        let mut standings = Self {
            gains: Gains::of(progress, objective, objective.measure()),
            paces: is_memory.then(|| Gains::of(progress, objective, objective.speed())),
            least_gain: if is_memory { megabyte.max(0.05) } else { 0.02 }.ln_1p(),
            least_pace: (-slowdown.ln_1p(), -(slowdown + 0.05).ln_1p()),
            leaders: Vec::new(),
        };
        let promising = progress.trials.iter().enumerate().filter_map(|(index, trial)| {
            let gain =
                standings.gains.each[index].filter(|_| trial.is_live() && standings.promises(progress, index))?;
            let peak_bytes =
                trial.arm.peak_resident_bytes.filter(|_| !is_memory && trial.arm.runs[0].peak_resident_bytes.is_some());
            Some(Standing {
                trial: index,
                ratio: gain.centre.exp(),
                peak_bytes: peak_bytes.unwrap_or(0),
                complexity: trial.cure.complexity(),
            })
        });
        standings.leaders = leaders(&promising.collect::<Vec<_>>()).iter().map(|leader| leader.trial).collect();
        standings
    }

    pub(super) fn pace(&self, index: usize) -> Option<Estimate> {
        self.paces.as_ref()?.each[index]
    }

    /// Whether a trial seems to gain, within the time allowed, and with each of its parts adding to that.
    fn promises(&self, progress: &Progress, index: usize) -> bool {
        let Some(gain) = self.gains.each[index] else { return false };
        let is_as_good = |(lesser, trial): (usize, &Trial)| {
            let is_part = lesser != index && trial.is_live() && progress.trials[index].cure.includes(&trial.cure);
            let is_near =
                |part: Estimate| gain.centre - part.centre < self.least_gain.max(gain.error.hypot(part.error));
            is_part && self.gains.each[lesser].is_some_and(is_near) && self.keeps_pace(lesser)
        };
        gain.centre >= self.least_gain.max(2.0 * gain.error)
            && self.keeps_pace(index)
            && !progress.trials.iter().enumerate().any(is_as_good)
    }

    fn keeps_pace(&self, index: usize) -> bool {
        self.pace(index).is_none_or(|pace| pace.centre >= self.least_pace.0)
    }

    /// The gain that a trial must have room for to be worth more runs.
    fn bar(&self) -> f64 {
        let lead = self.leaders.iter().filter_map(|&leader| self.gains.each[leader]).map(|gain| gain.centre + 0.03);
        lead.fold(RULED_OUT.0.ln().max(self.least_gain), f64::max)
    }

    /// Whether a trial may yet clear the bar. One bad run drops it only if it is far behind a leader.
    pub(super) fn has_room(&self, progress: &Progress, index: usize) -> bool {
        let is_first_run = !self.leaders.is_empty() && progress.trials[index].arm.runs.len() == 1;
        self.gains.each[index]
            .is_none_or(|gain| self.bar() < if is_first_run { gain.centre + 3.0 * gain.error + 0.2 } else { gain.high })
    }

    /// The trials that need more runs, the neediest first.
    pub(super) fn contenders(&self, progress: &Progress) -> Vec<usize> {
        let (favourite, runs) = (self.leaders.first().copied(), |index: usize| progress.trials[index].arm.runs.len());
        let most_runs = if favourite.is_some() { MOST_RUNS.0 } else { MOST_RUNS.1 };
        let rivals =
            (0..progress.trials.len()).filter(|&index| progress.trials[index].is_live() && Some(index) != favourite);
        let mut contenders: Vec<usize> =
            rivals.filter(|&index| runs(index) < most_runs && self.has_room(progress, index)).collect();
        let is_needed = |&index: &usize| runs(index) < if contenders.is_empty() { 2 } else { most_runs };
        contenders.extend(favourite.filter(is_needed));
        let centre = |index: usize| self.gains.each[index].map_or(0.0, |gain| gain.centre);
        contenders.sort_by(|&one, &other| runs(one).cmp(&runs(other)).then(centre(other).total_cmp(&centre(one))));
        contenders
    }

    /// The fresh rounds that a trial should need.
    pub(super) fn rounds_needed(&self, index: usize) -> usize {
        let for_gain = self.gains.each[index].map_or(0, |gain| self.gains.rounds_to_show(gain.centre));
        let for_pace = self
            .paces
            .as_ref()
            .zip(self.pace(index))
            .map(|(paces, pace)| paces.rounds_to_show(pace.centre - self.least_pace.1));
        for_gain.max(for_pace.unwrap_or(0))
    }
}
