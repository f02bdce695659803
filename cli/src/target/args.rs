//! The arguments that name a target, and the choice among them.

use std::ffi::OsString;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use faultline_job::{Files, Spec};
use faultline_profile::stacks::Rules;
use faultline_profile::{ProbeChoice, Settings};
use faultline_report::text;

use super::{Events, Kind, Plan, Session, Subject, local, program};
use crate::interrupt;
use crate::options::{PendingSave, ReplayArgs, open_named};
use crate::output::Usage;

const MOST_RULES_BYTES: u64 = 1 << 20;

/// A replay to start.
#[derive(clap::Args, Clone, Debug)]
pub(crate) struct JobArgs {
    /// The traces, each on its own virtual CPU; `-` is standard input
    #[arg(value_name = "TRACE")]
    traces: Vec<PathBuf>,

    #[command(flatten)]
    options: ReplayArgs,
}

/// A replay whose files are open.
pub(super) struct Opened {
    pub(super) subject: Subject,
    pub(super) spec: Spec,
    pub(super) files: Files,
    pub(super) save: PendingSave,
}

impl JobArgs {
    /// Starts the replay, and measures nothing.
    pub(crate) fn start(&self, plan: &Plan) -> Result<Session> {
        self.start_measured(None, plan)
    }

    fn start_measured(&self, settings: Option<&Settings>, plan: &Plan) -> Result<Session> {
        // Opening a named pipe can wait for ever. Until then Ctrl-C simply ends the program.
        let opened = self.open()?;
        interrupt::install()?;
        local::start(opened, settings, plan)
    }

    fn open(&self) -> Result<Opened> {
        ensure!(!self.traces.is_empty(), Usage("name a trace; to make one: faultline gen exec -o exec.bin".into()));
        let spec = self.options.spec()?;
        let (files, save) = self.options.files(&self.traces)?;
        let words = files.traces.iter().map(|trace| trace.name.clone()).collect();
        let subject = Subject { kind: Kind::Traces, words, traces: self.traces.clone(), spec: Some(spec.clone()) };
        Ok(Opened { subject, spec, files, save })
    }

    /// Options that would be ignored are refused.
    fn refuse_options(&self, target: &str) -> Result<()> {
        let why = format!("the options of a replay are for a TRACE, and do nothing to {target}");
        ensure!(format!("{:?}", self.options) == format!("{:?}", ReplayArgs::default()), Usage(why));
        Ok(())
    }
}

/// Anything that can be measured.
#[derive(clap::Args, Clone, Debug)]
pub(crate) struct TargetArgs {
    /// Watch a process that is running, with its threads and children, until it ends or Ctrl-C
    #[arg(short, long, conflicts_with_all = ["traces", "command"], help_heading = MEASURING,
        value_parser = clap::value_parser!(u32).range(1..=i32::MAX.into()))]
    pid: Option<u32>,

    /// What measures the kernel's side [default: auto]
    #[arg(long, help_heading = MEASURING, value_parser = PossibleValuesParser::new([
        PossibleValue::new("auto").help("eBPF if it loads, else the fallback"),
        PossibleValue::new("ebpf").help("eBPF, or an error"),
        PossibleValue::new("fallback").help("only what needs no privilege"),
    ]).try_map(|choice| choice.parse::<ProbeChoice>()))]
    probes: Option<ProbeChoice>,

    /// A TOML file of phase rules, tried before the built-in ones
    #[arg(long, value_name = "FILE", help_heading = MEASURING)]
    rules: Option<PathBuf>,

    #[command(flatten)]
    replay: JobArgs,

    /// A program to run and measure, with its threads and children
    #[arg(last = true, conflicts_with = "traces", help_heading = None)]
    command: Vec<OsString>,
}

const MEASURING: &str = "Measuring";

impl TargetArgs {
    /// Starts the target or attaches to it. From then on Ctrl-C ends the session, not the program.
    pub(crate) fn start(&self, plan: &Plan) -> Result<Session> {
        let settings = self.settings(plan)?;
        if let Some(pid) = self.pid {
            self.replay.refuse_options("a process")?;
            interrupt::install()?;
            program::watch_process(pid, &settings, plan)
        } else if !self.command.is_empty() {
            self.replay.refuse_options("a command")?;
            interrupt::install()?;
            program::start_command(&self.command, &settings, plan)
        } else {
            let why = "name what to measure: a TRACE, -- COMMAND, -p PID, or a daemon's job with --socket PATH";
            ensure!(!self.replay.traces.is_empty(), Usage(why.into()));
            self.replay.start_measured(Some(&settings), plan)
        }
    }

    /// The files that are read, which no output may replace.
    pub(crate) fn inputs(&self) -> Vec<&Path> {
        self.replay.traces.iter().map(PathBuf::as_path).chain(self.rules_file()).collect()
    }

    pub(crate) fn rules_file(&self) -> Option<&Path> {
        self.rules.as_deref()
    }

    fn settings(&self, plan: &Plan) -> Result<Settings> {
        let probes = match (self.probes.unwrap_or_default(), &plan.events) {
            (ProbeChoice::Fallback, Events::Required(_)) => {
                return Err(Usage("single events need the eBPF probes; the fallback has only totals".into()).into());
            }
            (probes, _) => probes,
        };
        let parse = |path: &Path| Rules::parse(&read_rules(path)?).with_context(|| path.display().to_string());
        let rules = self.rules.as_deref().map(parse).transpose()?.unwrap_or_default();
        Ok(Settings { probes, rules, frequency_hz: plan.frequency_hz })
    }
}

fn read_rules(path: &Path) -> Result<String> {
    let mut rules = String::new();
    let read = open_named(path)?.file.take(MOST_RULES_BYTES + 1).read_to_string(&mut rules);
    let bytes = read.with_context(|| format!("cannot read the rules in {}", path.display()))?;
    ensure!(
        bytes as u64 <= MOST_RULES_BYTES,
        "{}: rules may take up to {}",
        path.display(),
        text::bytes(MOST_RULES_BYTES)
    );
    Ok(rules)
}
