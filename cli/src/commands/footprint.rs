//! `faultline footprint`: why some processes are so big.

use std::ffi::OsString;
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use faultline_account::Footprint;
use faultline_account::footprint::{Growth, Series};
use faultline_process::footprint::{self, Effort, FootprintWatch, Progress};
use faultline_process::{HeldCommand, Members, cannot_run, shell_status};
use faultline_report::footprint::FootprintReport;

use crate::interrupt;
use crate::output::{self, Usage};
use crate::progress::Meter;
use crate::target::{PROGRAM_HEADING, ProcessArgs};

const EXAMPLES: &str = "\
Examples:
  faultline footprint -p 4242                  what a process and its children hold now
  faultline footprint --unit postgresql        the same for a service
  faultline footprint -p 4242 --duration 5m    and what grew in five minutes
  faultline footprint -- ./job input           what a command held at its peak";

/// How soon progress is shown, and a signal noticed.
const POLL: Duration = Duration::from_millis(50);
/// How often the total is read in the course of `--duration`.
const POINTS: u32 = 100;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Say why a process is so big: what its memory is made of, and what could be given back
    Footprint(Args),
}

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// Print one JSON object
    #[arg(long)]
    json: bool,

    /// Also write a self-contained page
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,

    #[command(flatten)]
    processes: ProcessArgs,

    /// Read them again after this long, and say what grew
    #[arg(long, value_name = "TIME", conflicts_with = "command", value_parser = crate::values::duration,
        help_heading = PROGRAM_HEADING)]
    duration: Option<Duration>,

    /// A program to run, whose peak is shown
    #[arg(last = true, conflicts_with = "processes", help_heading = None)]
    command: Vec<OsString>,
}

impl Command {
    pub(crate) fn run(self) -> Result<ExitCode> {
        let Self::Footprint(args) = self;
        let (report, status) = match args.processes.members()? {
            Some(members) => (of_running(&members, args.duration)?, 0),
            None if args.command.is_empty() => {
                bail!(Usage("name what to look at: -p PID, --unit NAME, --cgroup PATH or -- COMMAND".into()))
            }
            None => of_command(&args.command, args.json)?,
        };
        if let Some(path) = &args.html {
            output::write_file(path, |out| Ok(out.write_all(report.page().as_bytes())?))?;
        }
        output::print(if args.json {
            output::json_line(&report.json())?
        } else {
            report.text(output::colour(), output::width())
        })?;
        Ok(status.into())
    }
}

fn of_running(members: &Members, duration: Option<Duration>) -> Result<FootprintReport> {
    let (began, first) = (Instant::now(), read(members)?);
    let denied = "belongs to another user, or is protected; look as that user, or as root";
    ensure!(!first.processes.is_empty() || first.unread_processes == 0, "{members} {denied}");
    ensure!(!first.processes.is_empty(), "{members} has no memory: it is empty, has ended or is the kernel's");
    let Some(duration) = duration else { return Ok(FootprintReport::of(Some(first), None)) };
    interrupt::install()?;
    let series = follow(members, duration);
    let (span, last) = (began.elapsed(), read(members)?);
    if last.processes.is_empty() {
        output::remark(format_args!("{members} ended before the time was up, so this is the footprint at the start"));
        return Ok(FootprintReport::of(Some(first), None));
    }
    let growth = Growth::between(&first, &last, span.as_nanos() as u64, series);
    Ok(FootprintReport::of(Some(last), Some(growth)))
}

fn read(members: &Members) -> Result<Footprint> {
    let (progress, mut meter) = (std::sync::Arc::<Progress>::default(), Meter::new("reading"));
    let (sender, result) = std::sync::mpsc::channel();
    let (members, shared) = (members.clone(), progress.clone());
    faultline_host::thread::spawn("footprint", move || sender.send(footprint::read(&members, &shared)).is_ok())?;
    loop {
        match result.recv_timeout(POLL) {
            Err(std::sync::mpsc::RecvTimeoutError::Timeout) => {
                let (done, total) = progress.so_far();
                meter.show((done, Some(total)));
            }
            result => return result.context("cannot read the memory"),
        }
    }
}

/// Polls their anonymous memory until `duration` has passed, they have ended, or Ctrl-C.
fn follow(members: &Members, duration: Duration) -> Series {
    let (began, mut series, mut meter) = (Instant::now(), Series::default(), Meter::new("watching"));
    let mut due = Duration::ZERO;
    while began.elapsed() < duration && !interrupt::requested() {
        if began.elapsed() >= due {
            match footprint::anonymous_bytes(members) {
                Some(bytes) => series.push(began.elapsed().as_nanos() as u64, bytes),
                // A unit may be restarting.
                None if members.cgroup().is_some() => {}
                None => break,
            }
            due = began.elapsed() + (duration / POINTS).min(Duration::from_secs(1));
        }
        meter.show((began.elapsed().as_millis() as u64, Some(duration.as_millis() as u64)));
        std::thread::sleep(POLL.min(duration / POINTS));
    }
    series
}

fn of_command(words: &[OsString], json: bool) -> Result<(FootprintReport, u8)> {
    let mut command = std::process::Command::new(&words[0]);
    command.args(&words[1..]);
    if json {
        command.stdout(std::io::stderr().as_fd().try_clone_to_owned()?);
    }
    faultline_process::tasks::check_ours()?;
    interrupt::install()?;
    let mut held = HeldCommand::fork(command).context("cannot start the command")?;
    held.pass_on_signals()?;
    let mut child = held.release().map_err(|error| anyhow!(cannot_run(&words[0].to_string_lossy(), &error)))?;
    let watch = FootprintWatch::start(Members::family_of(child.pid()), Effort::THOROUGH)?;
    let (status, spent) = child.wait_or_end(|| false).context("cannot wait for the command")?;
    let peak = watch.finish();
    let peak_resident_bytes = Some(spent.peak_resident_bytes(peak.resident_bytes));
    Ok((FootprintReport { peak_resident_bytes, ..FootprintReport::of(peak.footprint, None) }, shell_status(status)))
}
