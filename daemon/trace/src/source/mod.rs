//! The bytes of a trace, a bounded stretch at a time, whether they are mapped, read or decompressed.

mod buffered;
mod descriptor;
mod helper;
mod stream;
mod window;

use std::fs::File;
use std::ops::Range;

use faultline_mapping::Mapper;

use self::buffered::Buffered;
use self::descriptor::Descriptor;
pub(crate) use self::descriptor::{Extent, Stop};
use self::helper::Helper;
pub(crate) use self::stream::{FileStream, SourceStream, Tally};
pub(crate) use self::window::MappedBytes;
use self::window::SlidingMap;
use crate::error::{Result, TraceError};
use crate::{Input, ReadOptions, Remark};

/// The most that a caller may leave unconsumed and still ask for more. Formats are told apart by this much.
pub(crate) const LOOKAHEAD: usize = 256 << 10;
/// The default size of a read: it stays in a core's own cache.
const READ_SIZE: u64 = 256 << 10;

/// One way to fetch bytes.
trait Feed: Send {
    /// The stretch at hand.
    fn bytes(&self) -> &[u8];

    /// Moves on to a stretch that starts with the last `keep` bytes of this one, and has no others only at the end.
    /// `keep` is at most [`LOOKAHEAD`]. After an error the feed is only dropped.
    fn advance(&mut self, keep: usize) -> Result<()>;

    /// This `range` of the stretch, if another thread can have it without a copy.
    fn mapped(&self, _range: Range<usize>) -> Option<MappedBytes> {
        None
    }

    /// Fails if the bytes handed out may not have been the file's.
    fn check(&self) -> Result<()> {
        Ok(())
    }
}

pub(crate) struct Source {
    feed: Box<dyn Feed>,
    /// How much of the feed's stretch is consumed.
    used: usize,
    offset: u64,
    ended: bool,
    stored_bytes: Option<u64>,
    /// How much of the file has been read, where that is not `offset`.
    tally: Option<Tally>,
    /// The pipe or socket that the feed reads as it is, if it does.
    pipe: Option<File>,
}

impl Source {
    /// The bytes of `file` as they are stored.
    pub(crate) fn open(
        mut file: File,
        options: &ReadOptions,
        mapper: &Mapper,
        stop: &Stop,
        remarks: &mut Vec<Remark>,
    ) -> Result<Self> {
        let extent = Extent::of(&file)?;
        let stored_bytes = extent.map(Extent::len);
        let map = options.input.map_or(options.buffer.is_none(), |input| input == Input::Mmap);
        match extent {
            Some(extent) if map && extent.start < extent.end => {
                match SlidingMap::new(file, extent, options.allows_helpers()) {
                    Ok(window) => return Ok(Self::new(window, stored_bytes)),
                    Err((_, error)) if options.input.is_some() => return Err(error),
                    Err((unmappable, _)) => file = unmappable,
                }
            }
            None if options.input == Some(Input::Mmap) && !file.metadata()?.is_file() => {
                remarks.push("only a regular file can be mapped, so this trace was read instead".to_owned().into());
            }
            _ => {}
        }
        let pipe = extent.is_none().then(|| file.try_clone().ok()).flatten();
        let mut descriptor = Descriptor::new(file, extent, stop.clone());
        let read_size = options.buffer.unwrap_or(READ_SIZE) as usize;
        let feed = Buffered::new(Box::new(move |buffer| descriptor.read(buffer)), read_size, mapper)?;
        Ok(Self { pipe, ..Self::new(feed, stored_bytes) })
    }

    /// What `input` gives, read on a helper thread if one is allowed. `input` keeps `tally` of the `stored_bytes`
    /// behind it, and gives up when `stop` says so.
    pub(crate) fn derived(
        mut input: impl std::io::Read + Send + 'static,
        tally: Tally,
        stored_bytes: Option<u64>,
        options: &ReadOptions,
        mapper: &Mapper,
        stop: &Stop,
    ) -> Result<Self> {
        let source = if options.allows_helpers() {
            Self::new(Helper::start(input, mapper, stop)?, stored_bytes)
        } else {
            let fetch = Box::new(move |buffer: &mut [u8]| Ok(input.read(buffer)?));
            Self::new(Buffered::new(fetch, READ_SIZE as usize, mapper)?, stored_bytes)
        };
        Ok(Self { tally: Some(tally), ..source })
    }

    fn new(feed: impl Feed + 'static, stored_bytes: Option<u64>) -> Self {
        Self { feed: Box::new(feed), used: 0, offset: 0, ended: false, stored_bytes, tally: None, pipe: None }
    }

    /// The unconsumed bytes at hand.
    pub(crate) fn bytes(&self) -> &[u8] {
        &self.feed.bytes()[self.used..]
    }

    /// The first `count` bytes at hand, if they are mapped and so can outlast a refill.
    pub(crate) fn mapped(&self, count: usize) -> Option<MappedBytes> {
        self.feed.mapped(self.used..self.used + count)
    }

    /// The first [`LOOKAHEAD`] bytes at hand, and whether they are all that is left.
    pub(crate) fn sample(&self) -> (&[u8], bool) {
        let bytes = self.bytes();
        bytes.get(..LOOKAHEAD).map_or((bytes, self.ended), |sample| (sample, false))
    }

    pub(crate) fn consume(&mut self, count: usize) {
        assert!(count <= self.bytes().len(), "consumed more than was handed out");
        self.used += count;
        self.offset += count as u64;
    }

    /// Adds to the bytes at hand, which must be no more than [`LOOKAHEAD`]. Gives false at the end.
    pub(crate) fn refill(&mut self) -> Result<bool> {
        if self.ended {
            return self.feed.check().map(|()| false);
        }
        let keep = self.bytes().len();
        let advanced = self.feed.advance(keep);
        // Even a failed advance may have moved the kept bytes, which are still the last.
        self.used = if advanced.is_ok() { 0 } else { self.feed.bytes().len() - keep };
        advanced?;
        self.ended = self.bytes().len() == keep;
        Ok(!self.ended)
    }

    /// Refills until `count` bytes, at most [`LOOKAHEAD`], are at hand or the trace ends.
    pub(crate) fn want(&mut self, count: usize) -> Result<()> {
        while self.bytes().len() < count && self.refill()? {}
        Ok(())
    }

    /// Whether `count` bytes wait in the pipe behind it, now or within `patience`.
    pub(crate) fn pipe_holds(&self, count: usize, patience: std::time::Duration) -> bool {
        self.pipe.as_ref().is_some_and(|pipe| descriptor::waiting_bytes(pipe, patience) >= count as u64)
    }

    /// The offset of the first unconsumed byte.
    pub(crate) fn offset(&self) -> u64 {
        self.offset
    }

    /// How many bytes of the file, as stored, have been read.
    pub(crate) fn bytes_done(&self) -> u64 {
        self.tally.as_ref().map_or(self.offset, Tally::get)
    }

    /// The length of the file as stored, if it has one.
    pub(crate) fn stored_bytes(&self) -> Option<u64> {
        self.stored_bytes
    }

    /// Fails if the bytes handed out may not have been the file's.
    pub(crate) fn check(&self) -> Result<()> {
        self.feed.check()
    }

    /// The deeper cause of `error`, if the bytes that led to it were not the file's.
    pub(crate) fn explain(&self, error: TraceError) -> TraceError {
        self.feed.check().err().unwrap_or(error)
    }
}
