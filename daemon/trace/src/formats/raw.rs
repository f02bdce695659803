//! The raw format of the fast-mem project. Its bytes go to the replay as they are, so here it is only recognised.

use crate::access::{Access, MAX_RECORD};
use crate::error::Flaw;

/// A file that opens with this many valid records is raw, whatever follows.
const CONVINCING: usize = 16;
/// Enough bytes to hold that many records.
pub(super) const OPENING: usize = CONVINCING * MAX_RECORD;

/// Why a sample is not convincingly raw.
pub(super) struct Doubt {
    pub(super) offset: usize,
    pub(super) flaw: Flaw,
}

/// Checks the opening of a trace. `sample` is the whole of it, or at least [`OPENING`] bytes.
pub(super) fn check(sample: &[u8]) -> Result<(), Doubt> {
    let mut offset = 0;
    for _ in 0..CONVINCING {
        if offset < sample.len() {
            offset += Access::decode(&sample[offset..]).map_err(|flaw| Doubt { offset, flaw })?.encoded_len();
        }
    }
    Ok(())
}

impl Doubt {
    /// Whether the file starts like a raw trace, so that it is best reported as a broken one.
    pub(super) fn starts_well(&self) -> bool {
        self.offset > 0 || !matches!(self.flaw, Flaw::Kind(_))
    }
}
