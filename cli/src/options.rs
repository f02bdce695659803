//! The options of a replay, shared by every command that runs one, and the files that they name.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use faultline_job::outcome::Outcome;
use faultline_job::{Backend, Files, JobError, Named, Spec, Trace};
use faultline_mapping::{CacheMode, Thp};
use faultline_memory::{Hasher, RestoreMode};
use serde::de::DeserializeOwned;

use crate::output::{Draft, Usage};
use crate::trace_options::TraceArgs;
use crate::values;

#[derive(clap::Args, Clone, Debug, Default, PartialEq)]
#[command(next_help_heading = "Only for a trace: the replay")]
pub(crate) struct ReplayArgs {
    /// What to ask about transparent huge pages; a command that is started takes all but collapse
    /// [default: madvise, and system for a command]
    #[arg(long, help_heading = "Huge pages, for a command or a trace", value_parser = choice::<Thp>(&[
        ("madvise", "ask for them"),
        ("none", "refuse them"),
        ("system", "give no advice"),
        ("collapse", "make each one with MADV_COLLAPSE"),
    ]))]
    pub(crate) thp: Option<Thp>,

    /// How an access finds its page [default: fast]
    #[arg(long, value_parser = choice::<Backend>(&[
        ("fast", "a software TLB; where that misses, accesses are batched and reordered"),
        ("tlb", "the software TLB alone, one access at a time and in order, as an emulator must go"),
        ("map", "a hash look-up on every access"),
        ("last-page", "the page of the access before, or else a look-up"),
        ("noop", "decode and check, but keep nothing; loads give 0"),
    ]))]
    backend: Option<Backend>,

    /// The hasher of the page table [default: fold]
    #[arg(long, value_parser = choice::<Hasher>(&[
        ("fold", "a seeded multiply in a table made for page numbers; safe on any stride"),
        ("fx", "the Rust compiler's"),
        ("ahash", "aHash"),
        ("nohash", "the page number itself; very slow on strided pages"),
        ("sip", "SipHash 1-3, Rust's default"),
        ("default", ""),
    ]))]
    hasher: Option<Hasher>,

    /// Populate the guest's memory ahead of use, in one call for many pages
    #[arg(long)]
    prefault: bool,

    /// Which caches keep freed memory for later jobs, in the daemon or with --repeat [default: both]
    #[arg(long, value_parser = choice::<CacheMode>(&[
        ("both", "the whale cache, then the region cache"),
        ("whale", "keep blocks mapped and resident"),
        ("region", "keep them mapped, and return their pages"),
        ("off", "unmap them"),
    ]))]
    cache: Option<CacheMode>,

    /// Also work out the digest of the memory at the end
    #[arg(long)]
    digest: bool,

    /// Run N like jobs in one process, and report the last
    #[arg(long, value_name = "N")]
    repeat: Option<u32>,

    /// With several traces, hold back one whose virtual clock is this far ahead of the slowest
    #[arg(long, value_name = "TIME", value_parser = values::duration)]
    max_drift: Option<Duration>,

    /// Fail when pages, tables and compressed pages need more [default: 7/8 of what is available]
    #[arg(long, value_name = "SIZE", value_parser = values::size, help_heading = MEMORY)]
    max_memory: Option<u64>,

    /// Keep at most this much uncompressed, and compress the coldest pages beyond it
    #[arg(long, value_name = "SIZE", value_parser = values::size, help_heading = MEMORY)]
    resident: Option<u64>,

    /// Put what exceeds --max-memory in a nameless file in this folder
    #[arg(long, value_name = "DIR", help_heading = MEMORY)]
    spill: Option<PathBuf>,

    /// Write the memory as a snapshot at the end
    #[arg(long, value_name = "FILE", help_heading = MEMORY)]
    save: Option<PathBuf>,

    /// Start from a snapshot
    #[arg(long, value_name = "FILE", help_heading = MEMORY)]
    restore: Option<PathBuf>,

    /// How the snapshot is restored [default: mmap]
    #[arg(long, value_name = "MODE", help_heading = MEMORY, requires = "restore", value_parser = choice::<RestoreMode>(&[
        ("mmap", "use the file in place"),
        ("read", "read it into one buffer"),
        ("owned", "copy each page and rebuild the table"),
    ]))]
    restore_mode: Option<RestoreMode>,

    #[command(flatten)]
    trace: TraceArgs,
}

const MEMORY: &str = "Only for a trace: large guests and snapshots";

/// A parser for the names under which `T` is serialized, so that flags and JSON agree. One without help is an alias.
fn choice<T>(names: &'static [(&'static str, &'static str)]) -> impl TypedValueParser<Value = T>
where
    T: DeserializeOwned + Clone + Send + Sync + 'static,
{
    PossibleValuesParser::new(
        names.iter().map(|&(name, help)| PossibleValue::new(name).help(help).hide(help.is_empty())),
    )
    .try_map(|name| serde_json::from_value(name.into()))
}

impl ReplayArgs {
    /// The job's options, or a usage error.
    pub(crate) fn spec(&self) -> Result<Spec> {
        let spec = Spec {
            backend: self.backend.unwrap_or_default(),
            hasher: self.hasher.unwrap_or_default(),
            thp: self.thp.unwrap_or_default(),
            prefault: self.prefault,
            cache: self.cache.unwrap_or_default(),
            max_memory: self.max_memory,
            resident: self.resident,
            digest: self.digest,
            max_drift_ns: self.max_drift.map(|time| u64::try_from(time.as_nanos()).unwrap_or(u64::MAX)),
            restore_mode: self.restore_mode.unwrap_or_default(),
            repeat: self.repeat,
            read: self.trace.read_options()?,
        };
        spec.check().map_err(job_error)?;
        Ok(spec)
    }

    /// Opens `traces` and the files that the options name, with the user's own rights.
    pub(crate) fn files(&self, traces: &[PathBuf]) -> Result<(Files, PendingSave)> {
        let stdin = Path::new("-");
        if traces.iter().filter(|path| *path == stdin).count() > 1 {
            return Err(Usage("standard input can be only one of the traces".to_owned()).into());
        }
        if self.save.as_deref() == Some(stdin) {
            return Err(Usage("--save needs a file, since the results go to standard output".to_owned()).into());
        }
        let mut files = Files::default();
        for path in traces {
            let name = if path == stdin { "standard input".to_owned() } else { path.display().to_string() };
            files.traces.push(Trace { files: faultline_trace::open_path(path).context(name.clone())?, name });
            if let Some(folder) = &self.spill {
                let file = tempfile::tempfile_in(folder);
                files.spill.push(file.with_context(|| format!("cannot make a spill file in {}", folder.display()))?);
            }
        }
        files.restore = self.restore.as_deref().map(open_named).transpose()?;
        let mut pending = PendingSave(None);
        if let Some(path) = &self.save {
            let draft = pending.0.insert(Draft::create_over(path, self.restore.as_deref())?);
            files.save = Some(Named { name: path.display().to_string(), file: draft.file().try_clone()? });
        }
        Ok((files, pending))
    }
}

/// Opens `path` for reading.
pub(crate) fn open_named(path: &Path) -> Result<Named> {
    let name = path.display().to_string();
    Ok(Named { file: File::open(path).with_context(|| format!("cannot open {name}"))?, name })
}

/// The file of `--save`, if any, while the job writes it. If this is dropped, what had that name stays.
#[must_use]
pub(crate) struct PendingSave(Option<Draft>);

impl PendingSave {
    /// Gives the snapshot its name, if the job wrote all of it.
    pub(crate) fn finish(self, outcome: &Outcome) -> Result<()> {
        self.0.filter(|_| outcome.saved_pages.is_some()).map_or(Ok(()), Draft::commit)
    }
}

/// `error` with the exit status that suits it.
pub(crate) fn job_error(error: JobError) -> anyhow::Error {
    match error {
        JobError::Options(why) => Usage(why).into(),
        other => other.into(),
    }
}
