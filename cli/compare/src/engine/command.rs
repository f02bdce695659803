//! One run of a user's command, by itself or as a server under a load.

use std::fs::File;
use std::io;
use std::process::{Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use faultline_account::text::duration;
use faultline_mapping::default_memory_limit;
use faultline_process::advice::{Adviser, Launch, Report};
use faultline_process::footprint::{Effort, FootprintWatch, Peak};
use faultline_process::{HeldCommand, Members, RunningCommand, cannot_run, shell_status};

use super::census::Census;
use super::host::Totals;
use super::process::{self, Ended, ending, scratch, tail};
use super::server::{Adoption, Server};
use crate::{Frontend, Recipe};

/// The time between two checks on a timed command, and the least between two looks at a watched one.
const PAUSES: (Duration, Duration) = (Duration::from_millis(50), Duration::from_millis(1));

/// The user's command failed, and its status is ours.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct CommandFailed {
    /// What a shell would give.
    pub status: u8,
    pub(crate) message: String,
}

impl CommandFailed {
    /// `what` happened in a run of `recipe`, which wrote `outputs`.
    pub(super) fn new(recipe: &Recipe, what: &str, status: Option<ExitStatus>, outputs: &[&File]) -> Self {
        let lines = outputs.iter().flat_map(|output| tail(output));
        let message = std::iter::once(format!("arm {}: {what}", recipe.setup.name)).chain(lines).collect::<Vec<_>>();
        Self { status: status.map_or(1, shell_status).max(1), message: message.join("\n") }
    }
}

/// The adviser cannot serve this command on this host, for the reason given.
#[derive(Debug, thiserror::Error)]
#[error("cannot advise the program's memory: {0}")]
pub struct AdviceRefused(pub(crate) String);

/// What to do besides running the command.
pub(super) struct Supervision<'a> {
    pub(super) recipe: &'a Recipe,
    pub(super) launch: &'a Launch,
    pub(super) is_watched: bool,
    pub(super) deadline: Option<Duration>,
    /// Where a load's standard output and its errors go.
    pub(super) load_outputs: [&'a File; 2],
    /// Where a server's output goes.
    pub(super) server_output: &'a File,
    pub(super) frontend: &'a dyn Frontend,
}

/// A run that has ended.
pub(super) struct Finished {
    /// For a server, the status and the wall time are the load's, and the rest is the server's.
    pub(super) ended: Ended,
    /// CPU time that the load and the adviser took.
    pub(super) helpers_ns: u64,
    /// Why faultline killed it, if it did.
    pub(super) given_up: Option<String>,
    pub(super) advice: Option<Report>,
    pub(super) watched: Option<(Peak, Census)>,
}

fn shell(script: &str, [printed, said]: [&File; 2]) -> io::Result<Command> {
    let mut shell = Command::new("sh");
    shell.args(["-c", script]).stdin(Stdio::null()).stdout(printed.try_clone()?).stderr(said.try_clone()?);
    Ok(shell)
}

/// Runs an arm's shell command for preparing a run, if it has one.
pub(super) fn prepare(recipe: &Recipe, frontend: &dyn Frontend) -> Result<()> {
    let Some(script) = &recipe.setup.prepare else { return Ok(()) };
    let said = scratch()?;
    let status = process::run(shell(script, [&said, &said])?, frontend).context("cannot run sh")?.status;
    let what = format!("its preparation {}", ending(status));
    ensure!(status.success() || frontend.is_interrupted(), CommandFailed::new(recipe, &what, Some(status), &[&said]));
    Ok(())
}

impl Supervision<'_> {
    /// Runs `command` to its end. Gives nothing if an interrupt came.
    pub(super) fn run(&self, mut command: Command) -> Result<Option<Finished>> {
        let program = command.get_program().display().to_string();
        self.launch.prepare(&mut command);
        let held = HeldCommand::fork(command).map_err(|error| match self.launch.advice {
            Some(_) => AdviceRefused(format!("seccomp: {error}")).into(),
            None => anyhow::Error::new(error).context("cannot start the command"),
        })?;
        let adviser = self.launch.attach(&held).map_err(|error| AdviceRefused(error.to_string()))?;
        let load = self.recipe.setup.load.as_deref();
        let adoption = load.map(|_| Adoption::begin(held.pid())).transpose()?;
        let before = Totals::now();
        let child = held.release().map_err(|error| CommandFailed {
            status: if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 },
            message: cannot_run(&program, &error),
        })?;
        let finished = match load.zip(adoption) {
            Some((load, adoption)) => self.serve(Server::new(child, adoption), load, before),
            None => self.follow(&[child.pid()], child, before),
        };
        if self.frontend.is_interrupted() {
            return Ok(None);
        }
        let advice = adviser.map(Adviser::report).transpose().context("cannot learn what the adviser did")?;
        if let Some(harm) = advice.as_ref().and_then(|advice| advice.harm()) {
            bail!(AdviceRefused(harm.to_owned()));
        }
        let finished = finished?;
        let helpers_ns = finished.helpers_ns + advice.as_ref().map_or(0, |advice| advice.cpu_ns);
        Ok(Some(Finished { helpers_ns, advice, ..finished }))
    }

    /// Waits for the end of `child`, or an interrupt. A watched run looks at the families of `measured` meanwhile.
    fn follow(&self, measured: &[u32], mut child: RunningCommand, before: Totals) -> Result<Finished> {
        // Huge pages can multiply the memory of a sparse mapping by 512. That must not cost the host its other programs.
        let may_swell = self.deadline.is_some() || self.launch.advice.as_ref().is_some_and(|advice| !advice.is_sham);
        let least_room = may_swell.then(|| default_memory_limit() / 8);
        let memory = self
            .is_watched
            .then(|| FootprintWatch::start(Members::families_of(measured), Effort::light(0.25)))
            .transpose()?;
        let (start, mut census, mut given_up) = (Instant::now(), Census::default(), None);
        let mut pause = if self.is_watched { Duration::ZERO } else { PAUSES.0 };
        while given_up.is_none() && child.wait_for(pause)?.is_none() && !self.frontend.is_interrupted() {
            if self.is_watched {
                let looked = Instant::now();
                census.take(measured);
                pause = (looked.elapsed() * 2).max(start.elapsed() / 100).clamp(PAUSES.1, PAUSES.0);
            }
            given_up = match self.deadline {
                Some(deadline) if start.elapsed() > deadline => {
                    Some(format!("was given up after {}", duration(deadline.as_nanos() as u64)))
                }
                _ => least_room
                    .filter(|&least| default_memory_limit() < least)
                    .map(|_| "was killed, since the machine was running out of memory".to_owned()),
            };
        }
        if given_up.is_some() {
            child.kill_family();
        }
        let (status, spent) = child.wait_or_end(|| true)?;
        let ended = Ended { status, spent, host: Totals::now().since(before) };
        if self.is_watched && measured != [child.pid()] {
            census.take(measured);
        }
        let watched = memory.map(|memory| (memory.finish(), census));
        Ok(Finished { ended, helpers_ns: 0, given_up, advice: None, watched })
    }

    fn serve(&self, mut server: Server, load: &str, before: Totals) -> Result<Finished> {
        self.await_readiness(&mut server)?;
        let roots = server.roots()?;
        let load = HeldCommand::fork(shell(load, self.load_outputs)?)?.release().context("cannot run sh")?;
        let mut finished = self.follow(&roots, load, before)?;
        self.require_alive(&mut server, "under its load")?;
        let (load, mut spent) = (&finished.ended, server.stop().context("cannot stop the server")?);
        (finished.helpers_ns, spent.wall_ns) = (load.cpu_ns(), load.spent.wall_ns);
        // A server shares the machine with its load by design.
        spent.runqueue_ns = None;
        finished.ended = Ended { status: load.status, spent, host: Totals::now().since(before) };
        Ok(finished)
    }

    fn await_readiness(&self, server: &mut Server) -> Result<()> {
        let Some(script) = &self.recipe.setup.ready else { return Ok(()) };
        let (start, patience) = (Instant::now(), self.recipe.ready_timeout);
        loop {
            let said = scratch()?;
            let mut check = HeldCommand::fork(shell(script, [&said, &said])?)?.release().context("cannot run sh")?;
            let is_over = || start.elapsed() > patience || self.frontend.is_interrupted();
            while check.wait_for(PAUSES.0)?.is_none() {
                if is_over() || server.failure()?.is_some() {
                    check.kill_family();
                }
            }
            self.require_alive(server, "before it was ready")?;
            ensure!(!self.frontend.is_interrupted(), "interrupted");
            match check.status() {
                Some(status) if status.success() => return Ok(()),
                status if is_over() || status.is_some_and(|status| status.code() == Some(127)) => {
                    let (waited, last) =
                        (duration(start.elapsed().as_nanos() as u64), status.map(ending).unwrap_or_default());
                    let what =
                        format!("the server was not ready after {waited}: --ready {last}. --ready-timeout allows more");
                    bail!(CommandFailed::new(self.recipe, &what, None, &[&said, self.server_output]));
                }
                _ => std::thread::sleep((start.elapsed() / 8).clamp(5 * PAUSES.1, 4 * PAUSES.0)),
            }
        }
    }

    fn require_alive(&self, server: &mut Server, when: &str) -> Result<()> {
        let Some(status) = server.ending()? else { return Ok(()) };
        let what = format!("the server {} {when}", ending(status));
        bail!(CommandFailed::new(self.recipe, &what, Some(status), &[self.server_output]))
    }
}
