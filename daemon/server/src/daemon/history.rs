//! The state directory: one file for each job, written whole when the job is accepted and again when it ends.
//!
//! Each write is durable before any client hears of it. So a job whose id was given out is always found again, and
//! one that is found unfinished was cut off.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::api::JobInfo;

const FORMAT: &str = "faultline job";
const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Stored<Job> {
    format: String,
    version: u32,
    job: Job,
}

pub(super) struct History {
    folder: PathBuf,
    _lock: File,
}

/// What an earlier daemon left.
#[derive(Default)]
pub(super) struct Past {
    pub(super) jobs: Vec<JobInfo>,
    /// The highest id that was used, damaged files included.
    pub(super) last_id: u64,
}

impl History {
    /// Takes `state_dir` for this daemon alone, and reads what is in it.
    pub(super) fn open(state_dir: &Path) -> Result<(Self, Past)> {
        let folder = state_dir.join("jobs");
        DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
        let lock = File::open(&folder)?;
        match lock.try_lock() {
            Err(fs::TryLockError::WouldBlock) => bail!("a daemon is already running with it"),
            locked => locked?,
        }
        let mut past = Past::default();
        for entry in fs::read_dir(&folder)? {
            let path = entry?.path();
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            if let Some(id) = id_in(&name) {
                past.last_id = past.last_id.max(id);
                past.jobs.extend(read(&path, id).with_context(|| path.display().to_string())?);
            } else if name.strip_prefix('.').and_then(|name| id_in(name.rsplit_once('.')?.0)).is_some() {
                // A draft that a crash left just before it took its name.
                fs::remove_file(&path)?;
            }
        }
        Ok((Self { folder, _lock: lock }, past))
    }

    pub(super) fn write(&self, job: &JobInfo) -> Result<()> {
        let path = self.path(job.id);
        let write = || -> io::Result<()> {
            let mut draft = faultline_host::private::draft(&path)?;
            draft.write_all(&serde_json::to_vec(&Stored { format: FORMAT.to_owned(), version: VERSION, job })?)?;
            draft.commit()
        };
        write().with_context(|| format!("cannot write {}", path.display()))
    }

    pub(super) fn forget(&self, id: u64) {
        if let Err(error) = fs::remove_file(self.path(id)) {
            tracing::warn!("cannot remove the file of job {id}: {error}");
        }
    }

    fn path(&self, id: u64) -> PathBuf {
        self.folder.join(format!("{id}.json"))
    }
}

/// Ids stay below 2^53, which every reader of JSON can hold.
fn id_in(name: &str) -> Option<u64> {
    name.strip_suffix(".json")?.parse().ok().filter(|&id| id < 1 << 53)
}

/// A damaged file costs only its own job. A newer one is an error, since this daemon would hide or remove it.
fn read(path: &Path, id: u64) -> Result<Option<JobInfo>> {
    let bytes = fs::read(path)?;
    let damage = match serde_json::from_slice::<Stored<Value>>(&bytes) {
        Ok(stored) if stored.format != FORMAT => "it is not a job's file".to_owned(),
        Ok(stored) if stored.version > VERSION => {
            bail!("its format is version {}, and this faultline reads up to {VERSION}; upgrade it", stored.version)
        }
        Ok(stored) => match serde_json::from_value::<JobInfo>(with_one_spec(stored.job)) {
            Ok(job) if job.id == id => return Ok(Some(job)),
            Ok(job) => format!("it holds job {}", job.id),
            Err(error) => error.to_string(),
        },
        Err(error) => error.to_string(),
    };
    tracing::warn!("{path:?} is damaged, and job {id} is left out: {}", damage.escape_debug());
    Ok(None)
}

/// Some files of version 1 hold a part of the options in `more_spec`, nested like `spec`.
fn with_one_spec(mut job: Value) -> Value {
    fn merge(into: &mut Value, from: Value) {
        match (into, from) {
            (Value::Object(into), Value::Object(from)) => {
                from.into_iter().for_each(|(key, value)| merge(into.entry(key).or_insert(Value::Null), value));
            }
            (into, from) => *into = from,
        }
    }
    if let Some(more) = job.get_mut("more_spec").map(Value::take) {
        merge(&mut job["spec"], more);
    }
    job
}
