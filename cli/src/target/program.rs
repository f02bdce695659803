//! Somebody else's program: a command that faultline starts, or a process that is already running.

use std::ffi::OsString;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitCode};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use faultline_account::text::shell_word;
use faultline_job::Footprint;
use faultline_profile::footprint::{self, FootprintWatch};
use faultline_profile::{Attachment, ExitWatch, Profiler, RunningCommand, Settings, shell_status};
use faultline_report::live::{Program, Stat};

use super::held_output::HeldOutput;
use super::streams::Streams;
use super::{CommandOutput, Ending, Kind, Plan, Progress, Reading, Run, Session, Subject};
use crate::interrupt;

pub(super) fn start_command(words: &[OsString], settings: &Settings, plan: &Plan) -> Result<Session> {
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]);
    let output = match plan.command_output {
        CommandOutput::Untouched => None,
        CommandOutput::ToStandardError => {
            command.stdout(io::stderr().as_fd().try_clone_to_owned()?);
            None
        }
        CommandOutput::Held => Some(HeldOutput::of(&mut command).context("cannot take the command's output")?),
    };
    let words: Vec<String> = words.iter().map(|word| word.to_string_lossy().into_owned()).collect();
    let (profiler, mut held) = Profiler::for_command(command)?;
    let attachment = profiler.attach(settings)?;
    let streams = Streams::local(&attachment, plan)?;
    let pid = held.pid();
    held.pass_on_signals()?;
    ensure!(!interrupt::requested(), "interrupted");
    let child = held.release().with_context(|| format!("cannot run {}", shell_word(&words[0])))?;
    let run = ProgramRun::new(attachment, &words, pid, Relation::Started(child.into(), output));
    Ok(Session::new(Subject::of_program(Kind::Command(pid), words), run, streams, plan))
}

pub(super) fn watch_process(pid: u32, duration: Option<Duration>, settings: &Settings, plan: &Plan) -> Result<Session> {
    let profiler = Profiler::for_pid(pid)?;
    let words = command_line(pid);
    let exit = ExitWatch::of(pid).with_context(|| format!("cannot watch process {pid}"))?;
    let attachment = profiler.attach(settings)?;
    let streams = Streams::local(&attachment, plan)?;
    let run = ProgramRun::new(
        attachment,
        &words,
        pid,
        Relation::Watched { exit, let_go: false, until: duration.and_then(|time| Instant::now().checked_add(time)) },
    );
    Ok(Session::new(Subject::of_program(Kind::Process(pid), words), run, streams, plan))
}

fn command_line(pid: u32) -> Vec<String> {
    let line = std::fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
    match String::from_utf8_lossy(&line).trim_end_matches('\0') {
        "" => vec![format!("[{pid}]")],
        line => line.split('\0').map(str::to_owned).collect(),
    }
}

struct ProgramRun {
    attachment: Attachment,
    program: Program,
    began: Instant,
    relation: Relation,
    /// Without a thread for it, the memory stays unknown.
    memory: Option<FootprintWatch>,
}

enum Relation {
    Started(Box<RunningCommand>, Option<HeldOutput>),
    Watched { exit: ExitWatch, let_go: bool, until: Option<Instant> },
}

impl ProgramRun {
    fn new(attachment: Attachment, words: &[String], pid: u32, relation: Relation) -> Self {
        let program = Program { command: words.to_vec(), pid, ..Program::default() };
        Self { attachment, program, began: Instant::now(), relation, memory: FootprintWatch::start(pid).ok() }
    }
}

impl Run for ProgramRun {
    fn ends_within(&mut self, timeout: Duration) -> Result<bool> {
        Ok(match &mut self.relation {
            Relation::Started(child, _) => child.wait_for(timeout).context("cannot wait for the command")?.is_some(),
            Relation::Watched { exit, let_go, until } => {
                let left = until.map_or(Duration::MAX, |until| until.saturating_duration_since(Instant::now()));
                *let_go || exit.comes_within(timeout.min(left)) || left <= timeout
            }
        })
    }

    fn stop(&mut self) -> Result<()> {
        match &mut self.relation {
            Relation::Started(child, _) => child.ask_to_end(),
            Relation::Watched { let_go, .. } => *let_go = true,
        }
        Ok(())
    }

    /// A command gets the signal too, and decides for itself.
    fn interrupt(&mut self) -> Result<()> {
        if matches!(self.relation, Relation::Started(..)) { Ok(()) } else { self.stop() }
    }

    fn progress(&self) -> Progress {
        Progress { elapsed_ns: Some(self.began.elapsed().as_nanos() as u64), ..Progress::default() }
    }

    fn reading(&self) -> Reading {
        Reading { measurement: Some(self.attachment.snapshot()), accesses: None }
    }

    fn footprint(&self) -> Option<Footprint> {
        let now = footprint::now(self.program.pid)?;
        Some(Footprint { resident_bytes: now.resident_bytes(), huge_bytes: now.huge_bytes() })
    }

    fn finish(self: Box<Self>) -> Result<Ending> {
        let Self { attachment, mut program, relation, memory, .. } = *self;
        let peak = memory.map(FootprintWatch::finish).unwrap_or_default();
        program.peak_resident_bytes = peak.resident_bytes;
        program.huge_bytes = peak.footprint.as_ref().map(|footprint| footprint.huge_bytes());
        program.mappings = peak.footprint.unwrap_or_default().mappings;
        let (status, shortfall, held_output) = match relation {
            Relation::Started(child, output) => {
                let status = child.status().context("the command has not ended")?;
                let largest_process = child.spent().map(|spent| spent.usage.peak_resident_bytes);
                program.peak_resident_bytes = program.peak_resident_bytes.max(largest_process);
                (program.exit_status, program.signal) = (status.code(), status.signal());
                program.partial = child.was_asked_to_end() || interrupt::requested() || program.signal.is_some();
                (shell_status(status), command_shortfall(&program), output)
            }
            Relation::Watched { exit, let_go, .. } => {
                program.partial = !exit.comes_within(Duration::ZERO);
                let runs_on = format!("process {} is still running, so the results are partial", program.pid);
                (0, (program.partial && let_go).then_some(runs_on), None)
            }
        };
        let measurement = attachment.snapshot();
        program.wall_ns = measurement.span_ns;
        let stat = Stat { program: Some(program), measurement: Some(measurement), ..Stat::default() };
        Ok(Ending { stat, status: ExitCode::from(status), shortfall, held_output })
    }
}

fn command_shortfall(program: &Program) -> Option<String> {
    let name = shell_word(&program.command[0]);
    match (program.exit_status, program.signal) {
        (_, Some(signal)) => Some(format!("{name} was ended by {}", signal_name(signal))),
        (Some(status @ 1..), _) => Some(format!("{name} failed with status {status}")),
        _ => program.partial.then(|| format!("{name} was interrupted")),
    }
}

fn signal_name(signal: i32) -> String {
    signal_hook::low_level::signal_name(signal).map_or_else(|| format!("signal {signal}"), str::to_owned)
}
