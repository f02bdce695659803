//! An unfinished search, kept in a file so that it can go on.

use std::collections::BTreeMap;
use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use faultline_account::text::{shell_line, shell_word};
use faultline_host::private;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Request;
use super::trial::Progress;
use crate::Frontend;
use crate::engine::find_program;

const VERSION: u64 = 1;

#[derive(Serialize, Deserialize)]
struct Stored {
    version: u64,
    question: Value,
    /// The size and the time of the program's file.
    stamp: Option<[i64; 3]>,
    progress: Progress,
}

/// The file for one question: a command in a folder, and all that its runs are judged by.
pub(super) struct Store {
    path: PathBuf,
    question: Value,
    stamp: Option<[i64; 3]>,
}

impl Store {
    pub(super) fn new(folder: &Path, request: &Request, variables: &BTreeMap<String, String>) -> Self {
        let Request { command, objective, most_growth_percent, most_slowdown_percent, .. } = request;
        let question = json!({
            "folder": std::env::current_dir().ok().map(shell_word),
            "command": shell_line(&command.words),
            "scripts": [&command.setup.prepare, &command.setup.load, &command.setup.ready],
            "ignores_failure": command.ignores_failure,
            "objective": objective,
            "limits": [most_growth_percent, &Some(*most_slowdown_percent)],
            "variables": variables,
        });
        let mut name = flate2::Crc::new();
        name.update(question.to_string().as_bytes());
        let program = command.words.first().and_then(|word| find_program(word)?.metadata().ok());
        let stamp = program.map(|file| [file.len().cast_signed(), file.mtime(), file.mtime_nsec()]);
        Self { path: folder.join(format!("tune-{:08x}.json", name.sum())), question, stamp }
    }

    /// The search that was kept, if there is one and it still holds.
    pub(super) fn read(&self, frontend: &dyn Frontend) -> Result<Option<Progress>> {
        let why_not = match read(&self.path)?.filter(|stored| stored.question == self.question) {
            Some(stored) if stored.stamp == self.stamp => return Ok(Some(stored.progress)),
            Some(_) => "the program has changed since the search that was kept",
            None => "no unfinished search was kept for this command, folder and goal",
        };
        frontend.remark(&format!("{why_not}; starting afresh"));
        Ok(None)
    }

    pub(super) fn write(&self, progress: Progress, frontend: &dyn Frontend) -> Result<()> {
        let folder = self.path.parent().unwrap_or(Path::new("."));
        private::create_folder(folder).with_context(|| format!("cannot make {}", folder.display()))?;
        let stored = Stored { version: VERSION, question: self.question.clone(), stamp: self.stamp, progress };
        frontend.write_file(&self.path, &(serde_json::to_string(&stored)? + "\n"))
    }

    pub(super) fn forget(&self) {
        // Mostly there is none.
        let _ = fs::remove_file(&self.path);
    }
}

fn read(path: &Path) -> Result<Option<Stored>> {
    let bytes = match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        read => read.with_context(|| format!("cannot read {}", path.display()))?,
    };
    let damaged = || format!("{} is damaged; leave out --resume to start afresh", path.display());
    let value: Value = serde_json::from_slice(&bytes).with_context(damaged)?;
    let version = value["version"].as_u64().with_context(damaged)?;
    ensure!(version == VERSION, "{} has version {version}, and this faultline reads version {VERSION}", path.display());
    let stored: Stored = serde_json::from_value(value).with_context(damaged)?;
    ensure!(stored.progress.baseline.arm.warm_up.is_some(), damaged());
    Ok(Some(stored))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_search_of_version_1_is_read() {
        let path = Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/src/tune/version1.json"));
        let Progress { trials, baseline, program, .. } = read(path).unwrap().unwrap().progress;
        assert!(program.uses.contains("glibc") && baseline.arm.runs.len() == 1);
        assert_eq!((trials[0].cure.name().as_str(), &trials[0].controls[..]), ("glibc keeps freed memory", &[0][..]));
    }
}
