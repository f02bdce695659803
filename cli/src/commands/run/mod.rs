//! The commands that run something or watch it run.

mod replay;
mod stat;
mod top;
mod trace;

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use faultline_server::JobInfo;

use crate::{output, values};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Replay traces at full speed
    Replay(Box<replay::Args>),
    /// Say where the time of a replay, or of any program, went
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

/// The value of `-I`: milliseconds, as `perf stat` takes them, or a time with its unit.
fn interval(text: &str) -> Result<Duration, String> {
    let interval = match text.parse::<f64>() {
        Ok(_) => values::duration(text).map(|seconds| seconds / 1000),
        Err(_) => values::duration(text),
    }?;
    let allowed = Duration::from_millis(10)..=Duration::from_secs(3600);
    allowed.contains(&interval).then_some(interval).ok_or_else(|| "an interval is from 10 ms to an hour".to_owned())
}
