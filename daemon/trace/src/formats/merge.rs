//! Merges the thread files of a DynamoRIO trace into one stream of entries, in the order of their timestamps.
//!
//! The entries from one timestamp up to the next stay together. Of equal timestamps, the earlier file's goes first.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fs::File;
use std::io::{self, BufRead, Read};

use faultline_mapping::Mapper;

use super::Format;
use super::drmemtrace::{ENTRY_BYTES, Entry, fit};
use crate::decode::Fit;
use crate::error::{Flaw, Result, TraceError};
use crate::folder::bundle::{self, ThreadFile};
use crate::record::Record;
use crate::source::{FileStream, Source, Stop, Tally};
use crate::{MAX_DECOMPRESSOR_MEMORY, MAX_THREAD_FILES, ReadOptions, unpack};

/// What the decompressors of one folder may take together.
const FOLDER_MEMORY: u64 = 8 * MAX_DECOMPRESSOR_MEMORY;

/// The merged entries of `files`. One helper thread decompresses and merges them all.
pub(crate) fn merge(files: Vec<File>, options: &ReadOptions, mapper: &Mapper, stop: &Stop) -> Result<Source> {
    let files = bundle::thread_files(files)?;
    let count = files.len();
    if !(1..=MAX_THREAD_FILES).contains(&count) {
        return Err(TraceError::NotATrace(format!("a trace has from 1 to {MAX_THREAD_FILES} files, not {count}")));
    }
    let memory = MAX_DECOMPRESSOR_MEMORY.min(FOLDER_MEMORY / count as u64);
    let (tally, mut stored_bytes, mut threads) = (Tally::default(), 0, Vec::new());
    for ThreadFile { name, file, extent } in files {
        let empty = || TraceError::NotATrace("it is empty, or not a regular file".into()).in_thread(&name);
        let file = FileStream::new(file, extent.ok_or_else(empty)?, stop, &tally);
        stored_bytes += file.len();
        let input = unpack::thread_file(file, memory).map_err(|error| error.in_thread(&name))?;
        threads.push(Thread { name, input, offset: 0 });
    }
    let waiting = (0..count).map(|index| Reverse((0, index))).collect();
    Source::derived(Merge { threads, waiting, current: None }, tally, Some(stored_bytes), options, mapper, stop)
}

struct Thread {
    name: String,
    input: Box<dyn BufRead + Send>,
    offset: u64,
}

impl Thread {
    /// Entries are checked here, where the file and the offset are still known.
    fn next(&mut self, bytes: &mut [u8; ENTRY_BYTES]) -> Result<Option<Entry>> {
        if self.input.fill_buf()?.is_empty() {
            return Ok(None);
        }
        let bad = |flaw| TraceError::Record { format: Format::DRMEMTRACE, offset: self.offset, flaw };
        self.input.read_exact(bytes).map_err(|error| match error.kind() {
            io::ErrorKind::UnexpectedEof => bad(Flaw::CutOff),
            _ => error.into(),
        })?;
        if self.offset == 0 {
            match fit(bytes) {
                Fit::Yes => {}
                Fit::No => return Err(TraceError::NotATrace("it does not start with a DynamoRIO header".into())),
                Fit::Variant(error) => return Err(error),
            }
        }
        let entry = Entry::decode(bytes).map_err(bad)?;
        if let Entry::Access(_, address, size) | Entry::MaybeFetch(address, size) = entry {
            Record::check(address, size).map_err(bad)?;
        }
        self.offset += ENTRY_BYTES as u64;
        Ok(Some(entry))
    }
}

struct Merge {
    threads: Vec<Thread>,
    /// Each unfinished thread but the current one, by the timestamp that it has reached.
    waiting: BinaryHeap<Reverse<(u64, usize)>>,
    current: Option<usize>,
}

impl Read for Merge {
    /// Fills `buffer` with whole entries, so it must have room for one.
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let slots = buffer.as_chunks_mut().0;
        let mut filled = 0;
        while filled < slots.len() {
            let Some(index) = self.current.take().or_else(|| self.waiting.pop().map(|Reverse((_, index))| index))
            else {
                break;
            };
            let thread = &mut self.threads[index];
            match thread.next(&mut slots[filled]).map_err(|error| io::Error::other(error.in_thread(&thread.name)))? {
                Some(Entry::Timestamp(time)) => self.waiting.push(Reverse((time, index))),
                Some(_) => (self.current, filled) = (Some(index), filled + 1),
                None => thread.input = Box::new(io::empty()),
            }
        }
        Ok(filled * ENTRY_BYTES)
    }
}
