//! The handle on something that can be measured, and the guard that keeps it measured.

use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use faultline_account::{EventFilter, Measurement};
use faultline_ebpf::SiteReader;
use faultline_host::lock;
use faultline_process::{CommandObserver, HeldCommand, Members};

use crate::process::Process;
use crate::stacks::Feed;
use crate::tools::{Annotator, Meter, Tools};
use crate::{ProfileError, Settings, Subscription, ledger};

/// Something that can be measured: a command, a process or any [`Target`]. Clones stand for the same thing.
#[derive(Clone)]
pub struct Profiler(Arc<Shared>);

struct Shared {
    target: Arc<dyn Target>,
    /// The meter, and how many attachments hold it.
    attached: Mutex<Option<(Arc<dyn Meter>, usize)>>,
}

/// Threads that can be measured.
pub trait Target: Send + Sync {
    /// Starts to take readings of them.
    fn start_meter(self: Arc<Self>, settings: &Settings) -> Result<Arc<dyn Meter>, ProfileError>;
    /// Whether all of them have ended.
    fn has_ended(&self) -> bool;
    /// Waits up to `timeout` for that. It may return sooner.
    fn ends_within(&self, _timeout: Duration) -> bool {
        self.has_ended()
    }
    /// A held command is about to be let go.
    fn command_starts(&self) {}
}

impl Profiler {
    /// A profiler for `target`.
    pub fn new(target: Arc<dyn Target>) -> Self {
        Self(Arc::new(Shared { target, attached: Mutex::default() }))
    }

    /// A profiler for running processes, with their threads and children, present and future.
    pub fn for_running(members: Members) -> Result<Self, ProfileError> {
        Process::running(members).map(|process| Self::new(Arc::new(process)))
    }

    /// Forks `command` and holds it before its exec. Attach, then release it.
    pub fn for_command(command: Command) -> Result<(Self, HeldCommand), ProfileError> {
        let mut held = HeldCommand::fork(command).map_err(ProfileError::trying("start the command"))?;
        let profiler = Self::new(Arc::new(Process::held(held.pid())?));
        held.observe(profiler.clone());
        Ok((profiler, held))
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
            vacant => vacant.insert((self.0.target.clone().start_meter(settings)?, 0)),
        };
        *users += 1;
        Ok(Attachment { profiler: self.clone(), meter: meter.clone() })
    }

    /// The measurement so far, if something is attached. See [`Attachment::snapshot`].
    pub fn snapshot(&self) -> Option<Measurement> {
        self.meter().map(|meter| ledger::measure(&*meter))
    }

    /// Whether all that it stands for has ended.
    pub fn has_ended(&self) -> bool {
        self.0.target.has_ended()
    }

    /// Waits up to `timeout` for that. It may return sooner.
    pub fn ends_within(&self, timeout: Duration) -> bool {
        self.0.target.ends_within(timeout)
    }

    fn meter(&self) -> Option<Arc<dyn Meter>> {
        lock(&self.0.attached).as_ref().map(|(meter, _)| meter.clone())
    }
}

impl CommandObserver for Profiler {
    fn starts(&self) {
        // The lock keeps an attach from seeing the command as held when it no longer is.
        let attached = lock(&self.0.attached);
        self.0.target.command_starts();
        attached.iter().for_each(|(meter, _)| meter.command_starts());
    }

    fn ended(&self) {
        self.meter().iter().for_each(|meter| meter.stop());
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

    /// Like [`Self::samples`], and for a probed program also the stacks of the calls that change its memory.
    pub fn samples_and_sites(&self) -> Result<Option<Feed>, ProfileError> {
        let Some(sampler) = &self.tools().sampler else { return Ok(None) };
        let reader = self.tools().session().ok().map(SiteReader::open).transpose().map_err(ProfileError::Probes)?;
        Ok(Some(reader.flatten().map_or_else(|| sampler.feed(), |reader| sampler.feed_with_calls(reader))))
    }

    /// Whether the run has ended, so that the measurement is final.
    pub fn has_ended(&self) -> bool {
        self.tools().span.has_ended()
    }

    pub(crate) fn annotator(&self) -> Option<Box<dyn Annotator>> {
        self.meter.annotator()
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
