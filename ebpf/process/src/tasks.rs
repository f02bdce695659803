//! What the kernel tells anybody about a thread: its CPU clock, its waits for a CPU, its faults.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::{fs, io};

use faultline_host::process_cpu_ns;
use procfs::process::{Process, Schedstat, Stat, Status};
use procfs::{FromRead, ProcError, ProcResult};

/// Running totals of one thread.
#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    /// When they were read.
    pub at_ns: u64,
    /// Its CPU clock.
    pub cpu_ns: u64,
    /// `None` on a kernel that keeps no scheduler statistics.
    pub runqueue_ns: Option<u64>,
    /// Page faults, major ones included.
    pub faults: u64,
    /// Page faults that waited for I/O.
    pub major_faults: u64,
}

impl Usage {
    /// The totals of the thread with this folder in `/proc`. Its CPU time is up to a tick old while it runs.
    pub fn of_task(task: &Path) -> Option<(Self, Stat)> {
        let stat = Stat::from_file(task.join("stat")).ok()?;
        let schedstat = Schedstat::from_file(task.join("schedstat")).ok();
        let usage = Self {
            at_ns: faultline_host::now_ns(),
            cpu_ns: schedstat.as_ref().map_or(ticks_ns(stat.utime + stat.stime), |times| times.sum_exec_runtime),
            runqueue_ns: schedstat.map(|times| times.run_delay),
            faults: stat.minflt + stat.majflt,
            major_faults: stat.majflt,
        };
        Some((usage, stat))
    }

    /// The totals of these processes, with their ended threads and the children that they have waited for.
    ///
    /// Parents must come first. Then a child that is reaped meanwhile is counted too little, and never twice.
    pub fn of_processes(pids: impl IntoIterator<Item = u32>) -> Self {
        let mut totals = Self::default();
        for (pid, stat) in pids.into_iter().filter_map(|pid| Some((pid, process_stat(pid)?))) {
            totals.cpu_ns += process_cpu_ns(pid).unwrap_or(ticks_ns(stat.utime + stat.stime))
                + ticks_ns((stat.cutime + stat.cstime).cast_unsigned());
            totals.faults += stat.minflt + stat.majflt + stat.cminflt + stat.cmajflt;
            totals.major_faults += stat.majflt + stat.cmajflt;
        }
        totals
    }

    /// Keeps the higher of each total.
    pub fn raise_to(&mut self, other: Self) {
        self.cpu_ns = self.cpu_ns.max(other.cpu_ns);
        self.faults = self.faults.max(other.faults);
        self.major_faults = self.major_faults.max(other.major_faults);
    }
}

fn ticks_ns(ticks: u64) -> u64 {
    ticks * (1_000_000_000 / procfs::ticks_per_second())
}

/// A process's `stat` file.
pub fn process_stat(pid: u32) -> Option<Stat> {
    Process::new(pid.cast_signed()).ok()?.stat().ok()
}

/// When a process started. With its id, this tells it from a later one.
pub fn start_ticks(pid: u32) -> Option<u64> {
    process_stat(pid).map(|stat| stat.starttime)
}

/// The calling thread's id.
pub fn own_tid() -> u32 {
    rustix::thread::gettid().as_raw_pid().cast_unsigned()
}

/// The calling thread's folder, by a path that other threads can use. It is right in any PID namespace.
pub fn own_task() -> Option<PathBuf> {
    Some(Path::new("/proc").join(fs::read_link("/proc/thread-self").ok()?))
}

/// The most memory that was ever resident in this process.
pub fn own_peak_resident_bytes() -> Option<u64> {
    peak_resident_bytes("self")
}

/// The same of a running process, by its folder's name in `/proc`.
pub fn peak_resident_bytes(process: impl Display) -> Option<u64> {
    Some(status(process).ok()?.vmhwm? * 1024)
}

/// The `status` file of a process.
pub fn status(process: impl Display) -> ProcResult<Status> {
    read(format!("/proc/{process}/status"))
}

/// A file of `/proc`.
pub(crate) fn read<T: FromRead>(path: impl AsRef<Path>) -> ProcResult<T> {
    parse(&fs::read(path)?)
}

/// The file `name` in a thread's folder.
pub fn read_of_thread<T: FromRead>(pid: u32, tid: u32, name: &str) -> Option<T> {
    read(task_folder(pid, tid).join(name)).ok()
}

/// By itself the procfs crate refuses names and paths that are not UTF-8.
pub(crate) fn parse<T: FromRead>(bytes: &[u8]) -> ProcResult<T> {
    T::from_read(String::from_utf8_lossy(bytes).as_bytes())
}

/// Whether `/proc` numbers processes as this PID namespace does.
pub fn check_ours() -> io::Result<()> {
    const FOREIGN: &str =
        "/proc is missing or belongs to another PID namespace; mount one for this namespace (unshare --mount-proc)";
    match status("self") {
        Ok(status) if status.nspid.as_ref().is_none_or(|ids| ids.len() == 1) => Ok(()),
        Ok(_) | Err(ProcError::NotFound(_)) => Err(io::Error::other(FOREIGN)),
        Err(error) => Err(io::Error::other(format!("cannot read /proc: {error}"))),
    }
}

/// A thread's folder in `/proc`.
pub fn task_folder(pid: u32, tid: u32) -> PathBuf {
    PathBuf::from(format!("/proc/{pid}/task/{tid}"))
}

/// The threads of a process.
pub fn threads(pid: u32) -> io::Result<Vec<u32>> {
    let tasks = Process::new(pid.cast_signed()).and_then(|process| process.tasks());
    Ok(tasks.map_err(io::Error::other)?.flatten().map(|task| task.tid.cast_unsigned()).collect())
}

/// A process and its present descendants, each with its threads. Parents come first, and this process is left out.
pub fn family(root: u32) -> Vec<(u32, Vec<u32>)> {
    let (mut family, mut pending) = (Vec::new(), vec![root]);
    while let Some(pid) = pending.pop() {
        let mut tids = Vec::new();
        for task in Process::new(pid.cast_signed()).and_then(|process| process.tasks()).into_iter().flatten().flatten()
        {
            tids.push(task.tid.cast_unsigned());
            pending.extend(task.children().into_iter().flatten().filter(|&child| child != std::process::id()));
        }
        family.push((pid, tids));
    }
    family
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_may_hold_any_bytes() {
        let named = std::thread::spawn(|| {
            rustix::thread::set_name(c"a) Z 1 (\xff").unwrap();
            std::hint::black_box(vec![1u8; 40 << 20]);
            Usage::of_task(&own_task().unwrap()).unwrap()
        });
        let (usage, stat) = named.join().unwrap();
        assert_eq!((stat.comm.as_str(), stat.state), ("a) Z 1 (\u{fffd}", 'R'));
        assert!(usage.faults >= 20, "{usage:?}");
    }
}
