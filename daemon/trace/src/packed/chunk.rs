//! The opening of a file, and the header of each chunk.

use bytemuck::{Pod, Zeroable};

pub(crate) const MAGIC: [u8; 8] = *b"\x89FLT\r\n\x1a\n";
/// Version 1 is the same without notes.
pub(super) const VERSION: u32 = 2;
/// The most that a section may take in the file, and the most that decompressing it may look back.
pub(super) const MAX_SECTION_BYTES: u32 = 8 << 20;
pub(super) const WINDOW_LOG: u32 = 22;

/// The blocks of earlier chunks are forgotten, and numbering starts again.
pub(super) const FORGETS: u32 = 1;
/// The trace ends with this chunk.
pub(super) const LAST: u32 = 2;

const _: () = assert!(cfg!(target_endian = "little"), "headers are stored as they lie in memory");

/// One zstd frame of numbers, or nothing.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Section {
    pub(super) bytes: u32,
    pub(super) numbers: u32,
    pub(super) checksum: u32,
}

/// What comes before a chunk's two sections.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Header {
    /// The accesses before the chunk. The first chunk counts those that were skipped when the file was written.
    pub(super) position: u64,
    pub(super) accesses: u64,
    /// The accesses that are fetches.
    pub(super) fetch_accesses: u64,
    pub(super) descriptions: Section,
    pub(super) runs: Section,
    pub(super) flags: u32,
    pub(super) checksum: u32,
}

impl Header {
    /// What `checksum` should be.
    pub(super) fn own_checksum(&self) -> u32 {
        crc32fast::hash(&bytemuck::bytes_of(self)[..std::mem::offset_of!(Self, checksum)])
    }

    /// The accesses that a reader gives.
    pub(super) fn accesses_read(&self, skip_fetches: bool) -> u64 {
        self.accesses.saturating_sub(if skip_fetches { self.fetch_accesses } else { 0 })
    }
}
