//! One comparison: the warm-up, the timed rounds, then the probed runs.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use faultline_mapping::Mapper;
use faultline_report::comparison::{
    Arm, Comparison, Conditions, HugePageHost, Run, SimulatedTlb, Stop, checksum_conflict, is_tight, rounds,
};
use faultline_trace::{Reader, open_path, simulate_tlb};
use rand::rngs::StdRng;
use rand::{RngCore, SeedableRng};

use super::host;
use super::plan::{Plan, parse_replay};
use super::prime::prime;
use super::runner::Runner;
use super::status::Status;
use crate::{interrupt, machine};

/// Enough rounds to show what the arms got, where the host rules out a verdict.
const ROUNDS_UNDER_A_BAN: usize = 3;
/// The TLB model sees this many accesses at most: a few seconds' worth.
const SIMULATED_ACCESSES: u64 = 100_000_000;

/// A trace to compare the arms on.
#[derive(Clone, Copy)]
pub(super) struct Trace<'a> {
    pub(super) name: &'a str,
    pub(super) path: &'a Path,
}

struct Session<'a> {
    plan: &'a Plan,
    runner: Runner<'a>,
    status: Status,
    label: String,
    host: HugePageHost,
    start: Instant,
    arms: Vec<Arm>,
}

/// Compares the plan's arms on `trace`, or as commands without one. After an interrupt the result is partial.
pub(super) fn compare(plan: &Plan, trace: Option<Trace>) -> Result<Comparison> {
    let seed = plan.seed.unwrap_or_else(|| StdRng::from_os_rng().next_u32().into());
    let mut session = Session {
        plan,
        runner: Runner::new(trace.map(|trace| trace.path), &plan.stat_options),
        status: Status::new(),
        label: trace.map(|trace| format!("{}: ", trace.name)).unwrap_or_default(),
        host: host::huge_pages(),
        start: Instant::now(),
        arms: plan.arms.iter().cloned().map(Arm::new).collect(),
    };
    session.runner.check_stat_options()?;
    session.warm_up()?;
    let stopped = session.timed_rounds(seed)?;
    let (mut simulated_tlb, mut mishap) = (None, None);
    if !interrupt::requested() && checksum_conflict(&session.arms).is_none() {
        // The verdict stands without its explanation.
        let explained = session.probed_rounds(seed).and_then(|()| session.simulate_tlb(trace));
        match explained {
            Ok(tlb) => simulated_tlb = tlb,
            Err(_) if interrupt::requested() => {}
            Err(error) => mishap = Some(format!("The explanation is incomplete: {error:#}").replace('\n', " ")),
        }
    }
    let trace = trace.map(|trace| trace.name.to_owned());
    let conditions =
        Conditions { trace, seed, stopped, machine: machine::describe(), thp: session.host, simulated_tlb };
    let mut comparison = Comparison::new(session.arms, conditions);
    comparison.notes.extend(mishap);
    Ok(comparison)
}

impl Session<'_> {
    fn warm_up(&mut self) -> Result<()> {
        for arm in &mut self.arms {
            self.status.show(&format!("{}warming up {}", self.label, arm.setup.name));
            arm.warm_up = self.runner.warm_up(&arm.setup, &self.status)?;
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
                let setup = &self.plan.arms[index];
                self.status.show(&format!(
                    "{}round {} of at most {}: {}",
                    self.label,
                    done + 1,
                    self.plan.runs,
                    setup.name
                ));
                let primed_bytes = prime(self.memory_needed());
                // Half a round pairs with nothing.
                let Some(run) = self.runner.timed(setup)? else { return Ok(Stop::Interrupted) };
                round.push((index, Run { position, primed_bytes, ..run }));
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
            is_tight(&times, f64::from(self.plan.precision_ppm) / 1e6).then_some(Stop::Tight)
        }
    }

    fn has_time_for(&self, round: Duration) -> bool {
        self.plan.time_ns.is_none_or(|limit| self.start.elapsed() + round <= Duration::from_nanos(limit))
    }

    fn probed_rounds(&mut self, seed: u64) -> Result<()> {
        for (done, round) in rounds(self.arms.len(), seed).take(self.plan.probed_runs).enumerate() {
            let start = Instant::now();
            for index in round {
                prime(self.memory_needed());
                let arm = &mut self.arms[index];
                self.status.show(&format!("{}probed run {}: {}", self.label, done + 1, arm.setup.name));
                arm.probed.extend(self.runner.probed(&arm.setup).context("a probed run failed")?);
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
        self.status.show(&format!("{}simulating a TLB", self.label));
        let simulate = || -> Result<_> {
            let options = parse_replay(&self.plan.arms[0].arguments)?.spec()?.read;
            let mut reader =
                Reader::open_files(open_path(trace.path)?, &options, &Mapper::default(), interrupt::flag())?;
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
