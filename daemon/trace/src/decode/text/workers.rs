//! Threads that parse chunks, which come back in the order in which they were given.
//!
//! The thread that waits for a chunk parses others meanwhile. So with no helper at all, it parses every one.

use std::collections::VecDeque;
use std::sync::mpsc::{Receiver, SyncSender, TryRecvError, sync_channel};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread::JoinHandle;

use faultline_host::lock;
use faultline_mapping::observe::{Activity, during, spawn_helper};

use super::chunk::{Chunk, Parser};
use crate::error::{Result, TraceError};

/// Chunks that each helper may be ahead by. So many keep it busy while the caller parses one and replays another.
const AHEAD: usize = 6;

pub(super) struct Workers {
    shared: Arc<Shared>,
    helpers: Vec<JoinHandle<()>>,
    /// Where each chunk that was given will come back, oldest first.
    given: VecDeque<Receiver<Chunk>>,
}

type Task = (Chunk, SyncSender<Chunk>);

struct Shared {
    parser: Parser,
    /// The chunks that nobody has begun, or `None` once the helpers are to end.
    waiting: Mutex<Option<VecDeque<Task>>>,
    wake: Condvar,
}

impl Workers {
    pub(super) fn new(parser: Parser) -> Self {
        let shared = Arc::new(Shared { parser, waiting: Mutex::new(Some(VecDeque::new())), wake: Condvar::new() });
        Self { shared, helpers: Vec::new(), given: VecDeque::new() }
    }

    pub(super) fn parser(&self) -> &Parser {
        &self.shared.parser
    }

    /// Starts up to `count` helpers. The work gets done without those that cannot be had.
    pub(super) fn start(&mut self, count: usize) {
        for _ in 0..count {
            let shared = self.shared.clone();
            self.helpers.extend(spawn_helper("parse", move || {
                while let Some(task) = shared.take().or_else(|| during(Activity::Idle, || shared.wait())) {
                    shared.run(task);
                }
            }));
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.given.is_empty()
    }

    pub(super) fn has_room(&self) -> bool {
        self.given.len() <= AHEAD * self.helpers.len()
    }

    pub(super) fn give(&mut self, chunk: Chunk) {
        let (sender, receiver) = sync_channel(1);
        self.given.push_back(receiver);
        lock(&self.shared.waiting).get_or_insert_default().push_back((chunk, sender));
        if !self.helpers.is_empty() {
            self.shared.wake.notify_one();
        }
    }

    /// The oldest chunk, parsed, or `None` if all have come back.
    pub(super) fn next(&mut self) -> Result<Option<Chunk>> {
        let Some(oldest) = self.given.pop_front() else { return Ok(None) };
        loop {
            match oldest.try_recv() {
                Ok(chunk) => return Ok(Some(chunk)),
                Err(TryRecvError::Empty) if let Some(task) = self.shared.take() => self.shared.run(task),
                Err(_) => break,
            }
        }
        oldest.recv().map(Some).map_err(|_| TraceError::Io(std::io::Error::other("a parsing thread has ended")))
    }
}

impl Shared {
    fn take(&self) -> Option<Task> {
        lock(&self.waiting).as_mut()?.pop_front()
    }

    fn wait(&self) -> Option<Task> {
        let waiting = self.wake.wait_while(lock(&self.waiting), |tasks| tasks.as_ref().is_some_and(VecDeque::is_empty));
        waiting.unwrap_or_else(PoisonError::into_inner).as_mut()?.pop_front()
    }

    fn run(&self, (mut chunk, sender): Task) {
        chunk.parse(&self.parser);
        // After an error in an earlier chunk, nobody wants this one.
        let _ = sender.send(chunk);
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        *lock(&self.shared.waiting) = None;
        self.shared.wake.notify_all();
        for helper in self.helpers.drain(..) {
            // Its panic has been printed, and `next` has reported that it ended.
            let _ = helper.join();
        }
    }
}
