//! Reads a packed trace as runs of blocks. The `fast` replay takes them as they are, and all else as records.

use std::sync::OnceLock;

use bytemuck::{Pod, Zeroable};
use faultline_mapping::Mapper;

use super::block::{Block, BlockStep, MAX_DESCRIPTION, MAX_VARIABLES, MAX_WEIGHT, Value, accesses_in};
use super::chunk::FORGETS;
use super::expand::{self, Template};
use super::note::Note;
use super::numbers::unzigzag;
use super::unpacker::{CUT_OFF, Notice, SKIPPED, Unpacker};
use crate::decode::{Decoder, Sink};
use crate::error::{Flaw, Result, TraceError};
use crate::record::{Kind, Record};
use crate::source::{LOOKAHEAD, Source, SourceStream, Stop, Tally};
use crate::{ReadOptions, Values};

/// Variables are updated this many at a time, with no branch on their count. Each block has room for a multiple of it.
pub const LANES: usize = 4;
// A source can hold any description or run in one piece.
const _: () = assert!(8 * MAX_DESCRIPTION <= LOOKAHEAD && 8 * (1 + MAX_VARIABLES + LANES) <= LOOKAHEAD);

/// Variables that are updated together, and so should lie in one cache line.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C, align(32))]
struct Lanes([u64; LANES]);

/// A block that has been described.
pub struct Defined {
    /// The block, with zeros for its made-up values if the reader was asked for those.
    pub block: Block,
    /// Where its variables start in [`Stretch::variables`].
    pub first_variable: usize,
    /// Its accesses, without fetches if those are skipped.
    pub accesses: u64,
    /// Made when it first has to give raw records.
    templates: OnceLock<Box<[Template]>>,
}

/// The numbers of some runs: for each, a block's number and then one for each of its variables.
#[derive(Clone, Copy)]
pub struct Numbers<'a>(
    /// [`LANES`] more follow them, of no meaning.
    &'a [[u8; 8]],
);

impl Numbers<'_> {
    /// How many are left.
    #[inline(always)]
    pub fn left(self) -> usize {
        self.0.len() - LANES
    }

    /// The number of the next run's block, if more than `kept` numbers are left.
    #[inline(always)]
    pub fn block(self, kept: u32) -> Option<usize> {
        (self.0.len() > kept as usize + LANES).then(|| u64::from_le_bytes(self.0[0]) as usize)
    }

    /// Where they start, for prefetching.
    #[inline(always)]
    pub fn as_ptr(self) -> *const u8 {
        self.0.as_ptr().cast()
    }

    /// Passes the next run, whose block has `count` variables from `first` on, and updates those. If the numbers end
    /// inside the run, it does neither and gives false.
    #[inline(always)]
    pub fn pass(&mut self, variables: &mut [u64], first: usize, count: usize) -> bool {
        if self.0.len() < 1 + count + LANES {
            return false;
        }
        update(&mut variables[first..first + LANES], &self.0[1..=LANES]);
        let mut done = LANES;
        while done < count {
            update(&mut variables[first + done..first + done + LANES], &self.0[1 + done..1 + done + LANES]);
            done += LANES;
        }
        self.0 = &self.0[1 + count..];
        true
    }
}

/// Adds [`LANES`] differences to as many variables.
#[inline(always)]
fn update(variables: &mut [u64], numbers: &[[u8; 8]]) {
    // Reading them all before writing any lets the compiler use one vector.
    let mut sums = [0; LANES];
    for (lane, sum) in sums.iter_mut().enumerate() {
        *sum = variables[lane].wrapping_add(unzigzag(u64::from_le_bytes(numbers[lane])));
    }
    variables.copy_from_slice(&sums);
}

/// Some runs, with all that they need. Whoever takes them moves `numbers` and `position` on, by whole runs.
pub struct Stretch<'a> {
    /// The runs.
    pub numbers: Numbers<'a>,
    /// The accesses before the next run, from which [`Value::ByPosition`] counts.
    pub position: u64,
    /// The known blocks, by number.
    pub blocks: &'a [Defined],
    /// Changes when the blocks are forgotten. Until then, they are only added to.
    pub generation: u64,
    /// The variables of all blocks. The first is none of theirs, and stays 0.
    pub variables: &'a mut [u64],
    /// Whether fetches are left out.
    pub skips_fetches: bool,
}

impl Stretch<'_> {
    /// Passes the next run, and gives its block's number, the block and its variables. `None` if no run of a known
    /// block is at hand.
    #[inline(always)]
    pub fn next_run(&mut self) -> Option<(usize, &Block, &[u64])> {
        let number = self.numbers.block(0)?;
        let Defined { block, first_variable, accesses, .. } = self.blocks.get(number)?;
        self.numbers.pass(self.variables, *first_variable, block.variables()).then(|| {
            self.position = self.position.wrapping_add(*accesses);
            (number, block, &self.variables[*first_variable..])
        })
    }
}

/// A packed trace being read.
pub struct Runs {
    /// It starts with the first read, when it is known how much to skip.
    unstarted: Option<(Unpacker, Tally, Mapper, Stop)>,
    words: Option<Source>,
    stored_bytes: Option<u64>,
    options: ReadOptions,
    chunk: Notice,
    /// The numbers that are left of the chunk's runs, and the position at which those should end.
    left: usize,
    end_position: Option<u64>,
    position: u64,
    blocks: Vec<Defined>,
    weight: u64,
    most_variables: usize,
    generation: u64,
    variables: Vec<Lanes>,
    values_made_up: bool,
    accesses_skipped: u64,
    passed_notes: Vec<Note>,
    is_cut_off: bool,
}

impl Runs {
    pub(crate) fn new(source: Source, options: &ReadOptions, mapper: &Mapper, stop: &Stop) -> Result<Self> {
        // Above every layer of compression, so that dropping this stops them all.
        let (stop, tally, stored_bytes) = (stop.at_stage(usize::MAX - 1), Tally::default(), source.stored_bytes());
        let input = SourceStream { source, stop: stop.clone(), tally: tally.clone() };
        Ok(Self {
            unstarted: Some((Unpacker::new(input, options.skip_fetches)?, tally, mapper.clone(), stop)),
            words: None,
            stored_bytes,
            options: options.clone(),
            chunk: Notice::default(),
            left: 0,
            end_position: None,
            position: 0,
            blocks: Vec::new(),
            weight: 0,
            most_variables: 0,
            generation: 0,
            variables: vec![Lanes::default()],
            values_made_up: false,
            accesses_skipped: 0,
            passed_notes: Vec::new(),
            is_cut_off: false,
        })
    }

    /// Before anything is read, passes over the chunks that hold only the first `accesses`, and gives how many
    /// accesses that was. Only their descriptions are decompressed.
    pub(crate) fn seek(&mut self, accesses: u64) -> Result<u64> {
        let Some((unpacker, ..)) = &mut self.unstarted else { return Ok(0) };
        unpacker.skip = accesses;
        self.find_runs().map(|_| self.accesses_skipped)
    }

    /// The notes of the chunks that a seek passed over.
    pub fn take_passed_notes(&mut self) -> Vec<Note> {
        std::mem::take(&mut self.passed_notes)
    }

    /// The accesses before the next run, with those that were skipped when the trace was written.
    pub(super) fn position(&self) -> u64 {
        self.position
    }

    /// Gives `take` the next runs, and then what it gave, or `None` at the end of the trace. It must take at least one
    /// run if it can, and stops at the first that it cannot.
    #[inline(always)]
    pub fn next_stretch<T>(&mut self, take: impl FnOnce(&mut Stretch<'_>) -> T) -> Result<Option<T>> {
        if !self.find_runs()? {
            return Ok(None);
        }
        let words = self.words.as_mut().expect("finding runs has started the reading");
        words.want(8 * (self.left.min(1 + self.most_variables) + LANES))?;
        let at_hand = words.bytes().as_chunks().0;
        let numbers = Numbers(&at_hand[..at_hand.len().min(self.left + LANES)]);
        let mut stretch = Stretch {
            numbers,
            position: self.position,
            blocks: &self.blocks,
            generation: self.generation,
            variables: bytemuck::cast_slice_mut(&mut self.variables),
            skips_fetches: self.options.skip_fetches,
        };
        let outcome = take(&mut stretch);
        let taken = numbers.left() - stretch.numbers.left();
        (self.position, self.left) = (stretch.position, self.left - taken);
        words.consume(8 * taken);
        if taken == 0 {
            return Err(self.error(Flaw::Other("it has a run that is cut off, or of a block that was not described")));
        }
        Ok(Some(outcome))
    }

    /// The error for a flaw in the current chunk.
    pub fn error(&self, flaw: Flaw) -> TraceError {
        self.chunk.error(flaw)
    }

    /// Moves on to a chunk that has runs left, or gives false at the end.
    fn find_runs(&mut self) -> Result<bool> {
        if let Some((unpacker, tally, mapper, stop)) = self.unstarted.take() {
            self.words = Some(Source::derived(unpacker, tally, self.stored_bytes, &self.options, &mapper, &stop)?);
        }
        while self.left == 0 {
            let Some(mut words) = self.words.take() else { return Ok(false) };
            let more = self.next_chunk(&mut words);
            self.words = Some(words);
            if !more? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn next_chunk(&mut self, words: &mut Source) -> Result<bool> {
        let is_first = words.offset() == 0;
        if let Some(end) = self.end_position.take() {
            if self.position != end {
                return Err(self.error(Flaw::Other("it does not hold as many accesses as its header says")));
            }
            words.want(8 * LANES)?;
            words.consume(8 * LANES);
        }
        words.want(size_of::<Notice>())?;
        let Some(notice) = words.bytes().get(..size_of::<Notice>()) else { return Ok(false) };
        self.chunk = bytemuck::pod_read_unaligned(notice);
        words.consume(size_of::<Notice>());
        let header = self.chunk.header;
        self.is_cut_off = header.flags & CUT_OFF != 0;
        if self.is_cut_off && self.options.strict {
            return Err(self.error(Flaw::Other("the file ends before the trace does")));
        }
        if header.flags & FORGETS != 0 {
            self.blocks.clear();
            self.variables.truncate(1);
            (self.weight, self.generation) = (0, self.generation + 1);
        }
        let known = self.blocks.len();
        self.read_descriptions(words, header.descriptions.numbers as usize)?;
        if is_first {
            self.position = header.position;
        }
        let accesses = header.accesses_read(self.options.skip_fetches);
        let end = self.position.wrapping_add(accesses);
        if header.flags & SKIPPED != 0 {
            (self.position, self.accesses_skipped) = (end, self.accesses_skipped + accesses);
            self.passed_notes.extend(self.blocks[known..].iter().filter_map(|defined| defined.block.note().cloned()));
        }
        (self.left, self.end_position) = (header.runs.numbers as usize, Some(end));
        if self.left > 0 {
            self.variables.fill(Lanes::default());
        }
        Ok(true)
    }

    fn read_descriptions(&mut self, words: &mut Source, mut left: usize) -> Result<()> {
        while left > 0 {
            words.want(8 * left.min(MAX_DESCRIPTION))?;
            let mut numbers = words.bytes().as_chunks().0.iter().take(left).copied().map(u64::from_le_bytes);
            let before = numbers.len();
            let block = Block::from_description(&mut numbers).and_then(|block| self.define(block));
            block.map_err(|flaw| self.error(flaw))?;
            let taken = before - numbers.len();
            words.consume(8 * taken);
            left -= taken;
        }
        Ok(())
    }

    fn define(&mut self, mut block: Block) -> Result<(), Flaw> {
        self.weight += block.weight();
        if self.weight > MAX_WEIGHT {
            return Err(Flaw::Other("it describes more blocks than the format allows at one time"));
        }
        self.values_made_up |= block.steps().iter().any(|step| step.is_made_up);
        if self.options.values == Values::Zero {
            block.zero_made_up_values();
        }
        self.most_variables = self.most_variables.max(block.variables());
        let first_variable = LANES * self.variables.len();
        self.variables.resize(self.variables.len() + block.variables().div_ceil(LANES).max(1), Lanes::default());
        let accesses = block.accesses - if self.options.skip_fetches { block.fetch_accesses } else { 0 };
        self.blocks.push(Defined { block, first_variable, accesses, templates: OnceLock::new() });
        Ok(())
    }
}

impl Decoder for Runs {
    fn decode(&mut self, sink: &mut Sink) -> Result<bool> {
        let pushed = self.next_stretch(|stretch| {
            let (mut bytes, skips_fetches) = (Vec::new(), stretch.skips_fetches);
            loop {
                let mut position = stretch.position;
                let Some((number, ..)) = stretch.next_run() else { return Ok(()) };
                let Defined { block, first_variable, templates, .. } = &stretch.blocks[number];
                let is_done = sink.wants_raw() && {
                    let templates = templates.get_or_init(|| expand::templates(block, *first_variable, skips_fetches));
                    sink.push_raw(templates.len(), |out| expand::expand(templates, stretch.variables, position, out))
                };
                let variables = &stretch.variables[*first_variable..];
                for step in block.steps().iter().take_while(|_| !is_done) {
                    push(step, variables, position, &mut bytes, sink)?;
                    if step.kind != Kind::Fetch || !skips_fetches {
                        position = position.wrapping_add(accesses_in(step.size.into()));
                    }
                }
                if sink.is_full() {
                    return Ok(());
                }
            }
        })?;
        pushed.transpose().map(|more| more.is_some()).map_err(|flaw| self.error(flaw))
    }

    fn bytes_done(&self) -> u64 {
        self.words.as_ref().map_or(0, Source::bytes_done)
    }

    fn remarks(&self) -> Vec<String> {
        let remark = format!(
            "the trace was not finished, or its file is cut off: it was read up to its last whole chunk, which ends at \
             byte offset {}",
            self.chunk.offset
        );
        self.is_cut_off.then_some(remark).into_iter().collect()
    }

    fn values_made_up(&self) -> bool {
        self.values_made_up
    }

    fn is_cut_off(&self) -> bool {
        self.is_cut_off
    }

    fn runs(&mut self) -> Option<&mut Runs> {
        Some(self)
    }
}

/// Adds the record of `step`, which comes after `position` accesses.
#[inline(always)]
fn push(step: &BlockStep, variables: &[u64], position: u64, bytes: &mut Vec<u8>, sink: &mut Sink) -> Result<(), Flaw> {
    let (address, size) = (step.address.of(variables), u64::from(step.size));
    let word;
    let stored = match (step.kind, step.value) {
        (Kind::Fetch | Kind::Load, _) => None,
        (Kind::Store, Value::Given(value)) if size <= 8 => {
            word = value.of(variables).to_le_bytes();
            Some(&word[..])
        }
        (Kind::Store, _) => Some(step.stored_bytes(variables, position, bytes)),
    };
    if Record::check(address, size).is_ok() {
        return sink.push_with(step.kind, address, size, stored);
    }
    push_wrapping(step, address, stored, sink)
}

/// Addresses wrap from one access of a step to the next, so only an access that lies across 2^64 is an error.
#[cold]
fn push_wrapping(step: &BlockStep, address: u64, stored: Option<&[u8]>, sink: &mut Sink) -> Result<(), Flaw> {
    if step.kind == Kind::Fetch && sink.skips_fetches() {
        return Ok(());
    }
    Record { kind: step.kind, address: 0, size: step.size.into() }.pieces().try_for_each(|(start, width)| {
        let stored = stored.map(|bytes| &bytes[start as usize..]);
        sink.push_with(step.kind, address.wrapping_add(start), width.into(), stored)
    })
}
