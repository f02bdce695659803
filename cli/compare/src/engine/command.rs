//! One run of a user's command.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use faultline_account::Mapping;
use faultline_account::text::duration;
use faultline_mapping::default_memory_limit;
use faultline_process::advice::Adviser;
use faultline_process::footprint::{FootprintWatch, Loaded};
use faultline_process::{HeldCommand, RunningCommand, cannot_run, shell_status};
use faultline_results::{Flag, MappingTotals, Run};

use super::host::Totals;
use super::process::{self, Ended, ending, scratch, tail};
use crate::{Frontend, Recipe};

/// The longest time between two looks at a running command.
const POLL: Duration = Duration::from_millis(50);

/// The user's command failed, and its status is ours.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct CommandFailed {
    /// What a shell would give.
    pub status: u8,
    pub(crate) message: String,
}

/// The adviser cannot serve this command on this host, for the reason given.
#[derive(Debug, thiserror::Error)]
#[error("cannot advise the program's memory: {0}")]
pub struct AdviceRefused(pub(crate) String);

/// What to look out for in a run, beyond what every run gives.
#[derive(Clone, Copy, Default)]
pub(crate) struct Watch {
    /// Whether to find out which files the program maps.
    pub(crate) loaded: bool,
    /// When to give it up.
    pub(crate) deadline: Option<Duration>,
}

/// Runs an arm's shell command for preparing a run, if it has one.
pub(super) fn prepare(arm: &Recipe, frontend: &dyn Frontend) -> Result<()> {
    let Some(script) = &arm.setup.prepare else { return Ok(()) };
    let (mut shell, said) = (Command::new("sh"), scratch()?);
    shell.args(["-c", script]).stdin(Stdio::null()).stdout(Stdio::null()).stderr(said.try_clone()?);
    let status = process::run(shell, frontend).context("cannot run sh")?.status;
    if status.success() || frontend.is_interrupted() {
        return Ok(());
    }
    let first = format!("arm {}: its preparation {}", arm.setup.name, ending(status));
    bail!(CommandFailed { status: shell_status(status), message: [vec![first], tail(&said)].concat().join("\n") })
}

/// Runs `command`, which is `arm`'s and writes its errors to `said`. Gives nothing if an interrupt came.
pub(super) fn run(
    mut command: Command,
    arm: &Recipe,
    said: &File,
    watch: Watch,
    frontend: &dyn Frontend,
) -> Result<Option<(Run, Option<Loaded>)>> {
    let program = command.get_program().display().to_string();
    arm.launch.prepare(&mut command);
    let held = HeldCommand::fork(command).map_err(|error| match arm.launch.advice {
        Some(_) => AdviceRefused(format!("seccomp: {error}")).into(),
        None => anyhow::Error::new(error).context("cannot start the command"),
    })?;
    let adviser = arm.launch.attach(&held).map_err(|error| AdviceRefused(error.to_string()))?;
    let before = Totals::now();
    let mut child = held.release().map_err(|error| CommandFailed {
        status: if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 },
        message: cannot_run(&program, &error),
    })?;
    let memory = FootprintWatch::start(child.pid())?;
    let (loaded, given_up) = follow(&mut child, &memory, arm, watch, frontend)?;
    let (status, spent) = child.wait_or_end(|| true)?;
    let (ended, peak) = (Ended { status, spent, host: Totals::now().since(before) }, memory.finish());
    if frontend.is_interrupted() {
        return Ok(None);
    }
    let advice = adviser.map(Adviser::report).transpose().context("cannot learn what the adviser did")?;
    if let Some(harm) = advice.as_ref().and_then(|advice| advice.harm()) {
        bail!(AdviceRefused(harm.to_owned()));
    }
    if !status.success() {
        let first = format!("arm {}: {program} {}", arm.setup.name, given_up.unwrap_or_else(|| ending(status)));
        bail!(CommandFailed { status: shell_status(status), message: [vec![first], tail(said)].concat().join("\n") });
    }
    let mappings = peak.footprint.as_ref().map(|footprint| by_purpose(&footprint.mappings));
    let mut surroundings = ended.surroundings(false, advice.as_ref().map_or(0, |advice| advice.cpu_ns));
    surroundings.flags.extend(peak.missed_exit_ns(ended.cpu_ns()).map(|_| Flag::ExitMissed));
    Ok(Some((
        Run {
            wall_ns: spent.wall_ns,
            cpu_ns: Some(ended.cpu_ns()),
            fault_count: Some(spent.usage.faults),
            major_fault_count: Some(spent.usage.major_faults),
            huge_bytes: mappings.as_ref().map(|mappings| mappings.values().map(|kind| kind.huge_bytes).sum()),
            peak_resident_bytes: Some(spent.peak_resident_bytes(peak.resident_bytes)),
            mappings: mappings.unwrap_or_default(),
            advice,
            ..surroundings
        },
        loaded,
    )))
}

/// Waits for the command's end or an interrupt. Gives what it had loaded, and why it was killed if it was.
fn follow(
    child: &mut RunningCommand,
    memory: &FootprintWatch,
    arm: &Recipe,
    watch: Watch,
    frontend: &dyn Frontend,
) -> io::Result<(Option<Loaded>, Option<String>)> {
    // Huge pages can multiply the memory of a sparse mapping by 512. That must not cost the host its other programs.
    let may_swell = watch.deadline.is_some() || arm.launch.advice.as_ref().is_some_and(|advice| !advice.is_sham);
    let least_room = may_swell.then(|| default_memory_limit() / 8);
    let (start, mut loaded) = (Instant::now(), None::<Loaded>);
    let pause = || if watch.loaded { (start.elapsed() / 2).clamp(Duration::from_millis(2), POLL) } else { POLL };
    let mut next_look = Duration::ZERO;
    while child.wait_for(pause())?.is_none() && !frontend.is_interrupted() {
        if watch.loaded && start.elapsed() >= next_look {
            loaded = loaded.into_iter().chain(memory.loaded()).max_by_key(|seen| seen.resident_bytes);
            next_look = start.elapsed() * 5 / 4;
        }
        let why = match watch.deadline {
            Some(deadline) if start.elapsed() > deadline => {
                format!("was given up after {}", duration(deadline.as_nanos() as u64))
            }
            _ if least_room.is_some_and(|least| default_memory_limit() < least) => {
                "was killed, since the machine was running out of memory".to_owned()
            }
            _ => continue,
        };
        child.kill_family();
        return Ok((loaded, Some(why)));
    }
    Ok((loaded, None))
}

/// Adds mappings up by purpose. They come with the most resident first, and each sum keeps the first cause.
fn by_purpose(mappings: &[Mapping]) -> BTreeMap<String, MappingTotals> {
    let mut sums = BTreeMap::<String, MappingTotals>::new();
    for mapping in mappings {
        let sum = sums.entry(mapping.purpose.key().to_owned()).or_default();
        sum.size_bytes += mapping.size_bytes;
        sum.resident_bytes += mapping.resident_bytes;
        sum.huge_bytes += mapping.huge_bytes;
        sum.why_small_pages = sum.why_small_pages.or(mapping.why_small_pages);
    }
    sums
}
