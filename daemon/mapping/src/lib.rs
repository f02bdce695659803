//! The one owner of `mmap`, `munmap` and `madvise` for everything that a replay maps.
//!
//! A [`Mapper`] hands out zeroed [`Block`]s, from the whale and region [`Caches`] where it can, and charges them to a
//! [`Budget`]. A [`FileMap`] maps part of a file and survives its truncation. Every call is counted ([`calls`]), and
//! every range is listed with its [`Purpose`] ([`registry`]), so that probes can attach in mid-run.
//!
//! As the lowest crate of a replay, this also holds the hooks through which the others report to a profiler ([`observe`]).

mod ahead;
mod block;
mod budget;
mod cache;
pub mod calls;
mod error;
mod file_map;
pub mod observe;
pub mod registry;
mod reservation;
mod room;
mod settings;
mod sigbus;
pub mod smaps;

pub use ahead::FaultAhead;
pub use block::{Block, Mapper};
pub use budget::{Budget, Charge};
pub use cache::{CacheLimits, CacheStats, Caches, LayerStats};
pub use error::MapError;
pub use file_map::FileMap;
pub use room::default_memory_limit;
pub use settings::{CacheMode, Purpose, Thp};
