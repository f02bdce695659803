//! A command from its exec to what the kernel says of it afterwards.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use faultline_host::Rusage;
use rustix::process::{Pid, Signal, kill_process};

use super::relay::Relay;
use super::{CommandObserver, ExitWatch};
use crate::tasks;

/// How long a command that was asked to end may take before it is killed.
const GRACE: Duration = Duration::from_secs(5);
/// How often a wait looks after the grace period.
const POLL: Duration = Duration::from_millis(50);

/// What a command used.
#[derive(Clone, Copy, Debug)]
pub struct Spent {
    /// From its release until a wait saw its end.
    pub wall_ns: u64,
    /// The totals that `wait4` gave: its own since the fork, and those of the children that it waited for.
    pub usage: Rusage,
    /// For how long its first thread waited for a CPU.
    pub runqueue_ns: Option<u64>,
    /// What it held of faultline's memory between its fork and its exec.
    inherited_bytes: u64,
}

impl Spent {
    /// The most that was resident, given what was `seen` while it ran.
    ///
    /// The kernel's mark includes the time before the exec, so it is the program's own only if it is clearly higher.
    /// For a program that ended unseen it is all that there is, and may be too high by those few MiB.
    pub fn peak_resident_bytes(&self, seen: Option<u64>) -> u64 {
        let mark = self.usage.peak_resident_bytes;
        seen.map_or(mark, |seen| if mark > self.inherited_bytes + (1 << 20) { mark.max(seen) } else { seen })
    }
}

/// A command that has been released. Dropping this ends it: with SIGTERM, and five seconds later with SIGKILL.
pub struct RunningCommand {
    pub(super) pid: Pid,
    pub(super) exit: ExitWatch,
    pub(super) inherited_bytes: u64,
    pub(super) observer: Option<Box<dyn CommandObserver>>,
    pub(super) relay: Option<Relay>,
    pub(super) released: Instant,
    pub(super) asked_to_end: Option<Instant>,
    pub(super) ended: Option<(ExitStatus, Spent)>,
}

impl RunningCommand {
    /// The command's process id.
    pub fn pid(&self) -> u32 {
        self.pid.as_raw_pid().cast_unsigned()
    }

    /// Waits for the command to end. Its measurement is then final.
    pub fn wait(&mut self) -> io::Result<ExitStatus> {
        self.wait_or_end(|| false).map(|(status, _)| status)
    }

    /// Waits for the command to end, and asks it to once `should_end` says so.
    pub fn wait_or_end(&mut self, should_end: impl Fn() -> bool) -> io::Result<(ExitStatus, Spent)> {
        loop {
            self.wait_for(POLL)?;
            match self.ended {
                Some(ended) => return Ok(ended),
                None if should_end() => self.ask_to_end(),
                None => {}
            }
        }
    }

    /// The command's status if it ends within `timeout`.
    pub fn wait_for(&mut self, timeout: Duration) -> io::Result<Option<ExitStatus>> {
        if self.asked_to_end.is_some_and(|asked| asked.elapsed() > GRACE) {
            self.exit.send(libc::SIGKILL);
        }
        if self.ended.is_none() && self.exit.comes_within(timeout) {
            self.ended = Some(self.reap()?);
            self.relay = None;
        }
        Ok(self.status())
    }

    /// How it ended, once a wait has seen that.
    pub fn status(&self) -> Option<ExitStatus> {
        self.ended.map(|(status, _)| status)
    }

    /// What it used, once a wait has seen its end.
    pub fn spent(&self) -> Option<Spent> {
        self.ended.map(|(_, spent)| spent)
    }

    /// Sends SIGTERM. A wait sends SIGKILL if the command is still there five seconds later.
    pub fn ask_to_end(&mut self) {
        if self.asked_to_end.is_none() {
            self.asked_to_end = Some(Instant::now());
            self.exit.send(libc::SIGTERM);
        }
    }

    /// Kills the command and its present descendants.
    pub fn kill_family(&self) {
        let family = if self.ended.is_none() { tasks::family(self.pid()) } else { Vec::new() };
        for pid in family.into_iter().filter_map(|(pid, _)| Pid::from_raw(pid.cast_signed())) {
            let _ = kill_process(pid, Signal::KILL);
        }
    }

    /// Whether [`Self::ask_to_end`] was called.
    pub fn was_asked_to_end(&self) -> bool {
        self.asked_to_end.is_some()
    }

    fn reap(&self) -> io::Result<(ExitStatus, Spent)> {
        let wall_ns = self.released.elapsed().as_nanos() as u64;
        // `/proc` has its last figures only until it is reaped.
        self.observer.iter().for_each(|observer| observer.ended());
        let first_thread = tasks::Usage::of_task(&tasks::task_folder(self.pid(), self.pid()));
        let runqueue_ns = first_thread.and_then(|(usage, _)| usage.runqueue_ns);
        let mut status = 0;
        // SAFETY: a `rusage` holds only integers, so zeros make one; both pointers are to locals that outlive the call.
        let (reaped, usage) = unsafe {
            let mut usage: libc::rusage = std::mem::zeroed();
            (libc::wait4(self.pid.as_raw_pid(), &raw mut status, 0, &raw mut usage), usage)
        };
        if reaped < 0 {
            return Err(io::Error::last_os_error());
        }
        Ok((
            ExitStatus::from_raw(status),
            Spent { wall_ns, usage: usage.into(), runqueue_ns, inherited_bytes: self.inherited_bytes },
        ))
    }
}

impl Drop for RunningCommand {
    fn drop(&mut self) {
        self.ask_to_end();
        let _ = self.wait();
    }
}

/// The status that a shell gives for a command that ended so: its own, or 128 and the signal's number.
pub fn shell_status(status: ExitStatus) -> u8 {
    status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8
}
