//! One access, and its form in a raw trace.

use crate::error::Flaw;

/// The first byte of a raw store record.
pub const STORE: u8 = 1;
/// The first byte of a raw load record.
pub const LOAD: u8 = 2;
/// The bytes that every raw record has: kind, width and address.
pub const RECORD_HEAD: usize = 10;
/// The bytes of the longest raw record, an 8-byte store.
pub const MAX_RECORD: usize = RECORD_HEAD + 8;

/// One step of SplitMix64 from state `z`: the source of made-up store values.
#[inline]
pub(crate) fn mix(z: u64) -> u64 {
    let z = z.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let z = (z ^ (z >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let z = (z ^ (z >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    z ^ (z >> 31)
}

/// The number in up to 8 little-endian bytes.
#[inline]
pub(crate) fn little_endian(bytes: &[u8]) -> u64 {
    bytes.iter().rfold(0, |value, &byte| value << 8 | u64::from(byte))
}

/// A load or store of 1, 2, 4 or 8 bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Access {
    /// The address of the first byte.
    pub address: u64,
    /// The number of bytes.
    pub width: u8,
    /// What a store writes; `None` for a load.
    pub value: Option<u64>,
}

impl Access {
    /// A load of `width` bytes.
    #[inline]
    pub fn load(address: u64, width: u8) -> Self {
        Self { address, width, value: None }
    }

    /// A store of the low `width` bytes of `value`.
    #[inline]
    pub fn store(address: u64, width: u8, value: u64) -> Self {
        let unused_bits = 64 - 8 * u32::from(width.clamp(1, 8));
        Self { address, width, value: Some(value & (u64::MAX >> unused_bits)) }
    }

    /// Appends the raw record to `out`.
    #[inline]
    pub fn encode(&self, out: &mut Vec<u8>) {
        let end = out.len() + self.encoded_len();
        out.extend_from_slice(&self.padded());
        out.truncate(end);
    }

    /// The raw record, padded to a fixed length, which is quicker to copy than the exact one.
    #[inline(always)]
    pub(crate) fn padded(&self) -> [u8; MAX_RECORD] {
        let mut record = [0; MAX_RECORD];
        record[0] = if self.value.is_some() { STORE } else { LOAD };
        record[1] = self.width;
        record[2..RECORD_HEAD].copy_from_slice(&self.address.to_le_bytes());
        record[RECORD_HEAD..].copy_from_slice(&self.value.unwrap_or(0).to_le_bytes());
        record
    }

    #[inline(always)]
    pub(crate) fn encoded_len(&self) -> usize {
        RECORD_HEAD + if self.value.is_some() { usize::from(self.width) } else { 0 }
    }

    /// The raw record at the start of `bytes`.
    #[inline]
    pub(crate) fn decode(bytes: &[u8]) -> Result<Self, Flaw> {
        let (kind, width) = match *bytes {
            [kind, ..] if kind != STORE && kind != LOAD => return Err(Flaw::Kind(kind)),
            [kind, width @ (1 | 2 | 4 | 8), ..] => (kind, width),
            [_, width, ..] => return Err(Flaw::Width(width)),
            _ => return Err(Flaw::CutOff),
        };
        let (address, rest) = bytes[2..].split_first_chunk().ok_or(Flaw::CutOff)?;
        let address = u64::from_le_bytes(*address);
        let access = match (kind, rest.first_chunk()) {
            (LOAD, _) => Self::load(address, width),
            (_, Some(word)) => Self::store(address, width, u64::from_le_bytes(*word)),
            (_, None) => {
                let value = rest.get(..usize::from(width)).ok_or(Flaw::CutOff)?;
                Self::store(address, width, little_endian(value))
            }
        };
        match address.checked_add(u64::from(width) - 1) {
            Some(_) => Ok(access),
            None => Err(Flaw::PastTheEnd { address, size: width.into() }),
        }
    }
}
