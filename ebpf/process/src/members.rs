//! The processes that a user named: by their ids, their cgroup or their systemd unit.

use std::collections::HashSet;
use std::fmt;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use faultline_account::text::shell_word;
use procfs::process::Status;

use crate::tasks;

/// Where systemd keeps its cgroups: under cgroup v2, in the hybrid layout, and under v1.
const HIERARCHIES: [&str; 3] = ["/sys/fs/cgroup", "/sys/fs/cgroup/unified", "/sys/fs/cgroup/systemd"];
const PROCESS_LIST: &str = "cgroup.procs";

/// A set of processes that changes as they start and end. faultline itself is never in it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Members(Source);

#[derive(Clone, Debug, PartialEq, Eq)]
enum Source {
    /// Each with its time of start, which tells it from a later process with the same id.
    Families(Vec<(u32, Option<u64>)>),
    Cgroup(PathBuf),
}

/// Why what the user named is no set of processes.
#[derive(Debug, thiserror::Error)]
pub enum MembersError {
    /// There is no such process.
    #[error("there is no process {0}; a thread's id will not do")]
    NoProcess(u32),
    /// There is no such cgroup.
    #[error("there is no cgroup {}; name a folder under /sys/fs/cgroup, or a path from /proc/PID/cgroup", quoted(.0))]
    NoCgroup(PathBuf),
    /// The unit is unknown, or has no process.
    #[error("no unit {} is running; see: systemctl list-units", shell_word(.0))]
    NoUnit(String),
    /// Several users or containers have a unit of that name.
    #[error("several units are called {}; pick one with --cgroup: {}", shell_word(.0), all_quoted(.1))]
    SeveralUnits(String, Vec<PathBuf>),
}

fn quoted(path: &Path) -> String {
    shell_word(path)
}

fn all_quoted(paths: &[PathBuf]) -> String {
    paths.iter().map(|path| quoted(path)).collect::<Vec<_>>().join(" ")
}

impl Members {
    /// One process that is known to exist, with its descendants.
    pub fn family_of(pid: u32) -> Self {
        Self::families_of(&[pid])
    }

    /// The same for several.
    pub fn families_of(pids: &[u32]) -> Self {
        Self(Source::Families(pids.iter().map(|&pid| (pid, tasks::start_ticks(pid))).collect()))
    }

    /// These processes, with their descendants.
    pub fn of_pids(pids: &[u32]) -> Result<Self, MembersError> {
        let root = |&pid: &u32| match tasks::read_of_thread::<Status>(pid, pid, "status") {
            Some(status) if status.tgid.cast_unsigned() == pid => Ok((pid, tasks::start_ticks(pid))),
            _ => Err(MembersError::NoProcess(pid)),
        };
        pids.iter().map(root).collect::<Result<_, _>>().map(Source::Families).map(Self)
    }

    /// The processes of a cgroup and of those below it. `path` is its folder, or as `/proc/PID/cgroup` has it.
    pub fn of_cgroup(path: &Path) -> Result<Self, MembersError> {
        let relative = path.strip_prefix("/").unwrap_or(path);
        let mounted = HIERARCHIES.map(|root| Path::new(root).join(relative));
        let mut folders = std::iter::once(path.to_owned()).chain(mounted);
        // An unset shell variable must not come to mean the whole machine.
        let folder = folders.find(|folder| !path.as_os_str().is_empty() && folder.join(PROCESS_LIST).is_file());
        folder.map(Source::Cgroup).map(Self).ok_or_else(|| MembersError::NoCgroup(path.to_owned()))
    }

    /// The processes of a systemd unit. `.service` may be left out.
    pub fn of_unit(name: &str) -> Result<Self, MembersError> {
        match system_unit(name) {
            Some(path) => Self::of_cgroup(&path),
            None => Self::of_unit_under(name, &HIERARCHIES.map(Path::new)),
        }
    }

    /// The system's manager knows nothing of users' and containers' units, but their cgroups have their names.
    fn of_unit_under(name: &str, hierarchies: &[&Path]) -> Result<Self, MembersError> {
        let service = format!("{name}.service");
        let is_named = |folder: &PathBuf| folder.file_name().is_some_and(|last| last == name || last == &*service);
        let root = hierarchies.iter().find(|root| root.join(PROCESS_LIST).is_file());
        let mut found: Vec<PathBuf> = root.into_iter().flat_map(|root| cgroups(root)).filter(is_named).collect();
        match found.len() {
            0 => Err(MembersError::NoUnit(name.to_owned())),
            1 => Ok(Self(Source::Cgroup(found.remove(0)))),
            _ => Err(MembersError::SeveralUnits(name.to_owned(), found)),
        }
    }

    /// The processes that are in it now. A cgroup that has gone, as while its unit restarts, has none.
    pub fn list(&self) -> Vec<u32> {
        let all: Vec<u32> = match &self.0 {
            Source::Families(roots) => {
                let alive = roots.iter().filter(|(pid, started)| tasks::start_ticks(*pid) == *started);
                alive.flat_map(|(pid, _)| tasks::family(*pid)).map(|(pid, _)| pid).collect()
            }
            Source::Cgroup(top) => {
                let lists =
                    cgroups(top).into_iter().filter_map(|path| fs::read_to_string(path.join(PROCESS_LIST)).ok());
                let lists: String = lists.collect();
                // A process of another PID namespace is listed as 0.
                lists
                    .lines()
                    .filter_map(|pid| pid.parse().ok())
                    .filter(|&pid| pid != 0 && pid != std::process::id())
                    .collect()
            }
        };
        let mut seen = HashSet::new();
        all.into_iter().filter(|&pid| seen.insert(pid)).collect()
    }

    /// The processes that were named by their ids.
    pub fn roots(&self) -> Vec<u32> {
        match &self.0 {
            Source::Families(roots) => roots.iter().map(|(pid, _)| *pid).collect(),
            Source::Cgroup(_) => Vec::new(),
        }
    }

    /// The cgroup's folder, if it is one. Processes can then join it that no member started.
    pub fn cgroup(&self) -> Option<&Path> {
        match &self.0 {
            Source::Families(_) => None,
            Source::Cgroup(folder) => Some(folder),
        }
    }
}

impl fmt::Display for Members {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Source::Families(roots) => {
                let ids: Vec<String> = roots.iter().map(|(pid, _)| pid.to_string()).collect();
                write!(out, "{} {}", if ids.len() == 1 { "process" } else { "processes" }, ids.join(", "))
            }
            Source::Cgroup(folder) => write!(out, "cgroup {}", quoted(folder)),
        }
    }
}

/// The cgroup of one of the system's units. Only systemd knows their aliases.
fn system_unit(name: &str) -> Option<PathBuf> {
    let mut systemctl = Command::new("systemctl");
    systemctl.args(["show", "--property=ControlGroup", "--value", "--"]).arg(name);
    let said = String::from_utf8(systemctl.stdin(Stdio::null()).output().ok()?.stdout).ok()?;
    Some(PathBuf::from(said.lines().next().filter(|path| path.starts_with('/'))?))
}

/// `top` and all the cgroups below it.
fn cgroups(top: &Path) -> Vec<PathBuf> {
    let (mut found, mut pending) = (Vec::new(), vec![top.to_owned()]);
    while let Some(folder) = pending.pop() {
        let entries = fs::read_dir(&folder).into_iter().flatten().flatten();
        pending.extend(
            entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())).map(|entry| entry.path()),
        );
        found.push(folder);
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cgroup(root: &Path, path: &str, processes: &str) {
        fs::create_dir_all(root.join(path)).unwrap();
        fs::write(root.join(path).join(PROCESS_LIST), processes).unwrap();
    }

    #[test]
    fn a_cgroup_has_the_processes_below_it_and_outlasts_a_restart() {
        let root = tempfile::tempdir().unwrap();
        cgroup(root.path(), "db.service", &format!("7\n0\n{}\n", std::process::id()));
        cgroup(root.path(), "db.service/workers", "8\n7\n");
        cgroup(root.path(), "web.service", "9\n");
        let members = Members::of_cgroup(&root.path().join("db.service")).unwrap();
        assert_eq!(members.list(), [7, 8]);
        fs::remove_dir_all(root.path().join("db.service")).unwrap();
        assert_eq!(members.list(), [0; 0]);
        cgroup(root.path(), "db.service", "10\n");
        assert_eq!(members.list(), [10]);
        for wrong in [Path::new(""), &root.path().join("absent")] {
            assert!(matches!(Members::of_cgroup(wrong), Err(MembersError::NoCgroup(_))));
        }
    }

    #[test]
    fn a_unit_is_found_by_its_name_unless_several_have_it() {
        let root = tempfile::tempdir().unwrap();
        for (path, pids) in [("", ""), ("a/db.service", "7\n"), ("a/bus.service", ""), ("b/bus.service", "")] {
            cgroup(root.path(), path, pids);
        }
        let unit = |name| Members::of_unit_under(name, &[root.path()]);
        assert_eq!([unit("db").unwrap().list(), unit("db.service").unwrap().list()], [[7], [7]]);
        assert!(matches!(unit("bus"), Err(MembersError::SeveralUnits(_, found)) if found.len() == 2));
        assert!(matches!(unit("d"), Err(MembersError::NoUnit(_))));
    }

    #[test]
    fn a_process_that_is_named_twice_is_listed_once_and_a_thread_is_refused() {
        let mut child = Command::new("cat").stdin(Stdio::piped()).spawn().unwrap();
        let members = Members::of_pids(&[child.id(), child.id()]).unwrap();
        assert_eq!(members.list(), [child.id()]);
        child.wait().unwrap();
        assert_eq!(members.list(), [0; 0]);
        let thread = std::thread::spawn(|| Members::of_pids(&[tasks::own_tid()]));
        assert!(matches!(thread.join().unwrap(), Err(MembersError::NoProcess(_))));
    }
}
