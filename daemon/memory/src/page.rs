//! Pages: their numbers, their bytes and their share of the digest.

use std::ops::{Bound, Range, RangeBounds};

use crate::Error;

/// The size of a guest page in bytes, whatever the host's is.
pub const PAGE_SIZE: usize = 4096;

pub(crate) type PageBytes = [u8; PAGE_SIZE];

/// A region is this many pages from a multiple of that number: 2 MiB.
pub(crate) const REGION_PAGES: u64 = 512;
pub(crate) const REGION_BYTES: usize = REGION_PAGES as usize * PAGE_SIZE;

/// What every unwritten page reads as.
pub(crate) static ZEROS: PageBytes = [0; PAGE_SIZE];

/// The numbers of the guest's pages.
pub(crate) const ALL_PAGES: Range<u64> = 0..1 << 52;

/// The upper 52 bits of an address. The numbers beyond those are for a checkpoint's copies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Page(pub(crate) u64);

impl Page {
    #[inline(always)]
    pub(crate) fn of(address: u64) -> Self {
        Self(address / PAGE_SIZE as u64)
    }

    #[inline(always)]
    pub(crate) fn address(self) -> u64 {
        self.0 << PAGE_SIZE.ilog2()
    }

    /// The number of its region.
    #[inline(always)]
    pub(crate) fn region(self) -> u64 {
        self.0 / REGION_PAGES
    }

    #[inline(always)]
    pub(crate) fn place_in_region(self) -> usize {
        (self.0 % REGION_PAGES) as usize
    }

    #[inline(always)]
    pub(crate) fn first_of(region: u64) -> Self {
        Self(region * REGION_PAGES)
    }

    #[inline]
    pub(crate) fn all_of(region: u64) -> impl Iterator<Item = Self> {
        (region * REGION_PAGES..(region + 1) * REGION_PAGES).map(Self)
    }

    /// Where a checkpoint keeps its copy of this page. It has the same address, and never enters the TLB.
    #[inline]
    pub(crate) fn copy(self) -> Self {
        Self(self.0 + ALL_PAGES.end)
    }

    #[inline]
    pub(crate) fn is_copy(self) -> bool {
        self.0 >= ALL_PAGES.end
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

/// The numbers of the pages that make up `addresses`.
pub(crate) fn numbers_of(addresses: impl RangeBounds<u64>) -> Result<Range<u64>, Error> {
    let start = match addresses.start_bound() {
        Bound::Included(&first) => u128::from(first),
        Bound::Excluded(&before) => u128::from(before) + 1,
        Bound::Unbounded => 0,
    };
    let end = match addresses.end_bound() {
        Bound::Included(&last) => u128::from(last) + 1,
        Bound::Excluded(&end) => u128::from(end),
        Bound::Unbounded => 1 << 64,
    };
    let size = PAGE_SIZE as u128;
    if start > end || !(start | end).is_multiple_of(size) {
        return Err(Error::NotWholePages { start: start as u64, end: end as u64 });
    }
    Ok((start / size) as u64..(end / size) as u64)
}

/// Cuts `len` bytes from `address`, which end within the address space, at page borders: each piece's page, its place
/// there and its place in the whole.
pub(crate) fn pieces(address: u64, len: usize) -> impl Iterator<Item = (Page, Range<usize>, Range<usize>)> {
    let mut done = 0;
    std::iter::from_fn(move || {
        let at = (done < len).then(|| address + done as u64)?;
        let (offset, start) = (offset_of(at), done);
        done = len.min(done + PAGE_SIZE - offset);
        Some((Page::of(at), offset..offset + (done - start), start..done))
    })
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
