//! What a program can do that does not go together with being advised.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use libc::c_int;
use procfs::process::Status;

use super::Report;
use super::tracee::{Call, Tracee};
use crate::tasks::read_of_thread;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Obstacle {
    /// A filter of its own, which may forbid `madvise`.
    Sandbox,
    /// The kernel refuses strict mode to a process that has a filter.
    StrictSeccomp,
    /// This thread is to get another tracer, and can have only one.
    Debugger(Tracee),
    /// The kernel gives no new rights to a traced process.
    NewRights,
    /// `mlockall(MCL_FUTURE)`. New memory is then filled before it can be advised, and never joins its neighbours.
    LockedMemory,
    ForeignCode,
}

impl Obstacle {
    /// What `call`, which `tracee` is about to make, would bring about.
    pub(super) fn of(tracee: Tracee, call: &Call) -> Option<Self> {
        let [first, second, third, ..] = call.arguments;
        let runs =
            |folder: c_int, name| gains_rights(tracee, &program(tracee, folder, name)?).then_some(Self::NewRights);
        match call.number {
            libc::SYS_seccomp if (first, second, third) == (0, 0, 0) => Some(Self::StrictSeccomp),
            libc::SYS_prctl if second == u64::from(libc::SECCOMP_MODE_STRICT) => Some(Self::StrictSeccomp),
            // With no program, the call only asks whether filters work.
            libc::SYS_seccomp | libc::SYS_prctl => (third != 0).then_some(Self::Sandbox),
            libc::SYS_ptrace => match first as libc::c_uint {
                libc::PTRACE_TRACEME => Some(Self::Debugger(tracee)),
                libc::PTRACE_ATTACH | libc::PTRACE_SEIZE => Some(Self::Debugger(Tracee(second as u32))),
                _ => None,
            },
            libc::SYS_mlockall => Some(Self::LockedMemory),
            libc::SYS_execve => runs(libc::AT_FDCWD, first),
            libc::SYS_execveat => runs(first as c_int, second),
            _ => None,
        }
    }

    /// Enters it in `report`. A process that `has_filter` cannot be let go, and so what it tried may fail.
    pub(super) fn note(self, has_filter: bool, report: &mut Report) {
        *match (self, has_filter) {
            (Self::StrictSeccomp, true) => &mut report.lost_strict_seccomp,
            (Self::Sandbox | Self::StrictSeccomp, _) => &mut report.has_sandbox,
            (Self::Debugger(_), true) => &mut report.uses_ptrace,
            (Self::Debugger(_), false) => &mut report.has_other_tracer,
            (Self::NewRights, true) => &mut report.lost_privileges,
            (Self::NewRights, false) => &mut report.has_privileged_program,
            (Self::LockedMemory, _) => &mut report.locks_memory,
            (Self::ForeignCode, _) => &mut report.has_foreign_code,
        } = true;
    }
}

/// The file that an exec names, by a path that is good in this process.
fn program(tracee: Tracee, folder: c_int, name_address: u64) -> Option<PathBuf> {
    let name = tracee.read_name(name_address).ok()?;
    let start = match folder {
        _ if name.starts_with(b"/") => "root".to_owned(),
        libc::AT_FDCWD => "cwd".to_owned(),
        _ => format!("fd/{folder}"),
    };
    let slash = if name.is_empty() { "" } else { "/" };
    Some(OsStr::from_bytes(&[format!("/proc/{}/{start}{slash}", tracee.0).into_bytes(), name].concat()).into())
}

/// Whether running `program` should give the thread rights that it does not have.
pub(super) fn gains_rights(Tracee(tid): Tracee, program: &Path) -> bool {
    let Ok(file) = std::fs::metadata(program) else { return false };
    let sets = |bits| file.mode() & bits == bits;
    let (sets_user, sets_group) = (sets(libc::S_ISUID), sets(libc::S_ISGID | libc::S_IXGRP));
    let has_capabilities = rustix::fs::getxattr(program, "security.capability", &mut [0u8; 0]).is_ok();
    (sets_user || sets_group || has_capabilities)
        && read_of_thread::<Status>(tid, tid, "status").is_some_and(|status| {
            (sets_user && status.euid != file.uid())
                || (sets_group && status.egid != file.gid())
                || (has_capabilities && status.capprm == 0)
        })
}
