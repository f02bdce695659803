//! Turns runs of blocks into chunks. Each chunk is compressed on another thread while the next one fills.

use std::io::{self, Write};
use std::thread::JoinHandle;

use faultline_mapping::observe::spawn_helper;
use zstd::bulk::Compressor;
use zstd::zstd_safe::CParameter;

use super::block::{Block, MAX_WEIGHT};
use super::chunk::{FORGETS, Header, LAST, MAGIC, Section, VERSION, WINDOW_LOG};
use super::numbers::{NumberWriter, zigzag};

/// The bytes of a chunk before compression. The first ones are small, so that an early end loses little.
const FIRST_CHUNK_BYTES: usize = 32 << 10;
const CHUNK_BYTES: usize = 1 << WINDOW_LOG;

/// A block, with what one writer remembers of it.
pub struct Tracked {
    pub(super) block: Block,
    /// The chunk of its last run, counted from 1, and the variables of that run.
    chunk: u64,
    last: Box<[u64]>,
    number: u64,
}

impl Tracked {
    /// A block that has not run yet.
    pub fn new(block: Block) -> Self {
        Self { last: vec![0; block.variables()].into(), block, chunk: 0, number: 0 }
    }

    /// The block.
    pub fn block(&self) -> &Block {
        &self.block
    }
}

/// A chunk being filled or compressed. Two take turns, and keep their buffers.
#[derive(Default)]
struct Chunk {
    header: Header,
    descriptions: NumberWriter,
    runs: NumberWriter,
    compressor: Compressor<'static>,
    compressed: [Vec<u8>; 2],
}

impl Chunk {
    fn compress(mut self) -> io::Result<Self> {
        // The fastest strategy, with a table and a window that reach across the whole chunk.
        use CParameter::{CompressionLevel, HashLog, MinMatch, WindowLog};
        for parameter in [CompressionLevel(1), WindowLog(WINDOW_LOG), HashLog(17), MinMatch(7)] {
            self.compressor.set_parameter(parameter)?;
        }
        let sections = [(&self.descriptions, &mut self.header.descriptions), (&self.runs, &mut self.header.runs)];
        for ((numbers, section), out) in sections.into_iter().zip(&mut self.compressed) {
            out.clear();
            if numbers.count() > 0 {
                out.reserve(zstd::zstd_safe::compress_bound(numbers.len()));
                self.compressor.compress_to_buffer(numbers.bytes(), out)?;
            }
            *section =
                Section { bytes: out.len() as u32, numbers: numbers.count() as u32, checksum: crc32fast::hash(out) };
        }
        self.header.checksum = self.header.own_checksum();
        Ok(self)
    }
}

pub(super) struct Encoder<W> {
    out: W,
    filling: Chunk,
    compressing: Option<JoinHandle<io::Result<Chunk>>>,
    chunk_number: u64,
    chunk_bytes: usize,
    /// The chunk from which the known blocks date, their count and their weight.
    first_known_chunk: u64,
    known_blocks: u64,
    known_weight: u64,
    /// The bytes and the accesses in whole chunks that `out` has taken.
    written: (u64, u64),
    has_failed: bool,
}

impl<W: Write> Encoder<W> {
    pub(super) fn new(mut out: W, position: u64) -> io::Result<Self> {
        let opening = [&MAGIC[..], &VERSION.to_le_bytes()].concat();
        out.write_all(&opening)?;
        Ok(Self {
            out,
            filling: Chunk { header: Header { position, ..Header::default() }, ..Chunk::default() },
            compressing: None,
            chunk_number: 1,
            chunk_bytes: FIRST_CHUNK_BYTES,
            first_known_chunk: 1,
            known_blocks: 0,
            known_weight: 0,
            written: (opening.len() as u64, 0),
            has_failed: false,
        })
    }

    pub(super) fn written(&self) -> (u64, u64) {
        self.written
    }

    /// Adds a run. `variables` has at least the block's.
    #[inline(always)]
    pub(super) fn run(&mut self, tracked: &mut Tracked, variables: &[u64]) -> io::Result<()> {
        if tracked.chunk != self.chunk_number {
            self.introduce(tracked)?;
        }
        let variables = &variables[..tracked.last.len()];
        let differences = tracked.last.iter_mut().zip(variables);
        let differences = differences.map(|(last, &now)| zigzag(now.wrapping_sub(std::mem::replace(last, now))));
        let chunk = &mut self.filling;
        chunk.runs.push_row(tracked.number, differences);
        chunk.header.accesses += tracked.block.accesses;
        chunk.header.fetch_accesses += tracked.block.fetch_accesses;
        if chunk.runs.len() + chunk.descriptions.len() >= self.chunk_bytes {
            self.next_chunk()?;
        }
        Ok(())
    }

    /// Prepares for a block's first run in this chunk.
    #[cold]
    fn introduce(&mut self, tracked: &mut Tracked) -> io::Result<()> {
        if tracked.chunk < self.first_known_chunk {
            if self.known_weight + tracked.block.weight() > MAX_WEIGHT {
                self.next_chunk()?;
                self.filling.header.flags |= FORGETS;
                (self.first_known_chunk, self.known_blocks, self.known_weight) = (self.chunk_number, 0, 0);
            }
            tracked.block.describe(&mut self.filling.descriptions);
            tracked.number = self.known_blocks;
            self.known_blocks += 1;
            self.known_weight += tracked.block.weight();
        }
        tracked.chunk = self.chunk_number;
        tracked.last.fill(0);
        Ok(())
    }

    #[cold]
    fn next_chunk(&mut self) -> io::Result<()> {
        let mut next = self.write_compressed()?.unwrap_or_default();
        let Header { position, accesses, .. } = self.filling.header;
        next.header = Header { position: position.wrapping_add(accesses), ..Header::default() };
        next.descriptions.clear();
        next.runs.clear();
        let full = std::mem::replace(&mut self.filling, next);
        self.chunk_number += 1;
        self.chunk_bytes = CHUNK_BYTES.min(2 * self.chunk_bytes);
        let started = spawn_helper("compress", move || full.compress());
        self.compressing = Some(started.inspect_err(|_| self.has_failed = true)?);
        Ok(())
    }

    /// Waits for the chunk that is being compressed, writes it, and gives it back.
    fn write_compressed(&mut self) -> io::Result<Option<Chunk>> {
        if self.has_failed {
            return Err(io::Error::other("an earlier write of the trace failed"));
        }
        let Some(thread) = self.compressing.take() else { return Ok(None) };
        // Nothing may follow a chunk that is missing or cut off.
        self.has_failed = true;
        let chunk = thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
        let parts = [bytemuck::bytes_of(&chunk.header), &chunk.compressed[0], &chunk.compressed[1]];
        parts.iter().try_for_each(|part| self.out.write_all(part))?;
        self.out.flush()?;
        self.has_failed = false;
        self.written.0 += parts.iter().map(|part| part.len() as u64).sum::<u64>();
        self.written.1 += chunk.header.accesses;
        Ok(Some(chunk))
    }

    /// Writes every run so far, and with `is_last` the mark that the trace is whole.
    pub(super) fn flush(&mut self, is_last: bool) -> io::Result<()> {
        if is_last {
            self.filling.header.flags |= LAST;
        }
        if is_last || self.filling.runs.count() > 0 {
            self.next_chunk()?;
        }
        self.write_compressed().map(drop)
    }
}
