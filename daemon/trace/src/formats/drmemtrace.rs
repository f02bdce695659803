//! DynamoRIO's drmemtrace, after its post-processing: packed entries of a 16-bit type, a 16-bit size and an address.

use crate::decode::{Binary, Fit, Records, Sink};
use crate::error::Flaw;
use crate::record::Kind;

pub(super) const BINARY: Binary = Binary { fit, start: || Box::<Pass>::default() };

pub(super) const ENTRY_BYTES: usize = 12;

/// An entry, by DynamoRIO's `trace_type_t`.
pub(super) enum Entry {
    Access(Kind, u64, u64),
    /// The lengths of some instructions that follow the last one in memory.
    Bundle([u8; 8], usize),
    /// A prefetch or a flush.
    Hint,
    Header,
    Footer,
    Timestamp(u64),
    /// Ids, encodings and other markers.
    Note,
}

impl Entry {
    pub(super) fn decode(bytes: &[u8; ENTRY_BYTES]) -> Result<Self, Flaw> {
        let [type_low, type_high, size_low, size_high, word @ ..] = *bytes;
        let (size, address) = (u16::from_le_bytes([size_low, size_high]), u64::from_le_bytes(word));
        Ok(match u16::from_le_bytes([type_low, type_high]) {
            0 => Self::Access(Kind::Load, address, size.into()),
            1 => Self::Access(Kind::Store, address, size.into()),
            10..=16 | 29..=31 | 48 | 49 => Self::Access(Kind::Fetch, address, size.into()),
            17 if size <= 8 => Self::Bundle(word, size.into()),
            2..=9 | 18 | 20 | 27 | 32..=46 => Self::Hint,
            25 => Self::Header,
            26 => Self::Footer,
            28 if size == 2 => Self::Timestamp(address),
            19 | 21..=24 | 28 | 47 => Self::Note,
            _ => return Err(Flaw::Other("its type is unknown; the file is damaged, or from a newer DynamoRIO")),
        })
    }
}

/// A trace starts with a header entry, whose address is a small version number.
pub(super) fn fit(sample: &[u8]) -> Fit {
    match sample {
        [25, 0, 0, 0, _, 0, 0, 0, 0, 0, 0, 0, ..] => Fit::Yes,
        [25, 0, 0, 0, _, 0, 0, 0, 22 | 28, 0, ..] => Fit::Variant(
            "it is a DynamoRIO trace of a 32-bit program, with records of 8 bytes, not 12; only 64-bit ones are read"
                .into(),
        ),
        _ => Fit::No,
    }
}

#[derive(Default)]
struct Pass {
    next_pc: u64,
    open_threads: u64,
}

impl Records for Pass {
    fn read(&mut self, bytes: &[u8], sink: &mut Sink) -> Result<usize, Flaw> {
        match Entry::decode(bytes.first_chunk().ok_or(Flaw::CutOff)?)? {
            Entry::Access(kind, address, size) => {
                sink.push(kind, address, size)?;
                if kind == Kind::Fetch {
                    self.next_pc = address.wrapping_add(size);
                }
            }
            Entry::Bundle(lengths, count) => {
                for &length in &lengths[..count] {
                    sink.push(Kind::Fetch, self.next_pc, length.into())?;
                    self.next_pc = self.next_pc.wrapping_add(length.into());
                }
            }
            Entry::Hint => sink.leave_out(),
            Entry::Header => self.open_threads += 1,
            Entry::Footer => self.open_threads = self.open_threads.saturating_sub(1),
            Entry::Timestamp(_) | Entry::Note => {}
        }
        Ok(ENTRY_BYTES)
    }

    fn doubt_at_end(&self) -> Option<String> {
        (self.open_threads > 0).then(|| "a thread's trace ends without its footer, so it may be cut off".to_owned())
    }
}
