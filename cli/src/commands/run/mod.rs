//! The commands that run a replay.

use std::path::PathBuf;
use std::process::ExitCode;

use faultline_job::{Job, Resources};

use crate::options::{ReplayArgs, job_error};
use crate::output;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Replay traces at full speed
    Replay {
        /// The traces; `-` is standard input
        #[arg(required = true)]
        traces: Vec<PathBuf>,
        /// Print one JSON object
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        options: ReplayArgs,
    },
}

impl Command {
    pub(crate) fn run(self) -> anyhow::Result<ExitCode> {
        let Self::Replay { traces, json, options } = self;
        let spec = options.spec()?;
        let (files, save) = options.files(&traces)?;
        let outcome = Job::new(spec, files, Resources::default()).and_then(Job::run).map_err(job_error)?;
        save.finish(&outcome)?;
        outcome.remarks.iter().for_each(output::remark);
        if json { output::print_json(&outcome) } else { output::print(outcome.to_string()) }?;
        Ok(ExitCode::SUCCESS)
    }
}
