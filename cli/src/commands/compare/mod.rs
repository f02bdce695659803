//! `faultline compare`: runs arms against each other, each run in a fresh process, and reports which is faster.
//!
//! [`plan`] makes the arms from the arguments. The engine is `faultline_compare`, and the reports are
//! in `faultline_report::comparison`.

mod forwarded;
mod judging;
mod plan;
mod report;
mod terminal;
mod tune;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, bail};
use faultline_compare::{AdviceRefused, CommandFailed, Plan, Recipe, sweep};
use faultline_results::statistics::FEWEST_ROUNDS;
use faultline_results::sweep::Sweep;
use faultline_results::{Comparison, Finding, GateOutcome};

use self::forwarded::Forwarded;
use self::judging::RunArgs;
use self::plan::Axis;
use self::report::{Outputs, ReportArgs};
use self::terminal::Terminal;
use crate::gate::{self, GateArgs};
use crate::options::ReplayArgs;
use crate::output::{self, Usage};
use crate::{interrupt, values};

const DEFAULT_RUNS: u16 = 40;
const MOST_RUNS: u16 = 10_000;
const DEFAULT_TIME_PER_ARM: Duration = Duration::from_secs(60);

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Find out which setting, or which command, is faster or smaller
    ///
    /// The arms run interleaved, each run in a fresh process, until the 95% interval of their ratio is tight or the
    /// runs or the time are spent. Separate probed runs then show where the difference lies.
    #[command(after_help = EXAMPLES)]
    Compare(Box<CompareArgs>),
    /// Find the setting that makes a program faster or smaller: huge pages, an allocator or a runtime's switch
    ///
    /// The first runs say what ails the program. The cures that fit are tried, the likeliest first, and the best is
    /// confirmed on fresh runs. The answer is a line to paste, "nothing helps", or "inconclusive".
    Tune(Box<tune::Args>),
    /// Advise the memory of a command that another faultline started
    #[command(name = faultline_process::advice::SUBCOMMAND, hide = true)]
    Adviser,
}

const EXAMPLES: &str = "\
Examples:
  faultline compare scatter.bin                                   does THP help?
  faultline compare --backend map --vary hasher=fx,sip a.bin      any option can vary
  faultline compare --vary input=read,mmap --vary prefault a.bin  a grid of four arms
  faultline compare --vary thp=none,none a.bin                    how noisy is this machine?
  faultline compare --out results --slurm traces/*.zst            a sweep on a cluster
  faultline compare -- ./emulator rom                             does THP help my program?
  faultline compare --vary GOGC=default,400 -- ./server           an environment variable
  faultline compare --html ab.html -- ./old rom ::: ./new rom     two commands, and a page
  faultline compare --fail-above 5 -- ./old rom ::: ./new rom     a gate in CI
  faultline compare --goal memory -- ./old rom ::: ./new rom      which peaks lower?
  faultline compare --metric 'p99: (.*)' -- ./old ::: ./new       by a figure that they print";

#[derive(clap::Args)]
pub(crate) struct CompareArgs {
    /// The traces; each gets a verdict of its own
    #[arg(value_name = "TRACE", required_unless_present_any = ["command", "slurm_task"])]
    traces: Vec<PathBuf>,

    /// A command to compare instead of a replay; put ::: between several
    #[arg(last = true, value_name = "COMMAND", conflicts_with_all = ["traces", "out"])]
    command: Vec<OsString>,

    /// An option of the replay and its values; repeat for a grid [default: thp=none,madvise]
    ///
    /// A flag takes off and on, and `default` leaves an option out. Write \, for a comma in a value.
    ///
    /// For a command, thp takes none, system and madvise. Any other name replaces {name} in the command and in its
    /// scripts, where a value may be empty.
    ///
    /// A name in capitals that the command does not hold is an environment variable, and so is env:name.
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
    each_run: RunArgs,

    #[command(flatten)]
    gate: GateArgs,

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
        match self {
            Self::Compare(arguments) => arguments.run(),
            Self::Tune(arguments) => arguments.run(),
            Self::Adviser => Ok(faultline_process::advice::serve().map(|()| ExitCode::SUCCESS)?),
        }
    }
}

impl CompareArgs {
    fn run(self) -> Result<ExitCode> {
        interrupt::install()?;
        if let Some(folder) = &self.slurm_task {
            return sweep::run_task(folder, &Terminal::new());
        }
        self.gate.check(self.each_run.objective().metric.is_some())?;
        if !self.command.is_empty() {
            return compare_commands(&self.command_plans()?, self.report.open(false)?);
        }
        self.each_run.refuse_for_traces()?;
        let plan = self.plan(plan::replay_arms(&self.vary, &self.replay, &self.each_run)?);
        let Self { traces, out, slurm, sbatch, report, .. } = self;
        let outputs = report.open(false)?;
        let results = match &out {
            Some(folder) => sweep::resume(&plan, &traces, folder, slurm.then_some(&sbatch), &Terminal::new())?,
            None => sweep::run(&plan, &traces, &Terminal::new())?,
        };
        let (mut comparisons, mut failed) = (Vec::new(), Vec::new());
        for result in results {
            result.map_or_else(|failure| failed.push(failure), |comparison| comparisons.push(comparison));
        }
        let status = exit_status(&comparisons, !failed.is_empty());
        let written = match (traces.len(), &comparisons[..], &failed[..]) {
            (1, [only], _) => outputs.write(only),
            (1, _, [only]) => bail!("{}", only.error),
            _ => {
                let sweep = Sweep::new(comparisons, failed);
                if let missing @ 1.. = sweep.failed.len() {
                    let advice = if out.is_some() { "; the same command runs just those again" } else { "" };
                    output::remark(format_args!("{missing} of {} traces were not compared{advice}", traces.len()));
                }
                outputs.write(&sweep)
            }
        };
        conclude(status, written)
    }

    /// The plan for the commands, and after it the one to fall back on if the user has named no arms.
    fn command_plans(&self) -> Result<Vec<Plan>> {
        if let Some((option, _)) = self.replay.given.first() {
            bail!(Usage(format!("--{option} is an option of a replay, not of a command")));
        }
        let plan = |axes: &[Axis]| Ok(self.plan(plan::command_arms(axes, &self.command, &self.each_run)?));
        if !self.vary.is_empty() || !plan::is_one_command(&self.command) {
            return Ok(vec![plan(&self.vary)?]);
        }
        // In any other mode, advice changes little.
        let needs_advice = faultline_compare::huge_page_host().enabled.as_deref() == Some("madvise");
        let rivals = needs_advice.then_some("madvise").into_iter().chain(["system"]);
        rivals.map(|rival| plan(&[Axis::thp(["none", rival])])).collect()
    }

    fn plan(&self, arms: Vec<Recipe>) -> Plan {
        let (runs, time, fewest_rounds) = match (self.runs, self.time) {
            (None, None) => (DEFAULT_RUNS, Some(DEFAULT_TIME_PER_ARM * arms.len() as u32), FEWEST_ROUNDS),
            // Two rounds are the fewest that give an interval.
            (runs, time) => (runs.unwrap_or(MOST_RUNS), time, 2),
        };
        let objective = self.each_run.objective();
        Plan {
            arms,
            gate: self.gate.gate(objective.measure()),
            objective,
            runs: runs.into(),
            time_ns: time.map(|time| time.as_nanos().try_into().unwrap_or(u64::MAX)),
            fewest_rounds,
            precision_ppm: self.precision,
            probed_runs: self.probed_runs.into(),
            stat_options: self.probes.words(),
            seed: self.seed,
        }
    }
}

fn compare_commands(plans: &[Plan], outputs: Outputs) -> Result<ExitCode> {
    let result = faultline_compare::compare(plans, &Terminal::new());
    match result {
        Ok(comparison) => {
            let written = outputs.write(&comparison);
            conclude(exit_status(&[comparison], false), written)
        }
        Err(error) if error.is::<AdviceRefused>() => bail!("{error}\n{WITHOUT_ADVICE}"),
        Err(error) => pass_on_failure(error),
    }
}

const WITHOUT_ADVICE: &str = "\
These need no advice from outside:
  --vary thp=none,system                                  if the program or the host asks for huge pages
  --vary GLIBC_TUNABLES=default,glibc.malloc.hugetlb=1    for what malloc hands out
  faultline tune                                          for the allocators' and runtimes' own switches";

/// The status of a command that failed is ours.
fn pass_on_failure(error: anyhow::Error) -> Result<ExitCode> {
    let failure = error.downcast::<CommandFailed>()?;
    output::remark(&failure);
    Ok(ExitCode::from(failure.status))
}

/// Any answer is a success, but for a gate that did not pass, a partial result and arms that compute different things.
fn exit_status(comparisons: &[Comparison], any_failed: bool) -> ExitCode {
    let conflict = comparisons.iter().any(|comparison| comparison.verdict.finding == Finding::ChecksumsDiffer);
    if conflict {
        output::remark("the runs disagree on the checksum");
    }
    let (mut has_failed, mut is_in_doubt) = (interrupt::requested() || any_failed || conflict, false);
    for comparison in comparisons {
        has_failed |= comparison.partial;
        let trace = comparison.conditions.trace.as_ref().map(|trace| format!("{trace}: ")).unwrap_or_default();
        for check in comparison.gate.iter().filter(|check| check.outcome != GateOutcome::Passed) {
            let is_warning = check.outcome == GateOutcome::Undecided && !check.is_in_doubt();
            output::remark(format_args!("{}{trace}{check}", if is_warning { "warning: " } else { "" }));
            has_failed |= check.outcome == GateOutcome::Failed;
            is_in_doubt |= check.is_in_doubt();
        }
    }
    gate::status(has_failed, is_in_doubt)
}

/// A closed pipe ends the program with a success, which must not take the place of a failure.
fn conclude(status: ExitCode, written: Result<()>) -> Result<ExitCode> {
    match written {
        Err(error) if status != ExitCode::SUCCESS => {
            output::report_error(&error);
            Ok(status)
        }
        written => written.map(|()| status),
    }
}

fn parts_per_million(percent: &str) -> Result<u32, String> {
    match percent.trim_end_matches('%').parse::<f64>() {
        Ok(percent @ 0.0..=100.0) => Ok((percent * 1e4).round() as u32),
        _ => Err("write a percentage from 0 to 100".to_owned()),
    }
}
