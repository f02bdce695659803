//! What a replay has done so far, and why a loop stops early.

use faultline_memory::Error;

/// The counts and the checksum of a replay. All arithmetic wraps at 2^64.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    /// Loads and stores.
    pub accesses: u64,
    /// Stores alone.
    pub stores: u64,
    /// The sum over loads of the value times its position among all accesses, from 1.
    pub load_checksum: u64,
}

impl Totals {
    /// Counts an access. For a store, `loaded` is 0.
    #[inline(always)]
    pub(crate) fn add(&mut self, store: bool, loaded: u64) {
        self.accesses += 1;
        self.stores += u64::from(store);
        self.load_checksum = self.load_checksum.wrapping_add(loaded.wrapping_mul(self.accesses));
    }
}

/// Why a loop did not get past the record at its cursor.
pub(crate) enum Halt {
    /// The record is invalid. The reader says how.
    BadRecord,
    Memory(Box<Error>),
}

impl From<Error> for Halt {
    #[cold]
    fn from(error: Error) -> Self {
        match error {
            Error::PastEnd { .. } => Self::BadRecord,
            other => Self::Memory(Box::new(other)),
        }
    }
}
