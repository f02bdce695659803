//! Finds the blocks in a stream of single records.
//!
//! A block ends where the instruction fetches jump. A trace that does not mark its fetches has them as loads, and there
//! a page is taken for code once a narrow load from it starts where the access just before it ended. A wrong guess
//! costs bytes and time, never a record.

use std::collections::HashMap;
use std::io::{self, Write};

use super::block::{Block, BlockStep, MAX_WEIGHT, Operand, Value, accesses_in};
use super::encoder::{Encoder, Tracked};
use crate::access::little_endian;
use crate::record::{Kind, Record};

/// A block ends with this many accesses, or this many data records in a row.
const BLOCK_ACCESSES: u64 = 128;
const DATA_IN_A_ROW: u32 = 4;
const CODE_PAGES: usize = 8192;
const PAGE: u64 = 4096;
/// If most of this many records go into new blocks, the guessed code is data, and guessing rests for a while.
const TRIAL_RECORDS: u64 = 1 << 18;
const RESTING_TRIALS: u32 = 15;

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
    const SIZE_SHIFT: u32 = 6;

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
    guess: CodeGuess,
}

impl Finder {
    pub(super) fn new() -> Self {
        let guess =
            CodeGuess { pages: vec![u64::MAX; CODE_PAGES], load_end: None, records: 0, new_steps: 0, resting: 0 };
        let blocks = HashMap::default();
        Self {
            key: vec![0],
            variables: vec![],
            accesses: 0,
            data_in_a_row: 0,
            code_end: None,
            blocks,
            weight: 0,
            guess,
        }
    }

    /// Adds a record. With `may_be_code`, a load may be a fetch.
    #[inline(always)]
    pub(super) fn add(
        &mut self,
        record: Record,
        stored: Stored<'_>,
        is_made_up: bool,
        may_be_code: bool,
        encoder: &mut Encoder<impl Write>,
    ) -> io::Result<()> {
        let is_code = record.kind == Kind::Fetch || may_be_code && self.guess.is_code(record);
        let goes_on = if is_code { self.code_end == Some(record.address) } else { self.data_in_a_row < DATA_IN_A_ROW };
        if !goes_on || self.accesses >= BLOCK_ACCESSES {
            self.end_block(encoder)?;
        }
        let mut shape = record.size << Shape::SIZE_SHIFT | record.kind as u64;
        if is_code {
            if self.code_end.is_none() {
                self.key[0] = record.address;
            }
            (self.code_end, self.data_in_a_row) = (Some(record.address.wrapping_add(record.size)), 0);
            shape |= Shape::FIXED;
        } else {
            self.data_in_a_row += 1;
            self.variables.push(record.address);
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
        Ok(())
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
        let steps = self.key[1..].iter().copied().map(Shape).map(|shape| {
            let size = (shape.0 >> Shape::SIZE_SHIFT) as u32;
            let address = if shape.has(Shape::FIXED) {
                let offset = code;
                code = code.wrapping_add(size.into());
                Operand { variable: 0, offset }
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
            BlockStep { kind, size, address, value, is_made_up: shape.has(Shape::MADE_UP) }
        });
        let block = Block::new(steps.collect()).map_err(io::Error::other)?;
        self.guess.new_steps += block.steps().len() as u64;
        if self.weight + block.weight() > MAX_WEIGHT {
            self.blocks.clear();
            self.weight = 0;
        }
        self.weight += block.weight();
        encoder.run(self.blocks.entry(self.key[..].into()).or_insert(Tracked::new(block)), &self.variables)
    }
}

/// Which pages hold code, in a trace that does not say.
struct CodeGuess {
    /// Direct-mapped, by page number.
    pages: Vec<u64>,
    /// Where the record before ended, if it was a narrow load.
    load_end: Option<u64>,
    /// The records of this trial, and how many of them went into new blocks.
    records: u64,
    new_steps: u64,
    resting: u32,
}

impl CodeGuess {
    #[inline(always)]
    fn is_code(&mut self, record: Record) -> bool {
        self.records += 1;
        if self.records == TRIAL_RECORDS {
            self.end_trial();
        }
        let page = record.address / PAGE;
        let known = &mut self.pages[page as usize % CODE_PAGES];
        let is_narrow_load = record.kind == Kind::Load && record.size < 8;
        if is_narrow_load && self.load_end == Some(record.address) && self.resting == 0 {
            *known = page;
        } else if record.kind == Kind::Store && *known == page {
            *known = u64::MAX;
        }
        self.load_end = is_narrow_load.then(|| record.address.wrapping_add(record.size));
        *known == page
    }

    #[cold]
    fn end_trial(&mut self) {
        if self.resting > 0 {
            self.resting -= 1;
        } else if self.new_steps > TRIAL_RECORDS / 2 {
            self.resting = RESTING_TRIALS;
            self.pages.fill(u64::MAX);
        }
        (self.records, self.new_steps) = (0, 0);
    }
}
