//! The options of a replay, shared by every command that runs one, and the files that they name.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use faultline_compare::Replay;
use faultline_job::flags::{MEMORY, choice};
use faultline_job::outcome::Outcome;
use faultline_job::{Files, JobError, Named, Spec, Trace};
use faultline_mapping::Thp;

use crate::output::{Draft, Usage};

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

    #[command(flatten)]
    options: Spec,

    /// All options but the files, as JSON. `compare` gives this to its runs
    #[arg(long = "spec", hide = true, value_parser = |json: &str| serde_json::from_str::<Spec>(json))]
    whole: Option<Spec>,

    /// Put what exceeds --max-memory in a nameless file in this folder
    #[arg(long, value_name = "DIR", help_heading = MEMORY)]
    spill: Option<PathBuf>,

    /// Write the memory as a snapshot at the end
    #[arg(long, value_name = "FILE", help_heading = MEMORY)]
    save: Option<PathBuf>,

    /// Start from a snapshot
    #[arg(long, value_name = "FILE", help_heading = MEMORY)]
    restore: Option<PathBuf>,
}

impl ReplayArgs {
    /// The job's options, or a usage error.
    pub(crate) fn spec(&self) -> Result<Spec> {
        let thp = self.thp.unwrap_or_default();
        let spec = self.whole.clone().unwrap_or_else(|| Spec { thp, ..self.options.clone() });
        spec.check().map_err(job_error)?;
        Ok(spec)
    }

    /// The same with the files' names, for the engine of `compare`.
    pub(crate) fn replay(self) -> Result<Replay> {
        Ok(Replay { spec: self.spec()?, spill: self.spill, save: self.save, restore: self.restore })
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

#[cfg(test)]
mod tests {
    use clap::{Args, Command, FromArgMatches};

    use super::*;

    #[test]
    fn the_flags_have_the_defaults_of_the_api() {
        let matches = ReplayArgs::augment_args(Command::new("replay")).get_matches_from(["replay"]);
        assert_eq!(ReplayArgs::from_arg_matches(&matches).unwrap(), ReplayArgs::default());
    }
}
