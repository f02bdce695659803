//! The widths of an access, known when compiling ([`Word`]) or only when running ([`Width`]).

use std::num::NonZeroU64;

/// 1, 2, 4 or 8 bytes, held as the mask of that many low bytes.
///
/// An access reads a whole word and masks it, so that no branch depends on the width.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Width(NonZeroU64);

static WIDTHS: [Option<Width>; 256] = {
    let mut widths = [None; 256];
    let mut bytes = 1;
    while bytes <= 8 {
        widths[bytes] = Some(Width::of(bytes));
        bytes *= 2;
    }
    widths
};

impl Width {
    /// Eight bytes.
    pub const WORD: Self = Self::of(8);

    /// `None` unless `bytes` is 1, 2, 4 or 8.
    #[inline(always)]
    pub fn new(bytes: u8) -> Option<Self> {
        WIDTHS[usize::from(bytes)]
    }

    pub(crate) const fn of(bytes: usize) -> Self {
        Self(NonZeroU64::new(u64::MAX >> (64 - 8 * bytes)).expect("a width is at least one byte"))
    }

    /// The number of bytes.
    #[inline(always)]
    pub fn bytes(self) -> usize {
        // Adds up one bit of each byte. Counting leading zeros is slow on some processors without a newer instruction.
        const ONES: u64 = u64::MAX / 0xff;
        ((self.0.get() & ONES).wrapping_mul(ONES) >> 56) as usize
    }

    /// The low bytes of `word`.
    #[inline(always)]
    pub(crate) fn low(self, word: u64) -> u64 {
        word & self.0.get()
    }

    /// `word` with its low bytes taken from `value`.
    #[inline(always)]
    pub(crate) fn merge(self, word: u64, value: u64) -> u64 {
        word ^ self.low(word ^ value)
    }
}

/// An integer that can be loaded and stored: `u8`, `u16`, `u32` or `u64`.
pub trait Word: Copy + Into<u64> + sealed::Narrow {}

pub(crate) mod sealed {
    pub trait Narrow {
        fn narrow(word: u64) -> Self;
        /// Converts between the host's byte order and the guest's.
        fn little_endian(self) -> Self;
    }
}

macro_rules! words {
    ($($word:ty),*) => {$(
        impl Word for $word {}

        impl sealed::Narrow for $word {
            #[inline(always)]
            fn narrow(word: u64) -> Self {
                word as Self
            }

            #[inline(always)]
            fn little_endian(self) -> Self {
                self.to_le()
            }
        }
    )*};
}

words!(u8, u16, u32, u64);
