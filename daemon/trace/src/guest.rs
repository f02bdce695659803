//! Replaying a trace against a memory of your own design.

use crate::{Reader, Result};

/// A guest memory of 2^64 bytes, little-endian, in which unwritten bytes read as zero.
///
/// `width` is 1, 2, 4 or 8. An access may be unaligned and may straddle pages, but never runs past the last address.
pub trait Guest {
    /// The `width` bytes at `address`, with zeros above them.
    fn load(&mut self, address: u64, width: usize) -> u64;
    /// Writes the low `width` bytes of `value` at `address`.
    fn store(&mut self, address: u64, width: usize, value: u64);
}

/// What [`replay`] did. The fields mean what those of `faultline replay --json` do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Replayed {
    /// Loads and stores.
    pub accesses: u64,
    /// Stores alone.
    pub stores: u64,
    /// The sum, wrapping, over loads of the value times its position among all accesses, from 1.
    pub load_checksum: u64,
}

/// Does the accesses that are left in `reader`, one at a time and in order. If `guest` is right and started empty, the
/// checksum is the one that `faultline replay` prints.
pub fn replay(reader: &mut Reader, guest: &mut impl Guest) -> Result<Replayed> {
    let mut done = Replayed::default();
    reader.for_each(|access| {
        done.accesses += 1;
        if let Some(value) = access.value {
            guest.store(access.address, access.width.into(), value);
            done.stores += 1;
        } else {
            let loaded = guest.load(access.address, access.width.into());
            done.load_checksum = done.load_checksum.wrapping_add(loaded.wrapping_mul(done.accesses));
        }
    })?;
    Ok(done)
}
