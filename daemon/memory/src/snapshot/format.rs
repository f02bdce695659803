//! The layout of a snapshot file, and its writer. All numbers are little-endian.
//!
//! | part | bytes | holds |
//! | --- | --- | --- |
//! | header | 4096 | magic (8), version (4), zeros |
//! | pages | 4096 each | every page that is not all zeros, by ascending number |
//! | index | 16 each | page number (8), CRC-32 of the page (4), seal (4) |
//! | footer | 16 | number of pages (8), `FEND` (4), seal (4) |
//!
//! A seal is the CRC-32 of the 12 bytes before it and of the entry's position as 8 bytes; the footer's position is
//! the number of pages. So each entry can be checked alone, and none passes in another's place.

use std::io::{BufWriter, Write};

use super::SnapshotError;
use crate::page::{PAGE_SIZE, Page, PageBytes, ZEROS};

pub(super) const MAGIC: [u8; 8] = *b"FLTSNAP\0";
pub(super) const VERSION: u32 = 1;
pub(super) const FOOTER_MARK: u32 = u32::from_le_bytes(*b"FEND");

/// An index entry or the footer.
pub(super) type Sealed = [u8; 16];

fn seal(number: u64, check: u32, position: u64) -> Sealed {
    let mut bytes = [0; 20];
    bytes[..8].copy_from_slice(&number.to_le_bytes());
    bytes[8..12].copy_from_slice(&check.to_le_bytes());
    bytes[12..].copy_from_slice(&position.to_le_bytes());
    let seal = crc32fast::hash(&bytes);
    bytes[12..16].copy_from_slice(&seal.to_le_bytes());
    *bytes.first_chunk().expect("20 bytes hold 16")
}

/// The two fields, whether or not the seal holds.
pub(super) fn fields(sealed: Sealed) -> (u64, u32) {
    let all = u128::from_le_bytes(sealed);
    (all as u64, (all >> 64) as u32)
}

/// The two fields, if the seal holds at `position`.
pub(super) fn unseal(sealed: Sealed, position: u64) -> Option<(u64, u32)> {
    let (number, check) = fields(sealed);
    (seal(number, check, position) == sealed).then_some((number, check))
}

/// Writes a snapshot from pages that come in ascending order.
pub(crate) struct Writer<W: Write> {
    out: BufWriter<W>,
    index: Vec<Sealed>,
}

impl<W: Write> Writer<W> {
    pub(crate) fn new(out: W) -> Result<Self, SnapshotError> {
        let mut header = [0; PAGE_SIZE];
        header[..8].copy_from_slice(&MAGIC);
        header[8..12].copy_from_slice(&VERSION.to_le_bytes());
        // Writes of whole huge pages let the page cache keep the file in them.
        let mut out = BufWriter::with_capacity(2 << 20, out);
        out.write_all(&header).map_err(SnapshotError::Write)?;
        Ok(Self { out, index: Vec::new() })
    }

    pub(crate) fn add(&mut self, page: Page, bytes: &PageBytes) -> Result<(), SnapshotError> {
        if *bytes != ZEROS {
            self.index.push(seal(page.0, crc32fast::hash(bytes), self.index.len() as u64));
            self.out.write_all(bytes).map_err(SnapshotError::Write)?;
        }
        Ok(())
    }

    /// Gives the number of pages written.
    pub(crate) fn finish(mut self) -> Result<u64, SnapshotError> {
        let pages = self.index.len() as u64;
        self.index.push(seal(pages, FOOTER_MARK, pages));
        self.out.write_all(self.index.as_flattened()).and_then(|()| self.out.flush()).map_err(SnapshotError::Write)?;
        Ok(pages)
    }
}
