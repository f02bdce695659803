//! One trace against one memory, a step at a time.

use std::time::Duration;

use faultline_memory::engine::{InOrder, LastPage, Port, Uncached, Width};
use faultline_memory::{Error, Memory};
use faultline_trace::{MAX_RECORD, Reader, TraceError};
use serde::{Deserialize, Serialize};

use crate::binned::Binned;
use crate::decode::{self, Cursor};
use crate::fused;
use crate::packed::Packed;
use crate::totals::{Halt, Totals};
use crate::tuned::{STEP_BYTES, Tuned};

/// Accesses that wait in bins are done before the replay waits longer than this for a pipe, or more often.
const PATIENCE: Duration = Duration::from_millis(2);
const MOST_WAITS: u32 = 64;

/// How an access finds its page. All but [`Backend::Noop`] give the same results.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Backend {
    /// The software TLB, and batches or bins where it misses.
    #[default]
    Fast,
    /// The software TLB alone, one access at a time and in order: what a user of the library gets.
    Tlb,
    /// A look-up in the hash table on every access.
    Map,
    /// The page of the access before, or else the table.
    LastPage,
    /// Decodes and checks, and keeps nothing. Loads give 0.
    Noop,
}

/// Why a replay cannot go on.
#[derive(Debug, thiserror::Error)]
pub enum ReplayError {
    /// The trace is bad, or cannot be read.
    #[error(transparent)]
    Trace(#[from] TraceError),
    /// The memory could not do an access.
    #[error("access {position}: {cause}")]
    Memory {
        /// The access, counted from 1.
        position: u64,
        /// What the memory said.
        cause: Box<Error>,
    },
}

/// A replay in progress.
#[derive(Default)]
pub struct Replay {
    backend: Backend,
    tuned: Tuned,
    packed: Packed,
    totals: Totals,
    /// How often it has waited for input while the same accesses waited in bins.
    waits: u32,
}

impl Replay {
    /// A replay that has done nothing yet.
    pub fn new(backend: Backend) -> Self {
        Self { backend, ..Self::default() }
    }

    /// Lets the accesses to a large guest wait in bins for many steps, and `helpers` more threads share them. One step
    /// in some hundred then takes as long as all of those would have.
    pub fn with_bins(mut self, helpers: usize) -> Self {
        self.tuned.binned = Some(Binned::new(helpers));
        self
    }

    /// What has been done so far. After an error, `accesses` counts those before the one that failed, and the
    /// memory holds just what they wrote.
    pub fn totals(&self) -> Totals {
        self.totals
    }

    /// Replays the next few thousand accesses. Gives false when the trace has ended.
    pub fn step(&mut self, reader: &mut Reader, memory: &mut Memory) -> Result<bool, ReplayError> {
        if self.wants_runs()
            && let Some(runs) = reader.runs()
        {
            let more = self.packed.step(runs, memory, &mut self.totals)?;
            if self.packed.is_missing() {
                self.tuned.expect_misses();
            }
            return Ok(more);
        }
        let result = if let Some(binned) = self.tuned.binned.as_mut().filter(|binned| binned.is_full()) {
            self.waits = 0;
            let read = binned.flush_and_read_on(memory, &mut self.totals, reader);
            read.map_err(|halt| self.explain(halt, reader))?.map(|()| true).map_err(ReplayError::from)
        } else if self.would_hold_back(reader) {
            return self.flush(memory).map(|()| true);
        } else {
            self.read_and_run(reader, memory)
        };
        if !matches!(result, Ok(true)) {
            self.flush(memory)?;
        }
        result
    }

    /// Does the accesses that were read and still wait in bins. Call it after stopping before the end.
    pub fn flush(&mut self, memory: &mut Memory) -> Result<(), ReplayError> {
        match self.tuned.binned.as_mut().map(|binned| binned.flush(memory, &mut self.totals)) {
            Some(Err(Halt::Memory(cause))) => Err(ReplayError::Memory { position: self.totals.accesses + 1, cause }),
            _ => Ok(()),
        }
    }

    /// Whether a packed trace is best taken as it is. Batches and bins need raw records.
    fn wants_runs(&self) -> bool {
        self.backend == Backend::Fast && !self.tuned.is_missing()
    }

    /// Whether accesses wait in bins, and input is too slow in coming to let them wait for more.
    fn would_hold_back(&mut self, reader: &mut Reader) -> bool {
        if !self.tuned.binned.as_ref().is_some_and(Binned::is_waiting) {
            self.waits = 0;
            return false;
        }
        if reader.is_ready(Duration::ZERO) {
            return false;
        }
        self.waits += 1;
        self.waits > MOST_WAITS || !reader.is_ready(PATIENCE)
    }

    fn read_and_run(&mut self, reader: &mut Reader, memory: &mut Memory) -> Result<bool, ReplayError> {
        let chunk = if self.wants_runs() { reader.fill_up_to_runs()? } else { reader.fill()? };
        let padded;
        let records = match chunk.len() {
            0 => return Ok(false),
            MAX_RECORD.. => &chunk[..chunk.len().min(STEP_BYTES)],
            _ => {
                let Some(last) = decode::pad_last(chunk) else { return Err(reader.reject(0).into()) };
                padded = last;
                &padded
            }
        };
        let (cursor, totals) = (&mut Cursor::new(records), &mut self.totals);
        let result = match self.backend {
            Backend::Fast => self.tuned.run(memory, cursor, totals),
            Backend::Tlb => run_plainly(InOrder::new(memory), cursor, totals),
            Backend::Map => run_plainly(Uncached::new(memory), cursor, totals),
            Backend::LastPage => run_plainly(LastPage::new(memory), cursor, totals),
            Backend::Noop => run_plainly(Noop, cursor, totals),
        };
        let used = records.len() - cursor.left();
        reader.consume(used);
        result.map(|()| true).map_err(|halt| self.explain(halt, reader))
    }

    fn explain(&self, halt: Halt, reader: &Reader) -> ReplayError {
        match halt {
            Halt::BadRecord => reader.reject(0).into(),
            Halt::Memory(cause) => ReplayError::Memory { position: self.totals.accesses + 1, cause },
        }
    }
}

#[inline(never)]
fn run_plainly(mut port: impl Port, cursor: &mut Cursor<'_>, totals: &mut Totals) -> Result<(), Halt> {
    fused::run(&mut port, cursor, totals)
}

struct Noop;

impl Port for Noop {
    #[inline(always)]
    fn load(&mut self, address: u64, width: Width) -> Result<u64, Error> {
        // The first test spares all but the last few addresses from working out the width.
        if address > u64::MAX - 7 && address.checked_add(width.bytes() as u64 - 1).is_none() {
            return Err(Error::PastEnd { address, len: width.bytes() as u64 });
        }
        Ok(0)
    }

    #[inline(always)]
    fn store(&mut self, address: u64, width: Width, _: u64) -> Result<(), Error> {
        self.load(address, width).map(drop)
    }
}
