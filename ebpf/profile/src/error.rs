//! Why something cannot be measured.

use std::io;

use faultline_account::text::shell_word;
use faultline_ebpf::ProbeError;

/// Why something cannot be measured.
#[derive(Debug, thiserror::Error)]
pub enum ProfileError {
    /// The eBPF probes were asked for and do not work.
    #[error("cannot use the eBPF probes: {}", explain(.0))]
    Probes(ProbeError),
    /// Events were asked for under the fallback, which has none.
    #[error("single events need the eBPF probes: {reason}")]
    NoEvents {
        /// Why the probes are not in use.
        reason: String,
    },
    /// The eBPF probes were asked for, and an earlier attachment has chosen the fallback.
    #[error("this run is already being measured without the eBPF probes: {reason}")]
    AlreadyFallback {
        /// Why the probes are not in use.
        reason: String,
    },
    /// There is no such process.
    #[error("there is no process {pid}; a thread's id will not do")]
    NoProcess {
        /// The id that was given.
        pid: u32,
    },
    /// The process is not this user's to control, and so not theirs to watch.
    #[error("process {pid} belongs to another user; measure it as that user, or as root")]
    OtherUser {
        /// The id that was given.
        pid: u32,
    },
    /// `/proc` would name other processes than the ids of this PID namespace do.
    #[error(transparent)]
    ForeignProc(io::Error),
    /// Measuring the process takes more descriptors than this one may open.
    #[error(
        "cannot follow {threads} thread{} within the limit of {limit} open files; raise it (ulimit -n)",
        if *threads == 1 { "" } else { "s" }
    )]
    NoDescriptors {
        /// The threads of the process and its children.
        threads: usize,
        /// The limit.
        limit: u64,
    },
    /// A system call failed.
    #[error("cannot {what}")]
    System {
        /// What was tried.
        what: &'static str,
        /// The kernel's answer.
        source: io::Error,
    },
}

impl ProfileError {
    pub(crate) fn no_descriptors(threads: usize) -> Self {
        let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile).current.unwrap_or(u64::MAX);
        Self::NoDescriptors { threads, limit }
    }

    pub(crate) fn trying<E: Into<io::Error>>(what: &'static str) -> impl FnOnce(E) -> Self {
        move |source| Self::System { what, source: source.into() }
    }
}

/// The error with the next step, where there is one.
pub fn explain(error: &ProbeError) -> String {
    let text = error.to_string();
    match (text.split_once('\n'), remedy(error)) {
        (Some((first_line, _)), _) => format!("{first_line} The JSON of `faultline doctor` has the verifier's log"),
        (None, Some(remedy)) => format!("{text}. {remedy}"),
        (None, None) => text,
    }
}

pub(crate) fn remedy(error: &ProbeError) -> Option<String> {
    match error {
        ProbeError::Denied { .. } => Some(privilege_remedy()),
        ProbeError::NoBtf(_) => Some("Boot a kernel that has it, as those of Debian and Ubuntu do".to_owned()),
        ProbeError::UserNamespace => Some("Run it on the host, or in a container that shares its users".to_owned()),
        ProbeError::LockedDown => Some("Boot with lockdown=integrity, which allows that".to_owned()),
        ProbeError::OldKernel { .. } => Some("Boot a newer kernel, such as that of Debian 12".to_owned()),
        ProbeError::NoDescriptors => Some("Raise the limit on open files (ulimit -n)".to_owned()),
        _ => None,
    }
}

pub(crate) fn privilege_remedy() -> String {
    if rustix::process::geteuid().is_root() {
        return "This root lacks the capabilities: give its container or service CAP_BPF and CAP_PERFMON".to_owned();
    }
    // Debian's and Ubuntu's kernels add levels above 2, at which CAP_PERFMON is not enough.
    let strict = perf_event_paranoid().is_some_and(|level| level > 2);
    let capabilities = if strict { "cap_sys_admin" } else { "cap_bpf,cap_perfmon" };
    let program = std::env::current_exe().unwrap_or_else(|_| "faultline".into());
    format!("Run it as root, or once: sudo setcap {capabilities}+ep {}", shell_word(&program))
}

/// The host's `kernel.perf_event_paranoid`, if it can be read.
pub fn perf_event_paranoid() -> Option<i32> {
    // The `procfs` crate has no reader for this one.
    std::fs::read_to_string("/proc/sys/kernel/perf_event_paranoid").ok()?.trim().parse().ok()
}
