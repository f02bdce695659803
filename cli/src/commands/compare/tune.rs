//! `faultline tune`: finds the setting that makes a command faster or smaller.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use faultline_account::text::shell_line;
use faultline_compare::Recipe;
use faultline_compare::tune::{Request, tune};
use faultline_results::Setup;

use super::forwarded::Forwarded;
use super::judging::RunArgs;
use super::report::ReportArgs;
use super::terminal::Terminal;
use super::{ProbeArgs, conclude, pass_on_failure};
use crate::{interrupt, values};

const EXAMPLES: &str = "\
Examples:
  faultline tune -- ./prover input.bin                       what makes it faster?
  faultline tune --max-memory-growth 10 -- python3 train.py  for at most 10% more memory
  faultline tune --goal memory -- java -jar batch.jar        what makes it smaller?
  faultline tune --time 10m --html tune.html -- ./emulator   a longer search, and a page
  faultline tune --prepare 'rm -f out.db' -- ./import        a fresh start for each run

A server, judged by what its load prints:
  faultline tune --ready 'redis-cli -p 7777 ping' --load 'redis-benchmark -p 7777 -q -t set' \\
      --metric '([0-9.]+) requests per' --higher-is-better -- redis-server --port 7777 --save ''";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// The program to tune. It runs many times, without a shell
    #[arg(last = true, required = true, value_name = "COMMAND")]
    command: Vec<OsString>,

    /// The most time to spend [default: that of 150 runs, from 30 s to an hour; a minute where a cure gains much]
    #[arg(long, value_parser = values::duration)]
    time: Option<Duration>,

    /// Rule out a cure whose peak memory exceeds the baseline's by more than this
    #[arg(long, value_name = "PERCENT", value_parser = values::percent)]
    max_memory_growth: Option<f64>,

    /// With --goal memory, how much more time a cure may take
    #[arg(long, value_name = "PERCENT", default_value = "5", value_parser = values::percent)]
    max_slowdown: f64,

    /// Go on with the unfinished search for this command, folder and goal
    #[arg(long)]
    resume: bool,

    /// Also show the cure for systemd and for a Dockerfile, and more of the search
    #[arg(short, long)]
    verbose: bool,

    /// The seed of the runs' order [default: random]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,

    #[command(flatten)]
    each_run: RunArgs,

    #[command(flatten)]
    report: ReportArgs,

    #[command(flatten)]
    probes: Forwarded<ProbeArgs>,
}

impl Args {
    pub(super) fn run(self) -> Result<ExitCode> {
        interrupt::install()?;
        let outputs = self.report.open(self.verbose)?;
        let arguments = self.command.iter().map(|word| word.to_string_lossy().into_owned()).collect();
        let command =
            Recipe { setup: Setup { arguments, ..Setup::default() }, words: self.command, ..Recipe::default() };
        let request = Request {
            command: self.each_run.apply(command, str::to_owned),
            objective: self.each_run.objective(),
            time: self.time,
            most_growth_percent: self.max_memory_growth,
            most_slowdown_percent: self.max_slowdown,
            stat_options: self.probes.words(),
            seed: self.seed,
            folder: state_folder(),
            resumes: self.resume,
            resume_line: resume_line(std::env::args_os()),
        };
        let result = tune(&request, &Terminal::new());
        match result {
            Ok(tuning) => conclude(ExitCode::from(u8::from(tuning.partial)), outputs.write(&tuning)),
            Err(error) => pass_on_failure(error),
        }
    }
}

fn state_folder() -> Option<PathBuf> {
    let given = std::env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|folder| folder.is_absolute());
    Some(given.or_else(|| Some(std::env::home_dir()?.join(".local/state")))?.join("faultline"))
}

/// Our own command line with `--resume`, and without the `--time` that was too short.
fn resume_line(mut given: impl Iterator<Item = OsString>) -> String {
    let mut words = Vec::new();
    while let Some(word) = given.next().filter(|word| word != "--") {
        match word.to_str() {
            Some("--time") => drop(given.next()),
            Some(word) if word == "--resume" || word.starts_with("--time=") => {}
            _ => words.push(word),
        }
    }
    shell_line(words.into_iter().chain(["--resume".into(), "--".into()]).chain(given))
}
