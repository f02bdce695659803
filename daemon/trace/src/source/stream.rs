//! Sources and files as `std::io` streams, for the decompressors.

use std::fs::File;
use std::io::{self, BufRead, Read, Seek, SeekFrom};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::descriptor::read_file;
use super::{Extent, Source, Stop};

/// How many stored bytes a helper thread has read.
#[derive(Clone, Default)]
pub(crate) struct Tally(Arc<AtomicU64>);

impl Tally {
    pub(super) fn get(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }
}

/// The rest of a [`Source`].
pub(crate) struct SourceStream {
    pub(crate) source: Source,
    pub(crate) stop: Stop,
    pub(crate) tally: Tally,
}

impl BufRead for SourceStream {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        const STEP: usize = 1 << 20;
        self.stop.check().and_then(|()| self.source.want(1)).map_err(io::Error::other)?;
        let bytes = self.source.bytes();
        Ok(bytes.get(..STEP).unwrap_or(bytes))
    }

    fn consume(&mut self, count: usize) {
        self.source.consume(count);
        self.tally.0.store(self.source.bytes_done(), Ordering::Relaxed);
    }
}

impl Read for SourceStream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.fill_buf()?.read(buffer)?;
        self.consume(count);
        Ok(count)
    }
}

/// A regular file, or a part of one, with a position of its own.
#[derive(Clone)]
pub(crate) struct FileStream {
    file: Arc<File>,
    extent: Extent,
    position: u64,
    stop: Stop,
    tally: Tally,
}

impl FileStream {
    pub(crate) fn new(file: Arc<File>, extent: Extent, stop: &Stop, tally: &Tally) -> Self {
        Self { file, extent, position: 0, stop: stop.clone(), tally: tally.clone() }
    }

    /// A temporary copy of the rest of `input`.
    pub(crate) fn copy_of(mut input: impl Read, stop: &Stop) -> io::Result<Self> {
        let mut file = tempfile::tempfile()?;
        let end = io::copy(&mut input, &mut file)?;
        Ok(Self::new(Arc::new(file), Extent { start: 0, end }, stop, &Tally::default()))
    }

    pub(crate) fn len(&self) -> u64 {
        self.extent.len()
    }

    /// The same stream, for looking ahead without that counting as progress.
    pub(crate) fn untallied(&self) -> Self {
        Self { tally: Tally::default(), ..self.clone() }
    }
}

impl Read for FileStream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if buffer.is_empty() || self.position >= self.extent.len() {
            return Ok(0);
        }
        let wanted = buffer.len().min((self.extent.len() - self.position) as usize);
        let buffer = &mut buffer[..wanted];
        let count = read_file(&self.file, self.extent, self.position, buffer, &self.stop).map_err(io::Error::other)?;
        self.position += count as u64;
        self.tally.0.fetch_add(count as u64, Ordering::Relaxed);
        Ok(count)
    }
}

impl Seek for FileStream {
    fn seek(&mut self, target: SeekFrom) -> io::Result<u64> {
        let position = match target {
            SeekFrom::Start(offset) => Some(offset),
            SeekFrom::End(distance) => self.extent.len().checked_add_signed(distance),
            SeekFrom::Current(distance) => self.position.checked_add_signed(distance),
        };
        self.position = position.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}
