//! A record as a tool wrote it, before it is cut into accesses.

use std::num::NonZeroU8;

use crate::MAX_ACCESS_SIZE;
use crate::error::Flaw;

/// The widths into which each size up to 8 is cut, then zeros.
pub(crate) const WIDTHS: [[u8; 3]; 9] =
    [[0, 0, 0], [1, 0, 0], [2, 0, 0], [2, 1, 0], [4, 0, 0], [4, 1, 0], [4, 2, 0], [4, 2, 1], [8, 0, 0]];

/// What a record does. A modify is two records: a load, then a store.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// The fetch of an instruction.
    Fetch = 0,
    /// A load of data.
    Load = 1,
    /// A store.
    Store = 2,
}

/// A range of bytes that lies inside the address space and may be empty.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Record {
    /// What it does.
    pub kind: Kind,
    /// Its first byte.
    pub address: u64,
    /// Its length.
    pub size: u64,
}

impl Record {
    /// Refuses a range that no record may have.
    #[inline]
    pub(crate) fn check(address: u64, size: u64) -> Result<(), Flaw> {
        if size > MAX_ACCESS_SIZE {
            return Err(Flaw::TooLarge(size));
        }
        address.checked_add(size.saturating_sub(1)).map(drop).ok_or(Flaw::PastTheEnd { address, size })
    }

    /// The number of accesses into which it is cut.
    #[inline]
    pub fn accesses(self) -> u64 {
        crate::packed::accesses_in(self.size)
    }

    /// The address and width of each access: from the low end, the largest of 8, 4, 2 and 1 bytes that fits.
    #[inline]
    pub fn pieces(self) -> impl Iterator<Item = (u64, u8)> {
        let mut done = 0;
        std::iter::from_fn(move || {
            let width = NonZeroU8::new(WIDTHS[(self.size - done).min(8) as usize][0])?.get();
            let address = self.address + done;
            done += u64::from(width);
            Some((address, width))
        })
    }
}
