//! Why a job failed.

use faultline_mapping::MapError;
use faultline_memory::{Error, SnapshotError};
use faultline_replay::ReplayError;

/// Why a job failed. Each message is whole: it names the file, the place, the cause and, if there is one, the cure.
#[derive(Debug, thiserror::Error)]
pub enum JobError {
    /// The options are wrong, or do not go together. The command line reports this as wrong usage.
    #[error("{0}")]
    Options(String),
    /// A trace could not be replayed.
    #[error("{trace}: {}", with_cure(cause))]
    Replay {
        /// The trace's name.
        trace: String,
        /// What went wrong.
        cause: ReplayError,
    },
    /// A snapshot could not be restored or saved.
    #[error("{file}: {cause}")]
    Snapshot {
        /// The file's name.
        file: String,
        /// What went wrong.
        cause: SnapshotError,
    },
    /// A memory could not be made, or read to its end.
    #[error("{0}{cure}", cure = cure(.0))]
    Memory(Error),
    /// A thread or a descriptor could not be had.
    #[error("cannot start the job: {0}")]
    Start(std::io::Error),
}

fn with_cure(error: &ReplayError) -> String {
    match error {
        ReplayError::Trace(cause) => crate::flags::error(cause),
        ReplayError::Memory { cause, .. } => format!("{error}{}", cure(cause)),
    }
}

fn cure(error: &Error) -> &'static str {
    match error {
        Error::Map(MapError::OverBudget { .. }) => {
            "\nAllow more, or keep less: --resident SIZE compresses cold pages, and --spill DIR moves them to disk."
        }
        _ => "",
    }
}
