//! Takes compression, archives and UTF-16 off a trace. Each is known by its first bytes.

mod utf16;
mod zip;

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};

use faultline_mapping::Mapper;
use liblzma::stream::{CONCATENATED, Stream};

use crate::error::{Result, TraceError};
use crate::source::{Extent, FileStream, Source, SourceStream, Stop, Tally};
use crate::{MAX_DECOMPRESSOR_MEMORY, ReadOptions};

/// Enough of a file to know its wrapping.
const MAGIC_BYTES: usize = 10;
const MAX_LAYERS: usize = 3;
/// What the decompressors of one folder may take together.
const FOLDER_MEMORY: u64 = 8 * MAX_DECOMPRESSOR_MEMORY;
const FILE_BUFFER: usize = 32 << 10;

#[derive(Clone, Copy)]
enum Wrapping {
    Gzip,
    Zstd,
    Xz,
    Zip,
    Utf16 { big_endian: bool },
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
            [0xff, 0xfe, 1..=255, 0, 1..=255, 0, 1..=255, 0, ..] => Self::Utf16 { big_endian: false },
            [0xfe, 0xff, 0, 1..=255, 0, 1..=255, 0, 1..=255, ..] => Self::Utf16 { big_endian: true },
            [b'B', b'Z', b'h', b'1'..=b'9', b'1', b'A', b'Y', ..] => return other("bzip2", "bzip2 -dc"),
            [0x04, 0x22, 0x4d, 0x18, ..] => return other("lz4", "lz4 -dc"),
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
            Self::Utf16 { .. } => "UTF-16",
        }
    }

    /// What is inside `input`. `file` is the same bytes, if they can be read in any order.
    fn open(self, input: impl BufRead + Send + 'static, file: Option<FileStream>, memory: u64) -> Result<Unwrapped> {
        let open = || -> io::Result<Box<dyn Read + Send>> {
            Ok(match (self, file) {
                (Self::Gzip, _) => Box::new(flate2::bufread::MultiGzDecoder::new(input)),
                (Self::Zstd, _) => {
                    // The decoder panics if it cannot have its context, so that is tried first.
                    zstd::zstd_safe::DCtx::try_create().ok_or(io::ErrorKind::OutOfMemory)?;
                    let mut decoder = zstd::Decoder::with_buffer(input)?;
                    decoder.window_log_max(memory.ilog2())?;
                    Box::new(decoder)
                }
                (Self::Xz, _) => {
                    let stream = Stream::new_stream_decoder(memory, CONCATENATED)?;
                    Box::new(liblzma::bufread::XzDecoder::new_stream(input, stream))
                }
                (Self::Zip, Some(file)) => Box::new(zip::Members::indexed(file)?),
                (Self::Zip, None) => Box::new(zip::Members::streamed(input)),
                (Self::Utf16 { big_endian }, _) => Box::new(utf16::Narrowed::new(input, big_endian)),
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
            io::ErrorKind::UnexpectedEof => "is cut off: it ends too early".to_owned(),
            io::ErrorKind::Unsupported => text,
            _ if text.contains("too much memory") || text.contains("memory limit") => {
                format!("needs more than the limit of {} MiB to decompress; decompress it into a pipe", memory >> 20)
            }
            _ if text.contains("memory") => "cannot be decompressed: out of memory".to_owned(),
            _ => format!("is damaged: {text}"),
        };
        TraceError::Archive { container: self.name(), problem }
    }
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
    remarks: &mut Vec<String>,
) -> Result<Source> {
    let mut seekable = Extent::of(&file)?.map(|extent| file.try_clone().map(|file| (file, extent))).transpose()?;
    let mut source = Source::open(file, options, mapper, stop, remarks)?;
    for stage in 0..=MAX_LAYERS {
        source.want(MAGIC_BYTES)?;
        let Some(wrapping) = Wrapping::of(source.bytes())? else { return Ok(source) };
        let (stop, tally, stored_bytes) = (stop.at_stage(stage), Tally::default(), source.stored_bytes());
        let file = seekable.take().map(|(file, extent)| FileStream::new(file, extent, &stop, &tally));
        let input = SourceStream { source, stop: stop.clone(), tally: tally.clone() };
        let inside = wrapping.open(input, file, MAX_DECOMPRESSOR_MEMORY)?;
        source = Source::derived(inside, tally, stored_bytes, options, mapper, &stop)?;
    }
    Err(TraceError::Unsupported(format!("it is compressed more than {MAX_LAYERS} times over")))
}

/// The plain bytes of one of a folder's `count` files, with small buffers and no thread of its own.
pub(crate) fn thread_file(file: File, count: usize, stop: &Stop, tally: &Tally) -> Result<Box<dyn BufRead + Send>> {
    let extent = Extent::of(&file)?.ok_or(TraceError::NotATrace("it is empty, or not a regular file".into()))?;
    let file = FileStream::new(file, extent, stop, tally);
    let mut start = Vec::new();
    file.untallied().take(MAGIC_BYTES as u64).read_to_end(&mut start)?;
    let input = BufReader::with_capacity(FILE_BUFFER, file.clone());
    let Some(wrapping) = Wrapping::of(&start)? else { return Ok(Box::new(input)) };
    let memory = MAX_DECOMPRESSOR_MEMORY.min(FOLDER_MEMORY / count as u64);
    Ok(Box::new(BufReader::with_capacity(FILE_BUFFER, wrapping.open(input, Some(file), memory)?)))
}
