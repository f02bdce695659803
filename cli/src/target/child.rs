//! Waiting for a process, and signalling one that faultline started.

use std::io;
use std::os::fd::OwnedFd;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use faultline_profile::{HeldCommand, RunningCommand};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, PidfdFlags, Signal, kill_process, pidfd_open};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithRawSiginfo;

use crate::interrupt;

/// How long a command that was asked to end may take before it is killed.
const GRACE: Duration = Duration::from_secs(5);

/// Tells when a process has ended, without reaping it.
pub(super) struct ExitWatch(OwnedFd);

impl ExitWatch {
    pub(super) fn of(pid: u32) -> Result<Self> {
        let id = Pid::from_raw(pid.try_into()?).context("there is no process 0")?;
        pidfd_open(id, PidfdFlags::empty()).map(Self).with_context(|| format!("cannot watch process {pid}"))
    }

    pub(super) fn comes_within(&self, timeout: Duration) -> bool {
        let timeout = Timespec::try_from(timeout).ok();
        poll(&mut [PollFd::new(&self.0, PollFlags::IN)], timeout.as_ref()) == Ok(1)
    }
}

/// A command, which does not outlive this.
pub(super) struct Child {
    running: RunningCommand,
    exit: ExitWatch,
    signals: SignalsInfo<WithRawSiginfo>,
    status: Option<ExitStatus>,
    asked_to_end: Option<Instant>,
}

impl Child {
    /// Lets the command run. From here on, signals are passed on to it.
    pub(super) fn release(held: HeldCommand) -> Result<Self> {
        let signals = SignalsInfo::new([libc::SIGINT, libc::SIGTERM])?;
        ensure!(!interrupt::requested(), "interrupted");
        let exit = ExitWatch::of(held.pid())?;
        Ok(Self { running: held.release()?, exit, signals, status: None, asked_to_end: None })
    }

    pub(super) fn status(&self) -> Option<ExitStatus> {
        self.status
    }

    pub(super) fn was_stopped(&self) -> bool {
        self.asked_to_end.is_some() || interrupt::requested()
    }

    pub(super) fn status_within(&mut self, timeout: Duration) -> io::Result<Option<ExitStatus>> {
        // What the terminal sends reaches the whole process group. Anything else was sent to faultline alone.
        let sent: Vec<libc::siginfo_t> =
            self.signals.pending().filter(|info| info.si_code != libc::SI_KERNEL).collect();
        sent.iter().filter_map(|info| Signal::from_named_raw(info.si_signo)).for_each(|signal| self.send(signal));
        if self.asked_to_end.is_some_and(|asked| asked.elapsed() > GRACE) {
            self.send(Signal::KILL);
        }
        if self.status.is_none() && self.exit.comes_within(timeout) {
            self.status = Some(self.running.wait()?);
        }
        Ok(self.status)
    }

    pub(super) fn ask_to_end(&mut self) {
        if self.asked_to_end.is_none() {
            self.asked_to_end = Some(Instant::now());
            self.send(Signal::TERM);
        }
    }

    fn send(&self, signal: Signal) {
        // Until the command is reaped, its id cannot be another's.
        if let Some(pid) = Pid::from_raw(self.running.pid().cast_signed()).filter(|_| self.status.is_none()) {
            let _ = kill_process(pid, signal);
        }
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.ask_to_end();
        if self.status.is_none() && !self.exit.comes_within(GRACE) {
            self.send(Signal::KILL);
        }
    }
}
