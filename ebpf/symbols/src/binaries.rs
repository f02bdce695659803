//! Finds the very file that a process mapped, and bounds what is held of such files.
//!
//! The kernel's word of a mapping comes some milliseconds late. By then the process may be gone, and its path may hold
//! another file, so a file is taken only if it has the build id or the inode that the kernel gave.

use std::collections::{HashMap, VecDeque};
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use crate::binary::Binary;
use crate::image::Image;
use crate::proc::{Folder, Identity, MapEntry, Task, time_of_day};

/// Past either of these, binaries that no process maps any more are let go, the longest unused first.
const MOST_BINARIES: usize = 128;
const MOST_BYTES: u64 = 256 << 20;
/// Past the first, small files are read at once and closed. Past the second, large ones go without names.
const MANY_OPEN: usize = 128;
const MOST_OPEN: usize = 256;
const MOST_ROOTS: usize = 16;

#[derive(Default)]
pub(crate) struct Binaries {
    /// With the time of the last mapping.
    known: HashMap<(PathBuf, Identity), (Arc<Binary>, u64)>,
    /// The roots of containers, by [`Task::view`], the newest first.
    roots: VecDeque<((u64, u64, PathBuf), Arc<Folder>)>,
}

impl Binaries {
    /// `None` if the file is gone, has changed or is no ELF file.
    pub(crate) fn of(&mut self, task: &Task, mapping: &MapEntry) -> Option<Arc<Binary>> {
        let key = (mapping.path.clone(), mapping.identity.clone());
        let known = self.known.get(&key).map(|(binary, _)| binary.clone());
        let binary = match known.filter(|binary| binary.image().is_some_and(Image::is_intact)) {
            Some(binary) if matches!(mapping.identity, Identity::BuildId(_)) => binary,
            known => {
                let (image, root) = self.find(task, mapping)?;
                match known.filter(|binary| binary.image().is_some_and(|held| held.stamp == image.stamp)) {
                    Some(binary) => binary,
                    None => Arc::new(Binary::of_file(&mapping.path, self.admit(image)?, root)),
                }
            }
        };
        self.known.insert(key, (binary.clone(), mapping.time_ns));
        Some(binary)
    }

    /// Lets go of what is over the bounds, and says whether that was enough.
    pub(crate) fn trim(&mut self) -> bool {
        let mut bytes: u64 = self.known.values().map(|(binary, _)| binary.held_bytes()).sum();
        while self.known.len() > MOST_BINARIES || bytes > MOST_BYTES {
            let unused = self.known.iter().filter(|(_, (binary, _))| Arc::strong_count(binary) == 1);
            let Some(key) = unused.min_by_key(|(_, (_, time_ns))| time_ns).map(|(key, _)| key.clone()) else {
                return false;
            };
            bytes = bytes.saturating_sub(self.known.remove(&key).map_or(0, |(binary, _)| binary.held_bytes()));
        }
        true
    }

    fn admit(&mut self, image: Image) -> Option<Image> {
        self.trim();
        let open = self.known.values().filter(|(binary, _)| binary.image().is_some_and(Image::is_open)).count();
        if open >= MANY_OPEN {
            image.keep_if_small();
        }
        (open < MOST_OPEN || !image.is_open()).then_some(image)
    }

    /// The mapped file, and the root that its path is under if that is not ours.
    fn find(&mut self, task: &Task, mapping: &MapEntry) -> Option<(Image, Option<Arc<Folder>>)> {
        let root = self.root_of(task);
        let links = [task.mapped_file(&mapping.range), task.program()];
        let by_process = links.into_iter().chain(root.as_ref().map(|root| root.join(&mapping.path)));
        let by_process = by_process.chain([mapping.path.clone()]).map(|path| (path, root.clone()));
        // A short-lived process is gone by now, but others of its container may have been seen.
        let by_others = self.roots.iter().map(|(_, root)| (root.join(&mapping.path), Some(root.clone())));
        by_process.chain(by_others).find_map(|(path, root)| {
            let image = match &mapping.identity {
                Identity::BuildId(id) => {
                    Image::open(&path, |_| true).filter(|image| image.build_id().as_ref() == Some(id))
                }
                Identity::Inode(inode) => {
                    Image::open(&path, |file| file.ino() == *inode && last_change(file) <= time_of_day(mapping.time_ns))
                }
            };
            Some((image?, root))
        })
    }

    fn root_of(&mut self, task: &Task) -> Option<Arc<Folder>> {
        let view = task.view().filter(|view| Some(view) != Task::own().view().as_ref())?;
        if let Some((_, root)) = self.roots.iter().find(|(known, _)| *known == view) {
            return Some(root.clone());
        }
        let root = Arc::new(task.folder("/")?);
        self.roots.push_front((view, root.clone()));
        self.roots.truncate(MOST_ROOTS);
        Some(root)
    }
}

/// `cp -p` sets the time of modification back, so that counts only where unlinking has moved the time of change.
fn last_change(file: &Metadata) -> SystemTime {
    let (seconds, ns) =
        if file.nlink() == 0 { (file.mtime(), file.mtime_nsec()) } else { (file.ctime(), file.ctime_nsec()) };
    SystemTime::UNIX_EPOCH + Duration::new(u32::try_from(seconds).unwrap_or(0).into(), ns as u32)
}
