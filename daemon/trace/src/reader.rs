//! One trace of any format, handed out as chunks of raw records.

use std::fs::File;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use faultline_mapping::Mapper;

use crate::access::{Access, MAX_RECORD};
use crate::decode::{Decoder, Sink};
use crate::error::{Flaw, Result, TraceError};
use crate::formats::{Found, detect, merge};
use crate::packed::Runs;
use crate::record::{Kind, Record};
use crate::source::{Source, Stop};
use crate::{Format, Input, ReadOptions, Remark, folder, unpack};

/// Reads a trace once, from start to end, in bounded memory.
///
/// [`for_each`](Self::for_each) is the plain way. A replay loop that decodes raw records itself calls
/// [`fill`](Self::fill) and [`consume`](Self::consume) in turn, and [`reject`](Self::reject) on a bad record.
/// After an error, only [`progress`](Self::progress) and the other questions about the trace make sense.
pub struct Reader {
    format: Format,
    engine: Engine,
    bytes_total: Option<u64>,
    remarks: Vec<Remark>,
    stop: Stop,
}

#[expect(clippy::large_enum_variant, reason = "a reader has only one")]
enum Engine {
    Raw(Source),
    Decoded(Decoded),
}

struct Decoded {
    decoder: Box<dyn Decoder>,
    sink: Sink,
    /// How many of the sink's bytes are consumed.
    used: usize,
    ended: bool,
    /// An error that waits until the records before it are consumed.
    failure: Option<TraceError>,
}

impl Reader {
    /// Opens a file, a pipe or a DynamoRIO folder, and reads enough to know the format.
    ///
    /// A regular file is read from the descriptor's position, which is left as it is.
    pub fn open(file: File, options: &ReadOptions, mapper: &Mapper) -> Result<Self> {
        Self::open_files(folder::expand(file)?, options, mapper, Arc::default())
    }

    /// Opens one trace from the files that [`open_path`](crate::open_path) gave. It opens nothing itself and
    /// refuses a directory, so it reads only what the giver of the descriptors could.
    ///
    /// Within 100 ms of `stop` being set, a call that waits for input fails with [`TraceError::Interrupted`].
    pub fn open_files(files: Vec<File>, options: &ReadOptions, mapper: &Mapper, stop: Arc<AtomicBool>) -> Result<Self> {
        let options = ReadOptions { input: Some(Input::Read), ..options.clone() };
        // SAFETY: with these options, no file is mapped.
        unsafe { Self::open_in_place(files, &options, mapper, stop) }
    }

    /// Like [`open_files`](Self::open_files), but maps a regular file and uses it where it lies, as
    /// [`ReadOptions::input`] says. That saves a copy of each byte.
    ///
    /// # Safety
    /// Nobody writes to the files or cuts them short while the reader lives, since it borrows their bytes. Against
    /// accidents, what a file has lost reads as zeros, and a later call fails with [`TraceError::CutShort`].
    pub unsafe fn open_in_place(
        files: Vec<File>,
        options: &ReadOptions,
        mapper: &Mapper,
        stop: Arc<AtomicBool>,
    ) -> Result<Self> {
        options.check()?;
        for file in &files {
            if file.metadata()?.is_dir() {
                return Err(TraceError::Directory("pass the descriptors of its thread files".into()));
            }
        }
        let stop = Stop::new(stop);
        let mut remarks = Vec::new();
        let source = match <[File; 1]>::try_from(files) {
            Ok([file]) => unpack::open(file, options, mapper, &stop, &mut remarks)?,
            Err(files) => merge(files, options, mapper, &stop)?,
        };
        let bytes_total = source.stored_bytes();
        let decoded = |decoder| {
            Engine::Decoded(Decoded { decoder, sink: Sink::new(options), used: 0, ended: false, failure: None })
        };
        let (format, engine) = match detect(source, options, &mut remarks)? {
            Found::Raw(source) => (Format::RAW, Engine::Raw(source)),
            Found::Packed(source) => (Format::PACKED, decoded(Box::new(Runs::new(source, options, mapper, &stop)?))),
            Found::Other(format, decoder) => (format, decoded(decoder)),
        };
        Ok(Self { format, engine, bytes_total, remarks, stop: stop.at_stage(usize::MAX) })
    }

    /// The unconsumed raw records at hand, unchecked: a few tens of MiB at most.
    ///
    /// The chunk starts with a record and may end inside one. It is shorter than [`MAX_RECORD`] only at the end
    /// of the trace, and the trace is known to be whole only once a chunk is empty.
    pub fn fill(&mut self) -> Result<&[u8]> {
        match &mut self.engine {
            Engine::Raw(source) => source.want(MAX_RECORD)?,
            Engine::Decoded(decoded) => decoded.fill(&self.stop)?,
        }
        Ok(self.chunk())
    }

    /// Whether [`fill`](Self::fill) surely has records, or the end, without waiting for a pipe. This waits up to
    /// `patience` for that. For a pipe that must be decoded, it can tell only while records are at hand.
    #[doc(hidden)]
    pub fn is_ready(&self, patience: std::time::Duration) -> bool {
        self.bytes_total.is_some()
            || self.chunk().len() >= MAX_RECORD
            || matches!(&self.engine, Engine::Raw(source) if source.pipe_holds(MAX_RECORD, patience))
    }

    fn chunk(&self) -> &[u8] {
        match &self.engine {
            Engine::Raw(source) => source.bytes(),
            Engine::Decoded(decoded) => &decoded.sink.bytes()[decoded.used..],
        }
    }

    /// Marks the first `bytes` of the chunk, which are whole records, as done.
    pub fn consume(&mut self, bytes: usize) {
        match &mut self.engine {
            Engine::Raw(source) => source.consume(bytes),
            Engine::Decoded(decoded) => decoded.used += bytes,
        }
    }

    /// The error for the record that starts `offset` bytes after the last consumed one, which the caller found
    /// bad, cut off or past the end of the address space.
    pub fn reject(&self, offset: usize) -> TraceError {
        let flaw = Access::decode(self.chunk().get(offset..).unwrap_or_default()).err();
        let flaw = flaw.unwrap_or(Flaw::Other("it changed while it was being read"));
        let error = |start: u64| TraceError::Record { format: self.format, offset: start + offset as u64, flaw };
        match &self.engine {
            Engine::Raw(source) => source.explain(error(source.offset())),
            Engine::Decoded(decoded) => error(decoded.decoder.bytes_done()),
        }
    }

    /// Calls `visit` with each access that is left.
    pub fn for_each(&mut self, mut visit: impl FnMut(Access)) -> Result<()> {
        while self.next_batch(|access| {
            visit(access);
            ControlFlow::Continue(())
        })? {}
        Ok(())
    }

    /// Calls `visit` with the next accesses, a bounded number of them. Gives false if the trace has ended or
    /// `visit` broke off; the access at which it did counts as read.
    pub fn next_batch(&mut self, mut visit: impl FnMut(Access) -> ControlFlow<()>) -> Result<bool> {
        const BATCH_BYTES: usize = 1 << 20;
        self.stop.check()?;
        let chunk = self.fill()?;
        let mut used = 0;
        let mut more = !chunk.is_empty();
        while more && used < chunk.len().min(BATCH_BYTES) {
            match Access::decode(&chunk[used..]) {
                Ok(access) => {
                    used += access.encoded_len();
                    more = visit(access).is_continue();
                }
                Err(Flaw::CutOff) if used > 0 => break,
                Err(_) => return Err(self.reject(used)),
            }
        }
        self.consume(used);
        Ok(more)
    }

    /// Calls `visit` with the next records as the file has them, and gives false at the end.
    /// A reader is read either this way or by accesses.
    #[doc(hidden)]
    pub fn next_records(&mut self, mut visit: impl FnMut(Record)) -> Result<bool> {
        self.next_records_with_values(|record, _| visit(record))
    }

    /// The same, with the bytes of each store that has them in the trace.
    pub(crate) fn next_records_with_values(&mut self, mut visit: impl FnMut(Record, Option<&[u8]>)) -> Result<bool> {
        let Engine::Decoded(Decoded { decoder, sink, .. }) = &mut self.engine else {
            return self.next_batch(|Access { address, width, value }| {
                let record = Record { kind: value.map_or(Kind::Load, |_| Kind::Store), address, size: width.into() };
                visit(record, value.map(u64::to_le_bytes).as_ref().map(|word| &word[..width.into()]));
                ControlFlow::Continue(())
            });
        };
        self.stop.check()?;
        sink.keep_uncut();
        let more = decoder.decode(sink);
        sink.drain_uncut(visit);
        more
    }

    /// The runs of a packed trace, if no record that was made of them waits to be consumed.
    #[doc(hidden)]
    pub fn runs(&mut self) -> Option<&mut Runs> {
        match &mut self.engine {
            Engine::Decoded(Decoded { decoder, sink, used, failure: None, .. }) if sink.bytes().len() == *used => {
                decoder.runs()
            }
            _ => None,
        }
    }

    /// [`fill`](Self::fill), but of a packed trace it gives the records that wait, however few, before it makes more.
    #[doc(hidden)]
    pub fn fill_up_to_runs(&mut self) -> Result<&[u8]> {
        if self.format == Format::PACKED && !self.chunk().is_empty() { Ok(self.chunk()) } else { self.fill() }
    }

    /// Before anything is read, passes over as many of the first `accesses` as it can without decoding them, and gives
    /// their number. That is whole chunks of a packed trace, and nothing of another format.
    pub fn seek(&mut self, accesses: u64) -> Result<u64> {
        self.runs().map_or(Ok(0), |runs| runs.seek(accesses))
    }

    /// Before anything is read, keeps the parsing of text on the caller's thread, whose clock then sees all of it.
    #[doc(hidden)]
    pub fn parse_alone(&mut self) {
        if let Engine::Decoded(decoded) = &mut self.engine {
            decoded.decoder.decode_alone();
        }
    }

    pub(crate) fn makes_up_zeros(&self) -> bool {
        matches!(&self.engine, Engine::Decoded(decoded) if decoded.sink.makes_up_zeros())
    }

    /// Whether fetches make no accesses.
    #[doc(hidden)]
    pub fn skips_fetches(&self) -> bool {
        matches!(&self.engine, Engine::Decoded(decoded) if decoded.sink.skips_fetches())
    }

    /// The bytes read so far and, if the input has a length, in all. Both count the files as they are stored.
    pub fn progress(&self) -> (u64, Option<u64>) {
        let done = match &self.engine {
            Engine::Raw(source) => source.bytes_done(),
            Engine::Decoded(decoded) => decoded.decoder.bytes_done(),
        };
        (done, self.bytes_total.map(|total| total.max(done)))
    }

    /// The format being read.
    pub fn format(&self) -> Format {
        self.format
    }

    /// Whether a store so far had no value in the trace and was given one.
    pub fn values_made_up(&self) -> bool {
        matches!(&self.engine, Engine::Decoded(decoded) if decoded.sink.values_made_up() || decoded.decoder.values_made_up())
    }

    /// Once the trace has been read to its end: whether it is a packed one that was cut off or never finished. What was
    /// found from it is then partial.
    pub fn is_cut_off(&self) -> bool {
        matches!(&self.engine, Engine::Decoded(decoded) if decoded.decoder.is_cut_off())
    }

    /// What the user should be told about the part read so far: guesses made and lines skipped.
    pub fn remarks(&self) -> Vec<String> {
        self.remarks_with_remedies().into_iter().map(|remark| remark.text).collect()
    }

    /// The [`remarks`](Self::remarks), each with the option that settles it.
    pub fn remarks_with_remedies(&self) -> Vec<Remark> {
        let mut remarks = self.remarks.clone();
        if let Engine::Decoded(decoded) = &self.engine {
            remarks.extend(decoded.decoder.remarks().into_iter().chain(decoded.sink.remarks()).map(Remark::from));
        }
        remarks
    }
}

impl Decoded {
    fn fill(&mut self, stop: &Stop) -> Result<()> {
        if self.sink.bytes().len() - self.used >= MAX_RECORD {
            return Ok(());
        }
        self.sink.discard(std::mem::take(&mut self.used));
        while self.sink.bytes().len() < MAX_RECORD && !self.ended {
            match stop.check().and_then(|()| self.decoder.decode(&mut self.sink)) {
                Ok(more) => self.ended = !more,
                Err(error) => (self.ended, self.failure) = (true, Some(error)),
            }
        }
        match self.failure.take_if(|_| self.sink.bytes().is_empty()) {
            Some(error) => Err(error),
            None => Ok(()),
        }
    }
}
