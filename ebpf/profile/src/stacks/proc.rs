//! What `/proc` tells of a sampled process: its mappings, its age and its view of the file system.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use faultline_account::Change;
use faultline_host::now_ns;
use procfs::FromRead;
use procfs::process::{MMPermissions, MMapPath, MemoryMap, MemoryMaps, Stat, Status};
use rustix::time::ClockId;

use super::clock_ns;

/// A mapping, as the kernel describes it.
pub(super) struct Mapping {
    pub(super) range: Range<u64>,
    pub(super) offset: u64,
    /// As the process sees it, or a name in brackets.
    pub(super) path: PathBuf,
    pub(super) identity: Identity,
    pub(super) is_code: bool,
    /// On `CLOCK_MONOTONIC`: when it was made, or else when it was seen.
    pub(super) time_ns: u64,
}

/// Which file a mapping is of. The device is left out, since overlayfs and btrfs give `stat` another.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Identity {
    BuildId(Vec<u8>),
    Inode(u64),
}

impl Mapping {
    pub(super) fn change(&self) -> Change {
        let name = self.path.to_string_lossy();
        Change::Mapped(self.range.clone(), if name == "//anon" { "[anon]".into() } else { name.into() })
    }

    /// Whether no file on a disk is behind it, so that code in it was made at run time.
    pub(super) fn is_anonymous(&self) -> bool {
        let name = self.path.to_string_lossy();
        ["//anon", "[anon", "[heap]", "/memfd:", "/dev/zero", "/anon_hugepage"]
            .iter()
            .any(|kind| name.starts_with(kind))
    }
}

/// A thread's folder in `/proc`. Unlike its process's, it still tells all once the main thread has exited.
pub(super) struct Task(PathBuf);

impl Task {
    pub(super) fn new(tid: u32) -> Self {
        Self(format!("/proc/{tid}").into())
    }

    pub(super) fn own() -> Self {
        Self("/proc/self".into())
    }

    /// Whether the thread has not exited.
    pub(super) fn is_alive(&self) -> bool {
        self.program().read_link().is_ok()
    }

    /// A link to the program's file, wherever that is by now.
    pub(super) fn program(&self) -> PathBuf {
        self.0.join("exe")
    }

    /// A link to the file that is mapped at `range`. Anybody may read it, but following it needs privilege.
    pub(super) fn mapped_file(&self, range: &Range<u64>) -> PathBuf {
        self.0.join(format!("map_files/{:x}-{:x}", range.start, range.end))
    }

    pub(super) fn mappings(&self) -> io::Result<Vec<Mapping>> {
        let time_ns = now_ns();
        let mapping = |map: MemoryMap| {
            let (range, is_code) = (map.address.0..map.address.1, map.perms.contains(MMPermissions::EXECUTE));
            let path = match map.pathname {
                // The link has the very bytes of a path that is not UTF-8.
                MMapPath::Path(listed) if is_code => self.mapped_file(&range).read_link().unwrap_or(listed),
                MMapPath::Path(listed) => listed,
                MMapPath::Heap => "[heap]".into(),
                MMapPath::Stack | MMapPath::TStack(_) => "[stack]".into(),
                MMapPath::Vdso | MMapPath::Vvar | MMapPath::Vsyscall => "[vdso]".into(),
                MMapPath::Other(name) => format!("[{name}]").into(),
                MMapPath::Anonymous | MMapPath::Vsys(_) | MMapPath::Rollup => "//anon".into(),
            };
            Mapping { range, offset: map.offset, path, identity: Identity::Inode(map.inode), is_code, time_ns }
        };
        Ok(self.read::<MemoryMaps>("maps")?.into_iter().map(mapping).collect())
    }

    /// The process's id as it knows it itself, which in a container is not ours for it.
    pub(super) fn inner_pid(&self) -> Option<u32> {
        self.read::<Status>("status").ok()?.nstgid?.last().map(|pid| pid.cast_unsigned())
    }

    pub(super) fn started(&self) -> Option<SystemTime> {
        let since_boot_ns = self.read::<Stat>("stat").ok()?.starttime * (1_000_000_000 / procfs::ticks_per_second());
        Some(SystemTime::now() - Duration::from_nanos(clock_ns(ClockId::Boottime).saturating_sub(since_boot_ns)))
    }

    /// The folder that the process knows as `path`.
    pub(super) fn folder(&self, path: &str) -> Option<Folder> {
        Folder::open(&self.0.join(format!("root{path}")))
    }

    /// What two threads have in common if they see the same files.
    pub(super) fn view(&self) -> Option<(u64, u64, PathBuf)> {
        let root = self.0.join("root").metadata().ok()?;
        Some((root.dev(), root.ino(), self.0.join("ns/mnt").read_link().unwrap_or_default()))
    }

    fn read<T: FromRead>(&self, name: &str) -> io::Result<T> {
        crate::tasks::read(self.0.join(name)).map_err(io::Error::other)
    }
}

pub(super) fn threads(pid: u32) -> io::Result<Vec<u32>> {
    let tasks = procfs::process::Process::new(pid.cast_signed()).and_then(|process| process.tasks());
    Ok(tasks.map_err(io::Error::other)?.flatten().map(|task| task.tid.cast_unsigned()).collect())
}

/// The time of day at `time_ns` on `CLOCK_MONOTONIC`.
pub(super) fn time_of_day(time_ns: u64) -> SystemTime {
    SystemTime::now() - Duration::from_nanos(now_ns().saturating_sub(time_ns))
}

/// A folder that is held open, so that it can be reached after its container has ended.
pub(super) struct Folder(File);

impl Folder {
    pub(super) fn open(path: &Path) -> Option<Self> {
        File::options().read(true).custom_flags(libc::O_PATH | libc::O_DIRECTORY).open(path).ok().map(Self)
    }

    /// A way to `path`, taken as if this folder were the root.
    pub(super) fn join(&self, path: &Path) -> PathBuf {
        Path::new(&format!("/proc/self/fd/{}", self.0.as_raw_fd())).join(path.strip_prefix("/").unwrap_or(path))
    }
}
