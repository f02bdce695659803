//! Turns the rows that the tool writes into runs of a packed trace. `tool/capture.c` says what they hold.
//!
//! A wild store of the program could reach them, so nothing in them is trusted.

use std::io::{self, Write};

use bytemuck::{Pod, Zeroable};
use faultline_trace::Writer;
use faultline_trace::packed::{Block, BlockStep, Kind, Operand, Tracked, Value};

use crate::notes::{self, Notes};

/// The marks of a row that describes a block and of a note, and the address of a guarded access that did not happen.
const DESCRIPTION: u64 = u64::MAX;
const NOTE: u64 = u64::MAX - 1;
const SKIPPED: u64 = u64::MAX;
const KINDS: [Kind; 3] = [Kind::Fetch, Kind::Load, Kind::Store];

/// What the tool is told when it is compiled.
pub(crate) const SHARED: &[(&str, u64)] = &[
    ("DESCRIPTION", DESCRIPTION),
    ("NOTE", NOTE),
    ("SKIPPED", SKIPPED),
    ("KIND_FETCH", 0),
    ("KIND_LOAD", 1),
    ("KIND_STORE", 2),
];

/// The tool's `Step`. A word's number in the row is its number as a variable.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct ToolStep {
    kind: u8,
    is_guarded: u8,
    size: u16,
    address_word: u16,
    value_word: u16,
    address: u64,
    value: u64,
}

/// What the mark of one step stands for: the steps of its block up to that one.
#[derive(Clone, Copy)]
struct Mark {
    row_words: u16,
    steps: u16,
    /// The index of its [`Path`], or `UNTAKEN` until a row has had the mark.
    path: u32,
}

const UNTAKEN: u32 = u32::MAX;

/// A way through a block.
struct Path {
    tracked: Tracked,
    has_guards: bool,
}

#[derive(Default)]
pub(crate) struct Rows {
    /// Both by a step's number less one.
    steps: Vec<ToolStep>,
    marks: Vec<Mark>,
    paths: Vec<Path>,
}

#[cold]
fn damaged() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "the program wrote over the memory of Valgrind's tool")
}

impl Rows {
    /// Writes the rows of one buffer, up to its zero mark.
    pub(crate) fn write(
        &mut self,
        mut words: &[u64],
        notes: &mut Notes,
        writer: &mut Writer<impl Write>,
    ) -> io::Result<()> {
        let mut has_new_code = false;
        loop {
            let (&number, variables) = words.split_first().ok_or_else(damaged)?;
            let index = number.wrapping_sub(1) as usize;
            let Some(&Mark { row_words, mut path, .. }) = self.marks.get(index) else {
                match number {
                    0 => return Ok(()),
                    DESCRIPTION => {
                        // A runtime names its code before it runs it, and may have named other code there before.
                        if !std::mem::replace(&mut has_new_code, true) {
                            notes.write_generated(writer)?;
                        }
                        words = self.describe(variables).ok_or_else(damaged)?;
                    }
                    NOTE => {
                        let (note, inode, rest) = notes::parse(variables).ok_or_else(damaged)?;
                        notes.write(note, inode, writer)?;
                        words = rest;
                    }
                    _ => return Err(damaged()),
                }
                continue;
            };
            words = words.get(row_words.into()..).ok_or_else(damaged)?;
            if path == UNTAKEN {
                path = self.add_path(index).ok_or_else(damaged)?;
            }
            match &mut self.paths[path as usize] {
                Path { tracked, has_guards: false } => writer.run(tracked, variables)?,
                Path { tracked, has_guards: true } => write_unskipped(tracked.block(), variables, writer)?,
            }
        }
    }

    /// Takes in a description, and gives the words after it.
    #[cold]
    fn describe<'a>(&mut self, words: &'a [u64]) -> Option<&'a [u64]> {
        let (&[count, row_words], words) = words.split_first_chunk()?;
        let (count, row_words) =
            (u16::try_from(count).ok()?, u16::try_from(row_words).ok().filter(|&words| words > 0)?);
        let (steps, rest) = words.split_at_checked(usize::from(count) * size_of::<ToolStep>() / 8)?;
        self.steps.extend_from_slice(bytemuck::cast_slice(steps));
        self.marks.extend((1..=count).map(|steps| Mark { row_words, steps, path: UNTAKEN }));
        Some(rest)
    }

    #[cold]
    fn add_path(&mut self, index: usize) -> Option<u32> {
        let mark = &mut self.marks[index];
        let described = &self.steps[index + 1 - usize::from(mark.steps)..=index];
        let steps = described.iter().map(|step| {
            Some(BlockStep {
                kind: *KINDS.get(usize::from(step.kind))?,
                size: step.size.into(),
                address: Operand { variable: step.address_word, offset: step.address },
                value: Value::Given(Operand { variable: step.value_word, offset: step.value }),
                is_made_up: false,
            })
        });
        let block = Block::new(steps.collect::<Option<_>>()?).ok()?;
        (block.variables() < mark.row_words.into()).then_some(())?;
        mark.path = self.paths.len() as u32;
        let has_guards = described.iter().any(|step| step.is_guarded != 0);
        self.paths.push(Path { tracked: Tracked::new(block), has_guards });
        Some(mark.path)
    }
}

/// Writes a run record by record, since each set of guards that hold makes another block.
#[inline(never)]
fn write_unskipped(block: &Block, variables: &[u64], writer: &mut Writer<impl Write>) -> io::Result<()> {
    let mut happened = block.steps().iter().filter(|step| step.address.of(variables) != SKIPPED);
    happened.try_for_each(|step| writer.step(step, variables))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_that_were_written_over_are_an_error() {
        let load_of_word = |word: u64| [DESCRIPTION, 1, 2, 1 | 8 << 16 | word << 32, 0, 0];
        let write =
            |words: &[u64]| Rows::default().write(words, &mut Notes::new(0), &mut Writer::new(io::sink()).unwrap());
        assert!(write(&[&load_of_word(1)[..], &[1, 0x1000, 0]].concat()).is_ok());
        for (word, rest) in [(1, &[2, 0x1000, 0][..]), (1, &[1, 0x1000]), (1, &[1]), (2, &[1, 0x1000, 0])] {
            assert!(write(&[&load_of_word(word), rest].concat()).is_err(), "{word} {rest:?}");
        }
        assert!(write(&[DESCRIPTION, 9, 2, 0]).is_err() && write(&[NOTE, 1, 0, 8, 0, 0, 0, 9, 0]).is_err());
    }
}
