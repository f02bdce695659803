//! A replay on a thread of this process.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::{Context, Result};
use faultline_account::Residency;
use faultline_job::outcome::Outcome;
use faultline_job::{Handle, Job, JobError, Resources};
use faultline_profile::{Attachment, Settings};

use super::args::Opened;
use super::streams::Streams;
use super::{Ending, Plan, Progress, Reading, Run, Session};
use crate::options::{PendingSave, job_error};

/// Without `settings`, nothing is measured.
pub(super) fn start(opened: Opened, settings: Option<&Settings>, plan: &Plan) -> Result<Session> {
    let Opened { subject, spec, files, save } = opened;
    let job = Job::new(spec, files, Resources::default()).map_err(job_error)?;
    let handle = CancelOnDrop(job.handle());
    cancel_on_signals(&handle.0).context("cannot listen for signals")?;
    let attachment = settings.map(|settings| handle.0.profiler().attach(settings)).transpose()?;
    let streams =
        attachment.as_ref().map_or_else(|| Ok(Streams::default()), |attachment| Streams::local(attachment, plan))?;
    let (alive, running) = mpsc::channel();
    let thread = faultline_host::thread::spawn("cpu 0", move || {
        let _alive = alive;
        job.run()
    });
    let run = LocalRun { handle, attachment, running, thread: thread?, save };
    Ok(Session::new(subject, run, streams, plan))
}

/// Ctrl-C also ends whatever writes to a pipe. The job should hear of it before it finds the last record cut off.
fn cancel_on_signals(handle: &Handle) -> std::io::Result<()> {
    for signal in [libc::SIGINT, libc::SIGTERM] {
        let handle = handle.clone();
        // SAFETY: `cancel` only stores to an atomic, which a signal handler may do, and it cannot panic.
        unsafe { signal_hook::low_level::register(signal, move || handle.cancel()) }?;
    }
    Ok(())
}

struct CancelOnDrop(Handle);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.cancel();
    }
}

struct LocalRun {
    handle: CancelOnDrop,
    attachment: Option<Attachment>,
    /// Disconnects when the job has ended.
    running: Receiver<()>,
    thread: JoinHandle<Result<Outcome, JobError>>,
    save: PendingSave,
}

impl Run for LocalRun {
    fn ends_within(&mut self, timeout: Duration) -> Result<bool> {
        Ok(self.running.recv_timeout(timeout) == Err(RecvTimeoutError::Disconnected))
    }

    fn stop(&mut self) -> Result<()> {
        self.handle.0.cancel();
        Ok(())
    }

    fn progress(&self) -> Progress {
        self.handle.0.progress().into()
    }

    fn reading(&self) -> Reading {
        Reading { measurement: self.attachment.as_ref().map(Attachment::snapshot), accesses: self.progress().accesses }
    }

    fn footprint(&self) -> Option<Residency> {
        self.handle.0.footprint()
    }

    fn finish(self: Box<Self>) -> Result<Ending> {
        let progress = self.progress();
        let outcome = self.thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)).map_err(job_error)?;
        Ending::of_own_replay(outcome, self.attachment.as_ref().map(Attachment::snapshot), progress, self.save)
    }
}
