//! The raw format of the fast-mem project. Its bytes go to the replay as they are, so here it is only recognised.

use crate::access::{Access, MAX_RECORD, RECORD_HEAD};
use crate::error::Flaw;

/// A file that opens with this many valid records is raw, whatever follows.
const CONVINCING: usize = 16;
/// Enough bytes to hold that many records.
pub(super) const OPENING: usize = CONVINCING * MAX_RECORD;

/// Why a sample is not convincingly raw.
pub(super) struct Doubt {
    valid_records: usize,
    pub(super) offset: usize,
    pub(super) flaw: Flaw,
}

/// Checks the opening of a trace. `sample` is the whole of it, or at least [`OPENING`] bytes.
pub(super) fn check(sample: &[u8]) -> Result<(), Doubt> {
    let mut offset = 0;
    for valid_records in 0..CONVINCING {
        if offset < sample.len() {
            let access = Access::decode(&sample[offset..]).map_err(|flaw| Doubt { valid_records, offset, flaw })?;
            offset += access.encoded_len();
        }
    }
    Ok(())
}

impl Doubt {
    /// Whether so many records came first that no other format needs a look.
    pub(super) fn is_slight(&self) -> bool {
        self.valid_records >= 2
    }

    /// Whether the file is best reported as a raw trace with a bad record, if no other format fits.
    pub(super) fn is_damaged_raw(&self, sample: &[u8]) -> bool {
        let goes_on_well = |length: usize| sample.get(length..).is_some_and(|rest| check(rest).is_ok());
        match (self.valid_records, self.flaw, sample.get(1)) {
            (0, Flaw::Kind(_), Some(&width @ (1 | 2 | 4 | 8))) => {
                goes_on_well(RECORD_HEAD) || goes_on_well(RECORD_HEAD + usize::from(width))
            }
            (0, Flaw::Kind(_), _) => false,
            _ => true,
        }
    }
}
