//! The commands that run something or watch it run.

mod replay;
mod serving;
mod stat;
mod trace;

use std::process::ExitCode;

use anyhow::Result;
use faultline_server::JobInfo;

use crate::{output, top};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Replay traces at full speed
    Replay(Box<replay::Args>),
    /// Say why a program or a replay is slow, and where its time went
    Stat(Box<stat::Args>),
    /// Watch where the time is going, on a live screen
    Top(Box<top::Args>),
    /// Print a line for each page fault, mapping call and stall
    Trace(Box<trace::Args>),
}

impl Command {
    pub(crate) fn run(self) -> Result<ExitCode> {
        match self {
            Self::Replay(args) => replay::run(&args),
            Self::Stat(args) => stat::run(&args),
            Self::Top(args) => top::run(&args),
            Self::Trace(args) => trace::run(*args),
        }
    }
}

/// What `--detach` prints.
fn print_job_id(job: &JobInfo, json: bool) -> Result<ExitCode> {
    if json { output::print_json(job) } else { output::print(format!("{}\n", job.id)) }.map(|()| ExitCode::SUCCESS)
}
