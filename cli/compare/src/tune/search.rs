//! The race among the cures, and the fresh runs that confirm its winner.
//!
//! The race only picks, so it can afford few runs and rough rules. Nothing is claimed but what the confirmation shows,
//! and there is only one, so trying many cures cannot make a false recommendation likelier.

use std::time::{Duration, Instant};

use anyhow::Result;
use faultline_process::advice::Advice;
use faultline_results::statistics::{is_tight, rounds};
use faultline_results::tuning::Outcome;
use faultline_results::{Run, Stop};
use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};

use super::Request;
use super::choice::{LEAST_GAIN, Standing, leaders};
use super::cures::Cure;
use super::trial::{Printed, Trial};
use crate::Frontend;
use crate::engine::Runner;

/// The shares of the time by which the first round, the heats and the finals must be over.
const FIRST_ROUND_SHARE: f64 = 0.6;
const HEATS_SHARE: f64 = 0.42;
const FINALS_SHARE: f64 = 0.7;
/// After each heat, a cure stays only if its fastest run is within this factor of the fastest of all.
const MARGINS: [f64; 3] = [1.5, 1.2, 1.1];
/// How many of the fastest go to the finals, and how many pairs of cures join them.
const FINALISTS: usize = 3;
const PAIRS: usize = 3;
const MOST_FINAL_ROUNDS: usize = 10;
/// The confirmation runs the first number of rounds even if the time is spent.
const CONFIRMING_ROUNDS: (usize, usize) = (3, 200);
/// The confirmation ends once its interval is within this fraction, or a fifth of the gain.
const PRECISION: f64 = 0.02;

pub(super) struct Search<'a> {
    request: &'a Request,
    pub(super) frontend: &'a dyn Frontend,
    pub(super) runner: Runner<'a>,
    pub(super) start: Instant,
    race_start: Instant,
    /// The time for all of it, and once the race has started, that for the race and the confirmation.
    pub(super) time: Duration,
    random: StdRng,
    pub(super) printed: Printed,
    pub(super) baseline: Trial,
    pub(super) trials: Vec<Trial>,
}

/// The fresh runs of the baseline and of the race's winner.
pub(super) struct Confirmation {
    pub(super) baseline: Trial,
    pub(super) winner: Trial,
    pub(super) stop: Stop,
}

impl<'a> Search<'a> {
    pub(super) fn new(request: &'a Request, seed: u64, frontend: &'a dyn Frontend) -> Result<Self> {
        let mut baseline = Trial::new(Cure::baseline(), &request.words, request.prepare.clone());
        baseline.end(Outcome::Baseline, None);
        Ok(Self {
            request,
            frontend,
            runner: Runner::new(frontend, None, &request.stat_options)?,
            start: Instant::now(),
            race_start: Instant::now(),
            time: Duration::ZERO,
            random: StdRng::seed_from_u64(seed),
            printed: Printed::default(),
            baseline,
            trials: Vec::new(),
        })
    }

    pub(super) fn enter(&mut self, cure: Cure) -> &mut Trial {
        self.trials.push_mut(Trial::new(cure, &self.request.words, self.request.prepare.clone()))
    }

    /// Runs the baseline once and gives its time, unless an interrupt came.
    pub(super) fn run_baseline(&mut self, stage: &str) -> Result<Option<u64>> {
        self.frontend.show(&format!("{stage}: baseline"));
        let memory_bytes = self.baseline.arm.peak_resident_bytes.unwrap_or(0);
        let run = self.baseline.run_as_baseline(&mut self.runner, memory_bytes, &mut self.printed)?;
        let wall_ns = run.as_ref().map(|run| run.wall_ns);
        run.into_iter().for_each(|run| self.baseline.arm.push(run));
        Ok(wall_ns)
    }

    /// The most memory that a cure may take.
    pub(super) fn most_bytes(&self, baseline: &Trial) -> Option<u64> {
        Some((baseline.arm.peak_resident_bytes? as f64 * (1.0 + self.request.most_growth_percent? / 100.0)) as u64)
    }

    /// Races the cures that were entered, and gives the place of the winner if any gains.
    pub(super) fn race(&mut self) -> Result<Option<usize>> {
        // Reading a large program's debug info can make the diagnosis slow. The race keeps half of the time even so.
        self.time = self.time.saturating_sub(self.start.elapsed()).max(self.time / 2);
        self.race_start = Instant::now();
        self.first_round()?;
        for (heat, margin) in MARGINS.into_iter().enumerate() {
            let fastest_ns = self.live().map(Trial::fastest_ns).fold(self.baseline.fastest_ns(), u64::min);
            self.drop_where(|_, trial| trial.fastest_ns() as f64 > fastest_ns as f64 * margin);
            if heat + 1 == MARGINS.len() || !self.round(&format!("heat {}", heat + 2), HEATS_SHARE)? {
                break;
            }
        }
        let pairs = self.best_pairs();
        let finalists = self.finalists();
        self.drop_where(|index, _| !finalists.contains(&index));
        for pair in pairs {
            self.enter(pair);
        }
        let mut finals = 0;
        while finals < MOST_FINAL_ROUNDS && self.round(&format!("final {}", finals + 1), FINALS_SHARE)? {
            finals += 1;
        }
        let standings =
            self.trials.iter().enumerate().filter(|(_, trial)| trial.is_live()).filter_map(|(index, trial)| {
                // Only in the finals did all meet the same baseline.
                let ratio = trial.speed(if finals >= 3 { finals } else { usize::MAX }, Stop::Runs)?.ratio;
                let (peak_bytes, complexity) = (trial.arm.peak_resident_bytes?, trial.cure.complexity());
                Some(Standing { trial: index, ratio, peak_bytes, complexity })
            });
        let leaders = leaders(&standings.collect::<Vec<_>>());
        leaders.iter().skip(1).for_each(|tied| self.trials[tied.trial].end(Outcome::Tied, None));
        Ok(leaders.first().map(|leader| leader.trial))
    }

    /// Runs the winner and the baseline afresh. Where the winner needs the adviser, the baseline pays for a sham.
    pub(super) fn confirm(&mut self, winner: usize) -> Result<Confirmation> {
        let (mut baseline, mut winner) = (self.baseline.afresh(), self.trials[winner].afresh());
        baseline.end(Outcome::Baseline, None);
        baseline.recipe.launch.advice =
            winner.recipe.launch.advice.clone().map(|real| Advice { is_sham: true, ..real });
        let (began, mut order) = (Instant::now(), rounds(2, self.random.random()));
        let stop = loop {
            let done = winner.arm.runs.len();
            if !winner.is_live() || self.frontend.is_interrupted() {
                break Stop::Interrupted;
            } else if is_tight(&[&baseline.arm.runs_ns, &winner.arm.runs_ns], PRECISION) {
                break Stop::Tight;
            } else if done == CONFIRMING_ROUNDS.1 {
                break Stop::Runs;
            } else if done >= CONFIRMING_ROUNDS.0 && !self.has_time(began.elapsed() / done as u32, 1.0) {
                break Stop::Time;
            }
            self.frontend.show(&format!("confirming {}: round {}", winner.cure.name, done + 1));
            let memory_bytes = self.baseline.arm.peak_resident_bytes.max(winner.arm.peak_resident_bytes).unwrap_or(0);
            let mut runs = [None, None];
            for side in order.next().into_iter().flatten() {
                runs[side] = match side {
                    0 => baseline.run_as_baseline(&mut self.runner, memory_bytes, &mut self.printed)?,
                    _ => winner.run(&mut self.runner, &self.baseline.arm, &self.printed)?,
                };
            }
            if let [Some(plain), Some(cured)] = runs {
                winner.push(cured, plain.wall_ns);
                baseline.arm.push(plain);
            }
        };
        winner.check_memory(self.most_bytes(&baseline));
        if winner.is_live() {
            let gains =
                winner.speed(usize::MAX, stop).is_some_and(|speed| speed.is_above_one() && speed.ratio >= LEAST_GAIN);
            winner.end(if gains { Outcome::Confirmed } else { Outcome::Unconfirmed }, None);
        }
        Ok(Confirmation { baseline, winner, stop })
    }

    /// Runs each cure once, in the order of their promise, for as long as the time lasts.
    fn first_round(&mut self) -> Result<()> {
        if self.live().next().is_none() {
            return Ok(());
        }
        let Some(baseline_ns) = self.run_baseline("heat 1")? else { return Ok(()) };
        for index in self.live_places() {
            if self.has_time(Duration::from_nanos(baseline_ns), FIRST_ROUND_SHARE) {
                let run = self.run_cure(index, "heat 1")?;
                self.keep(index, run, baseline_ns);
            } else {
                self.trials[index].end(Outcome::NotTried, None);
            }
        }
        Ok(())
    }

    /// Runs the baseline and every live cure once, in random order, if that fits in `share` of the time.
    fn round(&mut self, stage: &str, share: f64) -> Result<bool> {
        let usual_ns = self.baseline.arm.median_ns.unwrap_or(0);
        let cures_ns: u64 = self.live().map(|trial| trial.arm.median_ns.unwrap_or(usual_ns)).sum();
        if cures_ns == 0 || !self.has_time(Duration::from_nanos(usual_ns + cures_ns), share) {
            return Ok(false);
        }
        let mut order: Vec<Option<usize>> = self.live_places().into_iter().map(Some).chain([None]).collect();
        order.shuffle(&mut self.random);
        let (mut runs, mut baseline_ns) = (Vec::new(), None);
        for place in order {
            match place {
                Some(index) => runs.push((index, self.run_cure(index, stage)?)),
                None => baseline_ns = self.run_baseline(stage)?,
            }
        }
        let Some(baseline_ns) = baseline_ns else { return Ok(false) };
        runs.into_iter().for_each(|(index, run)| self.keep(index, run, baseline_ns));
        Ok(true)
    }

    fn run_cure(&mut self, index: usize, stage: &str) -> Result<Option<Run>> {
        self.frontend.show(&format!("{stage}: {}", self.trials[index].cure.name));
        self.trials[index].run(&mut self.runner, &self.baseline.arm, &self.printed)
    }

    /// Keeps a cure's run. Its first must show that the cure took effect.
    fn keep(&mut self, index: usize, run: Option<Run>, baseline_ns: u64) {
        let (Some(run), most_bytes) = (run, self.most_bytes(&self.baseline)) else { return };
        let trial = &mut self.trials[index];
        let loaded = trial.loaded.as_ref();
        let lack =
            trial.arm.runs.is_empty().then(|| trial.cure.lack_of_effect(&run, loaded, &self.baseline.arm)).flatten();
        trial.push(run, baseline_ns);
        match lack {
            Some(lack) => trial.end(Outcome::NoEffect, lack),
            None => trial.check_memory(most_bytes),
        }
    }

    /// The fastest live cures, and the simplest and the smallest, which may yet tie with them.
    fn finalists(&self) -> Vec<usize> {
        let mut live = self.live_places();
        live.sort_by_key(|&index| self.trials[index].fastest_ns());
        let simplest = live.iter().copied().min_by_key(|&index| self.trials[index].cure.complexity());
        let smallest = live.iter().copied().min_by_key(|&index| self.trials[index].arm.peak_resident_bytes);
        live.into_iter().take(FINALISTS).chain(simplest).chain(smallest).collect()
    }

    /// The pairs of cures that go together and promise most. One that gains a little may add to one that gains a lot.
    fn best_pairs(&self) -> Vec<Cure> {
        let sound = self.trials.iter().filter(|trial| matches!(trial.outcome, None | Some(Outcome::Dropped)));
        let gains = sound.filter_map(|trial| Some((&trial.cure, trial.speed(usize::MAX, Stop::Runs)?.ratio)));
        let mut gains: Vec<(&Cure, f64)> = gains.filter(|&(_, ratio)| ratio >= LEAST_GAIN).collect();
        gains.sort_by(|one, other| other.1.total_cmp(&one.1));
        let mut pairs = Vec::new();
        for (index, (one, ratio)) in gains.iter().enumerate() {
            pairs.extend(gains[index + 1..].iter().filter_map(|(other, more)| Some((one.with(other)?, ratio * more))));
        }
        pairs.sort_by(|one, other| other.1.total_cmp(&one.1));
        pairs.into_iter().take(PAIRS).map(|(pair, _)| pair).collect()
    }

    fn live(&self) -> impl Iterator<Item = &Trial> {
        self.trials.iter().filter(|trial| trial.is_live())
    }

    fn live_places(&self) -> Vec<usize> {
        (0..self.trials.len()).filter(|&index| self.trials[index].is_live()).collect()
    }

    fn drop_where(&mut self, loses: impl Fn(usize, &Trial) -> bool) {
        for (index, trial) in self.trials.iter_mut().enumerate() {
            if trial.is_live() && !trial.arm.runs.is_empty() && loses(index, trial) {
                trial.end(Outcome::Dropped, None);
            }
        }
    }

    fn has_time(&self, needed: Duration, share: f64) -> bool {
        !self.frontend.is_interrupted()
            && (self.race_start.elapsed() + needed).as_secs_f64() <= self.time.as_secs_f64() * share
    }
}
