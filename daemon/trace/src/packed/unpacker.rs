//! Checks and decompresses chunks, and gives their numbers as 64-bit words, so that a helper thread can do it.
//!
//! For each chunk the words are a [`Notice`], the numbers of its descriptions and of its runs, and [`LANES`] zeros.

use std::io::{self, BufRead, Read};

use bytemuck::{Pod, Zeroable};
use zstd::zstd_safe::{self, DCtx, DParameter, InBuffer, OutBuffer};

use super::LANES;
use super::chunk::{FORGETS, Header, LAST, MAGIC, MAX_SECTION_BYTES, Section, VERSION, WINDOW_LOG};
use super::numbers::NumberReader;
use crate::Format;
use crate::error::{Flaw, Result, TraceError};
use crate::source::SourceStream;

/// The bytes that are decompressed at a time.
const PORTION: usize = 32 << 10;

/// Flags beside a header's own: the chunk's runs were passed over; the file ends before this chunk does.
pub(super) const SKIPPED: u32 = 1 << 30;
pub(super) const CUT_OFF: u32 = 1 << 31;

/// A chunk's header, and its place in the file.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Notice {
    pub(super) offset: u64,
    pub(super) header: Header,
}

impl Notice {
    pub(super) fn error(&self, flaw: Flaw) -> TraceError {
        TraceError::Chunk { offset: self.offset, flaw }
    }
}

/// What comes next.
#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Opening,
    Notice,
    Section(usize),
    Padding,
    End,
}

pub(super) struct Unpacker {
    input: SourceStream,
    /// The accesses that may still be passed over, and whether fetches count as such.
    pub(super) skip: u64,
    skip_fetches: bool,
    stage: Stage,
    notice: Notice,
    next_position: Option<u64>,
    /// The chunk's sections, copied, so that what is decompressed is what was checked.
    sections: [Vec<u8>; 2],
    context: DCtx<'static>,
    /// In the current section: the bytes that are decompressed, and the numbers that they gave.
    used: usize,
    numbers: u64,
    reader: NumberReader,
    portion: Box<[u8]>,
}

impl Unpacker {
    pub(super) fn new(input: SourceStream, skip_fetches: bool) -> Result<Self> {
        let mut context = DCtx::try_create().ok_or(io::Error::from(io::ErrorKind::OutOfMemory))?;
        let limited = context.set_parameter(DParameter::WindowLogMax(WINDOW_LOG));
        limited.map_err(|code| io::Error::other(zstd_safe::get_error_name(code)))?;
        Ok(Self {
            input,
            skip: 0,
            skip_fetches,
            stage: Stage::Opening,
            notice: Notice::default(),
            next_position: None,
            sections: Default::default(),
            context,
            used: 0,
            numbers: 0,
            reader: NumberReader::default(),
            portion: vec![0; PORTION].into(),
        })
    }

    /// Does the next stage or a portion of it, and gives the number of words that it wrote, which may be none.
    fn advance(&mut self, out: &mut [[u8; 8]]) -> Result<usize> {
        let mut put = |bytes: &[u8]| {
            out.as_flattened_mut()[..bytes.len()].copy_from_slice(bytes);
            bytes.len() / 8
        };
        let (stage, count) = match self.stage {
            Stage::Opening => self.check_opening().map(|()| (Stage::Notice, 0))?,
            Stage::Notice => {
                self.notice.offset = self.input.source.offset();
                if !self.read_chunk()? {
                    self.notice.header = Header { flags: CUT_OFF | LAST, ..Header::default() };
                }
                (Stage::Section(0), put(bytemuck::bytes_of(&self.notice)))
            }
            Stage::Section(index) => return self.decompress(index, out),
            Stage::Padding if self.notice.header.flags & LAST == 0 => (Stage::Notice, put(&[0; 8 * LANES])),
            Stage::Padding => (Stage::End, put(&[0; 8 * LANES])),
            Stage::End => (Stage::End, 0),
        };
        self.stage = stage;
        Ok(count)
    }

    fn check_opening(&mut self) -> Result<()> {
        let (mut magic, mut version) = ([0; MAGIC.len()], [0; 4]);
        if !self.read_whole(&mut magic)? || magic != MAGIC || !self.read_whole(&mut version)? {
            return Err(TraceError::NotATrace(format!("it does not start as a {} trace does", Format::PACKED)));
        }
        match u32::from_le_bytes(version) {
            1..=VERSION => Ok(()),
            other => Err(TraceError::Unsupported(format!(
                "it is a packed trace of version {other}, and this release reads up to version {VERSION}"
            ))),
        }
    }

    /// Fills `bytes`, or gives false if the file ends first.
    fn read_whole(&mut self, bytes: &mut [u8]) -> Result<bool> {
        match self.input.read_exact(bytes) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(false),
            read => Ok(read.map(|()| true)?),
        }
    }

    /// Moves on by `count` bytes without looking at them, or gives false if the file ends first.
    fn pass_over(&mut self, mut count: usize) -> Result<bool> {
        while count > 0 {
            let at_hand = self.input.fill_buf()?.len().min(count);
            if at_hand == 0 {
                return Ok(false);
            }
            self.input.consume(at_hand);
            count -= at_hand;
        }
        Ok(true)
    }

    fn damaged(&self, problem: &'static str) -> TraceError {
        self.input.source.explain(self.notice.error(Flaw::Other(problem)))
    }

    /// Reads and checks a chunk, or gives false if the file ends first.
    fn read_chunk(&mut self) -> Result<bool> {
        let mut header = Header::default();
        if !self.read_whole(bytemuck::bytes_of_mut(&mut header))? {
            return Ok(false);
        }
        if header.checksum != header.own_checksum() {
            return Err(self.damaged("its header fails its checksum"));
        }
        if header.flags & !(FORGETS | LAST) != 0 || header.descriptions.bytes.max(header.runs.bytes) > MAX_SECTION_BYTES
        {
            return Err(self.damaged("its header has a flag or a length that the format does not allow"));
        }
        if self
            .next_position
            .replace(header.position.wrapping_add(header.accesses))
            .is_some_and(|at| at != header.position)
        {
            return Err(self.damaged("it does not follow the chunk before it"));
        }
        if !self.read_section(0, header.descriptions)? {
            return Ok(false);
        }
        let is_whole = match self.skip.checked_sub(header.accesses_read(self.skip_fetches)).filter(|_| self.skip > 0) {
            Some(left) => {
                self.skip = left;
                header.flags |= SKIPPED;
                self.pass_over(std::mem::take(&mut header.runs).bytes as usize)?
            }
            None => {
                self.skip = 0;
                self.read_section(1, header.runs)?
            }
        };
        self.notice.header = header;
        Ok(is_whole)
    }

    fn read_section(&mut self, index: usize, section: Section) -> Result<bool> {
        let mut bytes = std::mem::take(&mut self.sections[index]);
        bytes.resize(section.bytes as usize, 0);
        let is_whole = self.read_whole(&mut bytes)?;
        if is_whole && crc32fast::hash(&bytes) != section.checksum {
            return Err(self.damaged("its data fails its checksum"));
        }
        self.sections[index] = bytes;
        Ok(is_whole)
    }

    fn decompress(&mut self, index: usize, out: &mut [[u8; 8]]) -> Result<usize> {
        let section = [self.notice.header.descriptions, self.notice.header.runs][index];
        let (mut count, mut has_ended) = (0, section.bytes == 0);
        if !has_ended {
            let mut input = InBuffer { src: &self.sections[index], pos: self.used };
            let mut portion = OutBuffer::around(&mut self.portion[..out.len().min(PORTION)]);
            let outcome = self.context.decompress_stream(&mut portion, &mut input);
            let length = portion.pos();
            if outcome.is_err() || outcome != Ok(0) && length == 0 && input.pos == self.used {
                return Err(self.damaged("its data is no whole zstd frame within the format's limits"));
            }
            (self.used, has_ended) = (input.pos, outcome == Ok(0));
            count = self.reader.read(&self.portion[..length], out);
            self.numbers += count as u64;
        }
        let is_exact = self.numbers == section.numbers.into() && self.used == section.bytes as usize;
        if self.numbers > section.numbers.into() || has_ended && (!is_exact || self.reader.is_inside_a_number()) {
            return Err(self.damaged("its data does not have the length that its header gives"));
        }
        if has_ended {
            (self.used, self.numbers) = (0, 0);
            self.stage = if index == 0 { Stage::Section(1) } else { Stage::Padding };
        }
        Ok(count)
    }

    fn fill(&mut self, out: &mut [[u8; 8]]) -> Result<usize> {
        while self.stage != Stage::End {
            self.input.stop.check()?;
            if let count @ 1.. = self.advance(out)? {
                return Ok(count);
            }
        }
        if !self.input.fill_buf()?.is_empty() {
            self.notice.offset = self.input.source.offset();
            return Err(self.damaged("it comes after the last one; traces cannot be joined with cat"));
        }
        Ok(0)
    }
}

/// The buffer must have room for a [`Notice`].
impl Read for Unpacker {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.fill(buffer.as_chunks_mut().0).map(|words| 8 * words).map_err(io::Error::other)
    }
}
