//! Pages: their numbers, their bytes and their share of the digest.

use std::ops::Range;

use crate::Error;

/// The size of a guest page in bytes, whatever the host's is.
pub const PAGE_SIZE: usize = 4096;

pub(crate) type PageBytes = [u8; PAGE_SIZE];

/// What every unwritten page reads as.
pub(crate) static ZEROS: PageBytes = [0; PAGE_SIZE];

/// The upper 52 bits of an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Page(pub(crate) u64);

impl Page {
    #[inline(always)]
    pub(crate) fn of(address: u64) -> Self {
        Self(address / PAGE_SIZE as u64)
    }

    #[inline(always)]
    pub(crate) fn address(self) -> u64 {
        self.0 * PAGE_SIZE as u64
    }

    /// What `bytes`, as this page, add to the memory's digest.
    pub(crate) fn digest(self, bytes: &PageBytes) -> u64 {
        let terms = nonzero_words(bytes).map(|(index, word)| mix(mix(self.address() + 8 * index as u64) ^ word));
        terms.fold(0, u64::wrapping_add)
    }
}

#[inline(always)]
pub(crate) fn offset_of(address: u64) -> usize {
    address as usize % PAGE_SIZE
}

/// Cuts `len` bytes from `address` at page borders: each piece's page, its place there and its place in the whole.
pub(crate) fn pieces(
    address: u64,
    len: usize,
) -> Result<impl Iterator<Item = (Page, Range<usize>, Range<usize>)>, Error> {
    if len > 0 && address.checked_add(len as u64 - 1).is_none() {
        return Err(Error::PastEnd { address, len: len as u64 });
    }
    let mut done = 0;
    Ok(std::iter::from_fn(move || {
        let at = (done < len).then(|| address + done as u64)?;
        let (offset, start) = (offset_of(at), done);
        done = len.min(done + PAGE_SIZE - offset);
        Some((Page::of(at), offset..offset + (done - start), start..done))
    }))
}

/// The index and value of each aligned 8-byte word that is not zero. Zero cache lines are passed over whole.
pub(crate) fn nonzero_words(bytes: &PageBytes) -> impl Iterator<Item = (usize, u64)> {
    let lines = bytes.as_chunks::<64>().0.iter().enumerate().filter(|(_, line)| **line != [0; 64]);
    let words = lines.flat_map(|(number, line)| (8 * number..).zip(line.as_chunks().0));
    words.map(|(index, word)| (index, u64::from_le_bytes(*word))).filter(|&(_, word)| word != 0)
}

/// One step of SplitMix64 from state `z`.
fn mix(z: u64) -> u64 {
    let z = z.wrapping_add(0x9E37_79B9_7F4A_7C15);
    let z = (z ^ (z >> 30)).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    let z = (z ^ (z >> 27)).wrapping_mul(0x94D0_49BB_1331_11EB);
    z ^ (z >> 31)
}
