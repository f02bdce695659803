//! Why memory could not be had.

use crate::Purpose;

/// Why memory could not be had.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum MapError {
    /// A [`Budget`](crate::Budget) is spent.
    #[error("out of memory: {name} allows {}, with {} in use and {} more needed", mib(*limit), mib(*used), mib(*wanted))]
    OverBudget {
        /// The budget that refused.
        name: &'static str,
        /// Its limit in bytes.
        limit: u64,
        /// The bytes charged to it.
        used: u64,
        /// The bytes asked for.
        wanted: u64,
    },
    /// The kernel refused a call.
    #[error("the kernel refused to map {} of {} memory: {cause}{}", mib(*bytes), purpose.name(), hint(cause))]
    Refused {
        /// What the memory was for.
        purpose: Purpose,
        /// The bytes asked for.
        bytes: u64,
        /// The kernel's answer.
        cause: std::io::Error,
    },
}

impl MapError {
    pub(crate) fn refused(purpose: Purpose, bytes: usize, cause: impl Into<std::io::Error>) -> Self {
        Self::Refused { purpose, bytes: bytes as u64, cause: cause.into() }
    }
}

fn mib(bytes: u64) -> String {
    match bytes {
        ..0x10_0000 => format!("{} KiB", bytes.div_ceil(1024)),
        _ => format!("{:.1} MiB", bytes as f64 / f64::from(1 << 20)),
    }
}

fn hint(cause: &std::io::Error) -> &'static str {
    if cause.kind() == std::io::ErrorKind::OutOfMemory { "; see `ulimit -v` and `ulimit -d`" } else { "" }
}
