//! Copies a trace of any format into a packed one.

use std::io::{self, Write};

use super::block::Block;
use super::encoder::Tracked;
use super::finder::Stored;
use super::runs::{Runs, Stretch};
use super::writer::Writer;
use crate::Reader;
use crate::error::Result;
use crate::record::Kind;

/// A copy in progress. Its results hold an error of reading outside, and one of writing inside.
pub struct Repacker<'a> {
    writer: Writer<&'a mut dyn Write>,
    /// The writer's position before the first access of the input.
    origin: u64,
    /// For a packed input, whose blocks are kept: those of its current generation that have run.
    blocks: Vec<Option<Tracked>>,
    generation: u64,
}

impl<'a> Repacker<'a> {
    /// Starts to copy `take` accesses after the first `skip`, from a reader that has not been read yet.
    pub fn new(reader: &mut Reader, out: &'a mut dyn Write, skip: u64, take: Option<u64>) -> Result<io::Result<Self>> {
        let skipped = reader.seek(skip)?;
        let position = reader.runs().map_or(0, |runs| runs.position());
        let notes = reader.runs().map(Runs::take_passed_notes).unwrap_or_default();
        let writer = Writer::with_range(out, position, skip - skipped, take)
            .and_then(|mut writer| notes.into_iter().try_for_each(|note| writer.note(note)).map(|()| writer));
        let origin = position.wrapping_sub(skipped);
        Ok(writer.map(|writer| Self { writer, origin, blocks: Vec::new(), generation: 0 }))
    }

    /// The accesses that have been read or passed over. It may be a few more than the range needed.
    pub fn accesses_read(&self) -> u64 {
        self.writer.position().wrapping_sub(self.origin)
    }

    /// Copies a bounded part, and gives false once the range or the trace has ended.
    pub fn step(&mut self, reader: &mut Reader) -> Result<io::Result<bool>> {
        if self.writer.is_full() {
            return Ok(Ok(false));
        }
        let mut written = Ok(());
        let writer = &mut self.writer;
        let more = if let Some(runs) = reader.runs() {
            runs.next_stretch(|stretch| written = self.copy_runs(stretch)).map(|taken| taken.is_some())
        } else {
            let skips_fetches = reader.skips_fetches();
            let made_up = if reader.makes_up_zeros() { Stored::Zero } else { Stored::ByPosition };
            reader.next_records_with_values(|record, bytes| {
                if written.is_ok() && (record.kind != Kind::Fetch || !skips_fetches) {
                    written = match (record.kind, bytes) {
                        (Kind::Store, Some(bytes)) => writer.store(record.address, bytes),
                        (Kind::Store, None) => writer.record(record, made_up, true),
                        _ => writer.record(record, Stored::Zero, false),
                    };
                }
            })
        };
        // What is wrong with the input after the range is no matter.
        let more = if self.writer.is_full() { false } else { more? };
        Ok(written.map(|()| more))
    }

    fn copy_runs(&mut self, stretch: &mut Stretch<'_>) -> io::Result<()> {
        if self.generation != stretch.generation {
            self.blocks.clear();
            self.generation = stretch.generation;
        }
        self.blocks.resize_with(stretch.blocks.len(), || None);
        let skips_fetches = stretch.skips_fetches;
        while let Some((number, block, variables)) = stretch.next_run() {
            if let Some(note) = block.note() {
                self.writer.note(note.clone())?;
                continue;
            }
            let tracked = match &mut self.blocks[number] {
                Some(tracked) => tracked,
                unseen => {
                    let kept = block.steps().iter().filter(|step| step.kind != Kind::Fetch || !skips_fetches);
                    unseen.insert(Tracked::new(Block::new(kept.copied().collect()).map_err(io::Error::other)?))
                }
            };
            self.writer.run(tracked, variables)?;
        }
        Ok(())
    }

    /// The writer, to ask or end it.
    pub fn writer(&mut self) -> &mut Writer<&'a mut dyn Write> {
        &mut self.writer
    }
}
