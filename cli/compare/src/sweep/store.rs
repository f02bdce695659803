//! A sweep's folder: a manifest that numbers the traces, and a file for each finished comparison.
//!
//! Every file is replaced atomically, so a sweep may be killed at any point. One process at a time owns the manifest;
//! Slurm's tasks only read it, and each writes its own trace's files.

use std::ffi::OsString;
use std::fs::{self, File, TryLockError};
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use faultline_host::private;
use faultline_results::Comparison;
use serde::{Deserialize, Serialize};

use super::slurm::Job;
use crate::{Frontend, Mistake, Plan};

/// The version of the folder's format.
const VERSION: u64 = 1;
const MANIFEST: &str = "sweep.json";

#[derive(Serialize, Deserialize)]
struct Manifest {
    version: u64,
    plan: Plan,
    /// A trace's number is its place here, and never changes.
    traces: Vec<Trace>,
    /// The job array that was last submitted.
    slurm_job: Option<u64>,
    /// The cluster that has it, if sbatch named one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    slurm_cluster: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct Trace {
    /// As the user named it.
    name: String,
    path: StoredPath,
}

/// An absolute path: text, or bytes if it is not UTF-8.
#[derive(PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
enum StoredPath {
    Text(String),
    Bytes(OsString),
}

/// What tells that a trace was changed.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) struct Stamp {
    trace_bytes: u64,
    trace_modified: [i64; 2],
}

#[derive(Serialize, Deserialize)]
struct Finished {
    /// As in what `compare` prints, so that the same scripts read both.
    schema: u32,
    #[serde(flatten)]
    comparison: Comparison,
    #[serde(flatten)]
    stamp: Stamp,
}

pub(super) struct Store<'a> {
    pub(super) frontend: &'a dyn Frontend,
    folder: PathBuf,
    manifest: Manifest,
    _lock: Option<File>,
}

impl<'a> Store<'a> {
    /// Takes over the sweep in `folder`, or starts one.
    pub(super) fn own(folder: &Path, plan: &Plan, frontend: &'a dyn Frontend) -> Result<Self> {
        let shown = folder.display();
        let lock = private::create_folder(folder)
            .and_then(|()| File::options().create(true).append(true).mode(0o600).open(folder.join("lock")))
            .inspect(private::hand_over)
            .with_context(|| format!("cannot keep a sweep in {shown}"))?;
        // Some cluster file systems have no locks; they go without.
        ensure!(!matches!(lock.try_lock(), Err(TryLockError::WouldBlock)), "another sweep is running in {shown}");
        let manifest = match read_manifest(folder)? {
            Some(manifest) if manifest.plan == *plan => Manifest { plan: plan.clone(), ..manifest },
            Some(_) => bail!(Mistake(format!(
                "{shown} holds a sweep with other options (see {MANIFEST} there); repeat those, or choose another folder"
            ))),
            None => Manifest {
                version: VERSION,
                plan: plan.clone(),
                traces: Vec::new(),
                slurm_job: None,
                slurm_cluster: None,
            },
        };
        Ok(Self { frontend, folder: std::path::absolute(folder)?, manifest, _lock: Some(lock) })
    }

    /// Opens a sweep that another process owns, to do one of its tasks.
    pub(super) fn join(folder: &Path, frontend: &'a dyn Frontend) -> Result<Self> {
        let manifest = read_manifest(folder)?
            .with_context(|| format!("no sweep is in {}; is it on a shared file system?", folder.display()))?;
        Ok(Self { frontend, folder: folder.to_owned(), manifest, _lock: None })
    }

    /// The numbers of `traces`, entering those that are new.
    pub(super) fn enter(&mut self, traces: &[PathBuf]) -> Result<Vec<usize>> {
        let known = &mut self.manifest.traces;
        let mut numbers = Vec::new();
        for trace in traces {
            let path = trace.canonicalize().with_context(|| format!("cannot open {}", trace.display()))?;
            let path = path.into_os_string().into_string().map_or_else(StoredPath::Bytes, StoredPath::Text);
            let number = known.iter().position(|entry| entry.path == path).unwrap_or(known.len());
            if number == known.len() {
                known.push(Trace { name: trace.display().to_string(), path });
            }
            numbers.extend((!numbers.contains(&number)).then_some(number));
        }
        self.save_manifest().map(|()| numbers)
    }

    pub(super) fn folder(&self) -> &Path {
        &self.folder
    }

    pub(super) fn plan(&self) -> &Plan {
        &self.manifest.plan
    }

    pub(super) fn len(&self) -> usize {
        self.manifest.traces.len()
    }

    pub(super) fn name(&self, number: usize) -> &str {
        &self.manifest.traces[number].name
    }

    pub(super) fn path(&self, number: usize) -> &Path {
        match &self.manifest.traces[number].path {
            StoredPath::Text(path) => path.as_ref(),
            StoredPath::Bytes(path) => path.as_ref(),
        }
    }

    pub(super) fn slurm_job(&self) -> Option<Job> {
        Some(Job { id: self.manifest.slurm_job?, cluster: self.manifest.slurm_cluster.clone() })
    }

    pub(super) fn set_slurm_job(&mut self, job: &Job) -> Result<()> {
        (self.manifest.slurm_job, self.manifest.slurm_cluster) = (Some(job.id), job.cluster.clone());
        self.save_manifest()
    }

    pub(super) fn stamp(&self, number: usize) -> Result<Stamp> {
        let path = self.path(number);
        let found = path.metadata().with_context(|| format!("cannot open {}", path.display()))?;
        Ok(Stamp { trace_bytes: found.len(), trace_modified: [found.mtime(), found.mtime_nsec()] })
    }

    /// The trace's comparison, if it was made and still holds. An error says why one that was made does not.
    pub(super) fn finished(&self, number: usize) -> Result<Option<Comparison>> {
        let path = self.file(number, "json");
        let Some(bytes) = read_if_present(&path)? else { return Ok(None) };
        let Finished { comparison, stamp, .. } =
            serde_json::from_slice(&bytes).with_context(|| format!("{} is damaged", path.display()))?;
        let arms = comparison.arms.iter().map(|arm| &arm.setup);
        ensure!(arms.eq(self.plan().arms.iter().map(|arm| &arm.setup)), "{} is from another sweep", path.display());
        ensure!(stamp == self.stamp(number)?, "{} has changed since it was compared", self.name(number));
        Ok(Some(comparison))
    }

    /// Keeps a comparison of the trace as it was at `stamp`.
    pub(super) fn finish(&self, number: usize, stamp: Stamp, comparison: &Comparison) -> Result<()> {
        let line = serde_json::to_string(&Finished { schema: 1, comparison: comparison.clone(), stamp })? + "\n";
        self.frontend.write_file(&self.file(number, "json"), &line)
    }

    /// The error that the trace's last attempt left.
    pub(super) fn failure(&self, number: usize) -> Option<String> {
        Some(fs::read_to_string(self.file(number, "error")).ok()?.trim_end().to_owned())
    }

    pub(super) fn fail(&self, number: usize, error: &anyhow::Error) -> Result<()> {
        self.frontend.write_file(&self.file(number, "error"), &format!("{error:#}\n"))
    }

    pub(super) fn forget_failure(&self, number: usize) {
        // Mostly there is none.
        let _ = fs::remove_file(self.file(number, "error"));
    }

    fn file(&self, number: usize, extension: &str) -> PathBuf {
        let name = self.path(number).file_name().unwrap_or_default().to_string_lossy();
        let plain = name.chars().take(60).map(|letter| if letter.is_ascii_alphanumeric() { letter } else { '-' });
        self.folder.join(format!("{number:04}-{}.{extension}", plain.collect::<String>()))
    }

    fn save_manifest(&self) -> Result<()> {
        self.frontend.write_file(&self.folder.join(MANIFEST), &(serde_json::to_string_pretty(&self.manifest)? + "\n"))
    }
}

fn read_manifest(folder: &Path) -> Result<Option<Manifest>> {
    let path = folder.join(MANIFEST);
    let Some(bytes) = read_if_present(&path)? else { return Ok(None) };
    let damaged = || format!("{} is damaged; choose another folder", path.display());
    let value: serde_json::Value = serde_json::from_slice(&bytes).with_context(damaged)?;
    let version = value["version"].as_u64().with_context(damaged)?;
    ensure!(version == VERSION, "{} has version {version}, and this faultline reads version {VERSION}", path.display());
    let manifest: Manifest = serde_json::from_value(value).with_context(damaged)?;
    ensure!(manifest.plan.arms.len() >= 2, damaged());
    Ok(Some(manifest))
}

fn read_if_present(path: &Path) -> Result<Option<Vec<u8>>> {
    match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        read => read.map(Some).with_context(|| format!("cannot read {}", path.display())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_of_version_1_is_read() {
        let folder = Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/src/sweep/version1"));
        let Manifest { plan, traces, .. } = read_manifest(folder).unwrap().unwrap();
        assert!(
            traces[0].name == "a.bin" && traces[0].path == StoredPath::Text("/traces/a.bin".into()) && plan.runs == 2
        );
        let kept: Finished = serde_json::from_slice(&fs::read(folder.join("0000-a-bin.json")).unwrap()).unwrap();
        assert_eq!(kept.comparison.arms[1].setup, plan.arms[1].setup);
        assert_eq!(kept.comparison.arms[1].huge_bytes, Some(2 << 20));
    }
}
