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
//! A software TLB sits in front of a hash table of pages, which are packed in a huge-page arena. Where 2 MiB prove
//! dense, they become one frame and need no table. What is not used costs next to nothing:
//!
//! | To | Use |
//! | --- | --- |
//! | Keep RAM in one mapping, for a JIT | [`Options::window`], [`Memory::raw_window`] |
//! | Fault on unmapped or forbidden pages, and hook devices | [`Memory::protect`], [`Memory::unmap`], [`Memory::fetch`] |
//! | Undo a run | [`Memory::checkpoint`], [`Memory::reset`] |
//! | List the pages that a run wrote and read | [`Memory::track_pages`] |
//! | Hash the pages | [`Memory::for_each_page`], [`Memory::page`] |
//! | Compress cold pages, or move them to disk | [`Options::resident_bytes`], [`Options::spill`] |
//! | Start many memories from one file, used in place | [`Snapshot`] |
//!
//! The last two are the default features `tiers` and `snapshots`. The others are `hashers`, for the libraries'
//! [`Hasher`]s, and `serde`, for the enums among the options.

#![cfg_attr(
    not(all(feature = "tiers", feature = "snapshots")),
    allow(dead_code, unused_imports, clippy::needless_question_mark, reason = "these serve the absent features")
)]

mod absent;
mod access;
mod arena;
mod batch;
mod bins;
mod checkpoint;
mod dense;
mod error;
mod hasher;
mod memory;
mod options;
mod page;
mod page_set;
mod pages;
mod port;
mod protect;
mod rights;
#[cfg(feature = "snapshots")]
mod snapshot;
mod storage;
mod table;
#[cfg(feature = "tiers")]
mod tier;
mod tlb;
mod tracking;
mod usage;
mod width;
mod window;

#[cfg(not(feature = "snapshots"))]
use absent::snapshot;
#[cfg(not(feature = "tiers"))]
use absent::tier;
pub use error::Error;
pub use faultline_mapping::{Budget, MapError, Mapper, Thp};
pub use hasher::Hasher;
pub use memory::Memory;
pub use options::Options;
pub use page::PAGE_SIZE;
pub use rights::{Operation, Rights};
#[cfg(feature = "snapshots")]
pub use snapshot::{RestoreMode, Snapshot, SnapshotError};
pub use usage::Usage;
pub use width::Word;
pub use window::RawWindow;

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
