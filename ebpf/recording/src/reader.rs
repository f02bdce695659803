//! A recording in memory. Reading checks every index, so that the reports need not.

use std::io::Read;
use std::mem;

use crate::counts::apportion;
use crate::format::{ChunkReader, ReadError};
use crate::model::{Call, Chunk, Ending, Provenance, SampleCount, SiteSums, Slice, StoredStack, Tables};
use faultline_account::Frame;

/// The most frames in a stack, inlined ones included.
pub(crate) const MOST_DEPTH: usize = 512;

/// A recording that has been read.
#[derive(Debug)]
pub struct Recording {
    /// What was recorded, how and where.
    pub provenance: Provenance,
    pub(crate) tables: Tables,
    /// Never empty, and in order of time.
    pub(crate) slices: Vec<Slice>,
    /// `None` if the recording was cut off.
    pub ending: Option<Ending>,
    /// The damage that reading stopped at.
    damage: Option<String>,
    /// That of each call.
    depths: Vec<u16>,
}

impl Recording {
    /// Reads a recording. One that was cut off is read up to its last whole chunk, and is then not [`Self::is_whole`].
    pub fn read(input: impl Read) -> Result<Self, ReadError> {
        Self::load(input, false)
    }

    /// Like [`Self::read`], but takes damage for the end of the file if anything comes before it.
    pub fn salvage(input: impl Read) -> Result<Self, ReadError> {
        Self::load(input, true)
    }

    fn load(input: impl Read, salvage: bool) -> Result<Self, ReadError> {
        let mut chunks = ChunkReader::open(input)?;
        let provenance = match chunks.next_chunk()? {
            Some(Chunk::Start(provenance)) => *provenance,
            Some(_) => return Err(chunks.damaged("the first chunk is missing")),
            None => return Err(ReadError::Empty { length: chunks.offset }),
        };
        let mut recording = Self {
            provenance,
            tables: Tables::default(),
            slices: Vec::new(),
            ending: None,
            damage: None,
            depths: Vec::new(),
        };
        match recording.read_slices(&mut chunks) {
            Err(damage @ ReadError::Damaged { .. }) if salvage && !recording.slices.is_empty() => {
                recording.damage = Some(damage.to_string());
            }
            result => result?,
        }
        recording.steady_virtual_clock();
        if recording.slices.is_empty() { Err(ReadError::Empty { length: chunks.offset }) } else { Ok(recording) }
    }

    /// Virtual time is an estimate, which a later measurement may lower. This shares the last and best one out by what
    /// each slice gained, so that the clock never runs backwards and ends at the run's figure.
    fn steady_virtual_clock(&mut self) {
        let stored = self.slices.iter().map(|slice| slice.measurement.virtual_ns.unwrap_or(0));
        let gains: Vec<u64> = stored.scan(0, |before, ns| Some(ns.saturating_sub(mem::replace(before, ns)))).collect();
        let last = self
            .ending
            .iter()
            .map(|ending| &ending.measurement)
            .chain(self.slices.last().map(|last| &last.measurement));
        let total_ns = last.filter_map(|measurement| measurement.virtual_ns).next().unwrap_or(0);
        let mut now_ns = 0;
        for (slice, gain) in self.slices.iter_mut().zip(apportion(total_ns, &gains)) {
            now_ns += gain;
            slice.measurement.virtual_ns = slice.measurement.virtual_ns.map(|_| now_ns);
        }
    }

    fn read_slices(&mut self, chunks: &mut ChunkReader<impl Read>) -> Result<(), ReadError> {
        loop {
            match chunks.next_chunk()? {
                Some(Chunk::Slice(slice)) => {
                    self.append(slice.0, slice.1).map_err(|problem| chunks.damaged(problem))?
                }
                Some(Chunk::End(ending)) => {
                    self.ending = Some(*ending);
                    return chunks.expect_end();
                }
                Some(Chunk::Start(_)) => return Err(chunks.damaged("a second recording starts here")),
                None => return Ok(()),
            }
        }
    }

    fn append(&mut self, added: Tables, slice: Slice) -> Result<(), &'static str> {
        let check = |holds: bool, problem| if holds { Ok(()) } else { Err(problem) };
        self.tables.frames.extend(added.frames);
        for (number, frame) in added.renamed {
            *self.tables.frames.get_mut(number as usize).ok_or("a new name is for a frame that does not exist")? =
                frame;
        }
        for call @ Call(frame, caller) in added.calls {
            check((frame as usize) < self.tables.frames.len(), "a call names a frame that does not exist")?;
            let above = caller.map_or(Some(&0), |caller| self.depths.get(caller as usize));
            let depth = above.ok_or("a call names a caller that does not exist")? + 1;
            check(usize::from(depth) <= MOST_DEPTH, "a stack is deeper than the limit of 512 frames")?;
            self.depths.push(depth);
            self.tables.calls.push(call);
        }
        for stack in added.stacks {
            let depth = self.depths.get(stack.call as usize).ok_or("a stack names a call that does not exist")?;
            let mut chosen = stack.rule.iter().map(|rule| rule.depth).chain(stack.site.map(|site| site.depth));
            check(chosen.all(|chosen| chosen < (*depth).into()), "a rule or a site lies outside its stack")?;
            self.tables.stacks.push(stack);
        }
        let sampled = slice.samples.iter().map(|&SampleCount(_, stack, _)| stack);
        let highest = sampled.chain(slice.sites.iter().flat_map(SiteSums::stacks)).max();
        let exists = highest.is_none_or(|stack| (stack as usize) < self.tables.stacks.len());
        check(exists, "a sample or a site names a stack that does not exist")?;
        check(slice.heat.time_bits < 64 && slice.heat.address_bits < 64, "a cell of the heat map is too large")?;
        let before = self.slices.last().map_or(0, |last| last.measurement.span_ns);
        check(before <= slice.measurement.span_ns, "time runs backwards")?;
        self.slices.push(slice);
        Ok(())
    }

    /// Whether this holds all of a run that succeeded.
    pub fn is_whole(&self) -> bool {
        self.shortfall().is_none()
    }

    /// Why this is not [`Self::is_whole`].
    pub fn shortfall(&self) -> Option<String> {
        match (&self.damage, &self.ending) {
            (Some(damage), _) => Some(format!("{damage}; this is what comes before")),
            (None, None) => Some("the recording was cut off; this is the run up to its last whole chunk".to_owned()),
            (None, Some(ending)) => ending.shortfall.clone(),
        }
    }

    /// The stack that a slice gives by its number.
    pub fn stack(&self, number: u32) -> &StoredStack {
        &self.tables.stacks[number as usize]
    }

    /// The frames that tell a reader something: all but the standard library's inlined helpers, unless one chose the phase.
    pub fn telling_frames(&self, stack: &StoredStack) -> impl Iterator<Item = &Frame> {
        let matched = stack.rule.as_ref().map(|rule| rule.depth as usize);
        let frames = self.frames(stack).enumerate();
        frames
            .filter(move |&(depth, frame)| Some(depth) == matched || !frame.is_standard_helper())
            .map(|(_, frame)| frame)
    }

    /// The frames of `stack`, innermost first.
    pub fn frames(&self, stack: &StoredStack) -> impl Iterator<Item = &Frame> {
        let call = |index: u32| self.tables.calls[index as usize];
        std::iter::successors(Some(call(stack.call)), move |&Call(_, caller)| caller.map(call))
            .map(|Call(frame, _)| &self.tables.frames[frame as usize])
    }
}
