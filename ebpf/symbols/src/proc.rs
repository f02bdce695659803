//! What `/proc` tells of a sampled process: its mappings, its age and its view of the file system.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use faultline_account::Change;
use faultline_host::{now_ns, since_boot_ns};
use procfs::FromRead;
use procfs::process::{MMPermissions, MMapPath, MemoryMap, MemoryMaps, Stat, Status};

/// A mapping, as the kernel describes it.
pub struct MapEntry {
    /// Its addresses.
    pub range: Range<u64>,
    /// Where in its file it starts.
    pub offset: u64,
    /// As the process sees it, or a name in brackets.
    pub path: PathBuf,
    /// Which file it is of.
    pub identity: Identity,
    /// Whether it is executable.
    pub is_code: bool,
    /// On `CLOCK_MONOTONIC`: when it was made, or else when it was seen.
    pub time_ns: u64,
}

/// Which file a mapping is of. The device is left out, since overlayfs and btrfs give `stat` another.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Identity {
    /// The note that the linker gave it.
    BuildId(Vec<u8>),
    /// Its inode number.
    Inode(u64),
}

impl MapEntry {
    /// What a recording keeps of it.
    pub fn change(&self) -> Change {
        let name = self.path.to_string_lossy();
        Change::Mapped(self.range.clone(), if name == "//anon" { "[anon]".into() } else { name.into() })
    }

    /// Whether no file on a disk is behind it, so that code in it was made at run time.
    pub(crate) fn is_anonymous(&self) -> bool {
        let name = self.path.to_string_lossy();
        ["//anon", "[anon", "[heap]", "/memfd:", "/dev/zero", "/anon_hugepage"]
            .iter()
            .any(|kind| name.starts_with(kind))
    }
}

/// A thread's folder in `/proc`. Unlike its process's, it still tells all once the main thread has exited.
pub(crate) struct Task(PathBuf);

impl Task {
    pub(crate) fn new(tid: u32) -> Self {
        Self(format!("/proc/{tid}").into())
    }

    pub(crate) fn own() -> Self {
        Self("/proc/self".into())
    }

    /// Whether the thread has not exited.
    pub(crate) fn is_alive(&self) -> bool {
        self.program().read_link().is_ok()
    }

    /// A link to the program's file, wherever that is by now.
    pub(crate) fn program(&self) -> PathBuf {
        self.0.join("exe")
    }

    /// A link to the file that is mapped at `range`. Anybody may read it, but following it needs privilege.
    pub(crate) fn mapped_file(&self, range: &Range<u64>) -> PathBuf {
        self.0.join(format!("map_files/{:x}-{:x}", range.start, range.end))
    }

    pub(crate) fn mappings(&self) -> io::Result<Vec<MapEntry>> {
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
            MapEntry { range, offset: map.offset, path, identity: Identity::Inode(map.inode), is_code, time_ns }
        };
        Ok(self.read::<MemoryMaps>("maps")?.into_iter().map(mapping).collect())
    }

    /// The process's id as it knows it itself, which in a container is not ours for it.
    pub(crate) fn inner_pid(&self) -> Option<u32> {
        self.read::<Status>("status").ok()?.nstgid?.last().map(|pid| pid.cast_unsigned())
    }

    pub(crate) fn started(&self) -> Option<SystemTime> {
        let start_ns = self.read::<Stat>("stat").ok()?.starttime * (1_000_000_000 / procfs::ticks_per_second());
        Some(SystemTime::now() - Duration::from_nanos(since_boot_ns().saturating_sub(start_ns)))
    }

    /// The folder that the process knows as `path`.
    pub(crate) fn folder(&self, path: &str) -> Option<Folder> {
        Folder::open(&self.0.join(format!("root{path}")))
    }

    /// What two threads have in common if they see the same files.
    pub(crate) fn view(&self) -> Option<(u64, u64, PathBuf)> {
        let root = self.0.join("root").metadata().ok()?;
        Some((root.dev(), root.ino(), self.0.join("ns/mnt").read_link().unwrap_or_default()))
    }

    fn read<T: FromRead>(&self, name: &str) -> io::Result<T> {
        let bytes = std::fs::read(self.0.join(name))?;
        T::from_read(String::from_utf8_lossy(&bytes).as_bytes()).map_err(io::Error::other)
    }
}

/// The time of day at `time_ns` on `CLOCK_MONOTONIC`.
pub(crate) fn time_of_day(time_ns: u64) -> SystemTime {
    SystemTime::now() - Duration::from_nanos(now_ns().saturating_sub(time_ns))
}

/// A folder that is held open, so that it can be reached after its container has ended.
pub(crate) struct Folder(File);

impl Folder {
    pub(crate) fn open(path: &Path) -> Option<Self> {
        File::options().read(true).custom_flags(libc::O_PATH | libc::O_DIRECTORY).open(path).ok().map(Self)
    }

    /// A way to `path`, taken as if this folder were the root.
    pub(crate) fn join(&self, path: &Path) -> PathBuf {
        Path::new(&format!("/proc/self/fd/{}", self.0.as_raw_fd())).join(path.strip_prefix("/").unwrap_or(path))
    }
}
