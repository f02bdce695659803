//! Finding the setting that makes a command faster or smaller.
//!
//! The `diagnosis` picks and orders cures from the `table`. The `search` runs them in rounds, as their `standings`
//! direct, and `confirm` tests the favourite on fresh runs. The `verdict` says no more than those runs show.

mod choice;
mod confirm;
mod cure;
mod diagnosis;
mod host;
mod search;
mod sites;
mod standings;
mod store;
mod table;
#[cfg(test)]
mod tests;
mod trial;
mod verdict;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use faultline_account::text::{counted, duration};
use faultline_results::Objective;
use faultline_results::tuning::{HugePages, Tuning};
use rand::rngs::StdRng;
use rand::{RngCore, SeedableRng};

use self::cure::Cure;
use self::diagnosis::diagnose;
use self::host::Host;
use self::search::Search;
use self::store::Store;
use self::table::Patient;
use self::trial::Progress;
use crate::engine::{Kind, Order, Processes, Runner};
use crate::{Frontend, Recipe};

/// By default a search may take as long as so many runs, within these bounds.
const DEFAULT_RUNS: u64 = 150;
const DEFAULT_TIMES_NS: (u64, u64) = (30_000_000_000, 3_600_000_000_000);
/// Trying one cure and confirming it takes so many runs. Each further cure takes about the second number.
const RUNS_NEEDED: (u64, u64) = (10, 5);

/// What to tune, and within which bounds.
#[derive(Clone, Debug, Default)]
pub struct Request {
    /// The command as it is.
    pub command: Recipe,
    /// How its runs are judged.
    pub objective: Objective,
    /// The time for all of it, if not the default.
    pub time: Option<Duration>,
    /// By how much a cure's peak memory may exceed the baseline's.
    pub most_growth_percent: Option<f64>,
    /// Where the goal is memory, how much more time a cure may take.
    pub most_slowdown_percent: f64,
    /// Further options for `stat`, which makes the probed run.
    pub stat_options: Vec<String>,
    /// The seed of the runs' order, if it is not to be random.
    pub seed: Option<u64>,
    /// Where an unfinished search is kept.
    pub folder: Option<PathBuf>,
    /// Whether to go on with one that is there.
    pub resumes: bool,
    /// The command line that would do that.
    pub resume_line: String,
}

/// Runs the command many times. The error is a [`CommandFailed`](crate::CommandFailed) if it fails as it is.
pub fn tune(request: &Request, frontend: &dyn Frontend) -> Result<Tuning> {
    let recipes = std::slice::from_ref(&request.command);
    let mut runner = Processes::new(recipes, None, &request.objective, &request.stat_options, frontend)?;
    frontend.remark("the command will run many times, so it must be safe to repeat; Ctrl-C stops early");
    tune_on(request, &Host::now(), &mut runner, frontend)
}

fn tune_on(request: &Request, host: &Host, runner: &mut dyn Runner, frontend: &dyn Frontend) -> Result<Tuning> {
    let seed = request.seed.unwrap_or_else(|| StdRng::from_os_rng().next_u32().into());
    let store = request.folder.as_ref().map(|folder| Store::new(folder, request, &host.variables));
    let kept = store.as_ref().filter(|_| request.resumes).map(|store| store.read(frontend)).transpose()?.flatten();
    let (is_new, progress) = (kept.is_none(), kept.unwrap_or_default());
    let (random, is_prompt) = (StdRng::seed_from_u64(seed), request.time.is_none() && !request.resumes);
    let mut search = Search { request, host, runner, frontend, random, time_ns: 0, is_prompt, progress };
    if is_new {
        search.first_run()?;
    }
    search.settle_time();
    if is_new && search.left_ns(search.time_ns) >= RUNS_NEEDED.0 * search.cost_ns(None) {
        search.probed_run();
    }
    search.run()?;

    let mut tuning = search.result(seed);
    match store {
        Some(store) if search.has_more_to_do(tuning.finding) => {
            let progress = Progress { earlier_runs: tuning.runs, earlier_ns: tuning.elapsed_ns, ..search.progress };
            match store.write(progress, frontend) {
                Ok(()) => tuning.resume = Some(request.resume_line.clone()),
                Err(error) => tuning.notes.push(format!("The search could not be kept: {error:#}.")),
            }
        }
        store => store.iter().for_each(Store::forget),
    }
    Ok(tuning)
}

impl Search<'_> {
    /// The warm-up, which is watched, and so shows what the program is made of.
    fn first_run(&mut self) -> Result<()> {
        self.frontend.show("warming up");
        let (mut baseline, recipe) = (self.trial(Cure::default()), self.recipe(&Cure::default()));
        let (run, program) = self.runner.examine(&recipe, Order::of(Kind::Watched))?.context("interrupted")?;
        let diagnosis = diagnose(&run, None, self.request.objective.goal);
        baseline.note_cost(&run);
        baseline.arm.set_warm_up(run);
        self.progress = Progress { program, diagnosis, baseline, ..Progress::default() };
        self.enter_cures();
        Ok(())
    }

    fn probed_run(&mut self) {
        self.frontend.show("diagnosing");
        let recipe = self.recipe(&Cure::default());
        match (self.runner.probed(&recipe, 0), &self.progress.baseline.arm.warm_up) {
            (Ok(probed), Some(watched)) => {
                self.progress.diagnosis = diagnose(watched, probed.as_ref(), self.request.objective.goal);
                self.enter_cures();
            }
            (Err(error), _) => {
                let note = format!("The probed run failed, so the diagnosis rests on totals: {error:#}");
                self.progress.notes.push(note.replace('\n', " "));
            }
            (Ok(_), None) => {}
        }
    }

    fn enter_cures(&mut self) {
        let Progress { program, diagnosis, .. } = &self.progress;
        let patient = Patient { goal: self.request.objective.goal, program, diagnosis, host: self.host };
        let (cures, notes) = (patient.cures(), patient.notes());
        // Where the kernel needs no advice, there is nothing to survey for.
        self.progress.is_surveyed = !cures.iter().any(|cure| cure.huge_pages() == HugePages::All);
        self.progress.trials = cures.into_iter().map(|cure| self.trial(cure)).collect();
        self.progress.notes = notes;
    }

    fn needed_ns(&self) -> u64 {
        self.cost_ns(None) * (RUNS_NEEDED.0 + RUNS_NEEDED.1 * self.progress.trials.len() as u64)
    }

    fn settle_time(&mut self) {
        let usual_ns = (self.cost_ns(None) * DEFAULT_RUNS).clamp(DEFAULT_TIMES_NS.0, DEFAULT_TIMES_NS.1);
        self.time_ns = self.request.time.map_or(usual_ns, |time| time.as_nanos().try_into().unwrap_or(u64::MAX));
        let cures = counted(self.progress.trials.len() as u64, "cure");
        let [run, first, all, time] =
            [self.cost_ns(None), self.cost_ns(None) * (RUNS_NEEDED.0 + 2), self.needed_ns(), self.time_ns]
                .map(duration);
        if !self.progress.trials.is_empty() {
            self.frontend.remark(&format!(
                "one run takes {run}, so a search of {cures} needs about {all}, and the likeliest alone {first}; \
                 it may take {time}"
            ));
        }
    }
}
