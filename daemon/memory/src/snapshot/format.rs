//! The layout of a snapshot file, and its writer. All numbers are little-endian.
//!
//! | part | bytes | holds |
//! | --- | --- | --- |
//! | header | 4096 | magic (8), version (4), number of borders (8), zeros |
//! | pages | 4096 each | every page that is not all zeros, by ascending number |
//! | index | 16 each | page number (8), CRC-32 of the page (4), seal (4) |
//! | borders | 16 each | page number (8), the rights from that page on (4), seal (4) |
//! | footer | 16 | number of pages (8), `FEND` (4), seal (4) |
//!
//! A seal is the CRC-32 of the 12 bytes before it and of the entry's position as 8 bytes; positions run on
//! through the borders to the footer. So each entry can be checked alone, and none passes in another's place.
//!
//! A file with borders has version 2. One without has version 1, so that earlier releases open it.

use std::io::{BufWriter, Write};

use super::SnapshotError;
use crate::Rights;
use crate::page::{ALL_PAGES, PAGE_SIZE, Page, PageBytes, ZEROS};
use crate::rights::RightsMap;

pub(super) const MAGIC: [u8; 8] = *b"FLTSNAP\0";
/// The bytes of the header that are in use.
pub(super) const HEADER: usize = 20;
/// In place of a border's rights.
const UNMAPPED: u32 = 8;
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

/// The version of a file with this many borders.
pub(super) fn version(borders: u64) -> u32 {
    if borders == 0 { 1 } else { 2 }
}

/// The border at `position`, if it is sound: its page, and the rights from there on.
pub(super) fn border(sealed: Sealed, position: u64) -> Option<(Page, Option<Rights>)> {
    let (page, bits) = unseal(sealed, position).filter(|(page, _)| ALL_PAGES.contains(page))?;
    Some((Page(page), if bits == UNMAPPED { None } else { Some(Rights::from_bits(bits)?) }))
}

/// Writes a snapshot from pages that come in ascending order.
pub(crate) struct Writer<'a, W: Write> {
    out: BufWriter<W>,
    rights: &'a RightsMap,
    index: Vec<Sealed>,
}

impl<'a, W: Write> Writer<'a, W> {
    pub(crate) fn new(out: W, rights: &'a RightsMap) -> Result<Self, SnapshotError> {
        let borders = &rights.0;
        let mut header = [0; PAGE_SIZE];
        header[..8].copy_from_slice(&MAGIC);
        header[8..12].copy_from_slice(&version(borders.len() as u64).to_le_bytes());
        header[12..HEADER].copy_from_slice(&(borders.len() as u64).to_le_bytes());
        // Writes of whole huge pages let the page cache keep the file in them.
        let mut out = BufWriter::with_capacity(2 << 20, out);
        out.write_all(&header).map_err(SnapshotError::Write)?;
        Ok(Self { out, rights, index: Vec::new() })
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
        let borders = self.rights.0.iter().map(|(page, rights)| (page.0, rights.map_or(UNMAPPED, Rights::bits)));
        for (number, check) in borders.chain([(pages, FOOTER_MARK)]) {
            self.index.push(seal(number, check, self.index.len() as u64));
        }
        self.out.write_all(self.index.as_flattened()).and_then(|()| self.out.flush()).map_err(SnapshotError::Write)?;
        Ok(pages)
    }
}
