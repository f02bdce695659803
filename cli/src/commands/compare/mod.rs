//! `faultline compare`: runs arms against each other, each run in a fresh process, and reports which is faster.
//!
//! [`plan`] makes the arms, [`session`] runs one comparison and [`sweep`] runs one for each trace. The statistics and
//! the reports are in `faultline_report::comparison`.

mod forwarded;
mod host;
mod plan;
mod prime;
mod process;
mod report;
mod runner;
mod session;
mod slurm;
mod smaps;
mod spool;
mod status;
mod store;
mod sweep;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, bail};
use faultline_report::comparison::{Comparison, FEWEST_ROUNDS, Finding, Sweep};

use self::forwarded::Forwarded;
use self::plan::{Axis, Plan};
use self::report::{Outputs, ReportArgs};
use self::runner::CommandFailed;
use crate::options::ReplayArgs;
use crate::output::{self, Usage};
use crate::{interrupt, values};

const DEFAULT_RUNS: u16 = 40;
const MOST_RUNS: u16 = 10_000;
const DEFAULT_TIME_PER_ARM: Duration = Duration::from_secs(60);

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Find out which setting, or which command, is faster
    ///
    /// The arms run interleaved, each run in a fresh process, until the 95% interval of their ratio is tight or the
    /// runs or the time are spent. Separate probed runs then show where the difference lies.
    #[command(after_help = EXAMPLES)]
    Compare(Box<CompareArgs>),
}

const EXAMPLES: &str = "\
Examples:
  faultline compare scatter.bin                                   does THP help?
  faultline compare --backend map --vary hasher=fx,sip a.bin      any option can vary
  faultline compare --vary input=read,mmap --vary prefault a.bin  a grid of four arms
  faultline compare --vary thp=none,none a.bin                    how noisy is this machine?
  faultline compare --out results --slurm traces/*.zst            a sweep on a cluster
  faultline compare --vary thp=none,system -- ./emulator rom      does THP help my program?
  faultline compare --html ab.html -- ./old rom ::: ./new rom     two commands, and a page";

#[derive(clap::Args)]
pub(crate) struct CompareArgs {
    /// The traces; each gets a verdict of its own
    #[arg(value_name = "TRACE", required_unless_present_any = ["command", "slurm_task"])]
    traces: Vec<PathBuf>,

    /// A command to compare instead of a replay; put ::: between several
    #[arg(last = true, value_name = "COMMAND", conflicts_with_all = ["traces", "out"])]
    command: Vec<String>,

    /// An option of the replay and its values; repeat for a grid [default: thp=none,madvise]
    ///
    /// A flag takes off and on, and `default` leaves an option out. For a command, thp takes none and system, and any
    /// other name replaces {name} in the command.
    #[arg(long, value_name = "OPTION=VALUES", value_parser = Axis::parse)]
    vary: Vec<Axis>,

    /// The most timed runs of each arm [default: 40, unless --time is given]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=i64::from(MOST_RUNS)))]
    runs: Option<u16>,

    /// The time to spend on each trace [default: a minute for each arm, unless --runs is given]
    #[arg(long, value_parser = values::duration)]
    time: Option<Duration>,

    /// Stop once the interval is within this many percent, or a fifth of the difference; 0 never stops early
    #[arg(long, value_name = "PERCENT", default_value = "2", value_parser = parts_per_million)]
    precision: u32,

    /// The most probed runs of each arm, which explain the verdict
    #[arg(long, value_name = "N", default_value_t = 3)]
    probed_runs: u16,

    /// The seed of the arms' order [default: random]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,

    /// Keep each trace's result in DIR, and skip those that are there already
    #[arg(long, value_name = "DIR", help_heading = "Sweeps")]
    out: Option<PathBuf>,

    /// Submit a Slurm job array, with a node for each trace, and gather its results from --out
    #[arg(long, requires = "out", help_heading = "Sweeps")]
    slurm: bool,

    /// An option for sbatch, as in --sbatch=--partition=short; may be repeated
    #[arg(long, value_name = "OPTION", requires = "slurm", allow_hyphen_values = true, help_heading = "Sweeps")]
    sbatch: Vec<String>,

    /// Do one task of the sweep in DIR
    #[arg(long, value_name = "DIR", hide = true)]
    slurm_task: Option<PathBuf>,

    #[command(flatten)]
    report: ReportArgs,

    #[command(flatten)]
    probes: Forwarded<ProbeArgs>,

    #[command(flatten)]
    replay: Forwarded<ReplayArgs>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "The probed runs")]
struct ProbeArgs {
    /// What measures the kernel's side [default: auto]
    #[arg(long, value_parser = ["auto", "ebpf", "fallback"])]
    probes: Option<String>,

    /// A TOML file of phase rules, tried before the built-in ones
    #[arg(long, value_name = "FILE")]
    rules: Option<PathBuf>,
}

impl Command {
    pub(crate) fn run(self) -> Result<ExitCode> {
        let Self::Compare(arguments) = self;
        interrupt::install()?;
        if let Some(folder) = &arguments.slurm_task {
            return slurm::run_task(folder);
        }
        let plan = arguments.plan()?;
        let CompareArgs { traces, out, slurm, sbatch, report, .. } = *arguments;
        let outputs = report.open()?;
        if traces.is_empty() {
            return compare_commands(&plan, outputs);
        }
        let results = match &out {
            Some(folder) => sweep::resume(&plan, &traces, folder, slurm.then_some(&sbatch))?,
            None => sweep::run(&plan, &traces)?,
        };
        let (mut comparisons, mut failed) = (Vec::new(), Vec::new());
        for result in results {
            result.map_or_else(|failure| failed.push(failure), |comparison| comparisons.push(comparison));
        }
        let status = exit_status(&comparisons, !failed.is_empty());
        match (traces.len(), &comparisons[..], &failed[..]) {
            (1, [only], _) => outputs.write(only, |form| only.render(form))?,
            (1, _, [only]) => output::remark(&only.error),
            _ => {
                let sweep = Sweep::new(comparisons, failed);
                outputs.write(&sweep, |form| sweep.render(form))?;
                if let missing @ 1.. = sweep.failed.len() {
                    let advice = if out.is_some() { "; the same command runs just those again" } else { "" };
                    output::remark(format_args!("{missing} of {} traces were not compared{advice}", traces.len()));
                }
            }
        }
        Ok(status)
    }
}

fn compare_commands(plan: &Plan, outputs: Outputs) -> Result<ExitCode> {
    match session::compare(plan, None) {
        Ok(comparison) => {
            outputs.write(&comparison, |form| comparison.render(form))?;
            Ok(exit_status(&[comparison], false))
        }
        Err(error) => {
            let failure = error.downcast::<CommandFailed>()?;
            output::remark(&failure);
            Ok(ExitCode::from(failure.status))
        }
    }
}

/// Any answer is a success, but for arms that disagree on what the trace computes.
fn exit_status(comparisons: &[Comparison], any_failed: bool) -> ExitCode {
    let conflict = comparisons.iter().find(|comparison| comparison.verdict.finding == Finding::ChecksumsDiffer);
    if conflict.is_some() {
        output::remark("the runs disagree on the checksum");
    }
    if interrupt::requested() || any_failed || conflict.is_some() { ExitCode::FAILURE } else { ExitCode::SUCCESS }
}

impl CompareArgs {
    fn plan(&self) -> Result<Plan> {
        let arms = match self.replay.given.first() {
            _ if self.command.is_empty() => plan::replay_arms(&self.vary, &self.replay)?,
            Some((option, _)) => bail!(Usage(format!("--{option} is an option of a replay, not of a command"))),
            None => plan::command_arms(&self.vary, &self.command)?,
        };
        let (runs, time, fewest_rounds) = match (self.runs, self.time) {
            (None, None) => (DEFAULT_RUNS, Some(DEFAULT_TIME_PER_ARM * arms.len() as u32), FEWEST_ROUNDS),
            // Two rounds are the fewest that give an interval.
            (runs, time) => (runs.unwrap_or(MOST_RUNS), time, 2),
        };
        Ok(Plan {
            arms,
            runs: runs.into(),
            time_ns: time.map(|time| time.as_nanos().try_into().unwrap_or(u64::MAX)),
            fewest_rounds,
            precision_ppm: self.precision,
            probed_runs: self.probed_runs.into(),
            stat_options: self.probes.words(),
            seed: self.seed,
        })
    }
}

fn parts_per_million(percent: &str) -> Result<u32, String> {
    match percent.trim_end_matches('%').parse::<f64>() {
        Ok(percent @ 0.0..=100.0) => Ok((percent * 1e4).round() as u32),
        _ => Err("write a percentage from 0 to 100".to_owned()),
    }
}
