//! One comparison: the warm-up, the timed rounds, then the probed runs.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use faultline_job::Backend;
use faultline_locality::simulate_tlb;
use faultline_mapping::Mapper;
use faultline_results::statistics::{is_tight, rounds};
use faultline_results::{
    Arm, Comparison, Conditions, HugePageHost, Measure, Run, SimulatedTlb, Stop, checksum_conflict,
};
use faultline_trace::{Reader, open_path};
use rand::rngs::StdRng;
use rand::{RngCore, SeedableRng};

use super::{AdviceRefused, Kind, Order, Peak, Processes, Runner, huge_page_host};
use crate::{Frontend, Plan, Recipe};

/// Enough rounds to show what the arms got, where the host rules out a verdict.
const ROUNDS_UNDER_A_BAN: usize = 3;
/// The TLB model sees this many accesses at most: a few seconds' worth.
const SIMULATED_ACCESSES: u64 = 100_000_000;

/// A trace to compare the arms on.
#[derive(Clone, Copy)]
pub(crate) struct Trace<'a> {
    pub(crate) name: &'a str,
    pub(crate) path: &'a Path,
}

struct Session<'a> {
    plan: &'a Plan,
    runner: &'a mut dyn Runner,
    frontend: &'a dyn Frontend,
    label: String,
    host: HugePageHost,
    start: Duration,
    arms: Vec<Arm>,
}

/// Compares the commands of the first of `plans` that the adviser does not refuse. An interrupt makes it partial.
pub fn compare(plans: &[Plan], frontend: &dyn Frontend) -> Result<Comparison> {
    let (plan, others) = plans.split_first().context("there is nothing to compare")?;
    // One runner serves every plan, since it keeps what came through standard input.
    let mut runner = Processes::new(&plan.arms, None, &plan.objective, &plan.stat_options, frontend)?;
    let mut result = run(plan, None, huge_page_host(), &mut runner, frontend);
    for other in others {
        let Some(refusal) = result.as_ref().err().and_then(|error| error.downcast_ref::<AdviceRefused>()) else {
            break;
        };
        let note = format!("faultline {refusal}. So it compared what needs no advice.");
        frontend.remark(&format!("{refusal}; comparing what needs no advice"));
        result = run(other, None, huge_page_host(), &mut runner, frontend);
        result.iter_mut().for_each(|comparison| comparison.notes.insert(0, note.clone()));
    }
    result
}

/// Compares the plan's replays of `trace`. An interrupt makes it partial.
pub(crate) fn compare_on(trace: Trace, plan: &Plan, frontend: &dyn Frontend) -> Result<Comparison> {
    let mut runner = Processes::new(&plan.arms, Some(trace.path), &plan.objective, &plan.stat_options, frontend)?;
    run(plan, Some(trace), huge_page_host(), &mut runner, frontend)
}

fn run(
    plan: &Plan,
    trace: Option<Trace>,
    host: HugePageHost,
    runner: &mut dyn Runner,
    frontend: &dyn Frontend,
) -> Result<Comparison> {
    let seed = plan.seed.unwrap_or_else(|| StdRng::from_os_rng().next_u32().into());
    let mut session = Session {
        plan,
        start: runner.elapsed(),
        runner,
        frontend,
        label: trace.map(|trace| format!("{}: ", trace.name)).unwrap_or_default(),
        host,
        arms: plan.arms.iter().map(|recipe| Arm::new(recipe.setup.clone())).collect(),
    };
    session.warm_up()?;
    let stopped = session.timed_rounds(seed)?;
    let (mut simulated_tlb, mut mishap) = (None, None);
    if !frontend.is_interrupted() && checksum_conflict(&session.arms).is_none() {
        // The verdict stands without its explanation.
        let explained = session.probed_rounds(seed).and_then(|()| session.simulate_tlb(trace));
        match explained {
            Ok(tlb) => simulated_tlb = tlb,
            Err(_) if frontend.is_interrupted() => {}
            Err(error) => mishap = Some(format!("The explanation is incomplete: {error:#}").replace('\n', " ")),
        }
    }
    let conditions = Conditions {
        trace: trace.map(|trace| trace.name.to_owned()),
        objective: plan.objective.clone(),
        seed,
        stopped,
        machine: frontend.machine(),
        thp: session.host,
        simulated_tlb,
    };
    let mut comparison = Comparison::new(session.arms, conditions, plan.gate.as_ref());
    comparison.notes.extend(backend_note(plan).into_iter().chain(mishap));
    Ok(comparison)
}

/// A warning against reading a THP verdict on the fast backend as one on an emulator.
fn backend_note(plan: &Plan) -> Option<String> {
    let is_fast = |arm: &Recipe| arm.replay.as_ref().is_some_and(|replay| replay.spec.backend == Backend::Fast);
    let note = "The fast backend batches and reorders accesses, which hides much of what a TLB miss costs. To ask \
                whether huge pages would help an emulator, add --backend tlb.";
    (plan.varies_thp() && plan.arms.iter().any(is_fast)).then(|| note.to_owned())
}

impl Session<'_> {
    fn warm_up(&mut self) -> Result<()> {
        for (arm, recipe) in self.arms.iter_mut().zip(&self.plan.arms) {
            self.frontend.show(&format!("{}warming up {}", self.label, arm.name()));
            self.runner.run(recipe, Order::of(Kind::Shown))?.into_iter().for_each(|run| arm.set_warm_up(run));
        }
        Ok(())
    }

    fn timed_rounds(&mut self, seed: u64) -> Result<Stop> {
        let Plan { objective, gate, .. } = self.plan;
        let judges_memory = objective.measure() == Measure::Memory
            || gate.as_ref().is_some_and(|gate| gate.measures.contains(&Measure::Memory));
        let peak = Peak::after(self.arms.iter().flat_map(|arm| &arm.warm_up), judges_memory);
        let order = Order { primed_bytes: self.memory_needed(), ..Order::of(Kind::Timed) };
        let (mut turns, first_round) = (rounds(self.arms.len(), seed), self.runner.elapsed());
        loop {
            let done = self.arms[0].runs.len();
            if let Some(stop) = self.reason_to_stop(done, (self.runner.elapsed() - first_round) / done.max(1) as u32) {
                return Ok(stop);
            }
            let mut round = Vec::new();
            for (position, index) in turns.next().into_iter().flatten().enumerate() {
                let (label, most, recipe) = (&self.label, self.plan.runs, &self.plan.arms[index]);
                self.frontend.show(&format!("{label}round {} of at most {most}: {}", done + 1, recipe.setup.name));
                // Half a round pairs with nothing.
                let Some(run) = self.runner.timed(recipe, order, peak)? else { return Ok(Stop::Interrupted) };
                round.push((index, Run { position, ..run }));
            }
            round.into_iter().for_each(|(index, run)| self.arms[index].push(run));
        }
    }

    /// The most memory that any arm took in its warm-up.
    fn memory_needed(&self) -> u64 {
        self.arms.iter().filter_map(|arm| arm.warm_up.as_ref()?.peak_resident_bytes).max().unwrap_or(0)
    }

    fn reason_to_stop(&self, done: usize, round: Duration) -> Option<Stop> {
        let Plan { objective, gate, .. } = self.plan;
        let banned = self.host.ban().is_some() && self.host.objection(&self.arms).is_some();
        if checksum_conflict(&self.arms).is_some() || (banned && done >= ROUNDS_UNDER_A_BAN) {
            Some(Stop::Futile)
        } else if done >= self.plan.runs {
            Some(Stop::Runs)
        } else if done >= self.plan.fewest_rounds && !self.has_time_for(round) {
            Some(Stop::Time)
        } else {
            let precision = f64::from(self.plan.precision_ppm) / 1e6;
            let costs: Vec<_> = self.arms.iter().map(|arm| objective.costs(objective.measure(), &arm.runs)).collect();
            let gate = gate.as_ref().map(|gate| gate.is_settled(&self.arms, objective, precision));
            gate.unwrap_or_else(|| is_tight(&costs, precision)).then_some(Stop::Tight)
        }
    }

    fn has_time_for(&self, round: Duration) -> bool {
        self.plan.time_ns.is_none_or(|limit| self.runner.elapsed() - self.start + round <= Duration::from_nanos(limit))
    }

    fn probed_rounds(&mut self, seed: u64) -> Result<()> {
        let primed_bytes = self.memory_needed();
        for (done, round) in rounds(self.arms.len(), seed).take(self.plan.probed_runs).enumerate() {
            let start = self.runner.elapsed();
            for index in round {
                let (arm, recipe) = (&mut self.arms[index], &self.plan.arms[index]);
                self.frontend.show(&format!("{}probed run {}: {}", self.label, done + 1, arm.name()));
                arm.probed.extend(self.runner.probed(recipe, primed_bytes).context("a probed run failed")?);
            }
            if !self.has_time_for(self.runner.elapsed() - start) {
                break;
            }
        }
        Ok(())
    }

    /// What a model TLB makes of the trace, where THP varies and the probed runs found no counters.
    fn simulate_tlb(&self, trace: Option<Trace>) -> Result<Option<SimulatedTlb>> {
        let mut probed = self.arms.iter().flat_map(|arm| &arm.probed).peekable();
        let uncounted = probed.peek().is_some() && probed.all(|run| run.measurement.counters.dtlb_misses.is_none());
        let Some(trace) = trace.filter(|_| uncounted && self.plan.varies_thp()) else { return Ok(None) };
        self.frontend.show(&format!("{}simulating a TLB", self.label));
        let simulate = || -> Result<_> {
            let options = self.plan.arms[0].replay.clone().unwrap_or_default().spec.read;
            let mut reader =
                Reader::open_files(open_path(trace.path)?, &options, &Mapper::default(), self.frontend.interrupt())?;
            Ok(simulate_tlb(&mut reader, SIMULATED_ACCESSES)?)
        };
        let tlb = simulate().context("cannot simulate a TLB")?;
        Ok(Some(SimulatedTlb {
            accesses: tlb.lookups,
            whole_trace: tlb.whole_trace,
            entries: tlb.entries,
            misses_4k: tlb.misses_4k,
            misses_2m: tlb.misses_2m,
        }))
    }
}

#[cfg(test)]
mod tests;
