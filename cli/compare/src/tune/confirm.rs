//! Putting the favourite to the test: a watched run, then fresh rounds against the baseline.
//!
//! The number of rounds is fixed before they begin. A search may look at fresh runs several times, for another
//! favourite or after more rounds. Its `n`th look gets `2 / (n (n + 1))` of 2.5%, so all together confirm a cure that
//! gains nothing at most 1 time in 20, however many cures are tried and however often the search is resumed.

use anyhow::Result;
use faultline_results::statistics::{FEWEST_ROUNDS, rounds};
use faultline_results::tuning::Outcome;
use faultline_results::{Arm, Goal, Measure, Ratio, Stop};
use rand::Rng;

use super::search::Search;
use super::standings::{FRESH_ROUNDS, RULED_OUT, Standings};
use super::trial::Fresh;
use crate::engine::Kind;

const MOST_ROUNDS: usize = 200;

impl Search<'_> {
    /// Takes the test of trial `index` a step further, by `until_ns` if it can. Gives whether there was time for that.
    pub(super) fn put_to_test(&mut self, index: usize, standings: &Standings, until_ns: u64) -> Result<bool> {
        let (own_ns, trial) = (self.cost_ns(Some(index)), &self.progress.trials[index]);
        let round_ns = self.cost_ns(None) + own_ns;
        if trial.arm.warm_up.is_none() {
            let has_time = own_ns + round_ns * FRESH_ROUNDS.0 as u64 <= self.left_ns(self.time_ns);
            return if has_time { self.watch(index).map(|()| true) } else { Ok(false) };
        }
        let is_own = |fresh: &&Fresh| !fresh.is_spent && fresh.cured.name() == trial.arm.name();
        let done = self.progress.pending.as_ref().filter(is_own).map(|fresh| fresh.cured.runs.len());
        let within = |until_ns| done.unwrap_or(0) + (self.left_ns(until_ns) / round_ns) as usize;
        let wanted = standings.rounds_needed(index).max(2 * done.unwrap_or(0)).max(FEWEST_ROUNDS.min(within(until_ns)));
        let planned = wanted.min(within(self.time_ns)).min(MOST_ROUNDS);
        if planned < FRESH_ROUNDS.0 || Some(planned) <= done {
            return Ok(false);
        }
        let afresh = |arm: &Arm| {
            let mut fresh = Arm::new(arm.setup.clone());
            arm.warm_up.iter().for_each(|run| fresh.set_warm_up(run.clone()));
            fresh
        };
        let new =
            Fresh { baseline: afresh(&self.progress.baseline.arm), cured: afresh(&trial.arm), ..Fresh::default() };
        if done.is_none() {
            self.spend_pending();
        }
        let mut fresh = self.progress.pending.take().filter(|_| done.is_some()).unwrap_or(new);
        self.progress.looks += 1;
        self.progress.trials[index].was_tested = true;
        let stop = self.run_fresh(index, &mut fresh, planned, standings)?;
        self.judge(&mut fresh, stop);
        self.conclude(index, fresh, standings);
        Ok(true)
    }

    /// The one run of a cure in which its memory is read.
    fn watch(&mut self, index: usize) -> Result<()> {
        let (recipe, order) = (self.recipe(&self.progress.trials[index].cure), self.order(Kind::Watched, Some(index)));
        self.frontend.show(&format!("checking: {}", recipe.setup.name));
        let examined = self.runner.examine(&recipe, order);
        let Some((run, seen)) = self.unless_failed(index, examined)? else { return Ok(()) };
        let flaw =
            self.progress.trials[index].cure.preloads().and_then(|name| self.progress.flaw_of_preload(name, &seen));
        let trial = &mut self.progress.trials[index];
        trial.arm.set_warm_up(run);
        flaw.into_iter().for_each(|(outcome, why)| trial.end(outcome, why));
        Ok(())
    }

    /// Where the cure needs the adviser, the baseline pays for a sham.
    fn run_fresh(&mut self, index: usize, fresh: &mut Fresh, planned: usize, standings: &Standings) -> Result<Stop> {
        let (sham, mut turns) = (self.progress.trials[index].cure.scope.clone(), rounds(2, self.random.random()));
        for done in fresh.cured.runs.len()..planned {
            self.judge(fresh, Stop::Tight);
            if done >= FEWEST_ROUNDS && (is_confirmed(fresh, standings) || is_refuted(fresh, standings)) {
                return Ok(Stop::Tight);
            }
            // Only a stop that does not depend on the result may use the interval for one look.
            if self.left_ns(self.time_ns) < (self.cost_ns(None) + self.cost_ns(Some(index))) / 2 {
                return Ok(Stop::Time);
            }
            let (stage, mut runs) = (format!("confirming, round {} of {planned}", done + 1), [None, None]);
            for side in turns.next().into_iter().flatten() {
                runs[side] =
                    if side == 0 { self.run_baseline(sham.clone(), &stage)? } else { self.run_cure(index, &stage)? };
            }
            let [Some(plain), Some(cured)] = runs else { return Ok(Stop::Interrupted) };
            fresh.baseline.push(plain);
            fresh.cured.push(cured);
        }
        Ok(Stop::Runs)
    }

    fn judge(&self, fresh: &mut Fresh, stop: Stop) {
        let (objective, looks) = (&self.request.objective, self.progress.looks);
        let by = |measure: Measure| {
            let [plain, cured] = [&fresh.baseline, &fresh.cured].map(|arm| objective.costs(measure, &arm.runs));
            Ratio::among(&plain, &cured, looks * (looks + 1) / 2, stop)
        };
        (fresh.gain, fresh.pace) =
            (by(objective.measure()), by(objective.speed()).filter(|_| objective.goal == Goal::Memory));
    }

    fn conclude(&mut self, index: usize, fresh: Fresh, standings: &Standings) {
        let (is_confirmed, is_last) =
            (is_confirmed(&fresh, standings), is_refuted(&fresh, standings) || fresh.cured.runs.len() >= MOST_ROUNDS);
        let falls_short =
            fresh.gain.is_some_and(|gain| gain.interval.is_some() && gain.ratio.ln() < standings.least_gain)
                || fresh.pace.is_some_and(|pace| pace.interval.is_some() && pace.ratio.ln() < standings.least_pace.0);
        self.progress.pending = Some(fresh);
        self.progress.check(self.request.most_growth_percent.map(|percent| percent / 100.0));
        if !self.progress.trials[index].is_live() {
            return;
        }
        if is_confirmed {
            self.progress.best().into_iter().for_each(|former| self.progress.trials[former].outcome = None);
            self.progress.trials[index].outcome = Some(Outcome::Confirmed);
            self.progress.confirmed = self.progress.pending.take();
        } else if is_last || falls_short {
            self.progress.trials[index].outcome = is_last.then_some(Outcome::Unconfirmed);
            self.spend_pending();
        }
    }

    /// Adds the fresh runs that confirmed nothing to the search's, where they help to rule a gain out.
    fn spend_pending(&mut self) {
        let Some(fresh) = self.progress.pending.as_mut().filter(|fresh| !fresh.is_spent) else { return };
        fresh.is_spent = true;
        let Fresh { baseline, cured, .. } = fresh.clone();
        let place = self.progress.place_of(cured.name());
        for (control, run) in baseline.runs.into_iter().zip(cured.runs) {
            self.progress.keep(control, place.map(|index| (index, run)));
        }
    }
}

fn is_confirmed(fresh: &Fresh, standings: &Standings) -> bool {
    let (least, least_end) = standings.least_pace;
    fresh.gain.is_some_and(|gain| gain.is_above_one() && gain.ratio.ln() >= standings.least_gain)
        && fresh
            .pace
            .is_none_or(|pace| pace.ratio.ln() >= least && pace.interval.is_some_and(|[low, _]| low.ln() >= least_end))
}

/// Whether the runs show that it gains too little, or costs too much.
fn is_refuted(fresh: &Fresh, standings: &Standings) -> bool {
    let high =
        |ratio: Option<Ratio>| ratio.and_then(|ratio| ratio.interval).map_or(f64::INFINITY, |[_, high]| high.ln());
    high(fresh.gain) <= RULED_OUT.0.ln().max(standings.least_gain) || high(fresh.pace) < standings.least_pace.0
}
