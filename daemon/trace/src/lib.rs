//! Memory traces: readers for the formats that tools write, a writer, and seeded generators.
//!
//! Every format is told apart by its content and decoded to the records of the raw format, so one replay loop
//! serves them all. See [`Reader`]. An emulator records its guest with a [`Writer`].

mod access;
mod decode;
mod error;
mod folder;
mod formats;
pub mod generate;
mod guest;
mod options;
// For faultline's own capture, replay and inspect. Of it, only `Writer` is promised.
#[doc(hidden)]
pub mod packed;
mod reader;
mod record;
mod remedy;
mod source;
mod unpack;

pub use access::{Access, LOAD, MAX_RECORD, RECORD_HEAD, STORE};
pub use error::{Flaw, Result, TraceError};
pub use faultline_mapping::{MapError, Mapper};
pub use folder::open_path;
pub use formats::{Columns, Format};
pub use guest::{Guest, Replayed, replay};
#[cfg(feature = "clap")]
#[doc(hidden)]
pub use options::parse_size;
pub use options::{Input, ReadOptions, Values};
pub use packed::Writer;
pub use reader::Reader;
pub use remedy::{Remark, Remedy};

/// The longest line of a text trace, in bytes. Only Spike's may be longer.
pub const MAX_LINE: usize = 64 << 10;
/// The largest access that a record may describe, in bytes.
pub const MAX_ACCESS_SIZE: u64 = 64 << 10;
/// The largest read buffer, in bytes.
pub const MAX_BUFFER: u64 = 1 << 30;
/// The most memory that a compressed trace may need for its window or dictionary, in bytes.
pub const MAX_DECOMPRESSOR_MEMORY: u64 = 256 << 20;
/// The most thread files in a DynamoRIO folder.
pub const MAX_THREAD_FILES: usize = 16_384;
