//! `faultline stat`: where the time went, in all or interval by interval.

use std::net::SocketAddr;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, ensure};
use faultline_account::Measurement;
use faultline_report::live::{Interval, IntervalTable};

use super::serving::Serving;
use crate::output::{self, Usage};
use crate::target::{CommandOutput, DAEMON_HEADING, Form, Kind, PROGRAM_HEADING, Plan, Reading, Session, TargetArgs};
use crate::values::{interval, listening_address};

const EXAMPLES: &str = "\
Examples:
  faultline stat -- ./emulator guest.img            where the time of any program went
  faultline stat -p 4242                            for one that is running, until it ends or Ctrl-C
  faultline stat --unit nginx --duration 30s        a whole service, for half a minute
  faultline stat -p 4242 --metrics 127.0.0.1:9465   feed the dashboards for as long as it runs
  faultline stat gzip.flt                           replay a trace and see where the time went
  faultline stat -I 500 --thp none scatter.bin      with a row every half second
  faultline stat --socket faultline.sock -I 1000    watch the daemon's running job";

const USAGE: &str = "\
faultline stat [OPTIONS] -- COMMAND...
       faultline stat [OPTIONS] -p PID
       faultline stat [OPTIONS] TRACE...";
const MORE: &str = "--help has examples, and the options for measuring, traces and the daemon.";

/// Keeps `-h` to one screen.
fn shorten_help(arg: clap::Arg) -> clap::Arg {
    let is_common =
        matches!(arg.get_long(), Some("verbose" | "json" | "interval" | "pid" | "cgroup" | "unit" | "duration"));
    arg.hide_short_help(!is_common)
}

/// How soon metrics that are due are brought up to date.
const POLL: Duration = Duration::from_millis(50);

#[derive(clap::Args)]
#[command(override_usage = USAGE, after_help = MORE, after_long_help = EXAMPLES, mut_args(shorten_help))]
pub(crate) struct Args {
    /// Also print every row, figure and table
    #[arg(short, long)]
    verbose: bool,

    /// Print one JSON object; with -I, one per line
    #[arg(long)]
    json: bool,

    /// Also print a row every MS milliseconds
    #[arg(short = 'I', long, value_name = "MS", value_parser = interval)]
    interval: Option<Duration>,

    /// Serve the program's account at http://ADDR/metrics while it runs, to anybody who can reach it
    #[arg(long, value_name = "ADDR", value_parser = listening_address, conflicts_with = "detach", help_heading = PROGRAM_HEADING)]
    metrics: Option<SocketAddr>,

    #[command(flatten)]
    target: TargetArgs,

    /// Leave the job to the daemon and print its id
    #[arg(long, help_heading = DAEMON_HEADING, conflicts_with_all = ["interval", "job", "processes", "command"])]
    detach: bool,
}

pub(super) fn run(args: &Args) -> Result<ExitCode> {
    if args.detach {
        return super::print_job_id(&args.target.detach()?, args.json);
    }
    let plan = Plan {
        interval: args.interval,
        progress: args.interval.is_none(),
        command_output: CommandOutput::beside(args.json),
        ..Plan::default()
    };
    let for_programs = "--metrics is for -- COMMAND or -p PID; for replays, use: faultline daemon --metrics";
    ensure!(args.metrics.is_none() || args.target.is_program(), Usage(for_programs.to_owned()));
    let mut serving = args.metrics.map(Serving::start).transpose()?;
    let mut session = args.target.start(&plan)?;
    let words = session.subject().heading();
    let mut rows = args.interval.map(|_| Rows::new(&session, args.json));
    while !session.has_ended() {
        serving.iter_mut().for_each(|serving| serving.refresh(&mut session));
        match &mut rows {
            Some(rows) => session.due_reading()?.map_or(Ok(()), |reading| rows.print(reading))?,
            None => _ = session.runs_after(POLL)?,
        }
    }
    let ending = session.finish()?;
    if let Some(rows) = &mut rows {
        rows.print(Reading { measurement: ending.stat.measurement.clone(), accesses: ending.stat.accesses() })?;
        output::print(if args.json { "" } else { "\n" })?;
    }
    ending.print(&words, Form::of(args.json, args.verbose))
}

/// Prints the difference between each reading and the one before.
struct Rows {
    json: bool,
    table: IntervalTable,
    earlier: Option<(Measurement, Option<u64>)>,
}

impl Rows {
    fn new(session: &Session, json: bool) -> Self {
        // A job that was running before has a past, which belongs in no row.
        let has_past = matches!(session.subject().kind, Kind::Job(_));
        Self { json, table: IntervalTable::default(), earlier: (!has_past).then(|| (Measurement::default(), Some(0))) }
    }

    fn print(&mut self, Reading { measurement, accesses }: Reading) -> Result<()> {
        let Some(measurement) = measurement else { return Ok(()) };
        if let Some((earlier, accesses_before)) = &self.earlier {
            if measurement.span_ns <= earlier.span_ns {
                return Ok(());
            }
            let added = accesses.map(|accesses| accesses.saturating_sub(accesses_before.unwrap_or(0)));
            let interval = Interval::between(earlier, &measurement, added);
            output::print(if self.json { output::json_line(&interval)? } else { self.table.row(&interval) })?;
        }
        self.earlier = Some((measurement, accesses));
        Ok(())
    }
}
