//! A recording's bytes: a header, then chunks that are only ever appended.
//!
//! A chunk's length has a checksum of its own. So a file that merely stops, as after `kill -9`, can be told from one
//! that is damaged: the first is read up to its last whole chunk, and the second is an error.

use std::io::{self, Read, Write};

use crate::model::Chunk;

const MAGIC: [u8; 8] = *b"FAULTREC";
const VERSION: u32 = 2;
/// For a chunk, both as stored and unpacked.
const MOST_CHUNK_BYTES: u64 = 64 << 20;
/// For all chunks, unpacked.
const MOST_BYTES: u64 = 1 << 30;

/// Why a recording cannot be read.
#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    /// Reading failed.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// The file is something else.
    #[error("it is not a faultline recording; `faultline record -o FILE TRACE` makes one")]
    NotARecording,
    /// A later faultline wrote it.
    #[error("it has format version {found}, which is newer than this faultline's version {VERSION}; upgrade faultline")]
    Newer {
        /// The file's version.
        found: u32,
    },
    /// The file stops before anything was measured.
    #[error("it is cut short: it ends at byte {length}, before its first measurement")]
    Empty {
        /// The bytes that it has.
        length: u64,
    },
    /// The file's bytes are not those that were written.
    #[error("it is damaged at byte {offset}: {problem}")]
    Damaged {
        /// Where the chunk starts.
        offset: u64,
        /// What is wrong there.
        problem: String,
    },
}

/// Begins a file.
pub fn write_header(out: &mut impl Write) -> io::Result<()> {
    out.write_all(&[&MAGIC[..], &VERSION.to_le_bytes()].concat())
}

/// Appends a chunk, and flushes.
pub fn write_chunk(out: &mut impl Write, chunk: &Chunk) -> io::Result<()> {
    let json = serde_json::to_vec(chunk)?;
    if json.len() as u64 > MOST_CHUNK_BYTES {
        return Err(io::Error::other("a chunk of the recording would exceed 64 MiB"));
    }
    let payload = zstd::bulk::compress(&json, zstd::DEFAULT_COMPRESSION_LEVEL)?;
    let mut bytes = [(payload.len() as u32).to_le_bytes(), crc32fast::hash(&payload).to_le_bytes()].concat();
    bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
    bytes.extend(payload);
    out.write_all(&bytes)?;
    out.flush()
}

/// Reads the chunks of a file of any version as today's.
pub struct ChunkReader<R> {
    input: R,
    version: u32,
    /// The bytes read so far.
    pub(crate) offset: u64,
    chunk_offset: u64,
    unpacked_bytes: u64,
}

impl<R: Read> ChunkReader<R> {
    /// Reads the header.
    pub fn open(input: R) -> Result<Self, ReadError> {
        let mut reader = Self { input, version: VERSION, offset: 0, chunk_offset: 0, unpacked_bytes: 0 };
        let version = match reader.read(12)?.split_first_chunk() {
            Some((&MAGIC, rest)) => rest.try_into().map(u32::from_le_bytes),
            _ => return Err(ReadError::NotARecording),
        };
        match version {
            Ok(version @ 1..=VERSION) => Ok(Self { version, ..reader }),
            Ok(0) => Err(reader.damaged("there is no format version 0")),
            Ok(found) => Err(ReadError::Newer { found }),
            Err(_) => Err(ReadError::Empty { length: reader.offset }),
        }
    }

    /// `None` at the end of the file, also if that lies inside a chunk.
    pub fn next_chunk(&mut self) -> Result<Option<Chunk>, ReadError> {
        self.chunk_offset = self.offset;
        let header = self.read(12)?;
        let [length, checksum, header_checksum] = match header.as_chunks().0 {
            &[first, second, third] => [first, second, third].map(u32::from_le_bytes),
            _ => return Ok(None),
        };
        if crc32fast::hash(&header[..8]) != header_checksum {
            return Err(self.damaged("a chunk's header fails its checksum"));
        }
        if u64::from(length) > MOST_CHUNK_BYTES {
            return Err(self.damaged("a chunk is larger than the limit of 64 MiB"));
        }
        let payload = self.read(length.into())?;
        if payload.len() < length as usize {
            return Ok(None);
        }
        if crc32fast::hash(&payload) != checksum {
            return Err(self.damaged("a chunk fails its checksum"));
        }
        let mut json = Vec::new();
        let out_of_memory = || io::Error::from(io::ErrorKind::OutOfMemory);
        let mut context = zstd::zstd_safe::DCtx::try_create().ok_or_else(out_of_memory)?;
        let decoder = zstd::Decoder::with_context(&payload[..], &mut context);
        match decoder.take(MOST_CHUNK_BYTES + 1).read_to_end(&mut json) {
            Err(error) if error.to_string().contains("not enough memory") => return Err(out_of_memory().into()),
            unpacked => unpacked.map_err(|error| self.damaged(format!("a chunk cannot be unpacked: {error}")))?,
        };
        self.unpacked_bytes += json.len() as u64;
        if json.len() as u64 > MOST_CHUNK_BYTES || self.unpacked_bytes > MOST_BYTES {
            return Err(self.damaged("it unpacks to more than the limits of 64 MiB a chunk and 1 GiB in all"));
        }
        let chunk = if self.version == 1 { crate::version1::read_chunk(&json) } else { serde_json::from_slice(&json) };
        chunk.map(Some).map_err(|error| self.damaged(format!("a chunk makes no sense: {error}")))
    }

    /// Fails unless the file ends here.
    pub(crate) fn expect_end(&mut self) -> Result<(), ReadError> {
        self.chunk_offset = self.offset;
        if self.read(1)?.is_empty() { Ok(()) } else { Err(self.damaged("bytes follow the last chunk")) }
    }

    /// An error about the chunk last read.
    pub(crate) fn damaged(&self, problem: impl Into<String>) -> ReadError {
        ReadError::Damaged { offset: self.chunk_offset, problem: problem.into() }
    }

    /// Up to `length` bytes; fewer only at the end of the file.
    fn read(&mut self, length: u64) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.offset += self.input.by_ref().take(length).read_to_end(&mut bytes)? as u64;
        Ok(bytes)
    }
}
