//! Why a call to the daemon failed.

use std::io;
use std::path::{Path, PathBuf};

use faultline_account::text::shell_word;

/// Why a call to the daemon failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ClientError {
    /// No connection could be made.
    #[error("cannot reach a daemon at {}: {cause}{}", socket.display(), next_step(socket, cause))]
    Unreachable {
        /// The socket that was tried.
        socket: PathBuf,
        /// The kernel's answer.
        cause: io::Error,
    },
    /// The daemon is of another release than this program.
    #[error(
        "the daemon at {} is another release of faultline than this one; when its jobs are done, restart it with this \
         one (as a service: sudo systemctl restart faultline)",
        socket.display()
    )]
    OtherRelease {
        /// The daemon's socket.
        socket: PathBuf,
    },
    /// The daemon understood, and said no.
    #[error("{message}")]
    Refused {
        /// The HTTP status.
        status: u16,
        /// The daemon's reason.
        message: String,
    },
    /// The connection ended before the answer did.
    #[error("lost the connection to the daemon ({0}); if it was restarted, `faultline jobs` shows what it kept")]
    Lost(String),
    /// The answer is not what this version of the API gives.
    #[error("cannot understand the daemon's answer ({0}); if faultline was rebuilt since it started, restart it")]
    Garbled(String),
    /// The request was not sent, since the daemon would refuse it.
    #[error("{0}")]
    Invalid(String),
}

impl ClientError {
    pub(super) fn lost(error: impl std::error::Error) -> Self {
        Self::Lost(error.source().map_or_else(|| error.to_string(), ToString::to_string))
    }

    pub(super) fn garbled(error: impl ToString) -> Self {
        Self::Garbled(error.to_string())
    }
}

fn next_step(socket: &Path, cause: &io::Error) -> String {
    match cause.kind() {
        io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused => {
            format!("; start one with: faultline daemon --socket {}", shell_word(socket))
        }
        io::ErrorKind::PermissionDenied => "; only the daemon's user and the members of its --group may".to_owned(),
        _ => String::new(),
    }
}
