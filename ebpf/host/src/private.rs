//! The one rule for a file that holds a program's memory, stacks or command line: it is its owner's alone.
//!
//! Its mode is 0600, less whatever the file that it replaces did not allow. Its owner is whoever writes it, or under
//! sudo the user who called sudo, and never the owner of the file that it replaces.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, fchown, lchown};
use std::path::{Path, PathBuf};

pub use atomic_write_file::AtomicWriteFile;
use atomic_write_file::unix::OpenOptionsExt as _;

const MODE: u32 = 0o600;

/// Starts a private file, which takes the name `path` when it is committed. See [`behind_links`] for a user's path.
pub fn draft(path: &Path) -> io::Result<AtomicWriteFile> {
    let mode = path.metadata().map_or(MODE, |replaced| replaced.mode() & MODE);
    let mut options = AtomicWriteFile::options();
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, mode);
    let draft = options.read(true).preserve_mode(false).preserve_owner(false).open(path)?;
    hand_over(draft.as_file());
    Ok(draft)
}

/// The file that writing to `path` should replace: through a symbolic link, the one that it names.
pub fn behind_links(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| path.to_owned())
}

/// Makes a file private that somebody else opened, as a shell does for `> FILE`. A pipe or a device stays as it is, and
/// so does another user's file, whose mode is that user's choice.
pub fn restrict(file: &File) -> io::Result<()> {
    let found = file.metadata()?;
    let is_own = found.uid() == rustix::process::geteuid().as_raw()
        || sudo_caller().is_some_and(|(user, _)| found.uid() == user);
    if found.is_file() && is_own { file.set_permissions(Permissions::from_mode(found.mode() & MODE)) } else { Ok(()) }
}

/// Makes what is missing of the folder `path`, for private files.
pub fn create_folder(path: &Path) -> io::Result<()> {
    let is_missing = |folder: &&Path| !folder.as_os_str().is_empty() && fs::symlink_metadata(folder).is_err();
    let missing: Vec<&Path> = path.ancestors().take_while(is_missing).collect();
    DirBuilder::new().recursive(true).mode(0o700).create(path)?;
    if let Some((user, group)) = sudo_caller() {
        missing.into_iter().for_each(|folder| drop(lchown(folder, Some(user), group)));
    }
    Ok(())
}

/// Under sudo, gives a new file to the caller. Where the file system refuses, it stays root's and is private still.
pub fn hand_over(file: &File) {
    if let Some((user, group)) = sudo_caller() {
        drop(fchown(file, Some(user), group));
    }
}

/// The user and group that called sudo, if that made this process root.
fn sudo_caller() -> Option<(u32, Option<u32>)> {
    let id = |name| std::env::var(name).ok()?.parse().ok();
    rustix::process::getuid().is_root().then(|| Some((id("SUDO_UID")?, id("SUDO_GID"))))?
}
