//! `faultline jobs`, `wait` and `cancel`.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, bail};
use faultline_account::text::{self, known};
use faultline_report::Table;
use faultline_server::api::JobList;
use faultline_server::{Client, JobInfo, JobState, Next};

use super::SocketArgs;
use crate::output;
use crate::progress::Meter;
use crate::target::Ending;

pub(super) const LIST_EXAMPLES: &str = "\
Examples:
  faultline jobs --socket /run/faultline/faultline.sock
  faultline jobs --last 0                 only those that wait or run
  faultline jobs --json | jq '.jobs[] | select(.state == \"failed\")'";

pub(super) const WAIT_EXAMPLES: &str = "\
Examples:
  id=$(faultline stat --detach long.bin)
  faultline wait $id                      Ctrl-C leaves the job running
  faultline wait $id --json";

pub(super) const CANCEL_EXAMPLES: &str = "\
Examples:
  faultline cancel 7
  faultline wait 7                        what it had replayed by then";

#[derive(clap::Args)]
pub(crate) struct ListArgs {
    /// Of the jobs that have ended, list only the last N
    #[arg(long, value_name = "N")]
    last: Option<usize>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    socket: SocketArgs,
}

#[derive(clap::Args)]
pub(crate) struct JobArgs {
    /// The job, as --detach or `faultline jobs` gave it
    id: u64,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    socket: SocketArgs,
}

pub(super) fn list(args: &ListArgs) -> Result<()> {
    let client = args.socket.client()?;
    let jobs = args.last.map_or_else(|| client.jobs(), |last| client.recent_jobs(last))?;
    if args.json { output::print_json(&JobList { jobs }) } else { output::print(table(&jobs)) }
}

fn table(jobs: &[JobInfo]) -> String {
    if jobs.is_empty() {
        return "no jobs\n".to_owned();
    }
    let row = |job: &JobInfo| {
        let share = job.progress.and_then(|progress| Some(progress.bytes_done as f64 / progress.bytes_total? as f64));
        let done = if job.state == JobState::Done { Some(1.0) } else { share };
        let time_ns = job.outcome.as_ref().map(|outcome| outcome.wall_ns).or(job.progress.map(|now| now.elapsed_ns));
        vec![
            job.id.to_string(),
            job.state.to_string(),
            job.uid.to_string(),
            known(done, |share| format!("{:.0}%", (share * 100.0).floor())),
            known(job.progress, |progress| text::quantity(progress.accesses as f64)),
            known(time_ns, text::duration),
            description(job),
        ]
    };
    let header = ["ID", "STATE", "UID", "DONE", "ACCESSES", "TIME", "JOB"];
    Table::new(&header, 2, 1, jobs.iter().map(row)).to_string()
}

fn description(job: &JobInfo) -> String {
    let command = if job.measured { "stat" } else { "replay" };
    let memory = job.memory.as_ref().map_or_else(String::new, |name| format!(" --memory {name}"));
    format!("{command}{memory} {}", job.traces.join(" "))
}

pub(super) fn wait(args: &JobArgs) -> Result<ExitCode> {
    let JobInfo { id, state, traces, error, outcome, measurement, .. } = follow(&args.socket.client()?, args.id)?;
    let why = error
        .map(|error| if state == JobState::Interrupted { format!("job {id} was interrupted: {error}") } else { error });
    let Some(outcome) = outcome else { bail!(why.unwrap_or_else(|| format!("job {id} is {state}, with no result"))) };
    let status = Ending::of_replay(outcome, measurement).print(&traces, crate::target::Form::of(args.json, true))?;
    why.iter().for_each(output::remark);
    Ok(status)
}

/// Shows the job's progress until it has ended.
fn follow(client: &Client, id: u64) -> Result<JobInfo> {
    let (mut updates, mut meter) = (client.follow(id)?, Meter::new("replaying"));
    loop {
        match updates.next(Duration::from_secs(60))? {
            Next::Item(job) if job.state.has_ended() => return Ok(job),
            Next::Item(job) => job.progress.iter().for_each(|now| meter.show((now.bytes_done, now.bytes_total))),
            Next::Pending => {}
            Next::End => bail!("the daemon stopped answering before job {id} ended"),
        }
    }
}

pub(super) fn cancel(args: &JobArgs) -> Result<()> {
    let job = args.socket.client()?.cancel(args.id)?;
    let JobInfo { id, state, .. } = job;
    match (state, &job.outcome) {
        _ if args.json => output::print_json(&job),
        (JobState::Cancelled, Some(outcome)) => {
            output::print(format!("job {id} was cancelled after {} accesses\n", text::count(outcome.accesses)))
        }
        (JobState::Cancelled, None) => output::print(format!("job {id} was cancelled before it started\n")),
        _ => output::print(format!("job {id} had already ended: {state}\n")),
    }
}

#[cfg(test)]
mod tests {
    use faultline_job::Progress;

    use super::*;

    #[test]
    fn the_table_shows_unknown_figures_as_dashes_and_names_as_text() {
        let progress = Progress {
            accesses: 2_500_000,
            bytes_done: 999,
            bytes_total: Some(1000),
            elapsed_ns: 1_500_000_000,
            ..Progress::default()
        };
        let running = JobInfo {
            id: 7,
            state: JobState::Running,
            uid: 1000,
            traces: vec!["a.bin".into()],
            measured: true,
            progress: Some(progress),
            ..JobInfo::default()
        };
        let queued =
            JobInfo { id: 8, traces: vec!["\x1b[2J\n".into()], memory: Some("boot".into()), ..JobInfo::default() };
        insta::assert_snapshot!(format!(".\n{}", table(&[running, queued])), @r"
        .
          ID  STATE     UID  DONE  ACCESSES    TIME  JOB
          7   running  1000   99%    2.50 M  1.50 s  stat a.bin
          8   queued      0     –         –       –  replay --memory boot \u{1b}[2J\n
        ");
    }
}
