//! Somebody else's program: a command that faultline starts, or a process that is already running.

use std::ffi::OsString;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitCode};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use faultline_account::Residency;
use faultline_account::text::{duration, shell_word};
use faultline_mapping::Thp;
use faultline_process::advice::{Advice, Adviser, Launch, Scope};
use faultline_process::footprint::{Effort, FootprintWatch};
use faultline_process::{Members, RunningCommand, cannot_run, shell_status};
use faultline_profile::{Attachment, Profiler, Settings};
use faultline_report::live::{Program, Stat};

use super::held_output::HeldOutput;
use super::streams::Streams;
use super::{CommandOutput, Ending, Kind, Plan, Progress, Reading, Run, Session, Subject};
use crate::interrupt;
use crate::output::Usage;

/// The share of one core that watching a program's memory may take.
const MEMORY_SHARE: f64 = 0.01;

/// How `--thp` starts a command.
pub(super) fn launch_for(thp: Option<Thp>) -> Result<Launch> {
    ensure!(thp != Some(Thp::Collapse), Usage("a command's --thp is madvise, none or system".to_owned()));
    let advice = (thp == Some(Thp::Madvise)).then_some(Advice { scope: Scope::All, is_sham: false });
    Ok(Launch { denies_huge_pages: thp == Some(Thp::None), advice, ..Launch::default() })
}

pub(super) fn start_command(words: &[OsString], launch: &Launch, settings: &Settings, plan: &Plan) -> Result<Session> {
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
    launch.prepare(&mut command);
    let refused = "cannot advise the program's memory (GLIBC_TUNABLES=glibc.malloc.hugetlb=1 makes malloc do so)";
    let forked = Profiler::for_command(command);
    let (profiler, mut held) = if launch.advice.is_some() { forked.context(refused)? } else { forked? };
    let adviser = launch.attach(&held).context(refused)?;
    let attachment = profiler.attach(settings)?;
    let streams = Streams::local(&attachment, plan)?;
    let pid = held.pid();
    held.pass_on_signals()?;
    ensure!(!interrupt::requested(), "interrupted");
    let child = held.release().map_err(|error| anyhow!(cannot_run(&words[0], &error)))?;
    let memory = FootprintWatch::start(Members::family_of(pid), Effort::light(MEMORY_SHARE)).ok();
    let run = ProgramRun::new(attachment, &words, pid, Relation::Started(child.into(), output), memory);
    let run = ProgramRun { adviser, ..run };
    Ok(Session::new(Subject::of_program(Kind::Command(pid), words), run, streams, plan))
}

/// `named_by` are the arguments that gave the `members`.
pub(super) fn watch(
    members: Members,
    named_by: Vec<String>,
    duration: Option<Duration>,
    settings: &Settings,
    plan: &Plan,
) -> Result<Session> {
    let profiler = Profiler::for_running(members.clone())?;
    let first = members.roots().into_iter().chain(members.list()).next();
    let (pid, words) = (first.unwrap_or(0), first.map_or_else(|| named_by.clone(), command_line));
    let attachment = profiler.attach(settings)?;
    let streams = Streams::local(&attachment, plan)?;
    let until = duration.and_then(|time| Instant::now().checked_add(time));
    let effort = Effort::attached(settings.max_overhead.map_or(MEMORY_SHARE, |limit| limit / 10.0));
    let memory = FootprintWatch::start(members.clone(), effort).ok();
    let run =
        ProgramRun::new(attachment, &words, pid, Relation::Watched { profiler, members, let_go: false, until }, memory);
    let subject = Subject { named_by: Some(named_by), ..Subject::of_program(Kind::Process(pid), words) };
    Ok(Session::new(subject, run, streams, plan))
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
    adviser: Option<Adviser>,
}

enum Relation {
    Started(Box<RunningCommand>, Option<HeldOutput>),
    Watched { profiler: Profiler, members: Members, let_go: bool, until: Option<Instant> },
}

impl ProgramRun {
    fn new(
        attachment: Attachment,
        words: &[String],
        pid: u32,
        relation: Relation,
        memory: Option<FootprintWatch>,
    ) -> Self {
        let program = Program { command: words.to_vec(), pid, ..Program::default() };
        Self { attachment, program, began: Instant::now(), relation, memory, adviser: None }
    }
}

impl Run for ProgramRun {
    fn ends_within(&mut self, timeout: Duration) -> Result<bool> {
        Ok(match &mut self.relation {
            Relation::Started(child, _) => child.wait_for(timeout).context("cannot wait for the command")?.is_some(),
            Relation::Watched { profiler, let_go, until, .. } => {
                let left = until.map_or(Duration::MAX, |until| until.saturating_duration_since(Instant::now()));
                *let_go || profiler.ends_within(timeout.min(left)) || left <= timeout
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

    fn footprint(&self) -> Option<Residency> {
        self.memory.as_ref()?.now()
    }

    fn finish(self: Box<Self>) -> Result<Ending> {
        let Self { attachment, mut program, relation, memory, adviser, .. } = *self;
        // The last read of the memory is not part of the measurement.
        let mut measurement = attachment.snapshot();
        let peak = memory.map(FootprintWatch::finish).unwrap_or_default();
        program.peak_resident_bytes = peak.resident_bytes;
        program.huge_bytes = peak.footprint.as_ref().map(|footprint| footprint.huge_bytes);
        let (status, mut shortfall, held_output) = match relation {
            Relation::Started(child, output) => {
                let status = child.status().context("the command has not ended")?;
                program.peak_resident_bytes = child.spent().map(|spent| spent.peak_resident_bytes(peak.resident_bytes));
                (program.exit_status, program.signal) = (status.code(), status.signal());
                program.partial = child.was_asked_to_end() || interrupt::requested() || program.signal.is_some();
                (shell_status(status), command_shortfall(&program), output)
            }
            Relation::Watched { profiler, members, let_go, .. } => {
                program.partial = !profiler.has_ended();
                let runs_on = format!(
                    "{members} {} still running, so the results are partial",
                    if members.roots().len() > 1 { "are" } else { "is" }
                );
                (0, (program.partial && let_go && members.cgroup().is_none()).then_some(runs_on), None)
            }
        };
        measurement.caveats.extend(peak.missed_exit_ns(measurement.witness.cpu_ns.unwrap_or(0)).map(missed_exit));
        (program.footprint, program.anonymous_over_time) = (peak.footprint, peak.series);
        program.mappings =
            program.footprint.as_mut().map(|peak| std::mem::take(&mut peak.mappings)).unwrap_or_default();
        if let Some(advice) = adviser.map(Adviser::report).transpose().context("cannot learn what the adviser did")? {
            let cost = format!("To advise its memory, faultline {}. That time counts as blocked.", advice.cost());
            measurement.caveats.extend(std::iter::once(cost).chain(advice.caveats()));
            if let (Some(shortfall), Some(harm)) = (&mut shortfall, advice.harm()) {
                *shortfall += &format!(" under faultline's advice: {harm}. Run it without --thp madvise");
            }
        }
        program.wall_ns = measurement.span_ns;
        let stat = Stat { program: Some(program), measurement: Some(measurement), ..Stat::default() };
        Ok(Ending { stat, status: ExitCode::from(status), shortfall, held_output })
    }
}

fn missed_exit(most_ns: u64) -> String {
    format!(
        "A process ended while faultline was reading its memory, which the kernel then frees on faultline's time. Up \
         to {} of its exit may be missing here; another run is unlikely to meet this.",
        duration(most_ns)
    )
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
