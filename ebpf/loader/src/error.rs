//! Why the probes cannot do something.

use std::error::Error;
use std::io;

use crate::records::{FL_MAX_READERS, FL_MAX_SESSIONS, FL_MAX_THREADS};

/// Why the probes cannot do something.
#[derive(Debug, thiserror::Error)]
pub enum ProbeError {
    /// The kernel refused for want of privilege.
    #[error("no permission to {what}")]
    Denied {
        /// What was tried.
        what: String,
    },
    /// Capabilities inside a user namespace do not reach eBPF.
    #[error("no permission inside a user namespace, as in a rootless container: eBPF needs the host's capabilities")]
    UserNamespace,
    /// The kernel lets nobody read its memory.
    #[error("the kernel's lockdown is in confidentiality mode, which forbids eBPF to read its memory, even for root")]
    LockedDown,
    /// The kernel lacks what the probes use.
    #[error("Linux {major}.{minor} is too old: the probes need 6.1 or later")]
    OldKernel {
        /// The first number of its version.
        major: u8,
        /// The second.
        minor: u8,
    },
    /// This process may open no more.
    #[error("out of file descriptors")]
    NoDescriptors,
    /// The kernel does not describe its own types.
    #[error("the kernel has no BTF in /sys/kernel/btf/vmlinux (CONFIG_DEBUG_INFO_BTF): {0}")]
    NoBtf(String),
    /// The kernel refused for another reason. After a failed load, `cause` has the verifier's log.
    #[error("cannot {what}: {cause}")]
    Failed {
        /// What was tried.
        what: String,
        /// The error, with its causes.
        cause: String,
    },
    /// The thread ended before it could be enrolled.
    #[error("the thread has ended")]
    Gone,
    /// The thread is in a session already.
    #[error("this process is measuring the thread already")]
    Taken,
    /// No thread slot is free.
    #[error("the probes are measuring {FL_MAX_THREADS} threads, which is their limit")]
    TooManyThreads,
    /// No session is free.
    #[error("the probes are measuring {FL_MAX_SESSIONS} jobs, which is their limit")]
    TooManySessions,
    /// No reader of this session is free.
    #[error("{FL_MAX_READERS} readers are following these events, which is the limit")]
    TooManyReaders,
}

impl ProbeError {
    /// For `map_err`: the error of trying to do `what`.
    pub(crate) fn trying<E: Error + 'static>(what: impl Into<String>) -> impl FnOnce(E) -> Self {
        move |error| {
            let chain = || std::iter::successors(Some(&error as &dyn Error), |&error| error.source());
            // The verifier rejects a program with EACCES, so only EPERM means that privilege is missing.
            match chain().find_map(|error| error.downcast_ref::<io::Error>()?.raw_os_error()) {
                Some(libc::EPERM) => Self::Denied { what: what.into() },
                Some(libc::EMFILE) => Self::NoDescriptors,
                _ => {
                    let cause = chain().map(ToString::to_string).collect::<Vec<_>>().join(": ");
                    Self::Failed { what: what.into(), cause }
                }
            }
        }
    }
}
