//! From the end of a search to its answer. Nothing is claimed of a cure that did not run.

use faultline_account::text::{counted, duration, shell_line};
use faultline_results::text::percent;
use faultline_results::tuning::{Candidate, Finding, Outcome, Tuning};
use faultline_results::{Arm, Flag, Goal, Measure, Ratio};

use super::diagnosis::most_gain;
use super::search::Search;
use super::standings::{RULED_OUT, Standings};
use super::trial::Trial;

impl Search<'_> {
    pub(super) fn result(&mut self, seed: u64) -> Tuning {
        let standings = self.standings();
        let progress = &self.progress;
        let mut candidates: Vec<Candidate> =
            (0..progress.trials.len()).map(|index| self.searched(index, &standings)).collect();
        let confirmed = progress.best().zip(progress.confirmed.as_ref());
        let best = confirmed.map(|(index, fresh)| {
            self.candidate(&progress.trials[index], &fresh.cured, fresh.gain, fresh.pace, Outcome::Confirmed)
        });
        let (finding, reason, ruled_out) = match &best {
            Some(best) => (Finding::Cure, self.praise(best), None),
            None => match self.doubt(&standings) {
                Some(doubt) => (Finding::Inconclusive, format!("Inconclusive: {doubt}."), None),
                None => {
                    (Finding::NothingHelps, self.nothing_helps(&standings), self.ruled_out(&standings).map(f64::exp))
                }
            },
        };
        candidates.sort_by(|one, other| other.ratio.unwrap_or(0.0).total_cmp(&one.ratio.unwrap_or(0.0)));
        let baseline = confirmed.map_or(&progress.baseline.arm, |(_, fresh)| &fresh.baseline);
        let fresh = confirmed.map(|(_, fresh)| fresh).or(progress.pending.as_ref());
        Tuning {
            finding,
            reason,
            best,
            ruled_out,
            baseline: self.candidate(
                &progress.baseline,
                baseline,
                Some(Ratio { ratio: 1.0, interval: None }),
                None,
                Outcome::Baseline,
            ),
            candidates,
            diagnosis: progress.diagnosis.clone(),
            notes: [progress.notes.clone(), self.doubts()].concat(),
            confirmation: fresh.into_iter().flat_map(|fresh| [fresh.baseline.clone(), fresh.cured.clone()]).collect(),
            resume: None,
            command: self.request.command.setup.arguments.clone(),
            command_line: shell_line(&self.request.command.words),
            objective: self.request.objective.clone(),
            partial: self.frontend.is_interrupted(),
            runs: progress.earlier_runs + self.runner.runs(),
            elapsed_ns: progress.earlier_ns + self.runner.elapsed().as_nanos() as u64,
            needed_ns: self.needed_ns(),
            seed,
            machine: self.frontend.machine(),
            thp: self.host.thp.clone(),
        }
    }

    /// Whether more time could change the answer `finding`.
    pub(super) fn has_more_to_do(&mut self, finding: Finding) -> bool {
        let standings = self.standings();
        let has_other_favourite = standings.leaders.first().is_some_and(|&leader| Some(leader) != self.progress.best());
        match finding {
            Finding::Cure => self.untried() > 0,
            Finding::NothingHelps => false,
            Finding::Inconclusive => has_other_favourite || !standings.contenders(&self.progress).is_empty(),
        }
    }

    fn untried(&self) -> usize {
        self.progress.trials.iter().filter(|trial| trial.is_untried()).count()
    }

    fn praise(&self, best: &Candidate) -> String {
        let objective = &self.request.objective;
        let (measure, speed) = (objective.measure(), objective.speed());
        let gain = Ratio { ratio: best.ratio.unwrap_or(1.0), interval: best.interval };
        let subject = if measure == Measure::Metric {
            "metric"
        } else if measure == Measure::Memory {
            "peak memory"
        } else {
            "program"
        };
        let pace =
            best.pace.map(|pace| format!(" The program is then {}.", speed.with_interval(pace))).unwrap_or_default();
        format!("The {subject} is {} when {}.{pace}", measure.with_interval(gain), best.name)
    }

    /// The highest upper bound among the cures that took effect and passed their checks.
    fn ruled_out(&self, standings: &Standings) -> Option<f64> {
        let counts = |trial: &Trial| trial.is_live() || trial.outcome == Some(Outcome::Unconfirmed);
        let gains = self.progress.trials.iter().zip(&standings.gains.each).filter(|(trial, _)| counts(trial));
        gains.map(|(_, gain)| gain.map_or(f64::INFINITY, |gain| gain.high).max(standings.least_gain)).reduce(f64::max)
    }

    /// What stands in the way of saying that nothing helps.
    fn doubt(&self, standings: &Standings) -> Option<String> {
        let (measure, all, untried) = (self.request.objective.measure(), self.progress.trials.len(), self.untried());
        let ended = if self.frontend.is_interrupted() { "it was interrupted" } else { "the time ran out" };
        let needs = format!("A search of them all takes about {}", duration(self.needed_ns()));
        let room = self.ruled_out(standings).filter(|&room| room > RULED_OUT.1.ln().max(standings.least_gain));
        let fixed_time = self.fixed_time().filter(|_| self.request.objective.goal == Goal::Time);
        if let Some((&leader, gain)) =
            standings.leaders.first().and_then(|leader| Some((leader, standings.gains.each[*leader]?)))
        {
            let (name, gain) = (self.progress.trials[leader].arm.name(), measure.gain(gain.centre.exp()));
            let rest = if untried > 0 { format!(", with {untried} of {all} cures untried") } else { String::new() };
            Some(format!("it seems {gain} when {name}, but {ended} before fresh runs confirmed that{rest}"))
        } else if fixed_time.is_some() {
            fixed_time
        } else if all > 0 && untried == all && !self.frontend.is_interrupted() {
            Some(format!("the time is too short to try any of the {}. {needs}", counted(all as u64, "cure")))
        } else if untried > 0 {
            Some(format!("{ended} with {} of {} tried. {needs}", all - untried, counted(all as u64, "cure")))
        } else {
            room.map(|room| match room.is_finite() {
                true => format!(
                    "every cure was tried and none was seen to gain, but the runs leave room for one that is {}",
                    measure.gain(room.exp())
                ),
                false => format!("every cure was tried, but {ended} before there were runs enough to judge them"),
            })
        }
    }

    fn nothing_helps(&self, standings: &Standings) -> String {
        let tried = self.progress.trials.iter().filter(|trial| trial.outcome != Some(Outcome::NotTried)).count();
        let result = match (self.ruled_out(standings), self.request.objective.goal) {
            (Some(room), Goal::Time) => format!("no cure gains more than {}", percent(room.exp_m1())),
            (Some(room), Goal::Memory) => format!(
                "no cure saves more than {} of the peak for at most {}% more time",
                percent(-(-room).exp_m1()),
                self.request.most_slowdown_percent
            ),
            (None, _) if tried == 0 => return "Nothing helps: no cure fits this program.".to_owned(),
            (None, _) => "no cure took effect and passed its checks".to_owned(),
        };
        format!("Nothing helps: {result}. Every one that fits was tried, {tried} in all.")
    }

    fn searched(&self, index: usize, standings: &Standings) -> Candidate {
        let (trial, gain) = (&self.progress.trials[index], standings.gains.each[index]);
        let outcome = trial.outcome.unwrap_or(match gain {
            None => Outcome::NotTried,
            Some(_) if trial.was_tested => Outcome::Unconfirmed,
            Some(_) if standings.leaders.iter().skip(1).any(|&tied| tied == index) => Outcome::Tied,
            Some(_) if standings.leaders.contains(&index) || standings.has_room(&self.progress, index) => {
                Outcome::Finalist
            }
            Some(_) => Outcome::Dropped,
        });
        self.candidate(
            trial,
            &trial.arm,
            gain.map(|gain| gain.ratio()),
            standings.pace(index).map(|pace| pace.ratio()),
            outcome,
        )
    }

    fn candidate(
        &self,
        trial: &Trial,
        arm: &Arm,
        gain: Option<Ratio>,
        pace: Option<Ratio>,
        outcome: Outcome,
    ) -> Candidate {
        let is_time = self.request.objective.measure() == Measure::Wall && outcome != Outcome::Baseline;
        Candidate {
            name: trial.cure.name(),
            environment: trial.cure.launch(&self.host.variables).environment,
            advise: trial.cure.sites.clone(),
            huge_pages: trial.cure.huge_pages(),
            caveats: trial.cure.settings.iter().filter_map(|setting| setting.caveat.clone()).collect(),
            ratio: gain.map(|gain| gain.ratio),
            interval: gain.and_then(|gain| gain.interval),
            most_gain: most_gain(&self.progress.diagnosis, &trial.cure).filter(|_| is_time),
            pace,
            metric: arm.metric,
            peak_resident_bytes: arm.peak_resident_bytes,
            huge_bytes: arm.huge_bytes,
            padding_bytes: arm.padding_bytes,
            fault_count: arm.fault_count,
            compaction_stalls: arm.total_of(|run| run.host_compaction_stalls),
            median_ns: arm.median_ns,
            runs_ns: arm.runs_ns.clone(),
            outcome,
            why: trial.why.clone(),
        }
    }

    /// What a reader should know before trusting the result.
    fn doubts(&self) -> Vec<String> {
        let (progress, mut notes) = (&self.progress, Vec::new());
        if let (Some(_), untried @ 1..) = (progress.best(), self.untried()) {
            notes.push(format!(
                "{untried} of the {} cures were not tried, and one of those may be better.",
                progress.trials.len()
            ));
        }
        if progress.steady(|run| run.output_checksum).is_none() {
            notes.push("The output varies from run to run, so no cure's output could be checked.".to_owned());
        }
        notes.extend(
            self.fixed_time()
                .filter(|_| self.request.objective.goal == Goal::Memory)
                .map(|doubt| format!("The cost in speed may be hidden: {doubt}.")),
        );
        if let Some(advice) = progress.confirmed.as_ref().and_then(|fresh| fresh.cured.runs.last()?.advice.as_ref()) {
            let cost = advice.cost();
            notes.push(format!(
                "To give the advice, faultline {cost} a run. In the fresh runs the baseline paid the same."
            ));
            notes.extend(advice.caveats());
        }
        let arms = || progress.trials.iter().chain([&progress.baseline]).map(|trial| &trial.arm);
        let (busy, timed): (usize, usize) =
            (arms().map(|arm| arm.flagged(Flag::Busy)).sum(), arms().map(|arm| arm.runs.len()).sum());
        notes.extend((busy * 10 > timed).then(|| format!("{busy} of the search's {timed} runs met a busy machine.")));
        notes
    }
}
