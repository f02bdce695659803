//! The real runner: each run is a fresh process, of `faultline replay`, `faultline stat` or the user's command.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Seek};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use faultline_account::Mapping;
use faultline_job::Backend;
use faultline_job::outcome::Outcome;
use faultline_process::advice::Launch;
use faultline_results::{MappingTotals, Objective, ProbedRun, Run};
use serde::de::DeserializeOwned;

use super::binaries::{Binaries, Program};
use super::census::Census;
use super::command::{self, CommandFailed, Finished, Supervision};
use super::input::Inputs;
use super::metric::Metric;
use super::prime::prime;
use super::process::{self, Ended, ending, last_text, scratch, tail};
use super::runner::{Kind, Order, Runner};
use crate::{Frontend, Recipe, Replay};

/// A trace with less than this share in the page cache is cold.
const WARM: f64 = 0.99;
/// The size of the environment moves the stack, and so the speed. This variable makes it differ in every run.
const PADDING: (&str, usize) = ("FAULTLINE_PADDING", 4096);
/// How much of the end of an output is searched for the metric, and how much for any numbers.
const SEARCHED_BYTES: (u64, u64) = (16 << 20, 2048);

/// Runs arms on one trace, or as commands.
pub(crate) struct Processes<'a> {
    frontend: &'a dyn Frontend,
    trace: Option<&'a Path>,
    inputs: Inputs,
    stat_options: &'a [String],
    metric: Option<Metric>,
    binaries: Binaries,
    /// The replays' remarks that were shown already.
    remarks: BTreeSet<String>,
    start: Instant,
    runs: usize,
}

impl<'a> Processes<'a> {
    /// A runner for `recipes`. It tries `stat_options` first, so that a wrong one costs no measurements.
    pub(crate) fn new(
        recipes: &[Recipe],
        trace: Option<&'a Path>,
        objective: &Objective,
        stat_options: &'a [String],
        frontend: &'a dyn Frontend,
    ) -> Result<Self> {
        let (start, metric) = (Instant::now(), objective.metric.as_deref().map(Metric::new).transpose()?);
        let inputs = if trace.is_some() { Inputs::default() } else { Inputs::of(recipes)? };
        if !stat_options.is_empty() {
            let mut stat = faultline("stat");
            stat.args(stat_options).arg("-");
            ask::<ProbedRun>(stat, &scratch()?, frontend)?;
        }
        let (binaries, remarks) = Default::default();
        Ok(Self { frontend, trace, inputs, stat_options, metric, binaries, remarks, start, runs: 0 })
    }

    /// Gets the machine ready for a run, and gives the memory that was primed.
    fn prepare(&mut self, recipe: &Recipe, primed_bytes: u64) -> Result<Option<u64>> {
        self.runs += 1;
        command::prepare(recipe, self.frontend)?;
        Ok(Some(prime(primed_bytes)).filter(|_| !self.frontend.is_interrupted()))
    }

    fn replay(&mut self, recipe: &Recipe, trace: &Path, order: Order) -> Result<Option<Run>> {
        let Some(primed_bytes) = self.prepare(recipe, order.primed_bytes)? else { return Ok(None) };
        let (replay, mut command, said) = (replay_of(recipe)?, faultline("replay"), scratch()?);
        command.args(replay_words(replay, trace)?);
        let answer = ask(command, &said, self.frontend).with_context(|| format!("arm {}", recipe.setup.name))?;
        if order.kind == Kind::Shown {
            let new = tail(&said).into_iter().filter(|remark| self.remarks.insert(remark.clone()));
            new.for_each(|remark| self.frontend.remark(&remark));
        }
        Ok(answer.map(|(ended, outcome)| Run { primed_bytes, ..replay_run(&ended, &outcome, replay) }))
    }

    fn command(&mut self, recipe: &Recipe, order: Order) -> Result<Option<(Run, Census)>> {
        let began = Instant::now();
        let Some(primed_bytes) = self.prepare(recipe, order.primed_bytes)? else { return Ok(None) };
        let keeps_output = order.kind != Kind::Timed || self.metric.is_some();
        let printed =
            if keeps_output { scratch()? } else { File::options().read(true).write(true).open("/dev/null")? };
        let (said, server_output, is_server) = (scratch()?, scratch()?, recipe.setup.load.is_some());
        let (program, arguments) = recipe.words.split_first().context("an arm has no command")?;
        let [stdout, stderr] = if is_server { [&server_output; 2] } else { [&printed, &said] };
        let mut command = Command::new(program);
        command.args(arguments).stdout(stdout.try_clone()?).stderr(stderr.try_clone()?);
        command.env(PADDING.0, "x".repeat(padding_bytes()));
        let supervision = Supervision {
            recipe,
            launch: &recipe.launch,
            is_watched: order.kind.is_watched(),
            deadline: order.deadline,
            load_outputs: [&printed, &said],
            server_output: &server_output,
            frontend: self.frontend,
        };
        let Some(finished) = self.inputs.feed(command, |command| supervision.run(command))? else { return Ok(None) };

        let (status, who) =
            (finished.ended.status, if is_server { "the load".into() } else { program.to_string_lossy() });
        let is_excused = recipe.ignores_failure && status.code().is_some();
        if !status.success() && !is_excused {
            let what = format!("{who} {}", finished.given_up.unwrap_or_else(|| ending(status)));
            let outputs: &[&File] = if is_server { &[&printed, &said] } else { &[&said] };
            let mut failure = CommandFailed::new(recipe, &what, Some(status), outputs);
            failure.message.extend(status.code().map(|_| "\nIf it does so by design, add --ignore-failure"));
            bail!(failure);
        }
        let outputs = [&printed, &said, &server_output];
        let find = |metric: &Metric| {
            let texts = outputs.map(|output| last_text(output, SEARCHED_BYTES.0));
            let missing = |why| CommandFailed::new(recipe, &format!("{who} {why}. Its output ends:"), None, &outputs);
            metric.find(&texts.each_ref().map(String::as_str)).map_err(missing)
        };
        let metric = self.metric.as_ref().map(find).transpose()?;
        if order.kind == Kind::Shown {
            for mut output in outputs {
                output.rewind()?;
                self.frontend.pass_on(&mut output);
            }
        }
        let output_checksum =
            keeps_output.then(|| self.checksum(&printed)).transpose().context("cannot read the output")?;
        let numbers = numbers(&last_text(&printed, SEARCHED_BYTES.1));
        let (run, census) = command_run(finished);
        let spent_ns = began.elapsed().as_nanos() as u64;
        Ok(Some((Run { primed_bytes, spent_ns, metric, output_checksum, numbers, ..run }, census)))
    }

    /// A checksum of `output`, but for the lines with the metric, which are meant to differ.
    fn checksum(&self, mut output: &File) -> io::Result<u32> {
        let mut sum = flate2::CrcWriter::new(io::sink());
        output.rewind()?;
        match &self.metric {
            None => drop(io::copy(&mut output, &mut sum)?),
            Some(metric) => {
                for line in BufReader::new(output).split(b'\n') {
                    let line = line?;
                    if !metric.is_in(&String::from_utf8_lossy(&line)) {
                        io::Write::write_all(&mut sum, &line)?;
                    }
                }
            }
        }
        Ok(sum.crc().sum())
    }

    fn probed_command(&mut self, recipe: &Recipe, mut stat: Command) -> Result<Option<ProbedRun>> {
        let (answer, said) = (scratch()?, scratch()?);
        stat.arg(format!("--launch={}", serde_json::to_string(&recipe.launch)?)).arg("--").args(&recipe.words);
        stat.stdout(answer.try_clone()?).stderr(said.try_clone()?);
        let supervision = Supervision {
            recipe,
            launch: &Launch::default(),
            is_watched: false,
            deadline: None,
            load_outputs: [&said, &said],
            server_output: &said,
            frontend: self.frontend,
        };
        let Some(Finished { ended, .. }) = self.inputs.feed(stat, |stat| supervision.run(stat))? else {
            return Ok(None);
        };
        ensure!(ended.status.success() || recipe.ignores_failure, complaint(&ended, &said));
        let run: ProbedRun = read_answer(&answer).map_err(|error| error.context(complaint(&ended, &said)))?;
        let is_whole = recipe.setup.load.is_none() || run.wall_ns >= ended.spent.wall_ns;
        ensure!(is_whole, "the server put itself in the background, where stat does not follow");
        Ok(Some(run))
    }
}

impl Runner for Processes<'_> {
    fn run(&mut self, recipe: &Recipe, order: Order) -> Result<Option<Run>> {
        match self.trace {
            Some(trace) => self.replay(recipe, trace, order),
            None => Ok(self.command(recipe, order)?.map(|(run, _)| run)),
        }
    }

    fn examine(&mut self, recipe: &Recipe, order: Order) -> Result<Option<(Run, Program)>> {
        Ok(self.command(recipe, order)?.map(|(run, census)| (run, self.binaries.program(census, &recipe.words[0]))))
    }

    fn probed(&mut self, recipe: &Recipe, primed_bytes: u64) -> Result<Option<ProbedRun>> {
        if self.prepare(recipe, primed_bytes)?.is_none() {
            return Ok(None);
        }
        let mut stat = faultline("stat");
        stat.args(self.stat_options);
        let Some(trace) = self.trace else { return self.probed_command(recipe, stat) };
        stat.args(replay_words(replay_of(recipe)?, trace)?);
        let answer = ask(stat, &scratch()?, self.frontend).with_context(|| format!("arm {}", recipe.setup.name))?;
        Ok(answer.map(|(_, run)| run))
    }

    fn elapsed(&self) -> Duration {
        self.start.elapsed()
    }

    fn runs(&self) -> usize {
        self.runs
    }
}

fn padding_bytes() -> usize {
    use rand::{Rng, SeedableRng};
    rand::rngs::SmallRng::from_os_rng().random_range(0..PADDING.1)
}

fn numbers(text: &str) -> Vec<f64> {
    text.split(|letter: char| !letter.is_ascii_digit() && letter != '.').filter_map(|word| word.parse().ok()).collect()
}

/// This very program, even if its file has been replaced since it started, and never by way of a daemon.
fn faultline(subcommand: &str) -> Command {
    let mut command = Command::new("/proc/self/exe");
    command.arg0("faultline").args([subcommand, "--json"]).env_remove("FAULTLINE_SOCKET").stdin(Stdio::null());
    command
}

fn replay_of(recipe: &Recipe) -> Result<&Replay> {
    recipe.replay.as_ref().context("an earlier release planned this sweep; submit it again")
}

/// The arguments with which another faultline makes this replay.
fn replay_words(replay: &Replay, trace: &Path) -> Result<Vec<OsString>> {
    let mut words = vec!["--spec".into(), serde_json::to_string(&replay.spec)?.into()];
    for (flag, path) in [("--spill", &replay.spill), ("--save", &replay.save), ("--restore", &replay.restore)] {
        words.extend(path.iter().flat_map(|path| [flag.into(), path_argument(path).into()]));
    }
    words.push(path_argument(trace).into());
    Ok(words)
}

/// `path` as a word that cannot pass for an option. After `--` it would be a command.
fn path_argument(path: &Path) -> PathBuf {
    if path.as_os_str().as_encoded_bytes().starts_with(b"-") { Path::new(".").join(path) } else { path.into() }
}

/// Runs faultline and reads the JSON that it prints.
fn ask<T: DeserializeOwned>(
    mut faultline: Command,
    said: &File,
    frontend: &dyn Frontend,
) -> Result<Option<(Ended, T)>> {
    let answer = scratch()?;
    faultline.stdout(answer.try_clone()?).stderr(said.try_clone()?);
    let ended = process::run(faultline, frontend).context("cannot start faultline again")?;
    if frontend.is_interrupted() {
        return Ok(None);
    }
    // A trace that was cut off gives a result as well as a failure.
    let is_cut_off = || read_answer::<serde_json::Value>(&answer).is_ok_and(|result| result["cut_off"] == true);
    ensure!(ended.status.success() || is_cut_off(), complaint(&ended, said));
    Ok(Some((ended, read_answer(&answer)?)))
}

fn read_answer<T: DeserializeOwned>(mut answer: &File) -> Result<T> {
    answer.rewind()?;
    serde_json::from_reader(BufReader::new(answer)).context("cannot read the result")
}

/// Why a faultline that wrote its errors to `said` failed.
fn complaint(ended: &Ended, said: &File) -> String {
    let said = tail(said).join("\n");
    if ended.status.code().is_some() && !said.is_empty() { said } else { ending(ended.status) }
}

fn command_run(finished: Finished) -> (Run, Census) {
    let Finished { ended, helpers_ns, advice, watched, .. } = finished;
    // A mark that is not clearly the program's own is that of faultline, from which it was forked.
    let marked_bytes = Some(ended.spent.peak_resident_bytes(Some(0))).filter(|&bytes| bytes > 0);
    let (peak, census) = watched.unzip();
    let mappings = peak.as_ref().and_then(|peak| Some(by_purpose(&peak.footprint.as_ref()?.mappings)));
    let run = Run {
        wall_ns: ended.spent.wall_ns,
        cpu_ns: Some(ended.cpu_ns()),
        fault_count: Some(ended.spent.usage.faults),
        major_fault_count: Some(ended.spent.usage.major_faults),
        huge_bytes: mappings.as_ref().map(|mappings| mappings.values().map(|kind| kind.huge_bytes).sum()),
        padding_bytes: peak.as_ref().and_then(|peak| peak.footprint.as_ref()?.parts.huge_padding),
        peak_resident_bytes: peak.map(|peak| ended.spent.peak_resident_bytes(peak.resident_bytes)).or(marked_bytes),
        marked_bytes,
        mappings: mappings.unwrap_or_default(),
        exit_status: ended.status.code().filter(|&code| code != 0),
        advice,
        ..ended.surroundings(false, helpers_ns)
    };
    (run, census.unwrap_or_default())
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

fn replay_run(ended: &Ended, outcome: &Outcome, replay: &Replay) -> Run {
    let mappings = outcome.mappings.iter().map(|mapping| {
        let (size_bytes, resident_bytes, huge_bytes) = (mapping.size_bytes, mapping.resident_bytes, mapping.huge_bytes);
        (mapping.purpose.clone(), MappingTotals { size_bytes, resident_bytes, huge_bytes, why_small_pages: None })
    });
    Run {
        wall_ns: outcome.wall_ns,
        cpu_ns: Some(outcome.cpu_ns),
        fault_count: outcome.fault_count,
        major_fault_count: outcome.major_fault_count,
        huge_bytes: outcome.huge_bytes,
        guest_resident_bytes: outcome.resident_bytes,
        peak_resident_bytes: outcome.peak_resident_bytes,
        marked_bytes: outcome.peak_resident_bytes,
        mappings: mappings.collect(),
        load_checksum: (replay.spec.backend != Backend::Noop).then(|| outcome.load_checksum.to_string()),
        trace_cached: outcome.trace_cached_share,
        partial: outcome.partial,
        ..ended.surroundings(outcome.trace_cached_share.is_some_and(|share| share < WARM), 0)
    }
}
