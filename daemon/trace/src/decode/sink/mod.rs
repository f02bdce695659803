//! Where decoders put records: cuts them into accesses, gives stores their values and writes raw records.

mod batch;

use std::mem::{replace, swap, take};

pub(crate) use self::batch::Batch;
use crate::access::{Access, MAX_RECORD, RECORD_HEAD, little_endian, mix};
use crate::error::Flaw;
use crate::record::{Kind, Record, WIDTHS};
use crate::{ReadOptions, Values};

/// A batch is full at this many bytes, which a core's own cache holds until the replay has read them.
const BATCH_BYTES: usize = 64 << 10;
/// A [part](Sink::part) holds what a chunk of any ordinary text makes.
const PART_BYTES: usize = 3 << 20;
/// What an uncut record counts for.
const UNCUT_BYTES: usize = 16;

pub(crate) struct Sink {
    /// Raw records from `start` up to `filled`, and room beyond.
    bytes: Vec<u8>,
    start: usize,
    filled: usize,
    full_at: usize,
    /// In a part, the offset and the position of each store whose value is yet to be made up.
    unvalued: Option<Vec<(u32, u32)>>,
    deferred: Vec<batch::Deferred>,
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
    /// The loads and the stores of which the trace does not give the address.
    unaddressed: [u64; 2],
}

impl Sink {
    pub(crate) fn new(options: &ReadOptions) -> Self {
        Self {
            bytes: Vec::new(),
            start: 0,
            filled: 0,
            full_at: BATCH_BYTES,
            unvalued: None,
            deferred: Vec::new(),
            uncut: None,
            uncut_values: Vec::new(),
            position: 0,
            skip_fetches: options.skip_fetches,
            value_mask: if options.values == Values::Zero { 0 } else { u64::MAX },
            size: options.size,
            made_up: false,
            has_records: false,
            left_out: 0,
            unaddressed: [0; 2],
        }
    }

    /// An empty sink for a later stretch of this trace, which can be filled before its position is known.
    pub(crate) fn part(&self) -> Self {
        Self {
            // That leaves room for what this sink may still hold when it absorbs the part.
            bytes: vec![0; MAX_RECORD],
            start: MAX_RECORD,
            filled: MAX_RECORD,
            full_at: PART_BYTES,
            unvalued: Some(Vec::new()),
            uncut: self.uncut.as_ref().map(|_| Vec::new()),
            skip_fetches: self.skip_fetches,
            size: self.size,
            ..Self::new(&ReadOptions::default())
        }
    }

    /// Adds the records of `part`, which come next in the trace, and leaves it empty. The two swap buffers, so this sink
    /// must hold less than [`MAX_RECORD`] bytes.
    pub(crate) fn absorb(&mut self, part: &mut Self) {
        for (offset, position) in part.unvalued.iter_mut().flat_map(|stores| stores.drain(..)) {
            self.made_up = true;
            let value = mix(self.position + u64::from(position)) & self.value_mask;
            if let Some([_, width, _, _, _, _, _, _, _, _, word @ ..]) =
                part.bytes[offset as usize..].first_chunk_mut::<MAX_RECORD>()
            {
                // The bytes beyond the width are the next record's.
                let beyond = u64::MAX.unbounded_shl(8 * u32::from(*width));
                *word = (u64::from_le_bytes(*word) & beyond | value & !beyond).to_le_bytes();
            }
        }
        let start = part.start - self.bytes().len();
        part.bytes[start..part.start].copy_from_slice(self.bytes());
        swap(&mut self.bytes, &mut part.bytes);
        part.bytes.resize(part.bytes.len().max(MAX_RECORD), 0);
        (self.start, self.filled) = (start, replace(&mut part.filled, part.start));
        if let (Some(records), Some(later)) = (&mut self.uncut, &mut part.uncut) {
            records.append(later);
            self.uncut_values.append(&mut part.uncut_values);
        }
        self.position += take(&mut part.position);
        self.made_up |= part.made_up;
        self.has_records |= part.has_records;
        self.left_out += take(&mut part.left_out);
        self.unaddressed = [0, 1].map(|kind| self.unaddressed[kind] + take(&mut part.unaddressed[kind]));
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
        &self.bytes[self.start..self.filled]
    }

    /// Forgets the first `count` bytes.
    pub(crate) fn discard(&mut self, count: usize) {
        self.bytes.copy_within(self.start + count..self.filled, 0);
        self.filled -= take(&mut self.start) + count;
    }

    #[inline]
    pub(crate) fn is_full(&self) -> bool {
        let uncut = self.uncut.as_ref().map_or(0, |records| records.len() * UNCUT_BYTES + self.uncut_values.len());
        self.filled + uncut >= self.full_at
    }

    pub(crate) fn values_made_up(&self) -> bool {
        self.made_up
    }

    /// The size of a record that gives none: the user's, else the tool's `convention`.
    #[inline]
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

    /// Counts a load or a store of which the trace does not give the address.
    pub(crate) fn lacks_address(&mut self, kind: Kind) {
        self.unaddressed[usize::from(kind == Kind::Store)] += 1;
    }

    pub(crate) fn remarks(&self) -> impl Iterator<Item = String> {
        let records = if self.left_out == 1 { "record that is" } else { "records that are" };
        let left_out = (self.left_out > 0).then(|| {
            format!("left out {} {records} no load, store or fetch (prefetches, cache commands)", self.left_out)
        });
        let counts = self.unaddressed.into_iter().zip(["load", "store"]).filter(|&(count, _)| count > 0);
        let counts: Vec<_> =
            counts.map(|(count, kind)| format!("{count} {kind}{}", if count == 1 { "" } else { "s" })).collect();
        let (have, are) = if self.unaddressed.iter().sum::<u64>() == 1 { ("has", "is") } else { ("have", "are") };
        let unaddressed = (!counts.is_empty()).then(|| {
            format!(
                "{} {have} no address in this log, and {are} left out; older tracers give none",
                counts.join(" and ")
            )
        });
        left_out.into_iter().chain(unaddressed)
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
        if self.uncut.is_some() {
            self.keep(record, value);
        } else if !self.skip_fetches || kind != Kind::Fetch {
            self.cut(record, value);
        }
        Ok(())
    }

    /// Whether records become raw ones here, and do not stay uncut.
    pub(crate) fn wants_raw(&self) -> bool {
        self.uncut.is_none()
    }

    /// Has `write` put `count` raw records in room for as many of the longest. It gives their length, or `None` to
    /// add nothing. Says whether they were added.
    #[inline(always)]
    pub(crate) fn push_raw(&mut self, count: usize, write: impl FnOnce(&mut [u8]) -> Option<usize>) -> bool {
        let needed = self.filled + count * MAX_RECORD;
        if self.bytes.len() < needed {
            self.grow(needed);
        }
        let Some(len) = write(&mut self.bytes[self.filled..]) else { return false };
        (self.filled, self.position, self.has_records) = (self.filled + len, self.position + count as u64, true);
        true
    }

    #[inline(never)]
    fn keep(&mut self, record: Record, value: Option<&[u8]>) {
        self.uncut.get_or_insert_default().push((record, value.is_some()));
        self.uncut_values.extend_from_slice(value.unwrap_or_default());
    }

    #[inline(always)]
    fn cut(&mut self, Record { kind, address, size }: Record, value: Option<&[u8]>) {
        let room = self.bytes.get_mut(self.filled..).and_then(<[u8]>::first_chunk_mut);
        match (kind, WIDTHS.get(size as usize), room) {
            (Kind::Fetch | Kind::Load, Some(widths), Some(out)) => {
                let count = short_load(address, widths, out);
                self.position += count as u64;
                self.filled += count * RECORD_HEAD;
            }
            _ => self.cut_any(kind, address, size, value),
        }
    }

    #[inline(never)]
    fn cut_any(&mut self, kind: Kind, address: u64, size: u64, value: Option<&[u8]>) {
        let needed = self.filled + (size as usize / 8 + 3) * MAX_RECORD;
        if self.bytes.len() < needed {
            self.grow(needed);
        }
        let (mut position, mut filled) = (self.position, self.filled);
        for (piece, width) in (Record { kind, address, size }).pieces() {
            position += 1;
            let access = match (kind, value, &mut self.unvalued) {
                (Kind::Fetch | Kind::Load, ..) => Access::load(piece, width),
                (_, Some(bytes), _) => {
                    Access::store(piece, width, little_endian(&bytes[(piece - address) as usize..][..width.into()]))
                }
                (_, None, None) => Access::store(piece, width, mix(position) & self.value_mask),
                (_, None, Some(stores)) => {
                    stores.push((filled as u32, position as u32));
                    Access::store(piece, width, 0)
                }
            };
            self.bytes[filled..][..MAX_RECORD].copy_from_slice(&access.padded());
            filled += access.encoded_len();
        }
        (self.position, self.filled) = (position, filled);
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
