//! Why an access failed.

use faultline_mapping::MapError;

use crate::SnapshotError;

/// Why an access failed. The memory keeps all that it held, and can be used further.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The access runs past the last address.
    #[error("{len} bytes at {address:#x} run past the end of the address space")]
    PastEnd {
        /// Where the access starts.
        address: u64,
        /// Its length in bytes.
        len: u64,
    },
    /// The budget is spent, or the kernel refused a mapping.
    #[error(transparent)]
    Map(#[from] MapError),
    /// The spill file could not be written or read back.
    #[error("cannot use the spill file: {0}")]
    Spill(std::io::Error),
    /// The snapshot behind the memory is damaged, or one could not be written.
    #[error(transparent)]
    Snapshot(#[from] SnapshotError),
}
