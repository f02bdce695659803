//! A paged emulator of a 2^64-byte memory.
//!
//! The memory is byte-addressed and little-endian. Unwritten bytes read as zero, and a read allocates no page. An
//! access may be unaligned and may straddle pages; one that runs past 2^64 − 1 is an error.
//!
//! ```
//! use faultline_memory::Memory;
//!
//! let mut memory = Memory::new()?;
//! memory.store(0xffff_0000_0000_0ffe, 0x1122_3344_u32)?;
//! assert_eq!(memory.load::<u16>(0xffff_0000_0000_1000)?, 0x1122);
//! assert_eq!(memory.load::<u64>(42)?, 0);
//! assert!(memory.load::<u16>(u64::MAX).is_err());
//! # Ok::<(), faultline_memory::Error>(())
//! ```
//!
//! A direct-mapped page cache sits in front of a hash table of pages, which are packed in a huge-page arena.
//! [`Options`] can bound the uncompressed pages, and a [`Snapshot`] can stand behind the memory, used in place.

mod arena;
mod batch;
mod error;
mod frames;
mod hasher;
mod memory;
mod options;
mod page;
mod page_cache;
mod pages;
mod port;
mod snapshot;
mod table;
mod tier;
mod usage;
mod width;
mod zero_map;

pub use error::Error;
pub use faultline_mapping::{Budget, MapError, Mapper, Thp};
pub use hasher::Hasher;
pub use memory::Memory;
pub use options::Options;
pub use page::PAGE_SIZE;
pub use snapshot::{RestoreMode, Snapshot, SnapshotError};
pub use usage::Usage;
pub use width::Word;

/// What faultline's own replay loops need beyond the supported API. It may change in any release.
#[doc(hidden)]
pub mod engine {
    pub use crate::batch::{Access, BATCH};
    pub use crate::frames::Frames;
    pub use crate::page_cache::{Blank, prefetch};
    pub use crate::port::{Cached, LastPage, Port, Uncached};
    pub use crate::width::Width;
}
