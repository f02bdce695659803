//! One run of one arm, in a fresh process: `faultline replay`, `faultline stat` or the user's command.

use std::collections::BTreeSet;
use std::fmt;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};

use anyhow::{Context, Result, bail};
use faultline_job::outcome::{Mapping, Outcome};
use faultline_report::comparison::{Flag, Footprint, ProbedRun, Run, Setup};
use serde::de::DeserializeOwned;

use super::process::{self, Ended};
use super::smaps;
use super::status::Status;
use crate::{interrupt, output};

/// A trace with less than this share in the page cache is cold.
const WARM: f64 = 0.99;
/// How much of a failed child's last words is shown.
const TAIL_BYTES: u64 = 2048;

/// The user's command failed, and its status is ours.
#[derive(Debug)]
pub(super) struct CommandFailed {
    pub(super) status: u8,
    message: String,
}

impl fmt::Display for CommandFailed {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl std::error::Error for CommandFailed {}

/// Runs arms on one trace, or as commands. Each method gives nothing if an interrupt came.
pub(super) struct Runner<'a> {
    trace: Option<&'a Path>,
    stat_options: &'a [String],
    /// The replays' remarks that were shown already.
    remarks: BTreeSet<String>,
}

impl<'a> Runner<'a> {
    pub(super) fn new(trace: Option<&'a Path>, stat_options: &'a [String]) -> Self {
        Self { trace, stat_options, remarks: BTreeSet::new() }
    }

    /// A run whose output the user gets to see, on standard error.
    pub(super) fn warm_up(&mut self, arm: &Setup, status: &Status) -> Result<Option<Run>> {
        let mut said = scratch()?;
        let run = self.unprobed(arm, &said, true)?;
        if self.trace.is_some() {
            let new = tail(&said).into_iter().filter(|remark| self.remarks.insert(remark.clone()));
            status.aside(|| new.for_each(output::remark));
        } else {
            // Nowhere is left to report a failure to.
            status.aside(|| drop(said.rewind().and_then(|()| io::copy(&mut said, &mut io::stderr()))));
        }
        Ok(run)
    }

    pub(super) fn timed(&self, arm: &Setup) -> Result<Option<Run>> {
        self.unprobed(arm, &scratch()?, false)
    }

    /// Tries the options for `stat` on an empty trace, so that a wrong one costs no measurements.
    pub(super) fn check_stat_options(&self) -> Result<()> {
        if !self.stat_options.is_empty() {
            let mut stat = faultline("stat");
            stat.args(self.stat_options).arg("-");
            ask::<ProbedRun>(stat, &scratch()?)?;
        }
        Ok(())
    }

    pub(super) fn probed(&self, arm: &Setup) -> Result<Option<ProbedRun>> {
        let mut stat = faultline("stat");
        stat.args(self.stat_options);
        match self.trace {
            Some(trace) => stat.args(&arm.arguments).arg(trace_argument(trace)),
            None => stat.arg("--").args(&arm.arguments),
        };
        process::set_thp_disabled(&mut stat, self.trace.is_none() && arm.thp == "none");
        Ok(ask(stat, &scratch()?).with_context(|| format!("arm {}", arm.name))?.map(|(_, run)| run))
    }

    fn unprobed(&self, arm: &Setup, said: &File, keep_output: bool) -> Result<Option<Run>> {
        let Some(trace) = self.trace else { return command(arm, said, keep_output) };
        let mut replay = faultline("replay");
        replay.args(&arm.arguments).arg(trace_argument(trace));
        let answer = ask(replay, said).with_context(|| format!("arm {}", arm.name))?;
        Ok(answer.map(|(ended, outcome)| replay_run(&ended, &outcome, arm)))
    }
}

/// This very program, even if its file has been replaced since it started, and never by way of a daemon.
fn faultline(subcommand: &str) -> Command {
    let mut command = Command::new("/proc/self/exe");
    command.arg0("faultline").args([subcommand, "--json"]).env_remove("FAULTLINE_SOCKET");
    command
}

/// `trace` as a word that cannot pass for an option. After `--` it would be a command.
fn trace_argument(trace: &Path) -> PathBuf {
    if trace.as_os_str().as_encoded_bytes().starts_with(b"-") { Path::new(".").join(trace) } else { trace.into() }
}

/// Runs faultline and reads the JSON that it prints.
fn ask<T: DeserializeOwned>(mut faultline: Command, said: &File) -> Result<Option<(Ended, T)>> {
    let mut answer = scratch()?;
    faultline.stdin(Stdio::null()).stdout(answer.try_clone()?).stderr(said.try_clone()?);
    let ended = process::run(faultline, false).context("cannot start faultline again")?;
    if interrupt::requested() {
        return Ok(None);
    }
    if !ended.status.success() {
        let said = tail(said).join("\n");
        bail!(if ended.status.code().is_some() && !said.is_empty() { said } else { ending(ended.status) });
    }
    answer.rewind()?;
    let parsed = serde_json::from_reader(io::BufReader::new(answer));
    Ok(Some((ended, parsed.context("cannot read the result")?)))
}

fn command(arm: &Setup, said: &File, keep_output: bool) -> Result<Option<Run>> {
    let (program, arguments) = arm.arguments.split_first().context("an arm has no command")?;
    let mut command = Command::new(program);
    command.args(arguments).stdin(Stdio::null()).stderr(said.try_clone()?);
    command.stdout(if keep_output { said.try_clone()?.into() } else { Stdio::null() });
    process::set_thp_disabled(&mut command, arm.thp == "none");
    let ended = process::run(command, true).map_err(|error| CommandFailed {
        status: if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 },
        message: format!("cannot run {program}: {error}"),
    })?;
    if interrupt::requested() {
        return Ok(None);
    }
    if !ended.status.success() {
        let status = faultline_profile::shell_status(ended.status);
        let first = format!("arm {}: {program} {}", arm.name, ending(ended.status));
        return Err(CommandFailed { status, message: [vec![first], tail(said)].concat().join("\n") }.into());
    }
    let usage = &ended.usage;
    Ok(Some(Run {
        wall_ns: ended.wall_ns,
        cpu_ns: Some(ended.cpu_ns()),
        fault_count: Some(usage.faults),
        major_fault_count: Some(usage.major_faults),
        huge_bytes: (!ended.mappings.is_empty()).then(|| smaps::totals(&ended.mappings).0),
        peak_resident_bytes: Some(usage.peak_resident_bytes),
        mappings: ended.mappings.clone(),
        ..surroundings(&ended, ended.read_from_disk())
    }))
}

fn replay_run(ended: &Ended, outcome: &Outcome, arm: &Setup) -> Run {
    let footprint = |mapping: &Mapping| {
        let Mapping { size_bytes, resident_bytes, huge_bytes, .. } = *mapping;
        (mapping.purpose.clone(), Footprint { size_bytes, resident_bytes, huge_bytes })
    };
    let keeps_nothing = arm.arguments.iter().any(|word| word == "--backend=noop");
    // Not every kernel says what is cached, and a snapshot can be cold too.
    let cold = outcome.trace_cached_share.is_some_and(|share| share < WARM) || ended.read_from_disk();
    Run {
        wall_ns: outcome.wall_ns,
        cpu_ns: Some(outcome.cpu_ns),
        fault_count: outcome.fault_count,
        major_fault_count: outcome.major_fault_count,
        huge_bytes: outcome.huge_bytes,
        guest_resident_bytes: outcome.resident_bytes,
        peak_resident_bytes: outcome.peak_resident_bytes,
        mappings: outcome.mappings.iter().map(footprint).collect(),
        load_checksum: (!keeps_nothing).then(|| outcome.load_checksum.to_string()),
        trace_cached: outcome.trace_cached_share,
        ..surroundings(ended, cold)
    }
}

/// What a run met on the machine.
fn surroundings(ended: &Ended, cold: bool) -> Run {
    Run {
        others_cpu_ns: ended.others_cpu_ns(),
        runqueue_ns: ended.runqueue_ns,
        host_fallbacks: ended.host.fallbacks,
        host_compaction_stalls: ended.host.compaction_stalls,
        flags: cold.then_some(Flag::Cold).into_iter().chain(ended.met_busy_machine().then_some(Flag::Busy)).collect(),
        ..Run::default()
    }
}

fn ending(status: ExitStatus) -> String {
    match status.code() {
        Some(code) => format!("exited with status {code}"),
        None => format!("was ended by {status}"),
    }
}

/// A file for a child's output. Unlike a pipe, it needs no reader to run beside the child.
fn scratch() -> Result<File> {
    // A run could not say that the file is full, so writing is tried here.
    let tried = tempfile::tempfile().and_then(|file| file.write_all_at(b"\n", 0).and(file.set_len(0)).map(|()| file));
    tried.with_context(|| format!("cannot write a file in {}", std::env::temp_dir().display()))
}

/// The last lines of a child's output, without the prefix of faultline's own.
fn tail(mut file: &File) -> Vec<String> {
    let mut bytes = Vec::new();
    let length = file.metadata().map_or(0, |found| found.len());
    // What cannot be read is not shown.
    let _ = file.seek(SeekFrom::Start(length.saturating_sub(TAIL_BYTES))).and_then(|_| file.read_to_end(&mut bytes));
    let text = String::from_utf8_lossy(&bytes);
    text.lines().map(|line| line.trim_start_matches("faultline: ").to_owned()).collect()
}
