//! A block: records that come again and again, with what changes between their runs left to variables.

use super::note::Note;
use super::numbers::{NumberWriter, unzigzag, zigzag};
use crate::MAX_ACCESS_SIZE;
use crate::access::{Access, mix};
use crate::error::Flaw;
use crate::record::{Kind, Record};

const MAX_STEPS: usize = 4096;
pub(super) const MAX_VARIABLES: usize = 16 << 10;
const MAX_ACCESSES: u64 = 32 << 10;
/// The numbers of the longest description.
pub(super) const MAX_DESCRIPTION: usize = 1 + 5 * MAX_STEPS;
/// The most that the blocks known at one time may [weigh](Block::weight). This bounds a reader's memory.
pub(super) const MAX_WEIGHT: u64 = 4 << 20;

/// In place of the count of steps, it starts the description of a note.
const NOTE: u64 = MAX_STEPS as u64 + 1;

const BY_POSITION: u64 = 1 << 2;
const MADE_UP: u64 = 1 << 3;
const SIZE_SHIFT: u32 = 4;

/// A variable of the block plus an offset, with wrapping. Variables count from 1, and 0 stands for none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Operand {
    /// The variable.
    pub variable: u16,
    /// What is added to it.
    pub offset: u64,
}

impl Operand {
    /// What it comes to, when the block's variables are `variables`.
    #[inline(always)]
    pub fn of(self, variables: &[u64]) -> u64 {
        usize::from(self.variable).checked_sub(1).map_or(0, |index| variables[index]).wrapping_add(self.offset)
    }

    /// Where its variable is among those of all blocks, if its block's start at `first_variable`. The first is for none.
    pub fn index_from(self, first_variable: usize) -> u32 {
        usize::from(self.variable).checked_sub(1).map_or(0, |index| (first_variable + index) as u32)
    }
}

/// What a store writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Value {
    /// The low bytes of this. Each further 8 bytes take the next variable, or none again, with the same offset.
    Given(Operand),
    /// For each of its accesses, [`Value::at_position`].
    ByPosition,
}

impl Value {
    /// The value of a step that stores nothing, or zeros.
    pub const ZERO: Self = Self::Given(Operand { variable: 0, offset: 0 });

    /// What the access at `position`, counted from 1, writes by [`Value::ByPosition`].
    #[inline(always)]
    pub fn at_position(position: u64) -> u64 {
        mix(position)
    }
}

/// One record of a block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BlockStep {
    /// What it does.
    pub kind: Kind,
    /// Its length in bytes.
    pub size: u32,
    /// Its first byte.
    pub address: Operand,
    /// What it writes, if it is a store.
    pub value: Value,
    /// Whether it is a store for which the original trace had no value.
    pub is_made_up: bool,
}

/// One access of a step.
#[derive(Clone, Copy, Debug)]
pub struct Piece {
    /// Its first byte.
    pub address: Operand,
    /// 1, 2, 4 or 8.
    pub width: u8,
    /// For a store: its value is the low bytes of this, after a shift to the right by `shift` bits.
    pub value: Option<Value>,
    /// Not 0 only for the later pieces of a size like 3 or 7.
    pub shift: u8,
}

impl Piece {
    /// The access, as number `position` of its trace.
    #[inline(always)]
    pub fn access(self, variables: &[u64], position: u64) -> Access {
        let address = self.address.of(variables);
        match self.value {
            None => Access::load(address, self.width),
            Some(Value::Given(value)) => Access::store(address, self.width, value.of(variables) >> self.shift),
            Some(Value::ByPosition) => Access::store(address, self.width, mix(position)),
        }
    }
}

/// The number of accesses into which a record of `size` bytes is cut.
#[inline(always)]
pub(crate) fn accesses_in(size: u64) -> u64 {
    size / 8 + u64::from((size % 8).count_ones())
}

impl BlockStep {
    /// Its accesses, in order.
    pub fn pieces(self) -> impl Iterator<Item = Piece> {
        Record { kind: self.kind, address: 0, size: self.size.into() }.pieces().map(move |(start, width)| {
            let value = match self.value {
                Value::Given(value) if value.variable > 0 => {
                    Value::Given(Operand { variable: value.variable + (start / 8) as u16, ..value })
                }
                other => other,
            };
            Piece {
                address: Operand { offset: self.address.offset.wrapping_add(start), ..self.address },
                width,
                value: (self.kind == Kind::Store).then_some(value),
                shift: 8 * (start % 8) as u8,
            }
        })
    }

    /// What it stores after `position` accesses, put in `bytes`.
    pub(super) fn stored_bytes<'a>(self, variables: &[u64], position: u64, bytes: &'a mut Vec<u8>) -> &'a [u8] {
        bytes.clear();
        for (piece, ordinal) in self.pieces().zip(1..) {
            let value = piece.access(variables, position.wrapping_add(ordinal)).value.unwrap_or(0);
            bytes.extend_from_slice(&value.to_le_bytes()[..piece.width.into()]);
        }
        bytes
    }

    /// The highest variable that it uses.
    fn last_variable(self) -> usize {
        let last_value = match self.value {
            Value::Given(Operand { variable: first @ 1.., .. }) => {
                usize::from(first) + self.size.saturating_sub(1) as usize / 8
            }
            _ => 0,
        };
        last_value.max(self.address.variable.into())
    }
}

/// A list of steps that is within the format's limits.
#[derive(Clone, Debug)]
pub struct Block {
    steps: Box<[BlockStep]>,
    variables: usize,
    pub(super) accesses: u64,
    /// The accesses that are fetches.
    pub(super) fetch_accesses: u64,
    note: Option<Box<Note>>,
}

impl Block {
    /// It has as many variables as its steps use.
    pub fn new(steps: Box<[BlockStep]>) -> Result<Self, Flaw> {
        if let Some(step) = steps.iter().find(|step| u64::from(step.size) > MAX_ACCESS_SIZE) {
            return Err(Flaw::TooLarge(step.size.into()));
        }
        let accesses_of = |step: &BlockStep| accesses_in(step.size.into());
        let accesses = steps.iter().map(accesses_of).sum();
        let fetch_accesses = steps.iter().filter(|step| step.kind == Kind::Fetch).map(accesses_of).sum();
        let variables = steps.iter().map(|step| step.last_variable()).max().unwrap_or(0);
        if steps.len() > MAX_STEPS || variables > MAX_VARIABLES || accesses > MAX_ACCESSES {
            return Err(Flaw::Other("a block is over the format's limits"));
        }
        Ok(Self { steps, variables, accesses, fetch_accesses, note: None })
    }

    pub(super) fn of_note(note: Note) -> Self {
        Self { steps: Box::default(), variables: 0, accesses: 0, fetch_accesses: 0, note: Some(Box::new(note)) }
    }

    /// What it says in place of any steps.
    pub fn note(&self) -> Option<&Note> {
        self.note.as_deref()
    }

    /// Its records, in order.
    pub fn steps(&self) -> &[BlockStep] {
        &self.steps
    }

    /// How many variables it has.
    pub fn variables(&self) -> usize {
        self.variables
    }

    pub(super) fn zero_made_up_values(&mut self) {
        self.steps.iter_mut().filter(|step| step.is_made_up).for_each(|step| step.value = Value::ZERO);
    }

    /// A measure of the memory that it takes to know the block.
    pub(super) fn weight(&self) -> u64 {
        8 + (self.steps.len() + self.variables) as u64 + self.accesses + self.note().map_or(0, Note::weight)
    }

    pub(super) fn describe(&self, out: &mut NumberWriter) {
        if let Some(note) = self.note() {
            out.push(NOTE);
            return note.describe(out);
        }
        out.push(self.steps.len() as u64);
        let mut ends = FixedEnds::default();
        for step in &self.steps {
            let by_position = if step.value == Value::ByPosition { BY_POSITION } else { 0 };
            let made_up = if step.is_made_up { MADE_UP } else { 0 };
            out.push(u64::from(step.size) << SIZE_SHIFT | made_up | by_position | step.kind as u64);
            out.push(step.address.variable.into());
            out.push(zigzag(step.address.offset.wrapping_sub(ends.before(step.kind, step.address.variable))));
            ends.pass(step);
            if let (Kind::Store, Value::Given(value)) = (step.kind, step.value) {
                out.push(value.variable.into());
                out.push(zigzag(value.offset));
            }
        }
    }

    /// Reads what [`Block::describe`] wrote.
    pub(super) fn from_description(numbers: &mut impl Iterator<Item = u64>) -> Result<Self, Flaw> {
        let mut next = |most: u64| match numbers.next() {
            Some(number) if number <= most => Ok(number),
            Some(_) => Err(Flaw::Other("a block is over the format's limits")),
            None => Err(Flaw::Other("the description of a block is cut off")),
        };
        let count = next(NOTE)?;
        if count == NOTE {
            return Note::from_description(next).map(Self::of_note);
        }
        let mut ends = FixedEnds::default();
        let mut steps = Vec::new();
        for _ in 0..count {
            let shape = next(u32::MAX.into())?;
            let kind = match shape % (1 << SIZE_SHIFT) {
                0 => Kind::Fetch,
                1 => Kind::Load,
                flags if flags % 4 == 2 => Kind::Store,
                _ => return Err(Flaw::Other("a block has a step that is no fetch, load or store")),
            };
            let mut operand = || {
                let variable = next(MAX_VARIABLES as u64)? as u16;
                Ok(Operand { variable, offset: unzigzag(next(u64::MAX)?) })
            };
            let mut address = operand()?;
            address.offset = address.offset.wrapping_add(ends.before(kind, address.variable));
            let value = match kind {
                Kind::Store if shape & BY_POSITION != 0 => Value::ByPosition,
                Kind::Store => Value::Given(operand()?),
                _ => Value::ZERO,
            };
            let step = BlockStep {
                kind,
                size: (shape >> SIZE_SHIFT) as u32,
                address,
                value,
                is_made_up: shape & MADE_UP != 0,
            };
            ends.pass(&step);
            steps.push(step);
        }
        Self::new(steps.into())
    }
}

/// Where the block's last step with no address variable ended, for each kind. The next is described from there.
#[derive(Default)]
struct FixedEnds([u64; 3]);

impl FixedEnds {
    fn before(&self, kind: Kind, variable: u16) -> u64 {
        if variable == 0 { self.0[kind as usize] } else { 0 }
    }

    fn pass(&mut self, step: &BlockStep) {
        if step.address.variable == 0 {
            self.0[step.kind as usize] = step.address.offset.wrapping_add(step.size.into());
        }
    }
}
