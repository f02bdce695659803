//! Takes compression, archives and UTF-16 off a trace. Each is known by its first bytes.

mod lz4;
mod zip;

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::sync::Arc;

use faultline_mapping::Mapper;
use liblzma::stream::{CONCATENATED, Stream};

use crate::error::{Result, TraceError};
use crate::source::{Extent, FileStream, Source, SourceStream, Stop, Tally};
use crate::{MAX_DECOMPRESSOR_MEMORY, ReadOptions, Remark};

/// Enough of a file to know its wrapping.
const MAGIC_BYTES: usize = 10;
const MAX_LAYERS: usize = 3;
const FILE_BUFFER: usize = 32 << 10;
const CUT_OFF: &str = "is cut off: it ends too early";

#[derive(Clone, Copy)]
enum Wrapping {
    Gzip,
    Zstd,
    Xz,
    Lz4,
    Zip,
    Utf16,
}

impl Wrapping {
    fn of(start: &[u8]) -> Result<Option<Self>> {
        let other = |name: &str, command: &str| {
            Err(TraceError::Unsupported(format!(
                "it is {name} data, which is not read; pipe it in through `{command}`"
            )))
        };
        Ok(Some(match start {
            [0x1f, 0x8b, 8, ..] | [0x1f, 0x8b] => Self::Gzip,
            // The second is a skippable frame, with which pzstd starts.
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Self::Zstd,
            [0xfd, b'7', b'z', b'X', b'Z', ..] => Self::Xz,
            [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..] => Self::Zip,
            [0x04, 0x22, 0x4d, 0x18, ..] => Self::Lz4,
            // A binary trace may start like a byte-order mark, but then has the zeros of an address.
            [0xff, 0xfe, text @ ..] | [0xfe, 0xff, text @ ..] if !text.chunks(2).take(3).any(|unit| unit == [0, 0]) => {
                Self::Utf16
            }
            [b'B', b'Z', b'h', b'1'..=b'9', b'1', b'A', b'Y', ..] => return other("bzip2", "bzip2 -dc"),
            [0x1f, 0x9d, 0x90, ..] => return other("compress (.Z)", "gzip -dc"),
            [b'7', b'z', 0xbc, 0xaf, 0x27, 0x1c, ..] => return other("7-Zip", "7z e -so"),
            [0xff, 6, 0, 0, b's', b'N', b'a', b'P', ..] => return other("snappy", "snzip -dc"),
            _ => return Ok(None),
        }))
    }

    fn name(self) -> &'static str {
        match self {
            Self::Gzip => "gzip",
            Self::Zstd => "zstd",
            Self::Xz => "xz",
            Self::Zip => "zip",
            Self::Lz4 => "lz4",
            Self::Utf16 => "UTF-16",
        }
    }

    /// What is inside `input`. `file` gives the same bytes in a form that can be read in any order.
    fn open(
        self,
        mut input: impl BufRead + Send + 'static,
        file: impl FnOnce(&mut dyn Read) -> io::Result<FileStream>,
        memory: u64,
    ) -> Result<Unwrapped> {
        let open = || -> io::Result<Box<dyn Read + Send>> {
            Ok(match self {
                Self::Gzip => Box::new(flate2::bufread::MultiGzDecoder::new(input)),
                Self::Zstd => {
                    // The decoder panics if it cannot have its context, so that is tried first.
                    zstd::zstd_safe::DCtx::try_create().ok_or(io::ErrorKind::OutOfMemory)?;
                    let mut decoder = zstd::Decoder::with_buffer(input)?;
                    decoder.window_log_max(memory.ilog2())?;
                    Box::new(decoder)
                }
                Self::Xz => {
                    let stream = Stream::new_stream_decoder(memory, CONCATENATED)?;
                    Box::new(liblzma::bufread::XzDecoder::new_stream(input, stream))
                }
                Self::Zip => Box::new(zip::Members::new(file(&mut input)?)?),
                Self::Lz4 => Box::new(lz4::Frames::new(input)),
                Self::Utf16 => Box::new(encoding_rs_io::DecodeReaderBytes::new(input)),
            })
        };
        Ok(Unwrapped { inner: open().map_err(|error| self.explain(error, memory))?, wrapping: self, memory })
    }

    /// Puts a decompressor's error in words. An error from beneath it stays as it is.
    fn explain(self, error: io::Error, memory: u64) -> TraceError {
        let error = match error.downcast::<TraceError>() {
            Ok(beneath) => return beneath,
            Err(error) => error,
        };
        let text = error.to_string();
        let problem = match error.kind() {
            io::ErrorKind::UnexpectedEof => CUT_OFF.to_owned(),
            io::ErrorKind::Unsupported => text,
            _ if text.contains("too much memory") || text.contains("memory limit") => too_large(memory),
            _ if text.contains("memory") => "cannot be decompressed: out of memory".to_owned(),
            _ => format!("is damaged: {text}"),
        };
        TraceError::Archive { container: self.name(), problem }
    }
}

fn too_large(memory: u64) -> String {
    let limit = if memory < 1 << 20 { format!("{} KiB", memory >> 10) } else { format!("{} MiB", memory >> 20) };
    format!("needs more than the limit of {limit} to decompress; decompress it first")
}

struct Unwrapped {
    inner: Box<dyn Read + Send>,
    wrapping: Wrapping,
    memory: u64,
}

impl Read for Unwrapped {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.inner.read(buffer).map_err(|error| io::Error::other(self.wrapping.explain(error, self.memory)))
    }
}

/// The plain bytes of `file`. Each layer of wrapping is taken off by a helper thread.
pub(crate) fn open(
    file: File,
    options: &ReadOptions,
    mapper: &Mapper,
    stop: &Stop,
    remarks: &mut Vec<Remark>,
) -> Result<Source> {
    let mut seekable = Extent::of(&file)?.map(|extent| file.try_clone().map(|file| (file, extent))).transpose()?;
    let mut source = Source::open(file, options, mapper, stop, remarks)?;
    for stage in 0..=MAX_LAYERS {
        source.want(MAGIC_BYTES)?;
        let Some(wrapping) = Wrapping::of(source.bytes())? else { return Ok(source) };
        let (stop, tally, stored_bytes) = (stop.at_stage(stage), Tally::default(), source.stored_bytes());
        let file = seekable.take().map(|(file, extent)| FileStream::new(Arc::new(file), extent, &stop, &tally));
        let file = |input: &mut dyn Read| file.map_or_else(|| zip::copy(input, &stop), Ok);
        let input = SourceStream { source, stop: stop.clone(), tally: tally.clone() };
        let inside = wrapping.open(input, file, MAX_DECOMPRESSOR_MEMORY)?;
        source = Source::derived(inside, tally, stored_bytes, options, mapper, &stop)?;
    }
    Err(TraceError::Unsupported(format!("it is compressed more than {MAX_LAYERS} times over")))
}

/// The plain bytes of one of a folder's files, with small buffers and no thread of its own. Its decompressor may take
/// `memory` bytes.
pub(crate) fn thread_file(file: FileStream, memory: u64) -> Result<Box<dyn BufRead + Send>> {
    let mut start = Vec::new();
    file.untallied().take(MAGIC_BYTES as u64).read_to_end(&mut start)?;
    let input = BufReader::with_capacity(FILE_BUFFER.min(file.len() as usize), file.clone());
    match Wrapping::of(&start)? {
        None => Ok(Box::new(input)),
        Some(Wrapping::Lz4) if lz4::block_bytes(&start, file.len()) > memory => {
            Err(TraceError::Archive { container: "lz4", problem: too_large(memory) })
        }
        Some(wrapping) => {
            Ok(Box::new(BufReader::with_capacity(FILE_BUFFER, wrapping.open(input, |_| Ok(file), memory)?)))
        }
    }
}
