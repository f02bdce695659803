//! `faultline tune`: finds the setting that makes a command faster.

use std::ffi::OsString;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use faultline_compare::tune::{Request, tune};

use super::forwarded::Forwarded;
use super::report::ReportArgs;
use super::terminal::Terminal;
use super::{ProbeArgs, conclude, pass_on_failure};
use crate::{interrupt, values};

const EXAMPLES: &str = "\
Examples:
  faultline tune -- ./prover input.bin                       what makes it faster?
  faultline tune --max-memory-growth 10 -- python3 train.py  for at most 10% more memory
  faultline tune --time 10m --html tune.html -- ./emulator   a longer search, and a page
  faultline tune --prepare 'rm -f out.db' -- ./import        a fresh start for each run";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// The program to tune. It runs many times, without a shell
    #[arg(last = true, required = true, value_name = "COMMAND")]
    command: Vec<OsString>,

    /// The time to spend [default: that of 120 runs, from 15 s to an hour]
    #[arg(long, value_parser = values::duration)]
    time: Option<Duration>,

    /// Rule out a cure whose peak memory exceeds the baseline's by more than this
    #[arg(long, value_name = "PERCENT", value_parser = values::percent)]
    max_memory_growth: Option<f64>,

    /// A shell command to run before each run, untimed
    #[arg(long, value_name = "SCRIPT")]
    prepare: Option<String>,

    /// The seed of the runs' order [default: random]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,

    #[command(flatten)]
    report: ReportArgs,

    #[command(flatten)]
    probes: Forwarded<ProbeArgs>,
}

impl Args {
    pub(super) fn run(self) -> Result<ExitCode> {
        interrupt::install()?;
        let Self { command: words, time, max_memory_growth: most_growth_percent, prepare, seed, report, probes } = self;
        let outputs = report.open()?;
        let request = Request { words, prepare, time, most_growth_percent, stat_options: probes.words(), seed };
        let result = tune(&request, &Terminal::new());
        match result {
            Ok(tuning) => conclude(ExitCode::from(u8::from(tuning.partial)), outputs.write(&tuning)),
            Err(error) => pass_on_failure(error),
        }
    }
}
