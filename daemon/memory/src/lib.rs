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
//! A software TLB sits in front of a hash table of pages, which are packed in a huge-page arena. What is not used costs
//! next to nothing:
//!
//! | To | Use |
//! | --- | --- |
//! | Reach dense RAM as fast as a flat mapping | [`Options::window`] |
//! | Fault on unmapped or forbidden pages, and hook devices | [`Memory::protect`], [`Memory::unmap`], [`Memory::fetch`] |
//! | Undo a run, or list what it wrote | [`Memory::checkpoint`], [`Memory::reset`], [`Memory::dirty_pages`] |
//! | Hash the pages | [`Memory::for_each_page`], [`Memory::page`] |
//! | Compress cold pages, or move them to disk | [`Options::resident_bytes`], [`Options::spill`] |
//! | Start many memories from one file, used in place | [`Snapshot`] |

mod access;
mod arena;
mod batch;
mod bins;
mod checkpoint;
mod error;
mod hasher;
mod memory;
mod options;
mod page;
mod pages;
mod port;
mod protect;
mod rights;
mod snapshot;
mod storage;
mod table;
mod tier;
mod tlb;
mod usage;
mod width;
mod window;
mod zero_map;

pub use error::Error;
pub use faultline_mapping::{Budget, MapError, Mapper, Thp};
pub use hasher::Hasher;
pub use memory::Memory;
pub use options::Options;
pub use page::PAGE_SIZE;
pub use rights::{Operation, Rights};
pub use snapshot::{RestoreMode, Snapshot, SnapshotError};
pub use usage::Usage;
pub use width::Word;

/// What faultline's own replay loops need beyond the supported API. It may change in any release.
#[doc(hidden)]
pub mod engine {
    pub use crate::arena::FirstPages;
    pub use crate::batch::{Access, BATCH};
    pub use crate::bins::{Bins, Ran, Workers};
    pub use crate::port::{Cached, InOrder, LastPage, Port, Uncached};
    pub use crate::tlb::{Blank, prefetch};
    pub use crate::width::Width;
}
