//! What the kernel tells anybody about a thread: its CPU clock, its waits for a CPU, its faults.

use std::fs;
use std::path::{Path, PathBuf};

use faultline_account::Row;

use crate::ProfileError;
use crate::reading::Reading;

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
        let stat = Stat::read(task)?;
        let schedstat = fs::read_to_string(task.join("schedstat")).unwrap_or_default();
        let mut figures = schedstat.split_whitespace().map_while(|figure| figure.parse().ok());
        let usage = Self {
            at_ns: faultline_host::now_ns(),
            cpu_ns: figures.next().unwrap_or(stat.cpu_ns),
            runqueue_ns: figures.next(),
            faults: stat.faults,
            major_faults: stat.major_faults,
        };
        Some((usage, stat))
    }

    /// What the thread did since `start`. Of its sleep, up to `idle_ns` was a helper's idle waiting.
    pub fn reading_since(&self, start: &Self, idle_ns: u64) -> Reading {
        let span_ns = self.at_ns.saturating_sub(start.at_ns);
        let cpu_ns = self.cpu_ns.saturating_sub(start.cpu_ns).min(span_ns);
        let runqueue_ns = self.runqueue_ns.map(|ns| ns.saturating_sub(start.runqueue_ns.unwrap_or(0)));
        let runqueue_ns = runqueue_ns.map(|ns| ns.min(span_ns - cpu_ns));
        let asleep_ns = span_ns - cpu_ns - runqueue_ns.unwrap_or(0);
        let idle_ns = idle_ns.min(asleep_ns);
        let rows = match runqueue_ns {
            Some(runqueue_ns) => {
                [(Row::Runqueue, runqueue_ns), (Row::Blocked, asleep_ns - idle_ns)].into_iter().collect()
            }
            None => [(Row::Unexplained, asleep_ns - idle_ns)].into_iter().collect(),
        };
        let faults = self.faults.saturating_sub(start.faults);
        Reading {
            span_ns,
            idle_ns,
            own_ns: cpu_ns,
            rows,
            cpu_ns,
            faults: [0, 0, faults],
            rusage_faults: faults,
            major_faults: self.major_faults.saturating_sub(start.major_faults),
            ..Reading::default()
        }
    }
}

/// The fields that we use of a `stat` file. A process's file counts its ended threads too.
#[derive(Debug, PartialEq, Eq)]
pub struct Stat {
    /// The task's name.
    pub name: String,
    /// Whether it has exited.
    pub is_zombie: bool,
    /// Page faults, major ones included.
    pub faults: u64,
    /// Page faults that waited for I/O.
    pub major_faults: u64,
    /// Its CPU clock.
    pub cpu_ns: u64,
    /// The same of the children that it has waited for.
    pub children_faults: u64,
    /// Those children's major faults.
    pub children_major_faults: u64,
    /// Those children's CPU time.
    pub children_cpu_ns: u64,
    /// With its id, this tells a task from a later one.
    pub start_ticks: u64,
}

impl Stat {
    pub(crate) fn read(folder: &Path) -> Option<Self> {
        let tick_ns = 1_000_000_000 / rustix::param::clock_ticks_per_second();
        Self::parse(&String::from_utf8_lossy(&fs::read(folder.join("stat")).ok()?), tick_ns)
    }

    fn parse(line: &str, tick_ns: u64) -> Option<Self> {
        // The name may hold anything, parentheses included.
        let (name, rest) = line.split_once('(')?.1.rsplit_once(')')?;
        let fields: Vec<&str> = rest.split_whitespace().collect();
        // Numbered as in proc(5).
        let field = |number: usize| fields.get(number - 3)?.parse::<u64>().ok();
        Some(Self {
            name: name.to_owned(),
            is_zombie: matches!(fields.first(), Some(&("Z" | "X"))),
            faults: field(10)? + field(12)?,
            major_faults: field(12)?,
            cpu_ns: (field(14)? + field(15)?) * tick_ns,
            children_faults: field(11)? + field(13)?,
            children_major_faults: field(13)?,
            children_cpu_ns: (field(16)? + field(17)?) * tick_ns,
            start_ticks: field(22)?,
        })
    }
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
    Some(procfs::process::Process::myself().ok()?.status().ok()?.vmhwm? * 1024)
}

/// Whether `/proc` numbers processes as this PID namespace does.
pub(crate) fn check_ours() -> Result<(), ProfileError> {
    let status = fs::read_to_string("/proc/self/status").map_err(|error| match error.kind() {
        std::io::ErrorKind::NotFound => ProfileError::ForeignProc,
        _ => ProfileError::trying("read /proc")(error),
    })?;
    let ids = status.lines().find_map(|line| line.strip_prefix("NSpid:"));
    if ids.is_none_or(|ids| ids.split_whitespace().count() == 1) { Ok(()) } else { Err(ProfileError::ForeignProc) }
}

pub(crate) fn process_folder(pid: u32) -> PathBuf {
    PathBuf::from(format!("/proc/{pid}"))
}

pub(crate) fn task_folder(pid: u32, tid: u32) -> PathBuf {
    PathBuf::from(format!("/proc/{pid}/task/{tid}"))
}

/// A process and its present descendants, each with its threads. Parents come first, and this process is left out.
pub(crate) fn family(root: u32) -> Vec<(u32, Vec<u32>)> {
    let (mut family, mut pending) = (Vec::new(), vec![root]);
    while let Some(pid) = pending.pop() {
        let entries = fs::read_dir(process_folder(pid).join("task")).into_iter().flatten().flatten();
        let tids: Vec<u32> = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
        for &tid in &tids {
            let children = fs::read_to_string(task_folder(pid, tid).join("children")).unwrap_or_default();
            let children = children.split_whitespace().filter_map(|child| child.parse::<u32>().ok());
            pending.extend(children.filter(|&child| child != std::process::id()));
        }
        family.push((pid, tids));
    }
    family
}

/// The CPU clock of a thread of this process. Reading it also brings the kernel's own figure up to date.
pub fn thread_cpu_ns(tid: u32) -> Option<u64> {
    cpu_clock_ns(tid, 6)
}

/// The CPU clock of any process, its ended threads included.
pub(crate) fn process_cpu_ns(pid: u32) -> Option<u64> {
    cpu_clock_ns(pid, 2)
}

/// The kernel's ABI makes a CPU clock's id from a task's id and three bits for the kind.
fn cpu_clock_ns(id: u32, kind: libc::clockid_t) -> Option<u64> {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is valid for the write, and a bad clock id only gives an error.
    let result = unsafe { libc::clock_gettime(!id.cast_signed() << 3 | kind, &raw mut time) };
    (result == 0).then(|| time.tv_sec.cast_unsigned() * 1_000_000_000 + time.tv_nsec.cast_unsigned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_shift_the_fields() {
        let stat = Stat::parse("7 (a) Z 1 (b) S 1 7 7 0 -1 64 100 20 3 4 5 6 7 8 20 0 1 0 999 0", 10).unwrap();
        assert_eq!((stat.name.as_str(), stat.is_zombie, stat.start_ticks), ("a) Z 1 (b", false, 999));
        assert_eq!((stat.faults, stat.major_faults, stat.cpu_ns), (103, 3, 110));
        assert_eq!((stat.children_faults, stat.children_cpu_ns), (24, 150));
        assert_eq!(Stat::parse("7 (cut) S 1", 10), None);
    }

    #[test]
    fn off_cpu_time_is_unexplained_without_scheduler_statistics() {
        let now = Usage { at_ns: 1000, cpu_ns: 300, ..Usage::default() };
        let rows = now.reading_since(&Usage::default(), 0).rows;
        assert_eq!([Row::Unexplained, Row::Blocked, Row::Runqueue].map(|row| rows.get(&row)), [Some(700), None, None]);
    }
}
