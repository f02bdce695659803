//! One child process, from its start to what the kernel says of it afterwards.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitStatus};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use faultline_host::Rusage;
use faultline_profile::{HeldCommand, Spent};

use super::host::{Totals, tick_ns};
use super::smaps::{self, Mappings};
use crate::interrupt;

/// A child that has ended.
pub(super) struct Ended {
    pub(super) status: ExitStatus,
    pub(super) wall_ns: u64,
    /// Its own resource usage, with that of the children that it waited for.
    pub(super) usage: Rusage,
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
pub(super) fn run(command: Command, watch_memory: bool) -> io::Result<Ended> {
    let held = HeldCommand::fork(command)?;
    let (pid, before) = (held.pid(), Totals::now());
    let mut child = held.release()?;
    let (running, ended) = mpsc::channel();
    let watcher = watch_memory.then(|| faultline_host::thread::spawn("smaps", move || watch(pid, &ended)));
    let (status, Spent { wall_ns, usage, runqueue_ns }) = child.wait_or_end(interrupt::requested)?;
    let host = Totals::now().since(before);
    drop(running);
    let mappings = watcher.transpose()?.and_then(|watcher| watcher.join().ok()).unwrap_or_default();
    Ok(Ended { status, wall_ns, usage, runqueue_ns, host, mappings })
}

/// Looks at the child's memory until it ends.
fn watch(pid: u32, ended: &Receiver<()>) -> Mappings {
    let start = Instant::now();
    let mut fullest = Mappings::new();
    let mut pause = Duration::from_millis(2);
    while ended.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
        let cpu_before = thread_cpu();
        fullest = std::cmp::max_by_key(fullest, smaps::of_family(pid), smaps::totals);
        // A look walks the page tables, which costs most for small pages: keep it to a fiftieth of the time.
        pause = (50 * (thread_cpu() - cpu_before)).max(start.elapsed() / 16);
    }
    fullest
}

fn thread_cpu() -> Duration {
    rustix::time::clock_gettime(rustix::time::ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}

impl Ended {
    pub(super) fn cpu_ns(&self) -> u64 {
        self.usage.user_ns + self.usage.system_ns
    }

    /// Whether it read 256 KiB or more from a disk; less is a stray page of code.
    pub(super) fn read_from_disk(&self) -> bool {
        self.usage.disk_read_bytes >= 256 << 10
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
