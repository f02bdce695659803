//! One child process, from its start to what the kernel says of it afterwards.

use std::io;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};

use super::host::{Totals, tick_ns};
use super::smaps::{self, Mappings};
use crate::interrupt;

/// How often to look for an interrupt.
const POLL: Duration = Duration::from_millis(100);
/// How long an interrupted child has before it is killed.
const GRACE: Duration = Duration::from_secs(2);

/// A child that has ended.
pub(super) struct Ended {
    pub(super) status: ExitStatus,
    pub(super) wall_ns: u64,
    /// Its own resource usage, with that of the children that it waited for.
    pub(super) usage: libc::rusage,
    pub(super) runqueue_ns: Option<u64>,
    /// What the host did meanwhile, the child's part included.
    pub(super) host: Totals,
    /// The fullest of the looks at its memory; empty if none was taken.
    pub(super) mappings: Mappings,
}

/// Makes the child refuse huge pages, or leaves it as we are. Both start the same way, so neither starts sooner.
pub(super) fn set_thp_disabled(command: &mut Command, disabled: bool) {
    let hook = move || {
        // SAFETY: this request takes no pointer.
        if disabled && unsafe { libc::prctl(libc::PR_SET_THP_DISABLE, 1usize, 0usize, 0usize, 0usize) } != 0 {
            return Err(io::Error::last_os_error());
        }
        Ok(())
    };
    // SAFETY: the hook makes one system call, and neither allocates nor locks.
    unsafe { command.pre_exec(hook) };
}

/// Runs `command` to its end, or until an interrupt.
pub(super) fn run(command: &mut Command, watch_memory: bool) -> io::Result<Ended> {
    let before = Totals::now();
    let start = Instant::now();
    let child = command.spawn()?;
    let pid = Pid::from_child(&child);
    let (running, ended) = mpsc::channel();
    // The child is reaped only once the watcher is gone, so its id cannot come to mean another process.
    let (wall, host, mappings) = std::thread::scope(|scope| {
        let watcher = std::thread::Builder::new().spawn_scoped(scope, move || watch(pid, watch_memory, &ended));
        let exit =
            rustix::io::retry_on_intr(|| waitid(WaitId::Pid(pid), WaitIdOptions::EXITED | WaitIdOptions::NOWAIT));
        let (wall, host) = (start.elapsed(), Totals::now().since(before));
        drop(running);
        exit?;
        io::Result::Ok((wall, host, watcher.map_err(faultline_host::thread::refused)?.join().unwrap_or_default()))
    })?;
    let schedstat = std::fs::read_to_string(format!("/proc/{}/schedstat", child.id())).unwrap_or_default();
    let runqueue_ns = schedstat.split(' ').nth(1).and_then(|ns| ns.parse().ok());
    let (status, usage) = reap(pid)?;
    Ok(Ended { status, wall_ns: wall.as_nanos() as u64, usage, runqueue_ns, host, mappings })
}

/// Until the child ends, looks at its memory if asked to, and passes on an interrupt.
fn watch(pid: Pid, watch_memory: bool, ended: &Receiver<()>) -> Mappings {
    let start = Instant::now();
    let mut fullest = Mappings::new();
    let mut next_look = watch_memory.then_some(Duration::from_millis(2));
    let until = |look: Option<Duration>| look.map_or(POLL, |look| look.saturating_sub(start.elapsed()).min(POLL));
    while ended.recv_timeout(until(next_look)) == Err(RecvTimeoutError::Timeout) {
        if interrupt::requested() {
            // Either call fails only if the child has gone already.
            let _ = kill_process(pid, Signal::TERM);
            let _ = ended.recv_timeout(GRACE);
            let _ = kill_process(pid, Signal::KILL);
        } else if until(next_look).is_zero() {
            let cpu_before = thread_cpu();
            let seen = smaps::of_family(pid.as_raw_pid().unsigned_abs());
            fullest = std::cmp::max_by_key(fullest, seen, smaps::totals);
            // A look walks the page tables, which costs most for small pages: keep it to a fiftieth of the time.
            let pause = (50 * (thread_cpu() - cpu_before)).max(start.elapsed() / 16);
            next_look = Some(start.elapsed() + pause);
        }
    }
    fullest
}

fn thread_cpu() -> Duration {
    rustix::time::clock_gettime(rustix::time::ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}

fn reap(pid: Pid) -> io::Result<(ExitStatus, libc::rusage)> {
    let mut status = 0;
    // SAFETY: a `rusage` holds only integers, so zeros make one; both pointers are to locals that outlive the call.
    let (reaped, usage) = unsafe {
        let mut usage = std::mem::zeroed();
        (libc::wait4(pid.as_raw_pid(), &mut status, 0, &mut usage), usage)
    };
    if reaped < 0 { Err(io::Error::last_os_error()) } else { Ok((ExitStatus::from_raw(status), usage)) }
}

impl Ended {
    pub(super) fn cpu_ns(&self) -> u64 {
        let ns = |time: libc::timeval| time.tv_sec.unsigned_abs() * 1_000_000_000 + time.tv_usec.unsigned_abs() * 1000;
        ns(self.usage.ru_utime) + ns(self.usage.ru_stime)
    }

    /// Whether it read 256 KiB or more from a disk; less is a stray page of code.
    pub(super) fn read_from_disk(&self) -> bool {
        self.usage.ru_inblock * 512 >= 256 << 10
    }

    pub(super) fn others_cpu_ns(&self) -> Option<u64> {
        Some(self.host.busy_ns?.saturating_sub(self.cpu_ns()))
    }

    /// Whether others took a quarter of the machine, or kept the child off its CPU for a tenth of the time.
    pub(super) fn met_busy_machine(&self) -> bool {
        let Some(others_ns) = self.others_cpu_ns() else { return false };
        let crowded = others_ns > self.wall_ns * self.host.cpus / 4 + 2 * tick_ns();
        // A child with more threads than CPUs waits for itself.
        let waited_ns = self.runqueue_ns.unwrap_or(0).min(others_ns);
        crowded || waited_ns > (self.wall_ns / 10).max(1_000_000)
    }
}
