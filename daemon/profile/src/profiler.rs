//! The handle on something that can be measured, and the guard that keeps it measured.

use std::process::Command;
use std::sync::{Arc, Mutex};

use faultline_mapping::observe::Observer;
use faultline_report::account::{EventFilter, Measurement};

use crate::job::Team;
use crate::process::Process;
use crate::stacks::Feed;
use crate::tools::{Meter, Tools};
use crate::{HeldCommand, ProfileError, Settings, Subscription, ledger, lock};

/// Something that can be measured: the threads of a job, a command or a process. Clones stand for the same thing.
#[derive(Clone)]
pub struct Profiler(Arc<Shared>);

struct Shared {
    target: Target,
    /// The meter, and how many attachments hold it.
    attached: Mutex<Option<(Arc<dyn Meter>, usize)>>,
}

enum Target {
    Job(Arc<Team>),
    Process(Arc<Process>),
}

impl Default for Profiler {
    fn default() -> Self {
        Self::new()
    }
}

impl Profiler {
    /// A profiler for the threads that enter its [`Profiler::observer`].
    pub fn new() -> Self {
        Self::of(Target::Job(Arc::default()))
    }

    /// A profiler for a running process, with its threads and its children, present and future.
    pub fn for_pid(pid: u32) -> Result<Self, ProfileError> {
        Process::running(pid).map(Self::of_process)
    }

    /// Forks `command` and holds it before its exec. Attach, then release it.
    pub fn for_command(command: Command) -> Result<(Self, HeldCommand), ProfileError> {
        HeldCommand::fork(command)
    }

    /// What a job's threads enter. That of a command or process measures nothing.
    pub fn observer(&self) -> Arc<dyn Observer> {
        match &self.0.target {
            Target::Job(team) => team.clone(),
            Target::Process(_) => Arc::new(Team::default()),
        }
    }

    /// Measures until the result, and every other attachment of this profiler, has been dropped.
    ///
    /// The first attachment decides the settings and when the account begins. In a new process it takes a tenth of a
    /// second or so to load the probes and calibrate them, so attach before starting a clock.
    pub fn attach(&self, settings: &Settings) -> Result<Attachment, ProfileError> {
        let mut attached = lock(&self.0.attached);
        let (meter, users) = match &mut *attached {
            Some(attached) => {
                attached.0.tools().satisfies(settings.probes)?;
                attached
            }
            vacant => vacant.insert((self.start_meter(settings)?, 0)),
        };
        *users += 1;
        Ok(Attachment { profiler: self.clone(), meter: meter.clone() })
    }

    /// The measurement so far, if something is attached. See [`Attachment::snapshot`].
    pub fn snapshot(&self) -> Option<Measurement> {
        self.meter().map(|meter| ledger::measure(&*meter))
    }

    /// Whether the process has exited, or every thread that entered the job has left.
    pub fn has_ended(&self) -> bool {
        match &self.0.target {
            Target::Job(team) => team.has_ended(),
            Target::Process(process) => process.has_ended(),
        }
    }

    pub(crate) fn of_process(process: Process) -> Self {
        Self::of(Target::Process(Arc::new(process)))
    }

    pub(crate) fn command_starts(&self) {
        // The lock keeps an attach from seeing the command as held when it no longer is.
        let attached = lock(&self.0.attached);
        if let Target::Process(process) = &self.0.target {
            process.mark_released();
        }
        attached.iter().for_each(|(meter, _)| meter.command_starts());
    }

    pub(crate) fn command_ended(&self) {
        self.meter().iter().for_each(|meter| meter.stop());
    }

    fn of(target: Target) -> Self {
        Self(Arc::new(Shared { target, attached: Mutex::default() }))
    }

    fn meter(&self) -> Option<Arc<dyn Meter>> {
        lock(&self.0.attached).as_ref().map(|(meter, _)| meter.clone())
    }

    fn start_meter(&self, settings: &Settings) -> Result<Arc<dyn Meter>, ProfileError> {
        match &self.0.target {
            Target::Job(team) => Ok(team.attach(Tools::for_job(settings)?)),
            Target::Process(process) => process.attach(settings),
        }
    }
}

/// Keeps a [`Profiler`] measuring. A clone is one more attachment.
pub struct Attachment {
    profiler: Profiler,
    meter: Arc<dyn Meter>,
}

impl Attachment {
    /// The measurement so far; once the run has ended, the final one.
    ///
    /// It resolves the symbols of new samples, which can take tens of milliseconds. Do not call it on a thread that
    /// is being measured.
    pub fn snapshot(&self) -> Measurement {
        ledger::measure(&*self.meter)
    }

    /// Follows single events. It needs the eBPF probes.
    pub fn subscribe(&self, filter: &EventFilter) -> Result<Subscription, ProfileError> {
        Subscription::open(self.clone(), filter)
    }

    /// The sampled stacks from now on, for a recording. `None` if no sampler could start.
    pub fn samples(&self) -> Option<Feed> {
        self.tools().sampler.as_ref().map(|sampler| sampler.feed())
    }

    /// Whether the run has ended, so that the measurement is final.
    pub fn has_ended(&self) -> bool {
        self.tools().span.has_ended()
    }

    pub(crate) fn tools(&self) -> &Tools {
        self.meter.tools()
    }
}

impl Clone for Attachment {
    fn clone(&self) -> Self {
        lock(&self.profiler.0.attached).iter_mut().for_each(|(_, users)| *users += 1);
        Self { profiler: self.profiler.clone(), meter: self.meter.clone() }
    }
}

impl Drop for Attachment {
    fn drop(&mut self) {
        let mut attached = lock(&self.profiler.0.attached);
        attached.iter_mut().for_each(|(_, users)| *users -= 1);
        // Stopping under the lock lets the next attach find the threads free.
        if let Some((meter, _)) = attached.take_if(|(_, users)| *users == 0) {
            meter.stop();
        }
    }
}
