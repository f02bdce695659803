//! One run of one arm, in a fresh process: `faultline replay`, `faultline stat` or the user's command.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Seek};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail};
use faultline_job::Backend;
use faultline_job::outcome::{Outcome, PurposeUsage};
use faultline_process::footprint::Loaded;
use faultline_results::{MappingTotals, ProbedRun, Run};
use serde::de::DeserializeOwned;

use super::command::{self, Watch};
use super::input::Input;
use super::prime::prime;
use super::process::{self, Ended, ending, scratch, tail};
use crate::{Frontend, Recipe, Replay};

/// A trace with less than this share in the page cache is cold.
const WARM: f64 = 0.99;

/// Runs arms on one trace, or as commands. Each method gives nothing if an interrupt came.
pub(crate) struct Runner<'a> {
    frontend: &'a dyn Frontend,
    trace: Option<&'a Path>,
    input: Input,
    stat_options: &'a [String],
    /// The replays' remarks that were shown already.
    remarks: BTreeSet<String>,
    /// How many runs were started.
    pub(crate) runs: usize,
    /// What the last command to be looked at had loaded.
    pub(crate) loaded: Option<Loaded>,
}

impl<'a> Runner<'a> {
    pub(crate) fn new(frontend: &'a dyn Frontend, trace: Option<&'a Path>, stat_options: &'a [String]) -> Result<Self> {
        let input = if trace.is_some() { Input::Empty } else { Input::standard()? };
        Ok(Self { frontend, trace, input, stat_options, remarks: BTreeSet::new(), runs: 0, loaded: None })
    }

    /// A run whose output the user gets to see, on standard error.
    pub(super) fn warm_up(&mut self, arm: &Recipe) -> Result<Option<Run>> {
        let mut said = scratch()?;
        let run = self.unprobed(arm, 0, said.try_clone()?.into(), &said, Watch::default())?;
        if self.trace.is_some() {
            let new = tail(&said).into_iter().filter(|remark| self.remarks.insert(remark.clone()));
            new.for_each(|remark| self.frontend.remark(&remark));
        } else {
            said.rewind()?;
            self.frontend.pass_on(&mut said);
        }
        Ok(run)
    }

    /// A run whose output is dropped, after priming `memory_bytes`.
    pub(super) fn timed(&mut self, arm: &Recipe, memory_bytes: u64) -> Result<Option<Run>> {
        self.unprobed(arm, memory_bytes, Stdio::null(), &scratch()?, Watch::default())
    }

    /// A command's timed run, with a checksum of its standard output.
    pub(crate) fn checked(&mut self, arm: &Recipe, memory_bytes: u64, watch: Watch) -> Result<Option<(Run, u32)>> {
        let mut printed = scratch()?;
        let Some(run) = self.unprobed(arm, memory_bytes, printed.try_clone()?.into(), &scratch()?, watch)? else {
            return Ok(None);
        };
        let mut checksum = flate2::CrcWriter::new(io::sink());
        printed
            .rewind()
            .and_then(|()| io::copy(&mut printed, &mut checksum))
            .context("cannot read the command's output")?;
        Ok(Some((run, checksum.crc().sum())))
    }

    /// Tries the options for `stat` on an empty trace, so that a wrong one costs no measurements.
    pub(crate) fn check_stat_options(&self) -> Result<()> {
        if !self.stat_options.is_empty() {
            let mut stat = faultline("stat");
            stat.args(self.stat_options).arg("-");
            ask::<ProbedRun>(stat, &scratch()?, self.frontend)?;
        }
        Ok(())
    }

    pub(crate) fn probed(&mut self, arm: &Recipe, memory_bytes: u64) -> Result<Option<ProbedRun>> {
        let mut stat = faultline("stat");
        stat.args(self.stat_options);
        match self.trace {
            Some(trace) => stat.args(replay_words(replay_of(arm)?, trace)?),
            None => stat.arg(format!("--launch={}", serde_json::to_string(&arm.launch)?)).arg("--").args(&arm.words),
        };
        self.runs += 1;
        command::prepare(arm, self.frontend)?;
        prime(memory_bytes);
        let answer = self.input.feed(stat, |stat| ask(stat, &scratch()?, self.frontend));
        Ok(answer.with_context(|| format!("arm {}", arm.setup.name))?.map(|(_, run)| run))
    }

    /// A command's standard output goes to `printed`. Its errors, and a replay's, go to `said`.
    fn unprobed(
        &mut self,
        arm: &Recipe,
        memory_bytes: u64,
        printed: Stdio,
        said: &File,
        watch: Watch,
    ) -> Result<Option<Run>> {
        self.runs += 1;
        command::prepare(arm, self.frontend)?;
        let primed_bytes = prime(memory_bytes);
        let run = if self.frontend.is_interrupted() {
            None
        } else if let Some(trace) = self.trace {
            let mut replay = faultline("replay");
            let options = replay_of(arm)?;
            replay.args(replay_words(options, trace)?);
            let answer = ask(replay, said, self.frontend).with_context(|| format!("arm {}", arm.setup.name))?;
            answer.map(|(ended, outcome)| replay_run(&ended, &outcome, options))
        } else {
            let (program, arguments) = arm.words.split_first().context("an arm has no command")?;
            let mut command = Command::new(program);
            command.args(arguments).stdout(printed).stderr(said.try_clone()?);
            let ran = self.input.feed(command, |command| command::run(command, arm, said, watch, self.frontend))?;
            let (run, loaded) = ran.unzip();
            if watch.loaded {
                self.loaded = loaded.flatten();
            }
            run
        };
        Ok(run.map(|run| Run { primed_bytes, ..run }))
    }
}

/// This very program, even if its file has been replaced since it started, and never by way of a daemon.
fn faultline(subcommand: &str) -> Command {
    let mut command = Command::new("/proc/self/exe");
    command.arg0("faultline").args([subcommand, "--json"]).env_remove("FAULTLINE_SOCKET").stdin(Stdio::null());
    command
}

fn replay_of(arm: &Recipe) -> Result<&Replay> {
    arm.replay.as_ref().context("an earlier release planned this sweep; submit it again")
}

/// The arguments with which another faultline makes this replay.
fn replay_words(replay: &Replay, trace: &Path) -> Result<Vec<OsString>> {
    let mut words = vec!["--spec".into(), serde_json::to_string(&replay.spec)?.into()];
    for (flag, path) in [("--spill", &replay.spill), ("--save", &replay.save), ("--restore", &replay.restore)] {
        words.extend(path.iter().flat_map(|path| [flag.into(), trace_argument(path).into()]));
    }
    words.push(trace_argument(trace).into());
    Ok(words)
}

/// `trace` as a word that cannot pass for an option. After `--` it would be a command.
fn trace_argument(trace: &Path) -> PathBuf {
    if trace.as_os_str().as_encoded_bytes().starts_with(b"-") { Path::new(".").join(trace) } else { trace.into() }
}

/// Runs faultline and reads the JSON that it prints.
fn ask<T: DeserializeOwned>(
    mut faultline: Command,
    said: &File,
    frontend: &dyn Frontend,
) -> Result<Option<(Ended, T)>> {
    let mut answer = scratch()?;
    faultline.stdout(answer.try_clone()?).stderr(said.try_clone()?);
    let ended = process::run(faultline, frontend).context("cannot start faultline again")?;
    if frontend.is_interrupted() {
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

fn replay_run(ended: &Ended, outcome: &Outcome, replay: &Replay) -> Run {
    let footprint = |mapping: &PurposeUsage| {
        let PurposeUsage { size_bytes, resident_bytes, huge_bytes, .. } = *mapping;
        (mapping.purpose.clone(), MappingTotals { size_bytes, resident_bytes, huge_bytes, why_small_pages: None })
    };
    let keeps_nothing = replay.spec.backend == Backend::Noop;
    let cold = outcome.trace_cached_share.is_some_and(|share| share < WARM);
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
        ..ended.surroundings(cold, 0)
    }
}
