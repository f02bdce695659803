//! Where decoders put records: cuts them into accesses, gives stores their values and writes raw records.

use crate::access::{Access, MAX_RECORD, RECORD_HEAD, little_endian, mix};
use crate::error::Flaw;
use crate::record::{Kind, Record, WIDTHS};
use crate::{ReadOptions, Values};

/// A batch is full at this many bytes, which a core's own cache holds until the replay has read them.
const BATCH_BYTES: usize = 64 << 10;
const BATCH_RECORDS: usize = 4096;

pub(crate) struct Sink {
    /// Raw records up to `filled`, and room beyond.
    bytes: Vec<u8>,
    filled: usize,
    /// When set, records are collected here uncut, and no bytes are written.
    uncut: Option<Vec<(Record, bool)>>,
    /// The bytes of the uncut records that are marked as having a value.
    uncut_values: Vec<u8>,
    /// The number of accesses so far.
    position: u64,
    skip_fetches: bool,
    /// All ones, or zero for [`Values::Zero`].
    value_mask: u64,
    size: Option<u64>,
    made_up: bool,
    has_records: bool,
    left_out: u64,
}

impl Sink {
    pub(crate) fn new(options: &ReadOptions) -> Self {
        Self {
            bytes: Vec::new(),
            filled: 0,
            uncut: None,
            uncut_values: Vec::new(),
            position: 0,
            skip_fetches: options.skip_fetches,
            value_mask: if options.values == Values::Zero { 0 } else { u64::MAX },
            size: options.size,
            made_up: false,
            has_records: false,
            left_out: 0,
        }
    }

    /// From now on, collects records as they are.
    pub(crate) fn keep_uncut(&mut self) {
        self.uncut.get_or_insert_default();
    }

    /// Hands over the uncut records, each with its value if it has one.
    pub(crate) fn drain_uncut(&mut self, mut visit: impl FnMut(Record, Option<&[u8]>)) {
        let mut values = &self.uncut_values[..];
        for (record, has_value) in self.uncut.iter_mut().flat_map(|records| records.drain(..)) {
            visit(record, has_value.then(|| values.split_off(..record.size as usize)).flatten());
        }
        self.uncut_values.clear();
    }

    pub(crate) fn makes_up_zeros(&self) -> bool {
        self.value_mask == 0
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        &self.bytes[..self.filled]
    }

    /// Forgets the first `count` bytes.
    pub(crate) fn discard(&mut self, count: usize) {
        self.bytes.copy_within(count..self.filled, 0);
        self.filled -= count;
    }

    #[inline]
    pub(crate) fn is_full(&self) -> bool {
        self.filled + self.uncut_values.len() >= BATCH_BYTES
            || self.uncut.as_ref().is_some_and(|records| records.len() >= BATCH_RECORDS)
    }

    pub(crate) fn values_made_up(&self) -> bool {
        self.made_up
    }

    /// The size of a record that gives none: the user's, else the tool's `convention`.
    pub(crate) fn size_or(&self, convention: u64) -> u64 {
        self.size.unwrap_or(convention)
    }

    pub(crate) fn skips_fetches(&self) -> bool {
        self.skip_fetches
    }

    pub(crate) fn has_records(&self) -> bool {
        self.has_records
    }

    /// Counts a record that is no load, store or fetch.
    pub(crate) fn leave_out(&mut self) {
        self.left_out += 1;
    }

    pub(crate) fn remark(&self) -> Option<String> {
        let records = if self.left_out == 1 { "record that is" } else { "records that are" };
        (self.left_out > 0).then(|| {
            format!("left out {} {records} no load, store or fetch (prefetches, cache commands)", self.left_out)
        })
    }

    /// Adds a record without a value, or counts it as left out if it has no kind.
    #[inline]
    pub(crate) fn push_or_leave_out(&mut self, kind: Option<Kind>, address: u64, size: u64) -> Result<(), Flaw> {
        let Some(kind) = kind else {
            self.leave_out();
            return Ok(());
        };
        self.push(kind, address, size)
    }

    /// Adds a record without a value.
    #[inline(always)]
    pub(crate) fn push(&mut self, kind: Kind, address: u64, size: u64) -> Result<(), Flaw> {
        self.push_with(kind, address, size, None)
    }

    /// Adds a record. A store takes its bytes from `value`, which is little-endian, if that has enough of them.
    #[inline(always)]
    pub(crate) fn push_with(&mut self, kind: Kind, address: u64, size: u64, value: Option<&[u8]>) -> Result<(), Flaw> {
        Record::check(address, size)?;
        self.has_records = true;
        let record = Record { kind, address, size };
        let value = value.and_then(|bytes| bytes.get(..size as usize));
        self.made_up |= kind == Kind::Store && value.is_none();
        if let Some(records) = &mut self.uncut {
            records.push((record, value.is_some()));
            self.uncut_values.extend_from_slice(value.unwrap_or_default());
        } else if kind != Kind::Fetch || !self.skip_fetches {
            self.cut(record, value);
        }
        Ok(())
    }

    #[inline(always)]
    fn cut(&mut self, record: Record, value: Option<&[u8]>) {
        let needed = self.filled + (record.size as usize / 8 + 3) * MAX_RECORD;
        if self.bytes.len() < needed {
            self.grow(needed);
        }
        let out = &mut self.bytes[self.filled..];
        if let (Kind::Fetch | Kind::Load, Some(widths), Some(out)) =
            (record.kind, WIDTHS.get(record.size as usize), out.first_chunk_mut())
        {
            let count = short_load(record.address, widths, out);
            self.position += count as u64;
            self.filled += count * RECORD_HEAD;
            return;
        }
        let (mut position, mut written) = (self.position, 0);
        for (address, width) in record.pieces() {
            position += 1;
            let access = match (record.kind, value) {
                (Kind::Store, None) => Access::store(address, width, mix(position) & self.value_mask),
                (Kind::Store, Some(bytes)) => {
                    let piece = &bytes[(address - record.address) as usize..][..usize::from(width)];
                    Access::store(address, width, little_endian(piece))
                }
                _ => Access::load(address, width),
            };
            out[written..][..MAX_RECORD].copy_from_slice(&access.padded());
            written += access.encoded_len();
        }
        (self.position, self.filled) = (position, self.filled + written);
    }

    #[cold]
    fn grow(&mut self, needed: usize) {
        self.bytes.resize(needed.next_power_of_two(), 0);
    }
}

/// Writes three loads and gives how many of them count. Most records are fetches, whose lengths would defeat the
/// prediction of a loop.
#[inline(always)]
fn short_load(mut address: u64, widths: &[u8; 3], out: &mut [u8; 3 * RECORD_HEAD]) -> usize {
    let mut count = 0;
    for (record, &width) in out.as_chunks_mut::<RECORD_HEAD>().0.iter_mut().zip(widths) {
        record.copy_from_slice(&Access::load(address, width).padded()[..RECORD_HEAD]);
        address = address.wrapping_add(width.into());
        count += usize::from(width != 0);
    }
    count
}
