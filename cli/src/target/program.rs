//! Somebody else's program: a command that faultline starts, or a process that is already running.

use std::ffi::OsString;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitCode, ExitStatus};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use faultline_job::Footprint;
use faultline_profile::{Attachment, Profiler, RunningCommand, Settings};
use faultline_report::live::{Program, Stat};
use faultline_report::text::shell_word;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, PidfdFlags, Signal, kill_process, pidfd_open};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithRawSiginfo;

use super::held_output::HeldOutput;
use super::streams::Streams;
use super::{CommandOutput, Ending, Kind, Plan, Progress, Reading, Run, Session, Subject};

/// How long a command that was asked to end may take before it is killed.
const GRACE: Duration = Duration::from_secs(5);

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
    let (profiler, held) = Profiler::for_command(command)?;
    let attachment = profiler.attach(settings)?;
    let streams = Streams::local(&attachment, plan)?;
    let signals = SignalsInfo::new([libc::SIGINT, libc::SIGTERM])?;
    if crate::interrupt::requested() {
        return Err(anyhow!("interrupted before {} started", shell_word(&words[0])));
    }
    let exit = ExitWatch::of(held.pid())?;
    let running = held.release().with_context(|| format!("cannot run {}", shell_word(&words[0])))?;
    let pid = running.pid();
    let child = Child { running, exit, signals, status: None, asked_to_end: None };
    let run = CommandRun { measured: Measured::new(attachment, &words, pid), child, output };
    Ok(Session::new(Subject::of_program(Kind::Command(pid), words), run, streams, plan))
}

pub(super) fn watch_process(pid: u32, settings: &Settings, plan: &Plan) -> Result<Session> {
    let profiler = Profiler::for_pid(pid)?;
    let words = command_line(pid);
    let exit = ExitWatch::of(pid)?;
    let attachment = profiler.attach(settings)?;
    let streams = Streams::local(&attachment, plan)?;
    let run = ProcessRun { measured: Measured::new(attachment, &words, pid), exit, let_go: false };
    Ok(Session::new(Subject::of_program(Kind::Process(pid), words), run, streams, plan))
}

fn command_line(pid: u32) -> Vec<String> {
    let line = std::fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
    match String::from_utf8_lossy(&line).trim_end_matches('\0') {
        "" => vec![format!("[{pid}]")],
        line => line.split('\0').map(str::to_owned).collect(),
    }
}

/// What a command and a process have in common.
struct Measured {
    attachment: Attachment,
    program: Program,
    began: Instant,
}

impl Measured {
    fn new(attachment: Attachment, words: &[String], pid: u32) -> Self {
        let program = Program { command: words.to_vec(), pid, ..Program::default() };
        Self { attachment, program, began: Instant::now() }
    }

    fn progress(&self) -> Progress {
        Progress { elapsed_ns: Some(self.began.elapsed().as_nanos() as u64), ..Progress::default() }
    }

    fn reading(&self) -> Reading {
        Reading { measurement: Some(self.attachment.snapshot()), accesses: None }
    }

    /// The anonymous memory of the named process, without its children's.
    fn footprint(&self) -> Option<Footprint> {
        let rollup = std::fs::read_to_string(format!("/proc/{}/smaps_rollup", self.program.pid)).ok()?;
        let bytes = |field: &str| {
            let kib = rollup.lines().find_map(|line| line.strip_prefix(field)?.trim().strip_suffix(" kB"))?;
            kib.parse::<u64>().ok().map(|kib| kib << 10)
        };
        Some(Footprint { resident_bytes: bytes("Anonymous:")?, huge_bytes: bytes("AnonHugePages:")? })
    }

    fn stat(self) -> Stat {
        let measurement = self.attachment.snapshot();
        let program = Program { wall_ns: measurement.span_ns, ..self.program };
        Stat { program: Some(program), measurement: Some(measurement), ..Stat::default() }
    }
}

/// Tells when a process has ended, without reaping it.
struct ExitWatch(OwnedFd);

impl ExitWatch {
    fn of(pid: u32) -> Result<Self> {
        let id = Pid::from_raw(pid.try_into()?).context("there is no process 0")?;
        pidfd_open(id, PidfdFlags::empty()).map(Self).with_context(|| format!("cannot watch process {pid}"))
    }

    fn comes_within(&self, timeout: Duration) -> bool {
        let timeout = Timespec::try_from(timeout).ok();
        poll(&mut [PollFd::new(&self.0, PollFlags::IN)], timeout.as_ref()) == Ok(1)
    }
}

struct ProcessRun {
    measured: Measured,
    exit: ExitWatch,
    let_go: bool,
}

impl Run for ProcessRun {
    fn ends_within(&mut self, timeout: Duration) -> Result<bool> {
        Ok(self.let_go || self.exit.comes_within(timeout))
    }

    fn stop(&mut self) -> Result<()> {
        self.let_go = true;
        Ok(())
    }

    fn progress(&self) -> Progress {
        self.measured.progress()
    }

    fn reading(&self) -> Reading {
        self.measured.reading()
    }

    fn footprint(&self) -> Option<Footprint> {
        self.measured.footprint()
    }

    fn finish(self: Box<Self>) -> Result<Ending> {
        let Self { mut measured, exit, .. } = *self;
        let Program { pid, partial, .. } = &mut measured.program;
        *partial = !exit.comes_within(Duration::ZERO);
        let shortfall = partial.then(|| format!("process {pid} is still running, so the results are partial"));
        Ok(Ending { stat: measured.stat(), status: ExitCode::SUCCESS, shortfall, held_output: None })
    }
}

struct CommandRun {
    measured: Measured,
    child: Child,
    output: Option<HeldOutput>,
}

/// A command, which does not outlive this.
struct Child {
    running: RunningCommand,
    exit: ExitWatch,
    signals: SignalsInfo<WithRawSiginfo>,
    status: Option<ExitStatus>,
    asked_to_end: Option<Instant>,
}

impl Child {
    fn status_within(&mut self, timeout: Duration) -> io::Result<Option<ExitStatus>> {
        // What the terminal sends reaches the whole process group. Anything else was sent to faultline alone.
        let sent: Vec<libc::siginfo_t> =
            self.signals.pending().filter(|info| info.si_code != libc::SI_KERNEL).collect();
        sent.iter().filter_map(|info| Signal::from_named_raw(info.si_signo)).for_each(|signal| self.send(signal));
        if self.asked_to_end.is_some_and(|asked| asked.elapsed() > GRACE) {
            self.send(Signal::KILL);
        }
        if self.status.is_none() && self.exit.comes_within(timeout) {
            self.status = Some(self.running.wait()?);
        }
        Ok(self.status)
    }

    fn ask_to_end(&mut self) {
        if self.asked_to_end.is_none() {
            self.asked_to_end = Some(Instant::now());
            self.send(Signal::TERM);
        }
    }

    fn send(&self, signal: Signal) {
        // Until the command is reaped, its id cannot be another's.
        if let Some(pid) = Pid::from_raw(self.running.pid().cast_signed()).filter(|_| self.status.is_none()) {
            let _ = kill_process(pid, signal);
        }
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.ask_to_end();
        if self.status.is_none() && !self.exit.comes_within(GRACE) {
            self.send(Signal::KILL);
        }
    }
}

impl Run for CommandRun {
    fn ends_within(&mut self, timeout: Duration) -> Result<bool> {
        Ok(self.child.status_within(timeout).context("cannot wait for the command")?.is_some())
    }

    fn stop(&mut self) -> Result<()> {
        self.child.ask_to_end();
        Ok(())
    }

    /// The command gets the signal too, and decides for itself.
    fn interrupt(&mut self) -> Result<()> {
        Ok(())
    }

    fn progress(&self) -> Progress {
        self.measured.progress()
    }

    fn reading(&self) -> Reading {
        self.measured.reading()
    }

    fn footprint(&self) -> Option<Footprint> {
        self.measured.footprint()
    }

    fn finish(self: Box<Self>) -> Result<Ending> {
        let Self { mut measured, child, output } = *self;
        let status = child.status.context("the command has not ended")?;
        let name = shell_word(&measured.program.command[0]);
        let was_stopped = child.asked_to_end.is_some() || crate::interrupt::requested();
        let program = &mut measured.program;
        (program.exit_status, program.signal) = (status.code(), status.signal());
        program.partial = was_stopped || status.signal().is_some();
        let shortfall = match (status.code(), status.signal()) {
            (_, Some(signal)) => Some(format!("{name} was ended by {}", signal_name(signal))),
            (Some(0), _) if was_stopped => Some(format!("{name} was interrupted")),
            (code, _) => code.filter(|&code| code != 0).map(|code| format!("{name} failed with status {code}")),
        };
        let code = status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1);
        Ok(Ending { stat: measured.stat(), status: ExitCode::from(code as u8), shortfall, held_output: output })
    }
}

fn signal_name(signal: i32) -> String {
    signal_hook::low_level::signal_name(signal).map_or_else(|| format!("signal {signal}"), str::to_owned)
}
