//! DynamoRIO's drmemtrace, after its post-processing: packed entries of a 16-bit type, a 16-bit size and an address.

use crate::decode::{Binary, Fit, Records, Sink};
use crate::error::{Flaw, TraceError};
use crate::record::Kind;

pub(super) const BINARY: Binary = Binary { fit, start: || Box::<Pass>::default() };

pub(super) const ENTRY_BYTES: usize = 12;

/// An entry, by DynamoRIO's `trace_type_t`.
pub(super) enum Entry {
    Access(Kind, u64, u64),
    /// An instruction that was not fetched: a further round of a string instruction, or one of size 0, which only
    /// tells a filtered trace's next access its instruction.
    NoFetch(u64, u64),
    /// A round of a string instruction, which is fetched unless it was the last instruction too.
    MaybeFetch(u64, u64),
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
            29 => Self::NoFetch(address, size.into()),
            10..=16 | 30 | 31 | 48 | 49 if size == 0 => Self::NoFetch(address, 0),
            30 => Self::MaybeFetch(address, size.into()),
            10..=16 | 31 | 48 | 49 => Self::Access(Kind::Fetch, address, size.into()),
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
        [25, 0, 0, 0, _, 0, 0, 0, 22 | 28, 0, ..] => Fit::Variant(TraceError::Unsupported(
            "it is a DynamoRIO trace of a 32-bit program, with records of 8 bytes, not 12; only 64-bit ones are read"
                .into(),
        )),
        _ => Fit::No,
    }
}

/// Whether `sample` is the start of a DynamoRIO trace, of any kind.
pub(crate) fn starts_drmemtrace(sample: &[u8]) -> bool {
    !matches!(fit(sample), Fit::No)
}

#[derive(Default)]
struct Pass {
    pc: u64,
    next_pc: u64,
    open_threads: u64,
}

impl Pass {
    fn instruction(&mut self, address: u64, size: u64, fetched: bool, sink: &mut Sink) -> Result<(), Flaw> {
        (self.pc, self.next_pc) = (address, address.wrapping_add(size));
        if fetched { sink.push(Kind::Fetch, address, size) } else { Ok(()) }
    }
}

impl Records for Pass {
    fn read(&mut self, bytes: &[u8], sink: &mut Sink) -> Result<usize, Flaw> {
        match Entry::decode(bytes.first_chunk().ok_or(Flaw::CutOff)?)? {
            Entry::Access(Kind::Fetch, address, size) => self.instruction(address, size, true, sink)?,
            Entry::Access(kind, address, size) => sink.push(kind, address, size)?,
            Entry::NoFetch(address, size) => self.instruction(address, size, false, sink)?,
            Entry::MaybeFetch(address, size) => self.instruction(address, size, address != self.pc, sink)?,
            Entry::Bundle(lengths, count) => {
                for &length in &lengths[..count] {
                    self.instruction(self.next_pc, length.into(), true, sink)?;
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
