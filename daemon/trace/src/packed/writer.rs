//! Writes a packed trace, from single records or from runs of blocks.

use std::io::{self, Write};
use std::ops::Range;

use faultline_host::private;

use super::block::{Block, BlockStep, Value, accesses_in};
use super::encoder::{Encoder, Tracked};
use super::finder::{Finder, Stored};
use super::note::Note;
use crate::access::{Access, little_endian, mix};
use crate::error::Flaw;
use crate::record::{Kind, Record};

/// Records a guest's fetches, loads and stores as a packed trace, which every command of faultline reads.
///
/// ```
/// # fn main() -> std::io::Result<()> {
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("guest.flt");
/// let mut trace = faultline_trace::Writer::create(path)?;
/// trace.fetch(0x8000_0000, 4)?;
/// trace.load(0x1000, 8)?;
/// trace.fetch(0x8000_0004, 4)?;
/// trace.store(0x2000, &42_u32.to_le_bytes())?;
/// trace.finish()
/// # }
/// ```
///
/// It buffers a few MiB, and compresses them on a second thread. A record of more than
/// [`MAX_ACCESS_SIZE`](crate::MAX_ACCESS_SIZE) bytes, or one that runs past 2^64, is refused with
/// [`InvalidInput`](io::ErrorKind::InvalidInput) and left out. After any other error, what was written is readable up
/// to its last whole chunk. A writer that is dropped unfinished writes what it has, and readers remark on the missing
/// end.
pub struct Writer<W: Write> {
    encoder: Encoder<W>,
    finder: Finder,
    /// The accesses so far, and those of them to write.
    position: u64,
    range: Range<u64>,
    has_fetches: bool,
    was_by_position: bool,
}

impl Writer<std::fs::File> {
    /// Starts a trace in a new file at `path`, which only its owner can read: a trace holds all that the guest stored.
    pub fn create(path: impl AsRef<std::path::Path>) -> io::Result<Self> {
        let draft = private::draft(&private::behind_links(path.as_ref()))?;
        let file = draft.as_file().try_clone()?;
        draft.commit().and_then(|()| Self::new(file))
    }
}

impl<W: Write> Writer<W> {
    /// Starts a trace in `out`, which needs no buffer of its own.
    pub fn new(out: W) -> io::Result<Self> {
        Self::with_range(out, 0, 0, None)
    }

    /// Leaves out the first `skip` accesses, and all after `take` more. `position` accesses came before them all.
    #[doc(hidden)]
    pub fn with_range(out: W, position: u64, skip: u64, take: Option<u64>) -> io::Result<Self> {
        let start = position.saturating_add(skip);
        let range = start..take.map_or(u64::MAX, |take| start.saturating_add(take));
        let encoder = Encoder::new(out, start)?;
        Ok(Self { encoder, finder: Finder::new(), position, range, has_fetches: false, was_by_position: false })
    }

    /// Records the fetch of an instruction of `size` bytes.
    #[inline]
    pub fn fetch(&mut self, address: u64, size: u64) -> io::Result<()> {
        self.record(Record { kind: Kind::Fetch, address, size }, Stored::Zero, false)
    }

    /// Records a load of `size` bytes.
    #[inline]
    pub fn load(&mut self, address: u64, size: u64) -> io::Result<()> {
        self.record(Record { kind: Kind::Load, address, size }, Stored::Zero, false)
    }

    /// Records a store of `bytes`, in the order in which they lie in memory.
    #[inline]
    pub fn store(&mut self, address: u64, bytes: &[u8]) -> io::Result<()> {
        // A raw trace does not say that its values were made up, but they take no room if they follow the same rule.
        // With fetches the rule depends on whether a reader skips them. A narrow value may match by chance.
        let is_by_position = !self.has_fetches
            && matches!(bytes.len(), 1 | 2 | 4 | 8)
            && (bytes.len() >= 4 || self.was_by_position)
            && Access::store(0, bytes.len() as u8, mix(self.position.wrapping_add(1))).value
                == Some(little_endian(bytes));
        self.was_by_position = is_by_position;
        let stored = if is_by_position { Stored::ByPosition } else { Stored::Bytes(bytes) };
        self.record(Record { kind: Kind::Store, address, size: bytes.len() as u64 }, stored, false)
    }

    /// Records an access as a [`Reader`](crate::Reader) gives it.
    #[inline]
    pub fn access(&mut self, Access { address, width, value }: Access) -> io::Result<()> {
        match value.map(u64::to_le_bytes) {
            None => self.load(address, width.into()),
            Some(word) => self.store(address, word.get(..width.into()).ok_or_else(|| refuse(Flaw::Width(width)))?),
        }
    }

    /// Writes out all records so far, so that they survive a crash. Frequent calls make the trace larger.
    pub fn flush(&mut self) -> io::Result<()> {
        self.finder.end_block(&mut self.encoder)?;
        self.encoder.flush(false)
    }

    /// Writes the rest, and marks the trace as whole.
    pub fn finish(mut self) -> io::Result<()> {
        self.end()
    }

    /// [`Writer::finish`], after which the writer may only be asked what it wrote.
    #[doc(hidden)]
    pub fn end(&mut self) -> io::Result<()> {
        self.finder.end_block(&mut self.encoder)?;
        self.encoder.flush(true)
    }

    /// The accesses so far, in the range or not.
    #[doc(hidden)]
    pub fn position(&self) -> u64 {
        self.position
    }

    /// Whether the range has ended.
    #[doc(hidden)]
    pub fn is_full(&self) -> bool {
        self.position >= self.range.end
    }

    /// The bytes and the accesses that are out, in whole chunks.
    #[doc(hidden)]
    pub fn written(&self) -> (u64, u64) {
        self.encoder.written()
    }

    /// Records a run of a block that no other writer has had. `variables` has at least the block's.
    #[doc(hidden)]
    #[inline(always)]
    pub fn run(&mut self, tracked: &mut Tracked, variables: &[u64]) -> io::Result<()> {
        let end = self.position.saturating_add(tracked.block.accesses);
        if self.position < self.range.start || end > self.range.end {
            return self.run_at_border(tracked, variables, end);
        }
        if self.finder.is_inside_a_block() {
            self.finder.end_block(&mut self.encoder)?;
        }
        self.position = end;
        self.encoder.run(tracked, variables)
    }

    #[inline(never)]
    fn run_at_border(&mut self, tracked: &Tracked, variables: &[u64], end: u64) -> io::Result<()> {
        if end <= self.range.start || self.is_full() {
            self.position = end;
            return Ok(());
        }
        tracked.block.steps().iter().try_for_each(|step| self.step(step, variables))
    }

    /// Records a note, which holds from the next access on. One from before the range is kept too.
    #[doc(hidden)]
    pub fn note(&mut self, note: Note) -> io::Result<()> {
        if self.is_full() {
            return Ok(());
        }
        self.finder.end_block(&mut self.encoder)?;
        self.encoder.run(&mut Tracked::new(Block::of_note(note)), &[])
    }

    /// Records one step of a block on its own.
    #[doc(hidden)]
    pub fn step(&mut self, step: &BlockStep, variables: &[u64]) -> io::Result<()> {
        let record = Record { kind: step.kind, address: step.address.of(variables), size: step.size.into() };
        let mut bytes = Vec::new();
        let stored = match (step.kind, step.value) {
            (Kind::Fetch | Kind::Load, _) => Stored::Zero,
            (Kind::Store, Value::ByPosition) => Stored::ByPosition,
            (Kind::Store, Value::Given(_)) => Stored::Bytes(step.stored_bytes(variables, self.position, &mut bytes)),
        };
        self.record(record, stored, step.is_made_up)
    }

    #[inline(always)]
    pub(super) fn record(&mut self, record: Record, stored: Stored<'_>, is_made_up: bool) -> io::Result<()> {
        Record::check(record.address, record.size).map_err(refuse)?;
        self.has_fetches |= record.kind == Kind::Fetch;
        let end = self.position.saturating_add(accesses_in(record.size));
        if self.position < self.range.start || end > self.range.end {
            return self.record_at_border(record, stored, is_made_up);
        }
        self.position = end;
        self.finder.add(record, stored, is_made_up, !self.has_fetches, &mut self.encoder)
    }

    /// Records the part of a record that lies in the range.
    #[inline(never)]
    fn record_at_border(&mut self, record: Record, stored: Stored<'_>, is_made_up: bool) -> io::Result<()> {
        let mut inside: Option<Record> = None;
        for (address, width) in record.pieces() {
            if self.range.contains(&self.position) {
                inside.get_or_insert(Record { address, size: 0, ..record }).size += u64::from(width);
            }
            self.position = self.position.saturating_add(1);
        }
        let Some(inside) = inside else { return Ok(()) };
        let stored = match stored {
            Stored::Bytes(bytes) => {
                Stored::Bytes(&bytes[(inside.address - record.address) as usize..][..inside.size as usize])
            }
            other => other,
        };
        self.finder.add(inside, stored, is_made_up, false, &mut self.encoder)
    }
}

#[cold]
fn refuse(flaw: Flaw) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, flaw)
}

impl<W: Write> Drop for Writer<W> {
    fn drop(&mut self) {
        // As with a `BufWriter`, whoever wants to see an error calls `finish`.
        let _ = self.flush();
    }
}
