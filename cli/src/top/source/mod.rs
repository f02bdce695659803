//! Where `top`'s news comes from.

mod daemon_jobs;
mod one_run;

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use daemon_jobs::DaemonJobs;
use faultline_account::Residency;
use faultline_job::outcome::Outcome;
use one_run::OneRun;

use super::state::{News, State};
use crate::target::{CommandOutput, Plan, TargetArgs};

pub(super) trait Source: Send {
    /// The state before any news.
    fn state(&self, colour: bool) -> State;

    /// The user now looks at this job.
    fn select(&mut self, _id: u64) {}

    /// Waits a moment, and gives news if any is due.
    fn news(&mut self) -> Result<Option<News>>;

    /// Prints what is left to say once the screen has gone.
    fn conclude(self: Box<Self>) -> Result<ExitCode>;
}

pub(super) fn open(target: &TargetArgs, interval: Duration) -> Result<Box<dyn Source>> {
    let plan = Plan { interval: Some(interval), samples: true, command_output: CommandOutput::Held, ..Plan::default() };
    let daemon = target.daemon(&plan)?;
    let socket = target.socket().filter(|_| daemon.is_some());
    let title = socket.map(|socket| format!("daemon at {}", socket.display())).unwrap_or_default();
    Ok(match daemon {
        Some(daemon) if !target.names_traces() => Box::new(DaemonJobs::new(daemon, title, target.job(), interval)?),
        daemon => Box::new(OneRun::new(target.start(&plan)?, daemon, title)),
    })
}

fn footprint_at_end(outcome: &Outcome) -> Option<Residency> {
    Some(Residency { resident_bytes: outcome.resident_bytes?, huge_bytes: outcome.huge_bytes? })
}
