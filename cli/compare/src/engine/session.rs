//! One comparison: the warm-up, the timed rounds, then the probed runs.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use faultline_job::Backend;
use faultline_locality::simulate_tlb;
use faultline_mapping::Mapper;
use faultline_results::statistics::{is_tight, rounds};
use faultline_results::{Arm, Comparison, Conditions, HugePageHost, Run, SimulatedTlb, Stop, checksum_conflict};
use faultline_trace::{Reader, open_path};
use rand::rngs::StdRng;
use rand::{RngCore, SeedableRng};

use super::command::AdviceRefused;
use super::host;
use super::runner::Runner;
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

struct Session<'a, 'r> {
    plan: &'a Plan,
    runner: &'r mut Runner<'a>,
    frontend: &'a dyn Frontend,
    label: String,
    host: HugePageHost,
    start: Instant,
    arms: Vec<Arm>,
}

/// Compares the commands of the first of `plans` that the adviser does not refuse. An interrupt makes it partial.
pub fn compare(plans: &[Plan], frontend: &dyn Frontend) -> Result<Comparison> {
    let (plan, others) = plans.split_first().context("there is nothing to compare")?;
    // One runner serves every plan, since it keeps what came through standard input.
    let mut runner = Runner::new(frontend, None, &plan.stat_options)?;
    let mut result = run(plan, None, &mut runner, frontend);
    for other in others {
        let Some(refusal) = result.as_ref().err().and_then(|error| error.downcast_ref::<AdviceRefused>()) else {
            break;
        };
        let note = format!("faultline {refusal}. So it compared what needs no advice.");
        frontend.remark(&format!("{refusal}; comparing what needs no advice"));
        result = run(other, None, &mut runner, frontend);
        result.iter_mut().for_each(|comparison| comparison.notes.insert(0, note.clone()));
    }
    result
}

/// Compares the plan's replays of `trace`. An interrupt makes it partial.
pub(crate) fn compare_on(trace: Trace, plan: &Plan, frontend: &dyn Frontend) -> Result<Comparison> {
    run(plan, Some(trace), &mut Runner::new(frontend, Some(trace.path), &plan.stat_options)?, frontend)
}

fn run<'a>(
    plan: &'a Plan,
    trace: Option<Trace>,
    runner: &mut Runner<'a>,
    frontend: &'a dyn Frontend,
) -> Result<Comparison> {
    let seed = plan.seed.unwrap_or_else(|| StdRng::from_os_rng().next_u32().into());
    let mut session = Session {
        plan,
        runner,
        frontend,
        label: trace.map(|trace| format!("{}: ", trace.name)).unwrap_or_default(),
        host: host::huge_page_host(),
        start: Instant::now(),
        arms: plan.arms.iter().map(|recipe| Arm::new(recipe.setup.clone())).collect(),
    };
    session.runner.check_stat_options()?;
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
    let trace = trace.map(|trace| trace.name.to_owned());
    let conditions = Conditions { trace, seed, stopped, machine: frontend.machine(), thp: session.host, simulated_tlb };
    let mut comparison = Comparison::new(session.arms, conditions);
    comparison.notes.extend(backend_note(plan).into_iter().chain(mishap));
    comparison.gate = plan.gate.iter().flat_map(|gate| gate.check(&comparison.arms, stopped)).collect();
    Ok(comparison)
}

/// A warning against reading a THP verdict on the fast backend as one on an emulator.
fn backend_note(plan: &Plan) -> Option<String> {
    let is_fast = |arm: &Recipe| arm.replay.as_ref().is_some_and(|replay| replay.spec.backend == Backend::Fast);
    let note = "The fast backend batches and reorders accesses, which hides much of what a TLB miss costs. To ask \
                whether huge pages would help an emulator, add --backend tlb.";
    (plan.varies_thp() && plan.arms.iter().any(is_fast)).then(|| note.to_owned())
}

impl Session<'_, '_> {
    fn warm_up(&mut self) -> Result<()> {
        for (arm, recipe) in self.arms.iter_mut().zip(&self.plan.arms) {
            self.frontend.show(&format!("{}warming up {}", self.label, arm.setup.name));
            arm.warm_up = self.runner.warm_up(recipe)?;
        }
        Ok(())
    }

    fn timed_rounds(&mut self, seed: u64) -> Result<Stop> {
        let mut order = rounds(self.arms.len(), seed);
        let first_round = Instant::now();
        loop {
            let done = self.arms[0].runs.len();
            if let Some(stop) = self.reason_to_stop(done, first_round.elapsed() / done.max(1) as u32) {
                return Ok(stop);
            }
            let mut round = Vec::new();
            for (position, index) in order.next().into_iter().flatten().enumerate() {
                let recipe = &self.plan.arms[index];
                self.frontend.show(&format!(
                    "{}round {} of at most {}: {}",
                    self.label,
                    done + 1,
                    self.plan.runs,
                    recipe.setup.name
                ));
                // Half a round pairs with nothing.
                let Some(run) = self.runner.timed(recipe, self.memory_needed())? else { return Ok(Stop::Interrupted) };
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
        let times: Vec<&[u64]> = self.arms.iter().map(|arm| arm.runs_ns.as_slice()).collect();
        let banned = self.host.ban().is_some() && self.host.objection(&self.arms).is_some();
        if checksum_conflict(&self.arms).is_some() || (banned && done >= ROUNDS_UNDER_A_BAN) {
            Some(Stop::Futile)
        } else if done >= self.plan.runs {
            Some(Stop::Runs)
        } else if done >= self.plan.fewest_rounds && !self.has_time_for(round) {
            Some(Stop::Time)
        } else {
            let precision = f64::from(self.plan.precision_ppm) / 1e6;
            let gate = self.plan.gate.as_ref().map(|gate| gate.is_settled(&self.arms, precision));
            gate.unwrap_or_else(|| is_tight(&times, precision)).then_some(Stop::Tight)
        }
    }

    fn has_time_for(&self, round: Duration) -> bool {
        self.plan.time_ns.is_none_or(|limit| self.start.elapsed() + round <= Duration::from_nanos(limit))
    }

    fn probed_rounds(&mut self, seed: u64) -> Result<()> {
        for (done, round) in rounds(self.arms.len(), seed).take(self.plan.probed_runs).enumerate() {
            let start = Instant::now();
            for index in round {
                let memory_bytes = self.memory_needed();
                let arm = &mut self.arms[index];
                self.frontend.show(&format!("{}probed run {}: {}", self.label, done + 1, arm.setup.name));
                arm.probed
                    .extend(self.runner.probed(&self.plan.arms[index], memory_bytes).context("a probed run failed")?);
            }
            if !self.has_time_for(start.elapsed()) {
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
