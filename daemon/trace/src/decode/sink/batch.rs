//! The quick readers' way into a [part](Sink::part): a cursor that is small enough to stay in registers.

use super::Sink;
use crate::access::{Access, LOAD, MAX_RECORD, RECORD_HEAD};
use crate::decode::text::Op;
use crate::record::WIDTHS;

/// The largest access that a batch takes, and the room that two of them need.
const LARGEST: u64 = 256;
const LINE_ROOM: usize = 2 * (LARGEST as usize / 8 + 1) * MAX_RECORD;
/// The bytes that one batch writes, roughly.
const BATCH_BYTES: usize = 64 << 10;

pub(crate) struct Batch<'a> {
    out: &'a mut [u8],
    filled: u32,
    /// Records are written while `filled` is below this, and deferred after that.
    limit: u32,
    position: u32,
    /// By whether the record is a load or a fetch, and by its size.
    recipes: &'static [[Recipe; 9]; 2],
    unvalued: &'a mut Vec<(u32, u32)>,
    deferred: &'a mut Vec<Deferred>,
}

/// A record of a kind that is left to the sink itself: its operation, address, size and value.
pub(super) type Deferred = (Op, u64, u64, Option<u64>);

/// How to write a load of up to 8 bytes without a branch: as three raw records, of which some count.
/// Most records are fetches, whose lengths would defeat the prediction of a loop.
#[derive(Clone, Copy)]
#[repr(align(64))]
struct Recipe {
    /// The three, without their addresses.
    records: [u8; 32],
    /// How far the second and the third lie from the first.
    offsets: [u64; 2],
    accesses: u32,
    bytes: u32,
}

const NOTHING: Recipe = Recipe { records: [0; 32], offsets: [0; 2], accesses: 0, bytes: 0 };
const LOADS: [Recipe; 9] = {
    let (mut recipes, mut size) = ([NOTHING; 9], 1);
    while size < recipes.len() {
        let ([a, b, c], accesses, mut records) = (WIDTHS[size], size.count_ones(), [LOAD; 32]);
        (records[1], records[RECORD_HEAD + 1], records[2 * RECORD_HEAD + 1]) = (a, b, c);
        let offsets = [a as u64, (a + b) as u64];
        recipes[size] = Recipe { records, offsets, accesses, bytes: accesses * RECORD_HEAD as u32 };
        size += 1;
    }
    recipes
};
static WITH_FETCHES: [[Recipe; 9]; 2] = [LOADS, LOADS];
static WITHOUT_FETCHES: [[Recipe; 9]; 2] = [[NOTHING; 9], LOADS];

impl Sink {
    /// Calls `line` to add the one or two records of a line, until it gives false or the sink is full.
    #[inline(always)]
    pub(crate) fn push_lines(&mut self, mut line: impl FnMut(&mut Batch) -> bool) {
        let mut goes_on = true;
        while goes_on && !self.is_full() {
            let limit = self.filled + BATCH_BYTES;
            if self.bytes.len() < limit + LINE_ROOM {
                self.grow(limit + LINE_ROOM);
            }
            let Some(unvalued) = &mut self.unvalued else { return };
            let mut batch = Batch {
                out: &mut self.bytes,
                filled: self.filled as u32,
                limit: if self.uncut.is_some() { 0 } else { limit as u32 },
                position: self.position as u32,
                recipes: if self.skip_fetches { &WITHOUT_FETCHES } else { &WITH_FETCHES },
                unvalued,
                deferred: &mut self.deferred,
            };
            loop {
                goes_on = line(&mut batch);
                if !goes_on || batch.filled >= batch.limit {
                    break;
                }
            }
            (self.filled, self.position) = (batch.filled as usize, batch.position.into());
            self.push_deferred();
        }
    }

    fn push_deferred(&mut self) {
        for index in 0..self.deferred.len() {
            let (op, address, size, value) = self.deferred[index];
            let pushed = op.push(address, size, value.map(u64::to_le_bytes).as_ref().map(|bytes| &bytes[..]), self);
            debug_assert!(pushed.is_ok(), "a batch takes only valid records");
        }
        self.deferred.clear();
    }
}

impl Batch<'_> {
    /// Whether a batch takes this range of bytes.
    #[inline(always)]
    pub(crate) fn takes(address: u64, size: u64) -> bool {
        size <= LARGEST && address <= u64::MAX - LARGEST
    }

    /// Adds a record, if the batch [takes](Self::takes) it. A store with a `value` is of up to 8 bytes.
    #[inline(always)]
    pub(crate) fn add(&mut self, op: Op, address: u64, size: u64, value: Option<u64>) -> Option<()> {
        Self::takes(address, size).then_some(())?;
        let has_room = self.filled < self.limit;
        if has_room && matches!(op, Op::Fetch | Op::Load) && size <= 8 {
            let recipe = &self.recipes[usize::from(op == Op::Load)][size as usize];
            let out = &mut self.out[self.filled as usize..self.filled as usize + recipe.records.len()];
            out.copy_from_slice(&recipe.records);
            for (index, offset) in [0, recipe.offsets[0], recipe.offsets[1]].into_iter().enumerate() {
                out[index * RECORD_HEAD + 2..][..8].copy_from_slice(&(address + offset).to_le_bytes());
            }
            self.position += recipe.accesses;
            self.filled += recipe.bytes;
        } else if has_room && op == Op::Store && size.is_power_of_two() {
            let width = size.min(8) as u8;
            for offset in (0..size).step_by(8) {
                if value.is_none() {
                    self.unvalued.push((self.filled, self.position + 1));
                }
                self.write(Access { address: address + offset, width, value: Some(value.unwrap_or(0)) });
            }
        } else if has_room && op == Op::Load && size.is_multiple_of(8) {
            for word in 0..size / 8 {
                self.write(Access::load(address + 8 * word, 8));
            }
        } else {
            self.deferred.push((op, address, size, value));
            self.limit = 0;
        }
        Some(())
    }

    #[inline(always)]
    fn write(&mut self, access: Access) {
        self.out[self.filled as usize..self.filled as usize + MAX_RECORD].copy_from_slice(&access.padded());
        self.position += 1;
        self.filled += access.encoded_len() as u32;
    }
}
