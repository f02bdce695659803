//! Why an access failed.

use faultline_mapping::MapError;

use crate::{Operation, Rights};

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
    /// The access reaches a page that is unmapped.
    #[error("cannot {operation} {address:#x}: its page is not mapped")]
    Unmapped {
        /// The first byte of the access that lies in such a page.
        address: u64,
        /// What the access does.
        operation: Operation,
    },
    /// The access reaches a page that lacks the right to it.
    #[error("cannot {operation} {address:#x}: its page's rights are {rights}")]
    Forbidden {
        /// The first byte of the access that lies in such a page.
        address: u64,
        /// What the access does.
        operation: Operation,
        /// What the page allows.
        rights: Rights,
    },
    /// A range of addresses does not consist of whole pages.
    #[error(
        "{start:#x}..{end:#x} is no range of whole pages: both ends must be multiples of 4096, the lower one first"
    )]
    NotWholePages {
        /// Its first address.
        start: u64,
        /// The address after its last, or 0 if it runs to the end of the address space.
        end: u64,
    },
    /// [`Memory::reset`](crate::Memory::reset) came before the first checkpoint.
    #[error("there is no checkpoint to reset to")]
    NoCheckpoint,
    /// The budget is spent, or the kernel refused a mapping.
    #[error(transparent)]
    Map(#[from] MapError),
    /// The spill file could not be written or read back.
    #[error("cannot use the spill file: {0}")]
    Spill(std::io::Error),
    /// The snapshot behind the memory is damaged, or one could not be written.
    #[cfg(feature = "snapshots")]
    #[error(transparent)]
    Snapshot(#[from] crate::SnapshotError),
}
