//! Our side of the ring of buffers that the tool fills, and of the socket on which it sends its news.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::Mutex;

use faultline_mapping::{FileMap, Purpose};
use faultline_trace::Writer;
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::process::{Resource, getrlimit};

use crate::notes::Notes;
use crate::recorded::{Counts, Range, Recorded};
use crate::rows::Rows;

/// A buffer fits in a core's own cache, and the ring outlasts the compression of a chunk.
const BUFFER_WORDS: u64 = 32 << 10;
const BUFFERS: u64 = 64;
/// The longest row fits in this many words.
const LEAST_BUFFER_WORDS: u64 = 4 << 10;

/// The tool has started; it has filled a buffer; the program has forked, is calling exec, or has failed to.
const NEWS_START: u8 = 0;
const NEWS_BUFFER: u8 = 1;
const NEWS_FORK: u8 = 2;
const NEWS_EXEC: u8 = 3;
const NEWS_EXEC_FAILED: u8 = 4;

/// What the tool is told when it is compiled.
pub(crate) const SHARED: &[(&str, u64)] = &[
    ("MAX_BUFFER_WORDS", BUFFER_WORDS),
    ("NEWS_START", NEWS_START as u64),
    ("NEWS_BUFFER", NEWS_BUFFER as u64),
    ("NEWS_FORK", NEWS_FORK as u64),
    ("NEWS_EXEC", NEWS_EXEC as u64),
    ("NEWS_EXEC_FAILED", NEWS_EXEC_FAILED as u64),
];

pub(crate) struct Ring {
    pub(crate) memory: File,
    mapped: FileMap,
    buffers: u64,
    buffer_words: u64,
    socket: UnixStream,
    buffers_read: u64,
}

impl Ring {
    pub(crate) fn new(socket: UnixStream) -> io::Result<Self> {
        // Shared memory is a file, to which `ulimit -f` applies.
        let most_words = getrlimit(Resource::Fsize).current.unwrap_or(u64::MAX) / 8;
        let buffer_words = (most_words / 2).clamp(LEAST_BUFFER_WORDS, BUFFER_WORDS);
        let buffers = (most_words / buffer_words).clamp(2, BUFFERS);
        let memory = File::from(memfd_create("faultline-ring", MemfdFlags::CLOEXEC)?);
        memory.set_len(8 * buffer_words * buffers)?;
        let mapped = FileMap::new(&memory, 0, (8 * buffer_words * buffers) as usize, Purpose::Buffer);
        Ok(Self { mapped: mapped.map_err(io::Error::other)?, memory, buffers, buffer_words, socket, buffers_read: 0 })
    }

    /// What tells the tool the ring's shape.
    pub(crate) fn options(&self) -> [String; 2] {
        [format!("--buffers={}", self.buffers), format!("--buffer-words={}", self.buffer_words)]
    }

    /// Writes the trace until the news end or the range does. The tool then finds the socket shut, and stops.
    pub(crate) fn record(mut self, mut notes: Notes, out: &File, range: Range, progress: &Mutex<Counts>) -> Recorded {
        let mut recorded = Recorded::default();
        let result = match self.next_news() {
            Ok(Some(NEWS_START)) => self.write_trace(&mut notes, out, range, progress, &mut recorded),
            other => other.map(drop),
        };
        // The supervisor has the socket open too. If this fails, the tool is gone.
        let _ = self.socket.shutdown(std::net::Shutdown::Both);
        Recorded { failure: result.err(), ..recorded }
    }

    fn write_trace(
        &mut self,
        notes: &mut Notes,
        out: &File,
        range: Range,
        progress: &Mutex<Counts>,
        recorded: &mut Recorded,
    ) -> io::Result<()> {
        let mut writer = Writer::with_range(out, 0, range.skip, range.take)?;
        let result = self.write_rows(notes, &mut writer, progress, recorded);
        // Some runtimes name their code only at their exit.
        let result = result.and_then(|()| notes.write_generated(&mut writer)).and_then(|()| writer.end());
        // After damaged rows, all before them is still good. After a failed write this does nothing.
        let _ = writer.flush();
        recorded.counts = Counts::of(&writer);
        result
    }

    fn write_rows(
        &mut self,
        notes: &mut Notes,
        writer: &mut Writer<impl Write>,
        progress: &Mutex<Counts>,
        recorded: &mut Recorded,
    ) -> io::Result<()> {
        let (mut rows, mut words) = (Rows::default(), vec![0; self.buffer_words as usize]);
        while let Some(news) = self.next_news()? {
            match news {
                NEWS_BUFFER => {
                    self.copy_buffer(&mut words);
                    self.buffers_read += 1;
                    // A tool that has ended needs no free buffer.
                    let _ = self.socket.write_all(&[0]);
                    rows.write(&words, notes, writer)?;
                    *faultline_host::lock(progress) = Counts::of(writer);
                    if writer.is_full() {
                        return Ok(());
                    }
                }
                NEWS_FORK => recorded.forks += 1,
                _ => recorded.ended_at_exec = news == NEWS_EXEC,
            }
        }
        // The last buffer is partly filled. If the capture was stopped, the program may still be writing to it. Two
        // copies then differ, and the trace ends with the buffer before.
        let mut again = words.clone();
        self.copy_buffer(&mut words);
        self.copy_buffer(&mut again);
        if words == again { rows.write(&words, notes, writer) } else { Ok(()) }
    }

    fn next_news(&mut self) -> io::Result<Option<u8>> {
        let mut news = [0];
        match self.socket.read_exact(&mut news) {
            // A tool that ends with bytes of ours unread resets the connection, once its own have been read.
            Err(error) if matches!(error.kind(), io::ErrorKind::UnexpectedEof | io::ErrorKind::ConnectionReset) => {
                Ok(None)
            }
            read => read.map(|()| Some(news[0])),
        }
    }

    /// A copy cannot change while it is checked and encoded.
    fn copy_buffer(&self, words: &mut [u64]) {
        assert_eq!(words.len() as u64, self.buffer_words);
        let first = (self.buffer_words * (self.buffers_read % self.buffers)) as usize;
        // SAFETY: the mapping starts on a page, holds `buffers` buffers of this length and stays readable. No reference
        // to it is made, so a write by the program can change only what is copied.
        unsafe {
            self.mapped.as_raw().cast::<u64>().add(first).copy_to_nonoverlapping(words.as_mut_ptr(), words.len())
        };
    }
}
