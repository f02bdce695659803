//! Telling whether two names or descriptors stand for one file.

use std::os::fd::AsFd;
use std::path::Path;

use rustix::fs::{FileType, Stat};

/// A file that holds data, whatever link or descriptor leads to it. Pipes, terminals and folders have none.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FileIdentity {
    device: u64,
    inode: u64,
}

impl FileIdentity {
    /// That of the file at `path`, through symbolic links.
    pub fn of_path(path: impl AsRef<Path>) -> Option<Self> {
        Self::of(rustix::fs::stat(path.as_ref()).ok()?)
    }

    /// That of an open file.
    pub fn of_open(file: impl AsFd) -> Option<Self> {
        Self::of(rustix::fs::fstat(file).ok()?)
    }

    fn of(status: Stat) -> Option<Self> {
        let holds_data =
            matches!(FileType::from_raw_mode(status.st_mode), FileType::RegularFile | FileType::BlockDevice);
        holds_data.then_some(Self { device: status.st_dev, inode: status.st_ino })
    }
}
