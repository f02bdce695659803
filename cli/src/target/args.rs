//! The arguments that name a target, and the choice among them.

use std::ffi::OsString;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use clap::builder::{OsStringValueParser, PossibleValue, PossibleValuesParser, TypedValueParser};
use faultline_account::rules::Rules;
use faultline_account::text;
use faultline_job::{Files, Spec};
use faultline_process::advice::Launch;
use faultline_profile::{ProbeChoice, Settings};
use faultline_server::{Client, JobInfo, Measure};

use super::processes::ProcessArgs;
use super::{Daemon, Events, Kind, Plan, Session, Subject, local, program};
use crate::interrupt;
use crate::options::{PendingSave, ReplayArgs, open_named};
use crate::output::Usage;

const SOCKET_VARIABLE: &str = "FAULTLINE_SOCKET";
/// What measuring may cost a program that is already running, in percent.
const MAX_OVERHEAD: f64 = 3.0;
const MOST_RULES_BYTES: u64 = 1 << 20;
pub(crate) const PROGRAM_HEADING: &str = "For a program";
const MEASURING: &str = "Measuring, of a program or a trace";
pub(crate) const DAEMON_HEADING: &str = "Only for a trace: the daemon";

/// A replay to start.
#[derive(clap::Args, Clone, Debug)]
pub(crate) struct JobArgs {
    /// The traces, each on its own virtual CPU; `-` is standard input
    #[arg(value_name = "TRACE")]
    traces: Vec<PathBuf>,

    #[command(flatten)]
    options: ReplayArgs,

    /// Use the daemon that listens here
    #[arg(long, value_name = "PATH", env = SOCKET_VARIABLE, hide_env_values = true, help_heading = DAEMON_HEADING,
        value_parser = OsStringValueParser::new().map(PathBuf::from))]
    socket: Option<PathBuf>,

    /// Replay into the daemon's memory of this name, which later jobs can continue in
    #[arg(long, value_name = "NAME", requires = "traces", help_heading = DAEMON_HEADING)]
    memory: Option<String>,
}

/// A replay whose files are open.
pub(super) struct Opened {
    pub(super) subject: Subject,
    pub(super) spec: Spec,
    pub(super) files: Files,
    pub(super) save: PendingSave,
}

/// How to measure, as this process and as the daemon take it.
struct Measuring {
    settings: Settings,
    request: Measure,
}

impl JobArgs {
    /// Starts the replay, and measures nothing.
    pub(crate) fn start(&self, plan: &Plan) -> Result<Session> {
        self.start_measured(None, plan)
    }

    /// Leaves the replay to the daemon.
    pub(crate) fn detach(&self) -> Result<JobInfo> {
        self.detach_measured(None)
    }

    fn start_measured(&self, measuring: Option<Measuring>, plan: &Plan) -> Result<Session> {
        let (settings, request) = measuring.map(|measuring| (measuring.settings, measuring.request)).unzip();
        let daemon = self.daemon(request);
        ensure!(daemon.is_some() || self.memory.is_none(), needs_daemon("--memory"));
        // Opening a named pipe can wait for ever. Until it is open, Ctrl-C simply ends the program.
        let opened = self.open()?;
        interrupt::install()?;
        match daemon {
            Some(daemon) => daemon.submit(opened, self.memory.clone(), plan),
            None => local::start(opened, settings.as_ref(), plan),
        }
    }

    fn detach_measured(&self, measure: Option<Measure>) -> Result<JobInfo> {
        self.daemon(measure).ok_or_else(|| needs_daemon("--detach"))?.detach(self.open()?, self.memory.clone())
    }

    /// An empty path stands for none, so that `FAULTLINE_SOCKET= faultline …` runs locally.
    fn socket(&self) -> Option<&Path> {
        self.socket.as_deref().filter(|path| !path.as_os_str().is_empty())
    }

    fn daemon(&self, measure: Option<Measure>) -> Option<Daemon> {
        self.socket().map(|socket| Daemon { client: Client::new(socket), measure })
    }

    fn open(&self) -> Result<Opened> {
        ensure!(!self.traces.is_empty(), Usage("name a TRACE; to make one: faultline gen exec -o exec.bin".into()));
        let spec = self.options.spec()?;
        let (files, save) = self.options.files(&self.traces)?;
        let words = files.traces.iter().map(|trace| trace.name.clone()).collect();
        let subject = Subject {
            kind: Kind::Traces,
            words,
            traces: self.traces.clone(),
            spec: serde_json::to_value(&spec).ok(),
            job: None,
            named_by: None,
        };
        Ok(Opened { subject, spec, files, save })
    }

    /// Options that would be ignored are refused.
    fn refuse_options(&self, target: &str) -> Result<()> {
        let why = format!("the options of a replay are for a TRACE, and would do nothing to {target}");
        ensure!(self.options == ReplayArgs::default(), Usage(why));
        Ok(())
    }
}

fn needs_daemon(flag: &str) -> Usage {
    Usage(format!("{flag} needs a daemon: give --socket PATH or set {SOCKET_VARIABLE}"))
}

fn overhead(text: &str) -> Result<f64, &'static str> {
    let percent = crate::values::percent(text).ok().filter(|percent| (0.1..=100.0).contains(percent));
    percent.ok_or("write a percentage from 0.1 to 100")
}

/// Anything that can be measured.
#[derive(clap::Args, Clone, Debug)]
#[command(mut_group("processes", |group| group.conflicts_with_all(["traces", "memory"])))]
pub(crate) struct TargetArgs {
    #[command(flatten)]
    processes: ProcessArgs,

    /// Let go of them after this long [default: when they end, or at Ctrl-C]
    #[arg(long, value_name = "TIME", requires = "processes", conflicts_with_all = ["traces", "job", "command"],
        value_parser = crate::values::duration, help_heading = PROGRAM_HEADING)]
    duration: Option<std::time::Duration>,

    /// Cost at most this much, by measuring in bursts [default: 3 for what is already running]
    #[arg(long, value_name = "PERCENT", value_parser = overhead, help_heading = PROGRAM_HEADING)]
    max_overhead: Option<f64>,

    /// Measure every fault and call, whatever that costs [default for a command]
    #[arg(long, conflicts_with = "max_overhead", help_heading = PROGRAM_HEADING)]
    exact: bool,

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

    /// How to start the command, as JSON. `compare` and `tune` give this to their probed runs
    #[arg(long, hide = true, requires = "command", value_parser = |json: &str| serde_json::from_str::<Launch>(json))]
    launch: Option<Launch>,

    #[command(flatten)]
    replay: JobArgs,

    /// Watch this job of the daemon, and leave it running [default, without a TRACE: the one that runs]
    #[arg(long, value_name = "ID", conflicts_with_all = ["traces", "memory", "processes", "command"], help_heading = DAEMON_HEADING)]
    job: Option<u64>,

    /// A program to run and measure, with its threads and children
    #[arg(last = true, conflicts_with_all = ["traces", "memory", "processes"], help_heading = None)]
    command: Vec<OsString>,
}

impl TargetArgs {
    /// Starts the target or attaches to it. From then on Ctrl-C ends the session, not the program.
    pub(crate) fn start(&self, plan: &Plan) -> Result<Session> {
        if self.is_program() {
            return self.start_program(plan);
        }
        if self.names_traces() {
            return self.replay.start_measured(Some(self.measuring(plan)?), plan);
        }
        let Some(daemon) = self.daemon(plan)? else {
            let why = "name what to measure: a TRACE, -- COMMAND, -p PID, --unit NAME, or a daemon with --socket PATH";
            bail!(self.job.map_or_else(|| Usage(why.into()), |_| needs_daemon("--job")));
        };
        let id = self.job.map_or_else(|| daemon.only_job(), Ok)?;
        interrupt::install()?;
        daemon.attach(id, plan)
    }

    /// Leaves the replay to the daemon, which measures it and keeps the result.
    pub(crate) fn detach(&self) -> Result<JobInfo> {
        self.replay.detach_measured(Some(self.measuring(&Plan::default())?.request))
    }

    /// The daemon, if the target is in one.
    pub(crate) fn daemon(&self, plan: &Plan) -> Result<Option<Daemon>> {
        if self.is_program() || self.socket().is_none() {
            return Ok(None);
        }
        if !self.names_traces() {
            self.replay.refuse_options("a job that has been submitted")?;
        }
        Ok(self.replay.daemon(Some(self.measuring(plan)?.request)))
    }

    pub(crate) fn names_traces(&self) -> bool {
        !self.replay.traces.is_empty()
    }

    pub(crate) fn socket(&self) -> Option<&Path> {
        self.replay.socket()
    }

    pub(crate) fn job(&self) -> Option<u64> {
        self.job
    }

    pub(crate) fn rules_file(&self) -> Option<&Path> {
        self.rules.as_deref()
    }

    pub(crate) fn is_program(&self) -> bool {
        self.processes.names_any() || !self.command.is_empty()
    }

    /// The share of its time that measuring may cost the target, if there is a limit. `trace` lists every event.
    pub(crate) fn max_overhead(&self, events: &Events) -> Option<f64> {
        let is_limited = self.processes.names_any() && !self.exact && !matches!(events, Events::Required(_));
        self.max_overhead.or(is_limited.then_some(MAX_OVERHEAD)).map(|percent| percent / 100.0)
    }

    /// A program is measured from here, with the user's own rights, whatever the environment says of a daemon.
    fn start_program(&self, plan: &Plan) -> Result<Session> {
        let usual = std::env::var_os(SOCKET_VARIABLE);
        let is_asked_of_daemon = self.socket().is_some_and(|socket| Some(socket.as_os_str()) != usual.as_deref());
        ensure!(
            !is_asked_of_daemon,
            Usage("the daemon measures only replays; for a program, leave out --socket".into())
        );
        let mut replay = self.replay.clone();
        let thp = replay.options.thp.take_if(|_| !self.command.is_empty());
        replay.refuse_options("a program")?;
        let launch = self.launch.clone().map_or_else(|| program::launch_for(thp), Ok)?;
        let settings = self.measuring(plan)?.settings;
        let members = self.processes.members()?;
        interrupt::install()?;
        match members {
            Some(members) => program::watch(members, self.processes.words(), self.duration, &settings, plan),
            None => program::start_command(&self.command, &launch, &settings, plan),
        }
    }

    fn measuring(&self, plan: &Plan) -> Result<Measuring> {
        let (probes, frequency_hz) = (self.probes.unwrap_or_default(), plan.frequency_hz);
        let is_hopeless = probes == ProbeChoice::Fallback && matches!(plan.events, Events::Required(_));
        ensure!(!is_hopeless, Usage("single events need the eBPF probes; the fallback has only totals".into()));
        let for_programs = "--max-overhead is for programs: a replay's virtual clock needs every fault and call";
        ensure!(self.max_overhead.is_none() || self.is_program(), Usage(for_programs.into()));
        let (text, rules) = self.rules_file().map(read_rules).transpose()?.unzip();
        Ok(Measuring {
            settings: Settings {
                probes,
                rules: rules.unwrap_or_default().with_own(&faultline_job::OWN_RULES),
                frequency_hz,
                max_overhead: self.max_overhead(&plan.events),
            },
            request: Measure { probes, rules: text, frequency_hz },
        })
    }
}

pub(crate) fn read_rules(path: &Path) -> Result<(String, Rules)> {
    let (name, mut bytes) = (path.display(), Vec::new());
    open_named(path)?
        .file
        .take(MOST_RULES_BYTES + 1)
        .read_to_end(&mut bytes)
        .with_context(|| format!("cannot read {name}"))?;
    ensure!(bytes.len() as u64 <= MOST_RULES_BYTES, "{name}: rules may take up to {}", text::bytes(MOST_RULES_BYTES));
    let text = String::from_utf8(bytes).with_context(|| format!("{name}: rules must be UTF-8 text"))?;
    let rules = Rules::parse(&text).context(name.to_string())?;
    Ok((text, rules))
}
