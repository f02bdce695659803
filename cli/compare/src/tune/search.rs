//! The search among the cures: which run next, and when the favourite is put to the test.
//!
//! The search only picks, so it can afford few runs. A gain is claimed only from the fresh runs of `confirm`. No step
//! begins that is expected to overrun the time.

use std::time::Duration;

use anyhow::Result;
use faultline_account::text::bytes;
use faultline_process::advice::{Advice, Scope};
use faultline_results::tuning::{HugePages, Outcome};
use faultline_results::{Arm, Goal, Run, Setup, fixed_time};
use rand::rngs::StdRng;
use rand::seq::SliceRandom;

use super::cure::{Aim, Cure};
use super::host::Host;
use super::standings::{FRESH_ROUNDS, Standings};
use super::trial::{Progress, Trial};
use super::{Request, sites};
use crate::engine::{Kind, Order, Peak, Runner};
use crate::{AdviceRefused, CommandFailed, Frontend, Recipe};

/// A round has the baseline and at most this many cures, so that drift stays small within it.
const ROUND: usize = 4;
/// The favourite is paired with this many other cures, at most so many times.
const PAIRS: (usize, usize) = (3, 2);
/// Where the user named no time, a cure that gains this much is confirmed by then, even if others are still untried.
const PROMPTLY: (f64, u64) = (1.15, 60_000_000_000);
/// The search keeps at most this share of the time for the test.
const RESERVED_SHARE: f64 = 0.5;
/// A cure is given up after this many times the baseline's slowest run, and a little more.
const PATIENCE: (u32, Duration) = (4, Duration::from_secs(2));

pub(super) struct Search<'a> {
    pub(super) request: &'a Request,
    pub(super) host: &'a Host,
    pub(super) runner: &'a mut dyn Runner,
    pub(super) frontend: &'a dyn Frontend,
    pub(super) random: StdRng,
    /// The time for all of it, and whether the user left that to us.
    pub(super) time_ns: u64,
    pub(super) is_prompt: bool,
    pub(super) progress: Progress,
}

impl Search<'_> {
    pub(super) fn run(&mut self) -> Result<()> {
        let mut has_warned = false;
        loop {
            let standings = self.standings();
            if self.frontend.is_interrupted() {
                return Ok(());
            }
            if let Some(doubt) = self.fixed_time().filter(|_| !has_warned && standings.leaders.is_empty()) {
                self.frontend.remark(&format!("so far {doubt}"));
                has_warned = true;
            }
            if self.enter_pairs(&standings) {
                continue;
            }
            let favourite = standings.leaders.first().copied().filter(|&index| Some(index) != self.progress.best());
            let is_large =
                |index: usize| standings.gains.each[index].is_some_and(|gain| gain.centre >= PROMPTLY.0.ln());
            let until_ns = if self.is_prompt && favourite.is_none_or(is_large) {
                self.time_ns.min(PROMPTLY.1)
            } else {
                self.time_ns
            };
            let contenders = standings.contenders(&self.progress);
            let mut round =
                self.affordable(&contenders, until_ns.saturating_sub(self.reserve_ns(favourite, &standings)));
            if let Some(favourite) = favourite.filter(|_| round.is_empty()) {
                // Without its parts' runs, one of them might be doing nothing.
                let parts = self.untried_parts(favourite);
                round = self.affordable(&parts, self.time_ns);
                if parts.is_empty() && self.put_to_test(favourite, &standings, until_ns)? {
                    if self.progress.best().is_some() && until_ns < self.time_ns {
                        self.standings();
                        return Ok(());
                    }
                    continue;
                }
            }
            if round.is_empty() {
                round = self.affordable(&contenders, self.time_ns);
            }
            match round[..] {
                [] => return Ok(()),
                _ if round.iter().any(|&index| self.needs_survey(index)) => self.survey()?,
                _ => self.run_round(&round)?,
            }
        }
    }

    /// Puts out the trials that fail a check, and ranks the rest.
    pub(super) fn standings(&mut self) -> Standings {
        self.progress.check(self.request.most_growth_percent.map(|percent| percent / 100.0));
        let standings = Standings::of(&self.progress, self.request);
        for (index, trial) in self.progress.trials.iter_mut().enumerate().filter(|(_, trial)| trial.outcome.is_none()) {
            if let Some(pace) = standings.pace(index).filter(|pace| pace.high < standings.least_pace.0) {
                trial.end(
                    Outcome::TooSlow,
                    format!("the program was {}", self.request.objective.speed().gain(pace.centre.exp())),
                );
            }
        }
        standings
    }

    /// Why wall time cannot judge this program, if it seems so.
    pub(super) fn fixed_time(&self) -> Option<String> {
        let trials = self.progress.trials.iter().chain([&self.progress.baseline]);
        let arms: Vec<&Arm> = trials.map(|trial| &trial.arm).filter(|arm| !arm.runs.is_empty()).collect();
        fixed_time(&arms, true).filter(|_| self.request.objective.metric.is_none())
    }

    pub(super) fn recipe(&self, cure: &Cure) -> Recipe {
        let launch = cure.launch(&self.host.variables);
        let thp = match cure.huge_pages() {
            HugePages::Unchanged => "system",
            HugePages::None => "none",
            HugePages::Sites | HugePages::All => "madvise",
        };
        let command = &self.request.command;
        Recipe {
            setup: Setup { name: cure.name(), thp: thp.to_owned(), ..command.setup.clone() },
            launch,
            ..command.clone()
        }
    }

    pub(super) fn trial(&self, cure: Cure) -> Trial {
        Trial { arm: Arm::new(self.recipe(&cure).setup), cure, ..Trial::default() }
    }

    /// How long a run of a trial takes, or one of the baseline.
    pub(super) fn cost_ns(&self, index: Option<usize>) -> u64 {
        index
            .and_then(|index| self.progress.trials[index].cost_ns)
            .or(self.progress.baseline.cost_ns)
            .unwrap_or(0)
            .max(1)
    }

    pub(super) fn left_ns(&self, until_ns: u64) -> u64 {
        until_ns.saturating_sub(self.runner.elapsed().as_nanos() as u64)
    }

    /// The time to keep for testing the favourite, or one that may yet turn up.
    fn reserve_ns(&self, favourite: Option<usize>, standings: &Standings) -> u64 {
        let round_ns = self.cost_ns(None) + self.cost_ns(favourite);
        let wanted_ns = round_ns * favourite.map_or(0, |index| standings.rounds_needed(index)) as u64;
        let test_ns =
            wanted_ns.min((self.time_ns as f64 * RESERVED_SHARE) as u64).max(round_ns * FRESH_ROUNDS.0 as u64);
        let parts = favourite.map_or(0, |index| self.untried_parts(index).len()) as u64;
        // A run that takes a little longer than expected must not cost the test a round.
        test_ns + test_ns / 16 + self.cost_ns(favourite) + parts * round_ns
    }

    /// The first of `contenders` that make a round which ends by `until_ns`.
    fn affordable(&self, contenders: &[usize], until_ns: u64) -> Vec<usize> {
        let (mut needed_ns, mut surveys) = (self.cost_ns(None), false);
        let fits = |&index: &usize| {
            surveys |= self.needs_survey(index);
            needed_ns += self.cost_ns(Some(index));
            needed_ns + u64::from(surveys) * self.cost_ns(None) <= self.left_ns(until_ns)
        };
        contenders.iter().copied().take(ROUND).take_while(fits).collect()
    }

    fn untried_parts(&self, whole: usize) -> Vec<usize> {
        let trials = &self.progress.trials;
        (0..trials.len())
            .filter(|&index| trials[index].is_untried() && trials[whole].cure.includes(&trials[index].cure))
            .collect()
    }

    /// Once every cure has run, pairs the favourite with the others that gain. Gives whether any pair was new.
    fn enter_pairs(&mut self, standings: &Standings) -> bool {
        let (trials, gain) =
            (&self.progress.trials, |index: usize| standings.gains.each[index].map_or(0.0, |gain| gain.centre));
        let is_time = self.progress.pairings < PAIRS.1 && !trials.iter().any(Trial::is_untried);
        let Some(&favourite) = standings.leaders.first().filter(|&&index| is_time && trials[index].arm.runs.len() > 1)
        else {
            return false;
        };
        let mut gainers: Vec<usize> =
            (0..trials.len()).filter(|&index| trials[index].is_live() && gain(index) >= standings.least_gain).collect();
        gainers.sort_by(|&one, &other| gain(other).total_cmp(&gain(one)));
        let pairs: Vec<Cure> = gainers
            .iter()
            .filter_map(|&index| trials[favourite].cure.with(&trials[index].cure))
            .take(PAIRS.0)
            .collect();
        let before = trials.len();
        for pair in pairs {
            if !self.progress.trials.iter().any(|trial| trial.cure.includes(&pair) && pair.includes(&trial.cure)) {
                let trial = self.trial(pair);
                self.progress.trials.push(trial);
            }
        }
        let has_new = self.progress.trials.len() > before;
        self.progress.pairings += usize::from(has_new);
        has_new
    }

    /// Runs the baseline and each trial of `round` once, in random order.
    fn run_round(&mut self, round: &[usize]) -> Result<()> {
        let mut order: Vec<Option<usize>> = round.iter().copied().map(Some).chain([None]).collect();
        order.shuffle(&mut self.random);
        let (mut runs, mut control) = (Vec::new(), None);
        for place in order {
            match place {
                Some(index) => runs.extend(self.run_cure(index, "trying")?.map(|run| (index, run))),
                None => control = self.run_baseline(None, "trying")?,
            }
        }
        control.into_iter().for_each(|control| self.progress.keep(control, std::mem::take(&mut runs)));
        Ok(())
    }

    pub(super) fn order(&self, kind: Kind, index: Option<usize>) -> Order {
        let baseline = &self.progress.baseline.arm;
        let slowest_ns = baseline.warm_up.iter().chain(&baseline.runs).map(|run| run.wall_ns).max().unwrap_or(0);
        let own_bytes = index.and_then(|index| self.progress.trials[index].arm.peak_resident_bytes);
        let deadline = index.map(|_| Duration::from_nanos(slowest_ns) * PATIENCE.0 + PATIENCE.1);
        Order { kind, primed_bytes: baseline.peak_resident_bytes.max(own_bytes).unwrap_or(0), deadline }
    }

    fn timed(&mut self, recipe: &Recipe, index: Option<usize>, stage: &str) -> Result<Option<Run>> {
        self.frontend.show(&format!("{stage}: {}", recipe.setup.name));
        let peak = Peak::after(&self.progress.baseline.arm.warm_up, self.request.objective.goal == Goal::Memory);
        let order = self.order(Kind::Checked, index);
        let run = self.runner.timed(recipe, order, peak)?;
        let trial = index.map_or(&mut self.progress.baseline, |index| &mut self.progress.trials[index]);
        Ok(run.inspect(|run| trial.note_cost(run)))
    }

    /// Runs the baseline once, under the adviser if there is a `sham`. Its failure is an error.
    pub(super) fn run_baseline(&mut self, sham: Option<Scope>, stage: &str) -> Result<Option<Run>> {
        let mut recipe = self.recipe(&Cure::default());
        recipe.launch.advice = sham.map(|scope| Advice { scope, is_sham: true });
        self.timed(&recipe, None, stage)
    }

    /// Runs a cure once. Gives nothing if it failed, or an interrupt came.
    pub(super) fn run_cure(&mut self, index: usize, stage: &str) -> Result<Option<Run>> {
        let ran = self.timed(&self.recipe(&self.progress.trials[index].cure), Some(index), stage);
        self.unless_failed(index, ran)
    }

    /// The program's failure under a cure puts that cure out.
    pub(super) fn unless_failed<T>(&mut self, index: usize, ran: Result<Option<T>>) -> Result<Option<T>> {
        match ran {
            Err(error) if error.is::<CommandFailed>() || error.is::<AdviceRefused>() => {
                let trial = &mut self.progress.trials[index];
                let said = error.to_string().replacen(&format!("arm {}: ", trial.arm.name()), "", 1);
                let lines: Vec<&str> = said.lines().filter(|line| !line.contains("--ignore-failure")).take(3).collect();
                trial.end(Outcome::Failed, lines.join(": "));
                Ok(None)
            }
            ran => ran,
        }
    }

    fn needs_survey(&self, index: usize) -> bool {
        !self.progress.is_surveyed && self.progress.trials[index].cure.has(Aim::MoreHugePages)
    }

    /// One run that tells how densely the program uses each large mapping, and so where huge pages are safe.
    fn survey(&mut self) -> Result<()> {
        self.frontend.show("surveying the mappings");
        let mut recipe = self.recipe(&Cure::default());
        recipe.launch.advice = Some(Advice { scope: Scope::Survey, is_sham: true });
        let is_advice = |trial: &Trial| matches!(trial.cure.huge_pages(), HugePages::Sites | HugePages::All);
        let survey = match self.runner.run(&recipe, Order::of(Kind::Checked)) {
            Ok(None) => return Ok(()),
            Ok(Some(run)) => run.advice.unwrap_or_default().mappings,
            Err(error) => {
                let note = format!("Advice for the program's own mappings was not tried: {error:#}.");
                self.progress.notes.push(note.replace('\n', " "));
                self.progress.trials.retain(|trial| !is_advice(trial));
                Vec::new()
            }
        };
        self.progress.is_surveyed = true;
        let (dense_sites, dense) = sites::choose(&survey, sites::is_dense);
        self.progress.trials.retain(|trial| trial.cure.huge_pages() != HugePages::Sites || !dense.is_empty());
        let (peak_bytes, growth) = (self.progress.diagnosis.peak_resident_bytes, sites::growth_if_all_huge(&survey));
        let is_dangerous = growth > self.host.available_bytes / 2;
        let allowed = self.request.most_growth_percent.map(|percent| peak_bytes as f64 * (1.0 + percent / 100.0));
        let is_too_much = allowed.is_some_and(|allowed| (peak_bytes + growth) as f64 > 1.5 * allowed);
        for Trial { cure, outcome, why, .. } in
            self.progress.trials.iter_mut().filter(|it| it.cure.has(Aim::MoreHugePages))
        {
            let pages = cure.huge_pages();
            (cure.scope, cure.sites) = match pages {
                HugePages::Sites => {
                    (Some(Scope::Only(dense.iter().map(|mapping| mapping.key).collect())), dense_sites.clone())
                }
                HugePages::All => (Some(Scope::All), sites::choose(&survey, |mapping| mapping.touched_bytes > 0).0),
                _ => (None, Vec::new()),
            };
            if (is_dangerous && pages != HugePages::Sites) || (is_too_much && pages == HugePages::All) {
                *outcome = Some(Outcome::NotTried);
                *why =
                    Some(format!("huge pages in its sparse mappings would take about {}", bytes(peak_bytes + growth)));
            }
        }
        Ok(())
    }
}
