//! Input that a helper thread produces ahead of the reader, in a fixed ring of buffers.

use std::io::Read;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread::JoinHandle;

use faultline_mapping::observe::{Activity, during, spawn_helper};
use faultline_mapping::{Block, Mapper, Purpose, Thp};

use super::{Feed, LOOKAHEAD, Stop};
use crate::error::{Result, TraceError};

const BUFFERS: usize = 4;
/// The new bytes in a buffer, at most. Before them is room for the end of the last buffer, so little is copied.
const CHUNK: usize = 1 << 20;
/// A buffer counts as full with less room than this, so a producer of whole records always has room for one.
const LEAST_ROOM: usize = 64;

/// A buffer and where its bytes end.
type Filled = (Block, usize);

pub(super) struct Helper {
    buffer: Block,
    start: usize,
    end: usize,
    filled: Receiver<Result<Filled>>,
    /// Taken on drop, which wakes the thread.
    running: Option<(Sender<Block>, JoinHandle<()>)>,
    stop: Stop,
}

impl Helper {
    pub(super) fn start(input: impl Read + Send + 'static, mapper: &Mapper, stop: &Stop) -> Result<Self> {
        let new_buffer = || mapper.reserve(Purpose::Buffer, LOOKAHEAD + CHUNK, Thp::None);
        let buffer = new_buffer()?;
        let (give_empty, empty) = channel();
        let (give_filled, filled) = channel();
        for _ in 1..BUFFERS {
            // The receiver is at hand, so this cannot fail.
            let _ = give_empty.send(new_buffer()?);
        }
        let thread = spawn_helper("decompress", move || produce(input, &empty, &give_filled))?;
        Ok(Self { buffer, start: 0, end: 0, filled, running: Some((give_empty, thread)), stop: stop.clone() })
    }
}

/// Sends what `input` holds, then an error or a buffer without new bytes.
fn produce(mut input: impl Read, empty: &Receiver<Block>, filled: &Sender<Result<Filled>>) {
    let mut outcome: Option<Result<()>> = None;
    while let Ok(mut buffer) = during(Activity::Idle, || empty.recv()) {
        let mut end = LOOKAHEAD;
        while outcome.is_none() && buffer.len() - end >= LEAST_ROOM {
            match input.read(&mut buffer[end..]) {
                Ok(0) => outcome = Some(Ok(())),
                Ok(count) => end += count,
                Err(error) => outcome = Some(Err(error.into())),
            }
        }
        let last = outcome.take_if(|_| end == LOOKAHEAD);
        let is_last = last.is_some();
        if filled.send(last.unwrap_or(Ok(())).map(|()| (buffer, end))).is_err() || is_last {
            return;
        }
    }
}

impl Feed for Helper {
    fn bytes(&self) -> &[u8] {
        &self.buffer[self.start..self.end]
    }

    fn advance(&mut self, keep: usize) -> Result<()> {
        // The thread watches the stop flag whenever it waits for input, so this wait ends too.
        let gone = || TraceError::Io(std::io::Error::other("the decompressing thread has ended"));
        let (mut next, end) = self.filled.recv().map_err(|_| gone())??;
        next[LOOKAHEAD - keep..LOOKAHEAD].copy_from_slice(&self.buffer[self.end - keep..self.end]);
        (self.start, self.end) = (LOOKAHEAD - keep, end);
        let spent = std::mem::replace(&mut self.buffer, next);
        if let Some((give_empty, _)) = &self.running {
            // A thread that has sent its last buffer needs no more.
            let _ = give_empty.send(spent);
        }
        Ok(())
    }
}

impl Drop for Helper {
    fn drop(&mut self) {
        if let Some((give_empty, thread)) = self.running.take() {
            self.stop.abandon();
            drop(give_empty);
            // Its panic has been printed, and `advance` has reported that it ended.
            let _ = thread.join();
        }
    }
}
