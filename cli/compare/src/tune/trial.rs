//! What a search knows: each cure's runs, and the checks that can put one out. All of it can be stored and read back.

use faultline_account::text::bytes;
use faultline_results::tuning::{Diagnosis, Outcome};
use faultline_results::{Arm, Ratio, Run};
use serde::{Deserialize, Serialize};

use super::cure::Cure;
use crate::engine::{Heaps, Program};

/// A preloaded allocator serves the program if it holds this much, or a tenth of the anonymous memory.
const SERVED_BYTES: u64 = 8 << 20;
/// Or if `malloc` takes this share of the time, as in a program that frees each block at once.
const BUSY_ALLOCATOR: f64 = 0.02;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Progress {
    pub(super) program: Program,
    pub(super) diagnosis: Diagnosis,
    pub(super) notes: Vec<String>,
    pub(super) baseline: Trial,
    pub(super) trials: Vec<Trial>,
    pub(super) is_surveyed: bool,
    /// How often pairs of cures were entered.
    pub(super) pairings: usize,
    /// How often fresh runs were looked at for a verdict.
    pub(super) looks: usize,
    /// The latest fresh runs that have confirmed nothing, and those of the trial that is confirmed.
    pub(super) pending: Option<Fresh>,
    pub(super) confirmed: Option<Fresh>,
    /// What earlier commands spent on this search.
    pub(super) earlier_runs: usize,
    pub(super) earlier_ns: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Trial {
    pub(super) cure: Cure,
    /// Its runs in the search. The warm-up is its watched run.
    pub(super) arm: Arm,
    /// For each of those, the place of the baseline's run in the same round.
    pub(super) controls: Vec<usize>,
    /// How long a run takes, with all that goes with it.
    pub(super) cost_ns: Option<u64>,
    pub(super) was_tested: bool,
    /// Set once it is out, or confirmed.
    pub(super) outcome: Option<Outcome>,
    pub(super) why: Option<String>,
}

/// Runs of the baseline and of one cure that had no part in choosing it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Fresh {
    pub(super) baseline: Arm,
    pub(super) cured: Arm,
    pub(super) gain: Option<Ratio>,
    pub(super) pace: Option<Ratio>,
    /// Whether they have since been added to the search's runs.
    pub(super) is_spent: bool,
}

impl Trial {
    pub(super) fn is_live(&self) -> bool {
        matches!(self.outcome, None | Some(Outcome::Confirmed))
    }

    pub(super) fn is_untried(&self) -> bool {
        self.is_live() && self.arm.runs.is_empty()
    }

    pub(super) fn end(&mut self, outcome: Outcome, why: String) {
        (self.outcome, self.why) = (Some(outcome), Some(why));
    }

    pub(super) fn note_cost(&mut self, run: &Run) {
        self.cost_ns = Some(
            self.cost_ns.filter(|_| !self.arm.runs.is_empty()).map_or(run.spent_ns, |ns| ns.midpoint(run.spent_ns)),
        );
    }
}

impl Progress {
    /// Keeps one round: a run of the baseline, and one of each of some trials.
    pub(super) fn keep(&mut self, control: Run, runs: impl IntoIterator<Item = (usize, Run)>) {
        for (index, run) in runs {
            self.trials[index].controls.push(self.baseline.arm.runs.len());
            self.trials[index].arm.push(run);
        }
        self.baseline.arm.push(control);
    }

    pub(super) fn place_of(&self, name: &str) -> Option<usize> {
        self.trials.iter().position(|trial| trial.arm.name() == name)
    }

    pub(super) fn best(&self) -> Option<usize> {
        self.trials.iter().position(|trial| trial.outcome == Some(Outcome::Confirmed))
    }

    /// What every run of the baseline had for `trait_of`, if they agree.
    pub(super) fn steady<T: PartialEq>(&self, trait_of: impl Fn(&Run) -> T) -> Option<T> {
        let fresh = self.pending.iter().chain(&self.confirmed).flat_map(|fresh| &fresh.baseline.runs);
        let mut seen = self.baseline.arm.warm_up.iter().chain(&self.baseline.arm.runs).chain(fresh).map(trait_of);
        seen.next().filter(|first| seen.all(|other| other == *first))
    }

    /// Puts out each trial that fails a check. `most_growth` is the share by which its memory may exceed the baseline's.
    pub(super) fn check(&mut self, most_growth: Option<f64>) {
        for index in 0..self.trials.len() {
            // The baseline's output may turn out to vary after all.
            if self.trials[index].outcome == Some(Outcome::OutputDiffers) {
                (self.trials[index].outcome, self.trials[index].why) = (None, None);
            }
            if let Some((outcome, why)) =
                Some(&self.trials[index]).filter(|it| it.is_live()).and_then(|it| self.flaw(it, most_growth))
            {
                self.trials[index].end(outcome, why);
            }
        }
    }

    fn flaw(&self, trial: &Trial, most_growth: Option<f64>) -> Option<(Outcome, String)> {
        let fresh = self.pending.iter().chain(&self.confirmed).filter(|fresh| fresh.cured.name() == trial.arm.name());
        let runs =
            || trial.arm.runs.iter().chain(&trial.arm.warm_up).chain(fresh.clone().flat_map(|fresh| &fresh.cured.runs));
        let usual = self.steady(|run| run.exit_status);
        if let Some(run) = runs().find(|run| usual.is_some_and(|usual| run.exit_status != usual)) {
            let status = run.exit_status.unwrap_or(0);
            return Some((Outcome::Failed, format!("the program exited with status {status}, unlike the baseline")));
        }
        if self.steady(|run| run.output_checksum).is_some_and(|usual| runs().any(|run| run.output_checksum != usual)) {
            return Some((
                Outcome::OutputDiffers,
                "the program printed something other than the baseline does".to_owned(),
            ));
        }
        for lesser in self.trials.iter().chain([&self.baseline]) {
            let Some(setting) = trial.cure.step_from(&lesser.cure) else { continue };
            let is_whole = !matches!(lesser.outcome, Some(Outcome::Failed | Outcome::OutputDiffers));
            if let Some(lack) = setting.lack_of_effect(&trial.arm, &lesser.arm).filter(|_| is_whole) {
                return Some((Outcome::NoEffect, format!("\"{}\" {lack}", setting.name)));
            }
        }
        let (peak, most) =
            (trial.arm.peak_resident_bytes?, self.baseline.arm.peak_resident_bytes? as f64 * (1.0 + most_growth?));
        let why = || format!("the program peaked at {}, and {} is allowed", bytes(peak), bytes(most as u64));
        (peak as f64 > most).then(|| (Outcome::TooMuchMemory, why()))
    }

    /// Why `allocator` must not be recommended, given the program as a watched run with it preloaded showed it.
    pub(super) fn flaw_of_preload(&self, allocator: &str, seen: &Program) -> Option<(Outcome, String)> {
        let (preloaded, own): (Vec<&String>, Vec<_>) =
            seen.own_allocators.iter().partition(|file| file.starts_with(&format!("lib{allocator}")));
        let Heaps { all_bytes, classic_bytes, unreserved_bytes, .. } = seen.heaps;
        // What the program maps in that way by itself is not the allocator's.
        let served_bytes = classic_bytes + unreserved_bytes.saturating_sub(self.program.heaps.unreserved_bytes);
        let is_busy = self.diagnosis.causes.get("allocation").is_some_and(|&share| share >= BUSY_ALLOCATOR);
        if let Some(own) = own.first() {
            Some((Outcome::Failed, format!("the program turned out to have an allocator of its own, in {own}")))
        } else if preloaded.is_empty() || !seen.loads_glibc || seen.uses.contains("glibc") {
            Some((Outcome::NoEffect, "the library was not seen in the program".to_owned()))
        } else if served_bytes < SERVED_BYTES.min(all_bytes / 10) && !is_busy {
            Some((
                Outcome::NoEffect,
                format!("{allocator} served only {} of {}", bytes(served_bytes), bytes(all_bytes)),
            ))
        } else {
            None
        }
    }
}
