//! The options of a replay.

use faultline_mapping::{CacheMode, Thp};
use faultline_memory::{Hasher, RestoreMode};
use faultline_replay::Backend;
use faultline_trace::ReadOptions;
use serde::{Deserialize, Serialize};

use crate::flags::{MEMORY, choice, duration, size};
use crate::{Files, JobError};

/// The most traces, and so virtual CPUs, in one job.
pub const MAX_TRACES: usize = 64;
/// The most times that a job can be repeated.
const MAX_REPEAT: u32 = 100_000;

/// Every option of a replay but its files. A field here is at once a flag, a key of the API and something to vary.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, clap::Args)]
#[serde(default, deny_unknown_fields)]
pub struct Spec {
    /// How an access finds its page
    #[arg(long, default_value = "fast", value_parser = choice::<Backend>(&[
        ("fast", "a software TLB; where that misses, accesses are batched and reordered"),
        ("tlb", "the software TLB alone, one access at a time and in order, as an emulator must go"),
        ("map", "a hash look-up on every access"),
        ("last-page", "the page of the access before, or else a look-up"),
        ("noop", "decode and check, but keep nothing; loads give 0"),
    ]))]
    pub backend: Backend,

    /// The hasher of the page table
    #[arg(long, default_value = "fold", value_parser = choice::<Hasher>(&[
        ("fold", "a seeded multiply in a table made for page numbers; safe on any stride"),
        ("fx", "the Rust compiler's"),
        ("ahash", "aHash"),
        ("nohash", "the page number itself; very slow on strided pages"),
        ("sip", "SipHash 1-3, Rust's default"),
    ]))]
    pub hasher: Hasher,

    /// Populate the guest's memory ahead of use, in one call for many pages
    #[arg(long)]
    pub prefault: bool,

    /// Which caches keep freed memory for later jobs, in the daemon or with --repeat
    #[arg(long, default_value = "both", value_parser = choice::<CacheMode>(&[
        ("both", "the whale cache, then the region cache"),
        ("whale", "keep blocks mapped and resident"),
        ("region", "keep them mapped, and return their pages"),
        ("off", "unmap them"),
    ]))]
    pub cache: CacheMode,

    /// Also work out the digest of the memory at the end
    #[arg(long)]
    pub digest: bool,

    /// Run N like jobs in one process, and report the last
    #[arg(long, value_name = "N")]
    pub repeat: Option<u32>,

    /// With several traces, hold back one whose virtual clock is this far ahead of the slowest
    #[arg(long = "max-drift", value_name = "TIME", value_parser = nanoseconds)]
    pub max_drift_ns: Option<u64>,

    /// Fail when pages, tables and compressed pages need more [default: 7/8 of what is available]
    #[arg(long, value_name = "SIZE", value_parser = size, help_heading = MEMORY)]
    pub max_memory: Option<u64>,

    /// Keep at most this much uncompressed, and compress the coldest pages beyond it
    #[arg(long, value_name = "SIZE", value_parser = size, help_heading = MEMORY)]
    pub resident: Option<u64>,

    /// How the snapshot is restored
    #[arg(long, default_value = "mmap", value_name = "MODE", help_heading = MEMORY, requires = "restore", value_parser = choice::<RestoreMode>(&[
        ("mmap", "use the file in place"),
        ("read", "read it into one buffer"),
        ("owned", "copy each page and rebuild the table"),
    ]))]
    pub restore_mode: RestoreMode,

    /// What to ask about huge pages. Its flag serves commands too, with another default.
    #[arg(skip)]
    pub thp: Thp,

    /// How the traces are read.
    #[command(flatten)]
    pub read: ReadOptions,
}

fn nanoseconds(text: &str) -> Result<u64, String> {
    duration(text).map(|time| time.as_nanos().try_into().unwrap_or(u64::MAX))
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
