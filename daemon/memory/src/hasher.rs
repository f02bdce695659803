//! The hash functions of the page table.

use std::hash::{BuildHasher, RandomState};

/// The hash function of the page table.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize), serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum Hasher {
    /// A seeded folded multiply, in a table made for page numbers. No stride makes it slow.
    #[default]
    Fold,
    /// The Rust compiler's hasher, in a SwissTable.
    #[cfg(feature = "hashers")]
    Fx,
    /// aHash, in a SwissTable.
    #[cfg(feature = "hashers")]
    Ahash,
    /// The page number itself, in a SwissTable. Strided pages collide, and make it very slow.
    #[cfg(feature = "hashers")]
    Nohash,
    /// SipHash 1-3, Rust's default, in a SwissTable.
    #[cfg(feature = "hashers")]
    Sip,
}

/// [`Hasher::Fold`]. Its upper bits are the good ones.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Fold(u64);

impl Fold {
    pub(crate) fn new() -> Self {
        Self(seed())
    }

    /// One multiply alone maps some strides onto few slots. Folding its halves and multiplying again mixes every bit.
    #[inline(always)]
    pub(crate) fn hash(self, key: u64) -> u64 {
        let wide = u128::from(key ^ self.0) * 0x2d35_8dcc_aa6c_78a5;
        (wide as u64 ^ (wide >> 64) as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15)
    }
}

pub(crate) fn seed() -> u64 {
    RandomState::new().hash_one(0)
}
