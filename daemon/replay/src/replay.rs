//! One trace against one memory, a step at a time.

use faultline_memory::engine::{LastPage, Port, Uncached, Width};
use faultline_memory::{Error, Memory};
use faultline_trace::{MAX_RECORD, Reader, TraceError};
use serde::{Deserialize, Serialize};

use crate::decode::{self, Cursor};
use crate::fused;
use crate::packed::Packed;
use crate::totals::{Halt, Totals};
use crate::tuned::Tuned;

/// How an access finds its page. All but [`Backend::Noop`] give the same results.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Backend {
    /// A page cache, and batches where it misses.
    #[default]
    Fast,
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
}

impl Replay {
    /// A replay that has done nothing yet.
    pub fn new(backend: Backend) -> Self {
        Self { backend, ..Self::default() }
    }

    /// Lets up to `helpers` more threads share the accesses where they miss every cache.
    ///
    /// If the memory then fails at an access, later ones may have been done. So this is not for a memory that outlives
    /// a failure.
    pub fn with_helpers(self, helpers: usize) -> Self {
        Self { tuned: Tuned::with_helpers(helpers), ..self }
    }

    /// What has been done so far. After an error, `accesses` counts those before the one that failed.
    pub fn totals(&self) -> Totals {
        self.totals
    }

    /// Replays the next few thousand accesses. Gives false when the trace has ended.
    pub fn step(&mut self, reader: &mut Reader, memory: &mut Memory) -> Result<bool, ReplayError> {
        if let (Backend::Fast, Some(runs)) = (self.backend, reader.runs()) {
            return self.packed.step(runs, memory, &mut self.totals);
        }
        let chunk = reader.fill()?;
        let padded;
        let records = match chunk.len() {
            0 => return Ok(false),
            MAX_RECORD.. => &chunk[..chunk.len().min(self.tuned.step_bytes())],
            _ => {
                let Some(last) = decode::pad_last(chunk) else { return Err(reader.reject(0).into()) };
                padded = last;
                &padded
            }
        };
        let (cursor, totals) = (&mut Cursor::new(records), &mut self.totals);
        let result = match self.backend {
            Backend::Fast => self.tuned.run(memory, cursor, totals),
            Backend::Map => run_plainly(Uncached::new(memory), cursor, totals),
            Backend::LastPage => run_plainly(LastPage::new(memory), cursor, totals),
            Backend::Noop => run_plainly(Noop, cursor, totals),
        };
        let used = records.len() - cursor.left();
        reader.consume(used);
        match result {
            Ok(()) => Ok(true),
            Err(Halt::BadRecord) => Err(reader.reject(0).into()),
            Err(Halt::Memory(cause)) => Err(ReplayError::Memory { position: self.totals.accesses + 1, cause }),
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
