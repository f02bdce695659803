//! The options of a replay.

use faultline_mapping::{CacheMode, Thp};
use faultline_memory::{Hasher, RestoreMode};
use faultline_replay::Backend;
use faultline_trace::ReadOptions;
use serde::Serialize;

use crate::{Files, JobError};

/// The most traces, and so virtual CPUs, in one job.
pub const MAX_TRACES: usize = 64;
/// The most times that a job can be repeated.
const MAX_REPEAT: u32 = 100_000;

/// Every option of a replay but its files. It is serialized only to be shown: requests have a type of their own.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Spec {
    /// How an access finds its page.
    pub backend: Backend,
    /// The hasher of the page table.
    pub hasher: Hasher,
    /// What to ask about huge pages.
    pub thp: Thp,
    /// Populate the arena ahead of use.
    pub prefault: bool,
    /// Which caches keep freed blocks for later jobs.
    pub cache: CacheMode,
    /// The most bytes of pages, tables and pool, over all the job's traces.
    pub max_memory: Option<u64>,
    /// The most bytes of uncompressed pages, shared equally by the job's traces.
    pub resident: Option<u64>,
    /// Work out the memory's digest at the end.
    pub digest: bool,
    /// How far one virtual CPU may run ahead of the slowest.
    pub max_drift_ns: Option<u64>,
    /// How a snapshot is restored.
    pub restore_mode: RestoreMode,
    /// Run this many like jobs in a row, and report the last.
    pub repeat: Option<u32>,
    /// How the traces are read.
    pub read: ReadOptions,
}

impl Spec {
    /// How many threads may share a trace's accesses with its own.
    pub(crate) fn helpers(&self) -> usize {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        cores.min(self.read.threads.unwrap_or(2) as usize).saturating_sub(1)
    }

    /// Refuses values outside their limits.
    pub fn check(&self) -> Result<(), JobError> {
        crate::flags::check(&self.read).map_err(JobError::Options)?;
        refuse_if(
            self.repeat.is_some_and(|times| !(1..=MAX_REPEAT).contains(&times)),
            &format!("--repeat must be from 1 to {MAX_REPEAT}"),
        )
    }

    /// Refuses what cannot go together with `files`.
    pub(crate) fn check_with(&self, files: &Files) -> Result<(), JobError> {
        self.check()?;
        let traces = files.traces.len();
        refuse_if(!(1..=MAX_TRACES).contains(&traces), &format!("a job takes from 1 to {MAX_TRACES} traces"))?;
        refuse_if(![0, traces].contains(&files.spill.len()), "a job that spills needs one file for each trace")?;
        refuse_if(files.save.is_some() && traces > 1, "--save takes one trace, since each has a memory of its own")?;
        let keeps = files.save.is_some() || files.restore.is_some();
        refuse_if(keeps && self.backend == Backend::Noop, "--backend noop keeps no memory to save or restore")?;
        if self.repeats() > 1 {
            let mut inputs = files.traces.iter().flat_map(|trace| &trace.files);
            let piped = inputs.any(|file| !file.metadata().is_ok_and(|found| found.is_file()));
            refuse_if(piped, "--repeat needs a file: a pipe can be read only once")?;
        }
        Ok(())
    }

    pub(crate) fn repeats(&self) -> u32 {
        self.repeat.unwrap_or(1)
    }
}

pub(crate) fn refuse_if(wrong: bool, why: &str) -> Result<(), JobError> {
    if wrong { Err(JobError::Options(why.to_owned())) } else { Ok(()) }
}
