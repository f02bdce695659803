//! A command that is a server: waiting until it is ready, and leaving nothing of it behind.
//!
//! A server may put itself in the background, or start children in sessions of their own. While it lives, faultline is
//! therefore the parent of every orphan below it, and each process that appears among its children is the server's.

use std::collections::BTreeSet;
use std::io;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use faultline_host::Rusage;
use faultline_process::tasks::{family, peak_resident_bytes, process_stat};
use faultline_process::{RunningCommand, Spent};
use rustix::process::{Pid, Signal, getpid, kill_process, set_child_subreaper};

/// A server gets this long to stop its own children, which are then asked directly.
const ORDERLY: Duration = Duration::from_secs(1);
/// What is left after this long is killed.
const GRACE: Duration = Duration::from_secs(10);

/// Faultline's standing as the parent of orphans, with the descendants that it had before.
pub(super) struct Adoption {
    strangers: BTreeSet<u32>,
}

impl Adoption {
    /// Begins just before the server with id `pid` is released.
    pub(super) fn begin(pid: u32) -> io::Result<Self> {
        set_child_subreaper(Some(getpid()))?;
        Ok(Self {
            strangers: family(std::process::id()).into_iter().map(|(id, _)| id).filter(|&id| id != pid).collect(),
        })
    }
}

impl Drop for Adoption {
    fn drop(&mut self) {
        let _ = set_child_subreaper(None);
    }
}

/// A running server. Dropping this stops it.
pub(super) struct Server {
    command: RunningCommand,
    adoption: Adoption,
    /// What the orphans used, and the highest mark seen in any process.
    adopted: Rusage,
}

impl Server {
    pub(super) fn new(command: RunningCommand, adoption: Adoption) -> Self {
        Self { command, adoption, adopted: Rusage::default() }
    }

    /// Those of its processes that are faultline's children. No script may be running.
    pub(super) fn roots(&mut self) -> io::Result<Vec<u32>> {
        self.command.wait_for(Duration::ZERO)?;
        let own = std::process::id();
        let is_child = |&pid: &u32| process_stat(pid).is_some_and(|stat| stat.ppid.cast_unsigned() == own);
        let all = family(own).into_iter().map(|(pid, _)| pid).filter(|pid| !self.adoption.strangers.contains(pid));
        let mut roots: Vec<u32> = all.filter(is_child).collect();
        roots.retain(|&pid| pid == self.command.pid() || !self.reap(pid));
        Ok(roots)
    }

    /// How its command ended, if that failed.
    pub(super) fn failure(&mut self) -> io::Result<Option<ExitStatus>> {
        Ok(self.command.wait_for(Duration::ZERO)?.filter(|status| !status.success()))
    }

    /// How its command ended, if that failed or left nothing running.
    pub(super) fn ending(&mut self) -> io::Result<Option<ExitStatus>> {
        let Some(status) = self.command.wait_for(Duration::ZERO)? else { return Ok(None) };
        Ok((!status.success() || self.roots()?.is_empty()).then_some(status))
    }

    /// Stops every process of it, and gives what they used together.
    pub(super) fn stop(&mut self) -> io::Result<Spent> {
        let everyone =
            |roots: &[u32]| roots.iter().flat_map(|&root| family(root)).map(|(pid, _)| pid).collect::<Vec<_>>();
        let mut roots = self.roots()?;
        let mark = everyone(&roots).into_iter().filter_map(peak_resident_bytes).max();
        add(&mut self.adopted, Rusage { peak_resident_bytes: mark.unwrap_or(0), ..Rusage::default() });
        let (began, mut asked) = (Instant::now(), BTreeSet::new());
        while !roots.is_empty() {
            for pid in if began.elapsed() < ORDERLY { roots } else { everyone(&roots) } {
                let signal = if began.elapsed() > GRACE {
                    Some(Signal::KILL)
                } else {
                    asked.insert(pid).then_some(Signal::TERM)
                };
                match Pid::from_raw(pid.cast_signed()).zip(signal).map(|(pid, signal)| kill_process(pid, signal)) {
                    Some(Err(rustix::io::Errno::PERM)) if began.elapsed() > GRACE => {
                        return Err(io::Error::other(format!("process {pid} is another user's, and still runs")));
                    }
                    _ => {}
                }
            }
            std::thread::sleep(Duration::from_millis(2));
            roots = self.roots()?;
        }
        let (_, mut spent) = self.command.wait_or_end(|| true)?;
        add(&mut spent.usage, self.adopted);
        Ok(spent)
    }

    /// Whether the orphan `pid` has ended. What it used is then counted.
    fn reap(&mut self, pid: u32) -> bool {
        // SAFETY: a `rusage` holds only integers, so zeros make one; the pointer is to a local that outlives the call.
        let (reaped, usage) = unsafe {
            let mut usage: libc::rusage = std::mem::zeroed();
            (libc::wait4(pid.cast_signed(), std::ptr::null_mut(), libc::WNOHANG, &raw mut usage), usage)
        };
        add(&mut self.adopted, usage.into());
        reaped != 0
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.stop();
    }
}

fn add(sum: &mut Rusage, more: Rusage) {
    sum.user_ns += more.user_ns;
    sum.system_ns += more.system_ns;
    sum.faults += more.faults;
    sum.major_faults += more.major_faults;
    sum.disk_read_bytes += more.disk_read_bytes;
    sum.peak_resident_bytes = sum.peak_resident_bytes.max(more.peak_resident_bytes);
}
