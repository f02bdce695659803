//! Runs a job: its repeats one after another, and in each its virtual CPUs side by side.

use std::sync::Mutex;

use faultline_memory::Memory;
use faultline_replay::{Backend, Lockstep};

use crate::cpu::{Done, Run};
use crate::outcome::Outcome;
use crate::resources::Supply;
use crate::spec::refuse_if;
use crate::spending::Spending;
use crate::{Files, Handle, JobError, Resources, Spec, assemble};

/// A replay that is ready to run.
pub struct Job {
    spec: Spec,
    files: Files,
    resources: Resources,
    handle: Handle,
}

impl Job {
    /// Checks the options, and reads nothing yet.
    pub fn new(spec: Spec, files: Files, resources: Resources) -> Result<Self, JobError> {
        spec.check_with(&files)?;
        Ok(Self { handle: Handle::new(files.traces.len()), spec, files, resources })
    }

    /// The way to watch, measure and stop the job from other threads.
    pub fn handle(&self) -> Handle {
        self.handle.clone()
    }

    /// Runs the job. The first trace is replayed on this thread.
    pub fn run(self) -> Result<Outcome, JobError> {
        self.run_repeats(None)
    }

    /// Refuses a job that [`Job::run_in`] could not run. `exists` says whether the memory is there already.
    pub fn check_for_kept_memory(&self, exists: bool) -> Result<(), JobError> {
        let Self { spec, files, .. } = self;
        refuse_if(files.traces.len() > 1, "--memory takes one trace, since each has a memory of its own")?;
        refuse_if(spec.repeats() > 1, "--memory cannot go with --repeat, whose jobs each start afresh")?;
        refuse_if(spec.backend == Backend::Noop, "--backend noop keeps no memory to continue in")?;
        refuse_if(exists && files.restore.is_some(), "--restore needs a new --memory; drop the old one first")
    }

    /// Runs the job in a memory that outlives it. If there is none yet, one is made with this job's options, and
    /// keeps them. After a failure it holds what the accesses before the failure wrote.
    pub fn run_in(self, memory: &mut Option<Memory>) -> Result<Outcome, JobError> {
        self.check_for_kept_memory(memory.is_some())?;
        self.run_repeats(Some(memory))
    }

    fn run_repeats(self, mut kept: Option<&mut Option<Memory>>) -> Result<Outcome, JobError> {
        self.handle.mark_started();
        let supply = Supply::new(&self.resources, &self.spec, self.files.traces.len());
        let mut walls = Vec::new();
        let result = loop {
            let last = walls.len() + 1 == self.spec.repeats() as usize;
            match self.run_once(&supply, last, kept.as_deref_mut()) {
                Ok(outcome) if !last && (!outcome.partial || outcome.cut_off) => walls.push(outcome.wall_ns),
                ended => break ended,
            }
        };
        self.handle.mark_ended();
        let mut outcome = result?;
        if self.spec.repeat.is_some() {
            walls.push(outcome.wall_ns);
            outcome.repeat_wall_ns = walls;
        }
        outcome.peak_resident_bytes =
            self.resources.caches.is_none().then(faultline_process::tasks::own_peak_resident_bytes).flatten();
        Ok(outcome)
    }

    fn run_once(
        &self,
        supply: &Supply<'_>,
        last: bool,
        kept: Option<&mut Option<Memory>>,
    ) -> Result<Outcome, JobError> {
        let Self { spec, files, handle, .. } = self;
        let trace_cached_share = assemble::cached_share(files);
        let spending = Spending::new(last.then(|| handle.profiler().observer()));
        let run = &Run { spec, files, handle, supply, observer: spending.clone(), last, snapshot: Mutex::default() };
        let lockstep = Lockstep::new(files.traces.len(), spec.max_drift_ns);
        let cpus: Result<Vec<Done>, JobError> = std::thread::scope(|scope| {
            let start = |index| {
                let seat = lockstep.seat(index);
                let thread = std::thread::Builder::new().name(format!("cpu {index}"));
                let started = thread.spawn_scoped(scope, move || run.cpu(index, seat, None));
                started.map_err(faultline_host::thread::refused).inspect_err(|_| handle.cancel())
            };
            let others: Vec<_> = (1..files.traces.len()).map(start).collect();
            let first = run.cpu(0, lockstep.seat(0), kept);
            let others = others.into_iter().map(|thread| {
                thread.map_err(JobError::Start)?.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            });
            std::iter::once(first).chain(others).collect()
        });
        let largest_drift_ns = (files.traces.len() > 1).then(|| lockstep.largest_drift_ns());
        Ok(Outcome { trace_cached_share, largest_drift_ns, ..assemble::gather(spec, files, &cpus?, spending.total()) })
    }
}
