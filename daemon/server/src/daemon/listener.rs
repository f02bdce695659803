//! The socket file: a stale one is replaced, a live one is not, and nobody can connect before its mode is set.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use rustix::fs::{AtFlags, Gid, Mode, OFlags};
use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType};

const BACKLOG: i32 = 1024;
const LONGEST_PATH: usize = 107;

/// Removes the socket file when it is dropped, unless another has taken its name.
pub(super) struct SocketFile {
    path: PathBuf,
    /// Holding the inode keeps its number from being reused.
    inode: File,
}

impl Drop for SocketFile {
    fn drop(&mut self) {
        let identity = |found: io::Result<fs::Metadata>| found.ok().map(|found| (found.dev(), found.ino()));
        if identity(self.path.symlink_metadata()) == identity(self.inode.metadata()) {
            // One that stays is stale, and the next daemon replaces it.
            let _ = fs::remove_file(&self.path);
        }
    }
}

/// Listens at `path`, for the daemon's user and the members of `group`.
pub(super) fn listen(path: &Path, group: Option<&str>) -> Result<(UnixListener, SocketFile)> {
    let length = path.as_os_str().len();
    ensure!(length <= LONGEST_PATH, "the path has {length} bytes, and a socket's may have {LONGEST_PATH}");
    let gid = group.map(group_id).transpose()?;
    let address = SocketAddrUnix::new(path)?;
    let _turn = take_turn(path);
    remove_if_stale(path, &address)?;

    let socket = new_socket()?;
    rustix::fs::fchmod(&socket, Mode::RUSR | Mode::WUSR)?;
    rustix::net::bind(&socket, &address)?;
    // By descriptor, so that a link put in its place cannot turn the changes below on another file.
    let inode = File::from(rustix::fs::open(path, OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())?);
    let found = inode.metadata()?;
    ensure!(found.file_type().is_socket() && found.nlink() == 1, "it was replaced while the daemon started");
    let file = SocketFile { path: path.to_owned(), inode };
    if let Some(gid) = gid {
        rustix::fs::chownat(&file.inode, "", None, Some(gid), AtFlags::EMPTY_PATH)
            .with_context(|| format!("cannot give it to group {gid}; the daemon's user must be a member"))?;
        rustix::fs::chmod(format!("/proc/self/fd/{}", file.inode.as_raw_fd()), Mode::from_raw_mode(0o660))?;
    }
    rustix::net::listen(&socket, BACKLOG)?;
    Ok((socket.into(), file))
}

fn new_socket() -> rustix::io::Result<OwnedFd> {
    rustix::net::socket_with(
        AddressFamily::UNIX,
        SocketType::STREAM,
        SocketFlags::CLOEXEC | SocketFlags::NONBLOCK,
        None,
    )
}

fn group_id(group: &str) -> Result<Gid> {
    let named = nix::unistd::Group::from_name(group).ok().flatten().map(|found| found.gid.as_raw());
    let gid = named.or_else(|| group.parse().ok().filter(|&gid| gid != u32::MAX));
    gid.map(Gid::from_raw).with_context(|| format!("there is no group {group}"))
}

/// Locks the socket's folder, so that of two daemons that start together only one finds the socket stale.
/// Anybody can lock a shared folder, so this gives up rather than wait for long.
fn take_turn(path: &Path) -> Option<File> {
    let folder = File::open(Path::new(".").join(path).parent()?).ok()?;
    for _ in 0..100 {
        match folder.try_lock() {
            Err(fs::TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(10)),
            locked => return locked.ok().map(|()| folder),
        }
    }
    None
}

fn remove_if_stale(path: &Path, address: &SocketAddrUnix) -> Result<()> {
    match path.symlink_metadata() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
        found => ensure!(found?.file_type().is_socket(), "it exists and is not a socket; it was left as it is"),
    }
    match rustix::net::connect(new_socket()?, address) {
        Err(Errno::CONNREFUSED) => {
            tracing::info!("replacing a stale socket");
            fs::remove_file(path).context("cannot remove the stale socket")
        }
        Ok(()) | Err(Errno::AGAIN) => bail!("a daemon is already running there; stop it, or choose another --socket"),
        Err(error) => Err(error).context("cannot tell whether the socket there is in use"),
    }
}
