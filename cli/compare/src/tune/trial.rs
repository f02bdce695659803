//! One cure's runs, and the checks that can put it out of the race.

use std::ffi::OsString;
use std::time::Duration;

use anyhow::Result;
use faultline_account::text::bytes;
use faultline_process::footprint::Loaded;
use faultline_results::tuning::{Candidate, Outcome};
use faultline_results::{Arm, Ratio, Run, Setup, Stop};

use super::cures::Cure;
use crate::engine::{Runner, Watch};
use crate::{AdviceRefused, CommandFailed, Recipe};

/// A candidate is given up after this many times the baseline's slowest run, and a little more.
const PATIENCE: (u32, Duration) = (4, Duration::from_secs(2));

pub(super) struct Trial {
    pub(super) cure: Cure,
    pub(super) recipe: Recipe,
    pub(super) arm: Arm,
    pub(super) loaded: Option<Loaded>,
    /// The baseline's time in each round that this ran in.
    pub(super) baseline_ns: Vec<u64>,
    /// Set once it is out of the race, or has won it.
    pub(super) outcome: Option<Outcome>,
    pub(super) why: Option<String>,
}

/// The checksums of what the baseline has printed.
#[derive(Default)]
pub(super) struct Printed(Vec<u32>);

impl Printed {
    /// The checksum, if it has always been the same.
    pub(super) fn steady(&self) -> Option<u32> {
        self.0.first().copied().filter(|first| self.0.iter().all(|other| other == first))
    }
}

impl Trial {
    pub(super) fn new(cure: Cure, words: &[OsString], prepare: Option<String>) -> Self {
        let launch = cure.launch();
        let thp = match launch.advice {
            Some(_) => "madvise",
            None if launch.denies_huge_pages => "none",
            None => "system",
        };
        let setup = Setup {
            name: cure.name.clone(),
            arguments: words.iter().map(|word| word.to_string_lossy().into_owned()).collect(),
            thp: thp.to_owned(),
            prepare,
            ..Setup::default()
        };
        let recipe = Recipe { setup: setup.clone(), replay: None, words: words.to_vec(), launch };
        Self { cure, recipe, loaded: None, arm: Arm::new(setup), baseline_ns: Vec::new(), outcome: None, why: None }
    }

    /// The same cure, with no runs yet.
    pub(super) fn afresh(&self) -> Self {
        Self::new(self.cure.clone(), &self.recipe.words, self.arm.setup.prepare.clone())
    }

    pub(super) fn is_live(&self) -> bool {
        self.outcome.is_none()
    }

    pub(super) fn end(&mut self, outcome: Outcome, why: impl Into<Option<String>>) {
        (self.outcome, self.why) = (Some(outcome), why.into());
    }

    /// Runs the baseline once. Its failure is an error. Gives nothing if an interrupt came.
    pub(super) fn run_as_baseline(
        &self,
        runner: &mut Runner,
        memory_bytes: u64,
        printed: &mut Printed,
    ) -> Result<Option<Run>> {
        let watch = Watch { loaded: printed.0.len() < 2, deadline: None };
        let ran = runner.checked(&self.recipe, memory_bytes, watch)?;
        Ok(ran.map(|(run, checksum)| {
            printed.0.push(checksum);
            run
        }))
    }

    /// Runs the cure once. Gives nothing if that put it out of the race, or an interrupt came.
    pub(super) fn run(&mut self, runner: &mut Runner, baseline: &Arm, printed: &Printed) -> Result<Option<Run>> {
        let slowest = Duration::from_nanos(baseline.runs_ns.iter().copied().max().unwrap_or(0));
        let watch = Watch { loaded: self.arm.runs.is_empty(), deadline: Some(slowest * PATIENCE.0 + PATIENCE.1) };
        let memory_bytes = baseline.peak_resident_bytes.max(self.arm.peak_resident_bytes).unwrap_or(0);
        match runner.checked(&self.recipe, memory_bytes, watch) {
            Ok(Some((_, checksum))) if printed.steady().is_some_and(|steady| steady != checksum) => {
                self.end(Outcome::OutputDiffers, "it printed something other than the baseline does".to_owned());
            }
            Ok(ran) => {
                self.loaded = runner.loaded.clone();
                return Ok(ran.map(|(run, _)| run));
            }
            Err(error) if error.is::<CommandFailed>() || error.is::<AdviceRefused>() => {
                let said = error.to_string().replacen(&format!("arm {}: ", self.cure.name), "", 1);
                self.end(Outcome::Failed, said.lines().take(3).collect::<Vec<_>>().join(": "));
            }
            Err(error) => return Err(error),
        }
        Ok(None)
    }

    /// Keeps a run, with the baseline's time in the same round.
    pub(super) fn push(&mut self, run: Run, baseline_ns: u64) {
        self.arm.push(run);
        self.baseline_ns.push(baseline_ns);
    }

    /// Puts it out of the race if its peak memory is over `most_bytes`.
    pub(super) fn check_memory(&mut self, most_bytes: Option<u64>) {
        if let Some((peak, most)) = self.arm.peak_resident_bytes.zip(most_bytes).filter(|(peak, most)| peak > most) {
            self.end(Outcome::TooMuchMemory, format!("it peaked at {}, and {} is allowed", bytes(peak), bytes(most)));
        }
    }

    /// Its speed against the baseline's, over at most its last `rounds`.
    pub(super) fn speed(&self, rounds: usize, stop: Stop) -> Option<Ratio> {
        let first = self.baseline_ns.len().saturating_sub(rounds);
        Ratio::paired(&self.baseline_ns[first..], &self.arm.runs_ns[first..], 2, stop)
    }

    /// Noise only ever adds time, so with few runs the fastest says most.
    pub(super) fn fastest_ns(&self) -> u64 {
        self.arm.runs_ns.iter().copied().min().unwrap_or(u64::MAX)
    }

    pub(super) fn candidate(&self, stop: Stop) -> Candidate {
        let (arm, speed) = (&self.arm, self.speed(usize::MAX, stop));
        let is_baseline = self.outcome == Some(Outcome::Baseline);
        let unfinished = if arm.runs.is_empty() { Outcome::NotTried } else { Outcome::Finalist };
        Candidate {
            name: self.cure.name.clone(),
            environment: self.recipe.launch.environment.clone(),
            advise: self.cure.sites.clone(),
            huge_pages: self.cure.huge_pages,
            ratio: if is_baseline { Some(1.0) } else { speed.map(|speed| speed.ratio) },
            interval: speed.and_then(|speed| speed.interval),
            peak_resident_bytes: arm.peak_resident_bytes,
            huge_bytes: arm.huge_bytes,
            fault_count: arm.fault_count,
            compaction_stalls: arm.total_of(|run| run.host_compaction_stalls),
            median_ns: arm.median_ns,
            runs_ns: arm.runs_ns.clone(),
            outcome: self.outcome.unwrap_or(unfinished),
            why: self.why.clone(),
        }
    }
}
