//! Who is asking, and the files that they may have the daemon use.
//!
//! The daemon may be more privileged than its client, so it opens a path only for its own user. Everybody else passes
//! descriptors, whose access the kernel checked when the client opened them.

use std::fs::File;
use std::os::fd::OwnedFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;
use std::sync::{Arc, Mutex};

use anyhow::Context;
use faultline_host::private::{self, AtomicWriteFile};
use faultline_job::Named;
use rustix::fs::OFlags;

use super::refusal::{Refusal, Result};
use crate::api::{FileRef, TraceRef};
use faultline_host::lock;

/// File systems that show or steer the kernel, by their numbers in `linux/magic.h`. Some of their files ask who is
/// reading or writing rather than who opened them, so a descriptor proves nothing.
const KERNEL_FILE_SYSTEMS: [u32; 15] = [
    0x0000_9fa0, // proc
    0x6265_6572, // sysfs
    0x6462_6720, // debugfs
    0x7472_6163, // tracefs
    0x7363_6673, // securityfs
    0x0027_e0eb, // cgroup
    0x6367_7270, // cgroup2
    0xcafe_4a11, // bpf
    0x6265_6570, // configfs
    0xde5e_81e4, // efivarfs
    0x6165_676c, // pstore
    0xf97c_ff8c, // selinuxfs
    0x4341_5d53, // smackfs
    0x4249_4e4d, // binfmt_misc
    0x0765_5821, // resctrl
];

/// A user, as the kernel vouched for them when they connected.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct User(pub(super) u32);

impl User {
    pub(super) fn runs_the_daemon(self) -> bool {
        self.0 == rustix::process::geteuid().as_raw()
    }

    /// Whether they may see and end what belongs to `owner`. Root and the daemon's user could anyway, with a debugger.
    pub(super) fn oversees(self, owner: u32) -> bool {
        self.0 == owner || self.0 == 0 || self.runs_the_daemon()
    }
}

/// What the daemon will do with a file.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Use {
    /// Read it from front to back. A pipe will do.
    Stream,
    Read,
    Write,
    ReadAndWrite,
}

/// The user behind one request, and the descriptors that came with it.
#[derive(Clone)]
pub(super) struct Caller {
    pub(super) user: User,
    passed: Arc<Mutex<Vec<Option<OwnedFd>>>>,
}

/// A file to write. One that was named by a path takes its name at [`Output::commit`], or never.
pub(super) enum Output {
    Passed(File),
    Named(AtomicWriteFile),
}

impl Output {
    pub(super) fn file(&self) -> &File {
        match self {
            Self::Passed(file) => file,
            Self::Named(draft) => draft.as_file(),
        }
    }

    pub(super) fn commit(self) -> std::io::Result<()> {
        match self {
            Self::Passed(file) => file.sync_all(),
            Self::Named(draft) => draft.commit(),
        }
    }
}

// All of these can wait for a file system, so they run off the thread that answers requests.
impl Caller {
    pub(super) fn new(user: User, passed: Vec<OwnedFd>) -> Self {
        Self { user, passed: Arc::new(Mutex::new(passed.into_iter().map(Some).collect())) }
    }

    pub(super) fn trace(&self, trace: &TraceRef) -> Result<Vec<File>> {
        match (&trace.path, trace.descriptors.as_slice()) {
            (Some(path), []) => {
                self.check_path(path)?;
                faultline_trace::open_path(path).with_context(|| trace.shown()).map_err(Refusal::failed)
            }
            (None, indexes @ [_, ..]) => {
                indexes.iter().map(|&index| self.descriptor(index, Use::Stream, &trace.shown())).collect()
            }
            _ => Err(Refusal::invalid("a trace needs either `path` or `descriptors`")),
        }
    }

    pub(super) fn input(&self, file: &FileRef) -> Result<Named> {
        let open = |path: &Path| File::open(path).with_context(|| cannot("open", path));
        Ok(Named { name: file.shown(), file: self.resolve(file, Use::Read, |passed| passed, open)? })
    }

    pub(super) fn output(&self, file: &FileRef) -> Result<Output> {
        self.resolve(file, Use::Write, Output::Passed, |path| {
            anyhow::ensure!(!path.is_dir(), "{} is a folder", path.display());
            private::draft(&private::behind_links(path)).map(Output::Named).with_context(|| cannot("create", path))
        })
    }

    /// A file for spilled pages: one that was passed, or a nameless one in the folder at a path.
    pub(super) fn scratch(&self, file: &FileRef) -> Result<File> {
        let create = |path: &Path| tempfile::tempfile_in(path).with_context(|| cannot("spill to", path));
        self.resolve(file, Use::ReadAndWrite, |passed| passed, create)
    }

    fn resolve<T>(
        &self,
        file: &FileRef,
        purpose: Use,
        passed: impl FnOnce(File) -> T,
        open: impl FnOnce(&Path) -> anyhow::Result<T>,
    ) -> Result<T> {
        match (&file.path, file.descriptor) {
            (Some(path), None) => self.check_path(path).and_then(|()| open(path).map_err(Refusal::failed)),
            (None, Some(index)) => self.descriptor(index, purpose, &file.shown()).map(passed),
            _ => Err(Refusal::invalid("a file needs either `path` or `descriptor`")),
        }
    }

    fn check_path(&self, path: &Path) -> Result<()> {
        let shown = path.display();
        if !self.user.runs_the_daemon() {
            Err(Refusal::forbidden("only the daemon's own user may name a path; open the file and pass its descriptor"))
        } else if !path.is_absolute() {
            Err(Refusal::invalid(format!("{shown} is not an absolute path")))
        } else if path.metadata().is_ok_and(|found| !found.is_file() && !found.is_dir()) {
            // Opening a named pipe would wait for its other end.
            Err(Refusal::invalid(format!("{shown} is neither a file nor a folder; pass a pipe as a descriptor")))
        } else {
            Ok(())
        }
    }

    fn descriptor(&self, index: usize, purpose: Use, name: &str) -> Result<File> {
        let refuse = |problem: &str| Refusal::invalid(format!("{name} {problem}"));
        let taken = lock(&self.passed).get_mut(index).map(Option::take);
        let taken = taken.ok_or_else(|| refuse("did not come with the request; send its descriptor as SCM_RIGHTS"))?;
        let file = File::from(taken.ok_or_else(|| refuse("has a descriptor that is named twice"))?);
        match unfit(&file, purpose, self.user.runs_the_daemon()).map_err(Refusal::failed)? {
            Some(problem) => Err(refuse(problem)),
            None => Ok(file),
        }
    }
}

fn cannot(verb: &str, path: &Path) -> String {
    format!("cannot {verb} {}", path.display())
}

/// What speaks against using `file` for `purpose`.
fn unfit(file: &File, purpose: Use, trusted: bool) -> std::io::Result<Option<&'static str>> {
    let (found, flags) = (file.metadata()?, rustix::fs::fcntl_getfl(file)?);
    let (kind, mode) = (found.file_type(), flags & OFlags::RWMODE);
    let (reads, writes) = (purpose != Use::Write, matches!(purpose, Use::Write | Use::ReadAndWrite));
    let is_null = kind.is_char_device() && found.rdev() == rustix::fs::makedev(1, 3);
    let is_stream = kind.is_fifo() || kind.is_socket() || is_null || trusted;
    Ok(Some(if kind.is_dir() {
        "is a directory; pass the files in it"
    } else if reads && (flags.contains(OFlags::PATH) || (mode != OFlags::RDONLY && mode != OFlags::RDWR)) {
        "is not open for reading"
    } else if writes && mode != OFlags::WRONLY && mode != OFlags::RDWR {
        "is not open for writing"
    } else if !kind.is_file() && purpose != Use::Stream {
        "is not a regular file"
    } else if !kind.is_file() && !is_stream {
        "is a device, which only the daemon's own user may pass"
    } else if !trusted && KERNEL_FILE_SYSTEMS.contains(&(rustix::fs::fstatfs(file)?.f_type as u32)) {
        "is one of the kernel's own files, which only the daemon's own user may pass"
    } else if writes && found.mode() & (libc::S_ISUID | libc::S_ISGID) != 0 {
        // A privileged writer would leave those bits set.
        "is a set-user-ID or set-group-ID file"
    } else if writes && found.len() > 0 {
        "is not an empty file"
    } else {
        return Ok(None);
    }))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    fn stranger(file: impl Into<OwnedFd>) -> Caller {
        Caller::new(User(rustix::process::geteuid().as_raw() + 1), vec![file.into()])
    }

    fn reason(file: impl Into<OwnedFd>, purpose: Use) -> String {
        stranger(file).descriptor(0, purpose, "it").unwrap_err().reason
    }

    #[test]
    fn a_descriptor_gives_only_the_access_that_it_was_opened_with() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("file");
        assert!(reason(File::create(&path).unwrap(), Use::Stream).contains("not open for reading"));
        assert!(reason(File::open(&path).unwrap(), Use::Write).contains("not open for writing"));
        let only_a_name = rustix::fs::open(&path, OFlags::PATH, rustix::fs::Mode::empty()).unwrap();
        assert!(reason(only_a_name, Use::Read).contains("not open for reading"));
        assert!(reason(File::open(folder.path()).unwrap(), Use::Stream).contains("directory"));
        let setuid = File::create(&path).unwrap();
        setuid.set_permissions(std::fs::Permissions::from_mode(0o4700)).unwrap();
        assert!(reason(setuid, Use::Write).contains("set-user-ID"));
    }

    #[test]
    fn a_stranger_may_pass_a_pipe_but_no_device_or_kernel_file() {
        let (pipe, _writer) = std::io::pipe().unwrap();
        assert!(reason(pipe.try_clone().unwrap(), Use::Read).contains("not a regular file"));
        let caller = stranger(pipe);
        assert!(caller.descriptor(0, Use::Stream, "it").is_ok());
        assert!(caller.descriptor(0, Use::Stream, "it").unwrap_err().reason.contains("named twice"));
        assert!(reason(File::open("/dev/zero").unwrap(), Use::Stream).contains("device"));
        assert!(reason(File::open("/proc/self/stat").unwrap(), Use::Stream).contains("kernel's own"));
    }
}
