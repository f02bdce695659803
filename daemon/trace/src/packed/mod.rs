//! The packed format, which `docs/reference/packed.md` lays out byte by byte.
//!
//! A [`Block`] is a list of records that is described once. A run of it is then its number and, for each of its
//! variables, the difference from its last run. Chunks of descriptions and runs are compressed and checksummed.
//!
//! Writing: `finder` makes blocks of records, `writer` chooses the range, and `encoder` makes chunks. Reading:
//! `unpacker` turns chunks into numbers, on a helper thread, and [`Runs`] turns those into runs.

mod block;
mod chunk;
mod encoder;
mod expand;
mod finder;
mod guess;
mod note;
mod numbers;
#[cfg(target_arch = "x86_64")]
mod numbers_avx2;
mod repack;
mod runs;
mod unpacker;
mod writer;

pub(crate) use self::block::accesses_in;
pub use self::block::{Block, BlockStep, Operand, Piece, Value};
pub(crate) use self::chunk::MAGIC;
pub use self::encoder::Tracked;
pub use self::note::{Note, NoteKind};
pub use self::repack::Repacker;
pub use self::runs::{Defined, LANES, Numbers, Runs, Stretch};
pub use self::writer::Writer;
pub use crate::record::{Kind, Record};
