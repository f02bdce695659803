//! A runner and a frontend for tests. Runs come from a function, and time passes only by their lengths.

use std::cell::RefCell;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use anyhow::Result;
use faultline_account::machine::Machine;
use faultline_results::{ProbedRun, Run};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use super::{Kind, Order, Program, Runner};
use crate::{Frontend, Recipe};

pub(crate) const MIB: u64 = 1 << 20;

/// A run of `seconds` that peaks at `mib`.
pub(crate) fn run(seconds: f64, mib: u64, faults: u64) -> Run {
    let (wall_ns, peak) = ((seconds * 1e9) as u64, Some(mib * MIB));
    Run {
        wall_ns,
        cpu_ns: Some(wall_ns),
        fault_count: Some(faults),
        peak_resident_bytes: peak,
        marked_bytes: peak,
        output_checksum: Some(0),
        ..Run::default()
    }
}

/// Keeps the remarks.
#[derive(Default)]
pub(crate) struct Listener {
    pub(crate) remarks: RefCell<Vec<String>>,
    pub(crate) interrupt: Arc<AtomicBool>,
}

impl Frontend for Listener {
    fn interrupt(&self) -> Arc<AtomicBool> {
        self.interrupt.clone()
    }

    fn show(&self, _: &str) {}

    fn remark(&self, text: &str) {
        self.remarks.borrow_mut().push(text.to_owned());
    }

    fn pass_on(&self, _: &mut dyn Read) {}

    fn write_file(&self, path: &Path, text: &str) -> Result<()> {
        Ok(std::fs::write(path, text)?)
    }

    fn machine(&self) -> Machine {
        Machine::default()
    }
}

pub(crate) struct Scripted<'a> {
    pub(crate) script: &'a dyn Fn(&Recipe) -> Result<Run>,
    pub(crate) program: &'a dyn Fn(&Recipe) -> Program,
    /// The deviation of the logarithm of each run's time. If there is any, 1 run in 20 also takes up to twice as long.
    pub(crate) noise: f64,
    /// The run, counted from 1, during which the user interrupts, and the flag for that.
    pub(crate) interrupts: Option<(usize, Arc<AtomicBool>)>,
    /// Each arm that was run, and how. A probed run has no kind.
    pub(crate) log: Vec<(String, Option<Kind>)>,
    random: SmallRng,
    elapsed: Duration,
}

impl<'a> Scripted<'a> {
    pub(crate) fn new(script: &'a dyn Fn(&Recipe) -> Result<Run>, noise: f64, seed: u64) -> Self {
        let random = SmallRng::seed_from_u64(seed);
        Self {
            script,
            program: &|_| Program::default(),
            noise,
            interrupts: None,
            log: Vec::new(),
            random,
            elapsed: Duration::ZERO,
        }
    }

    fn next(&mut self, recipe: &Recipe, kind: Option<Kind>) -> Result<Option<Run>> {
        self.log.push((recipe.setup.name.clone(), kind));
        if let Some((_, flag)) = self.interrupts.as_ref().filter(|(at, _)| self.log.len() >= *at) {
            flag.store(true, Relaxed);
            return Ok(None);
        }
        let mut run = (self.script)(recipe)?;
        let normal = (0..12).map(|_| self.random.random::<f64>()).sum::<f64>() - 6.0;
        let stall =
            if self.noise > 0.0 && self.random.random_bool(0.05) { self.random.random_range(1.2..2.0) } else { 1.0 };
        run.wall_ns = (run.wall_ns as f64 * (self.noise * normal).exp() * stall) as u64;
        run.spent_ns = run.wall_ns;
        self.elapsed += Duration::from_nanos(run.wall_ns);
        if !kind.is_some_and(Kind::is_watched) {
            run.peak_resident_bytes = run.marked_bytes;
        }
        Ok(Some(run))
    }
}

impl Runner for Scripted<'_> {
    fn run(&mut self, recipe: &Recipe, order: Order) -> Result<Option<Run>> {
        self.next(recipe, Some(order.kind))
    }

    fn examine(&mut self, recipe: &Recipe, order: Order) -> Result<Option<(Run, Program)>> {
        Ok(self.run(recipe, order)?.map(|run| (run, (self.program)(recipe))))
    }

    fn probed(&mut self, recipe: &Recipe, _: u64) -> Result<Option<ProbedRun>> {
        Ok(self.next(recipe, None)?.map(|run| ProbedRun { wall_ns: run.wall_ns, ..ProbedRun::default() }))
    }

    fn elapsed(&self) -> Duration {
        self.elapsed
    }

    fn runs(&self) -> usize {
        self.log.len()
    }
}
