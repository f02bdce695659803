//! Finds the blocks in a stream of single records.
//!
//! A block ends where the instruction fetches jump. For a trace that marks none, `guess` stands in for them.

use std::collections::HashMap;
use std::io::{self, Write};

use super::block::{Block, BlockStep, MAX_WEIGHT, Operand, Value, accesses_in};
use super::encoder::{Encoder, Tracked};
use super::guess::{Guess, Link};
use crate::access::{little_endian, mix};
use crate::record::{Kind, Record};

/// A block ends with this many accesses, or this many data records in a row.
const BLOCK_ACCESSES: u64 = 128;
const DATA_IN_A_ROW: u32 = 4;
/// Linked records end their block where a hash of the last two says so, one time in four, or else at this many. So each
/// turn of a loop is cut at the same places, whatever its length.
const LINKED_IN_A_ROW: u32 = 16;

/// What a record writes.
#[derive(Clone, Copy)]
pub(super) enum Stored<'a> {
    /// Zeros, or nothing.
    Zero,
    ByPosition,
    Bytes(&'a [u8]),
}

/// All of a step that is the same in each run, but for a fixed address.
#[derive(Clone, Copy)]
struct Shape(u64);

impl Shape {
    const FIXED: u64 = 1 << 2;
    const MADE_UP: u64 = 1 << 3;
    const BY_POSITION: u64 = 1 << 4;
    const BYTES: u64 = 1 << 5;
    /// Its address is that of the step that it links to, plus the signed byte at `DISTANCE_SHIFT`.
    const NEAR: u64 = 1 << 6;
    const BACK_SHIFT: u32 = 8;
    const DISTANCE_SHIFT: u32 = 16;
    const SIZE_SHIFT: u32 = 32;
    const MOST_DISTANCE: u64 = 64;

    fn has(self, flag: u64) -> bool {
        self.0 & flag != 0
    }
}

pub(super) struct Finder {
    /// The block so far: the address at which its code starts, then a [`Shape`] for each step.
    key: Vec<u64>,
    variables: Vec<u64>,
    accesses: u64,
    data_in_a_row: u32,
    /// Where the block's code ends, if it has any.
    code_end: Option<u64>,
    blocks: HashMap<Box<[u64]>, Tracked, rustc_hash::FxBuildHasher>,
    weight: u64,
    guess: Guess,
    last_linked: u64,
}

impl Finder {
    pub(super) fn new() -> Self {
        Self {
            key: vec![0],
            variables: vec![],
            accesses: 0,
            data_in_a_row: 0,
            code_end: None,
            blocks: HashMap::default(),
            weight: 0,
            guess: Guess::new(),
            last_linked: 0,
        }
    }

    /// Adds a record. With `may_guess`, the trace has marked no fetch so far.
    #[inline(always)]
    pub(super) fn add(
        &mut self,
        record: Record,
        stored: Stored<'_>,
        is_made_up: bool,
        may_guess: bool,
        encoder: &mut Encoder<impl Write>,
    ) -> io::Result<()> {
        let is_code = record.kind == Kind::Fetch || may_guess && self.guess.is_code(record);
        let link = if is_code { None } else { self.guess.link(record.address, may_guess) };
        let most_data = if link.is_some() { LINKED_IN_A_ROW } else { DATA_IN_A_ROW };
        let goes_on = if is_code { self.code_end == Some(record.address) } else { self.data_in_a_row < most_data };
        if !goes_on || self.accesses >= BLOCK_ACCESSES {
            self.end_block(encoder)?;
        }
        let mut shape = record.size << Shape::SIZE_SHIFT | record.kind as u64;
        let mut is_last = false;
        if is_code {
            if self.code_end.is_none() {
                self.key[0] = record.address;
            }
            (self.code_end, self.data_in_a_row) = (Some(record.address.wrapping_add(record.size)), 0);
            shape |= Shape::FIXED;
        } else {
            if let Some(Link { back, distance }) = link {
                shape |= u64::from(back) << Shape::BACK_SHIFT;
                let before = std::mem::replace(&mut self.last_linked, shape);
                is_last = self.data_in_a_row > 0 && mix(before.rotate_left(20) ^ shape).is_multiple_of(4);
                if (1..=self.data_in_a_row).contains(&back) && distance.unsigned_abs() <= Shape::MOST_DISTANCE {
                    shape |= Shape::NEAR | u64::from(distance as u8) << Shape::DISTANCE_SHIFT;
                }
            }
            self.data_in_a_row += 1;
            if !Shape(shape).has(Shape::NEAR) {
                self.variables.push(record.address);
            }
        }
        match stored {
            Stored::Zero | Stored::Bytes([]) => {}
            Stored::ByPosition => shape |= Shape::BY_POSITION,
            Stored::Bytes(bytes) => {
                shape |= Shape::BYTES;
                self.variables.extend(bytes.chunks(8).map(little_endian));
            }
        }
        self.key.push(shape | if is_made_up { Shape::MADE_UP } else { 0 });
        // An empty record counts too, so that every block ends.
        self.accesses += accesses_in(record.size).max(1);
        if is_last { self.end_block(encoder) } else { Ok(()) }
    }

    pub(super) fn is_inside_a_block(&self) -> bool {
        self.accesses > 0
    }

    /// Writes the run of the records so far.
    pub(super) fn end_block(&mut self, encoder: &mut Encoder<impl Write>) -> io::Result<()> {
        if !self.is_inside_a_block() {
            return Ok(());
        }
        let written = match self.blocks.get_mut(&self.key[..]) {
            Some(tracked) => encoder.run(tracked, &self.variables),
            None => self.run_new_block(encoder),
        };
        self.key.clear();
        self.key.push(0);
        self.variables.clear();
        (self.accesses, self.data_in_a_row, self.code_end) = (0, 0, None);
        written
    }

    #[cold]
    fn run_new_block(&mut self, encoder: &mut Encoder<impl Write>) -> io::Result<()> {
        let (mut code, mut variables) = (self.key[0], 0);
        let mut new_variables = |count: u32| {
            variables += count;
            Operand { variable: (variables - count + 1) as u16, offset: 0 }
        };
        let mut steps: Vec<BlockStep> = Vec::with_capacity(self.key.len() - 1);
        for shape in self.key[1..].iter().copied().map(Shape) {
            let size = (shape.0 >> Shape::SIZE_SHIFT) as u32;
            let address = if shape.has(Shape::FIXED) {
                let offset = code;
                code = code.wrapping_add(size.into());
                Operand { variable: 0, offset }
            } else if shape.has(Shape::NEAR) {
                let near = steps[steps.len() - usize::from((shape.0 >> Shape::BACK_SHIFT) as u8)].address;
                let distance = (shape.0 >> Shape::DISTANCE_SHIFT) as i8;
                Operand { offset: near.offset.wrapping_add_signed(distance.into()), ..near }
            } else {
                new_variables(1)
            };
            let value = if shape.has(Shape::BYTES) {
                Value::Given(new_variables(size.div_ceil(8)))
            } else if shape.has(Shape::BY_POSITION) {
                Value::ByPosition
            } else {
                Value::ZERO
            };
            let kind = [Kind::Fetch, Kind::Load, Kind::Store][shape.0 as usize % 4];
            steps.push(BlockStep { kind, size, address, value, is_made_up: shape.has(Shape::MADE_UP) });
        }
        let block = Block::new(steps.into()).map_err(io::Error::other)?;
        self.guess.count_new_steps(block.steps().len());
        if self.weight + block.weight() > MAX_WEIGHT {
            self.blocks.clear();
            self.weight = 0;
        }
        self.weight += block.weight();
        encoder.run(self.blocks.entry(self.key[..].into()).or_insert(Tracked::new(block)), &self.variables)
    }
}
