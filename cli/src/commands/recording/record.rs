//! `faultline record`.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::mpsc;
use std::time::Duration;

use anyhow::{Context, Result};
use faultline_account::text::{bytes, duration, known, shell_word};
use faultline_account::{Event, Measurement};
use faultline_host::Spacing;
use faultline_recording::{Ending, Provenance, Recorder};

use super::{DEFAULT_FILE, keep_off_terminal, provenance};
use crate::destination::Destination;
use crate::output::{self, Usage};
use crate::target::{CommandOutput, EventStream, Events, Kind, Plan, Session, TargetArgs};

/// Batches of events that may wait for the recorder. Past that the probes drop events, and count them.
const WAITING_BATCHES: usize = 4096;

const FREQUENCY_HZ: u32 = 1999;

/// Under a limit, slices grow until writing them takes this part of it, or they are this long.
const PART_OF_LIMIT: f64 = 0.2;
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

/// Keep a run in a file: the account over time, stacks and faults
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// The recording to write; - is standard output
    #[arg(short, long, value_name = "FILE", default_value = DEFAULT_FILE)]
    output: PathBuf,
    /// Samples a second [default: 1999, or as many as --max-overhead allows]
    #[arg(short = 'F', long, value_name = "HZ", value_parser = clap::value_parser!(u32).range(1..=20_000))]
    frequency: Option<u32>,
    /// Take no stacks at the calls that map and release memory
    #[arg(long)]
    no_sites: bool,
    /// Also print what `stat --json` would
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    target: TargetArgs,
}

const EXAMPLES: &str = "\
Examples:
  faultline record -o run.rec exec.bin              record a replay
  faultline record -o run.rec -- ./emulator a.elf   record any program, with its threads and children
  faultline record -o run.rec -p 4242               record a running process until Ctrl-C
  faultline record --socket d.sock --job 7          record a job that is running in the daemon
  faultline report run.rec                          read the recording";

/// Events, and how many were dropped so far.
type Batch = Result<(Vec<Event>, u64)>;

impl Args {
    pub(super) fn run(self) -> Result<ExitCode> {
        let to_stdout = self.output == Path::new("-");
        if to_stdout && self.json {
            return Err(Usage("-o - and --json cannot both have standard output".to_owned()).into());
        }
        keep_off_terminal(&self.output)?;
        let (mut destination, file) = Destination::create(&self.output)?;
        let started_ns = faultline_host::now_ns();
        let limit = self.target.max_overhead(&Events::IfPossible);
        let frequency_hz = self.frequency.or(limit.is_none().then_some(FREQUENCY_HZ));
        let slices = limit.map(|limit| Spacing::new(limit * PART_OF_LIMIT, (Duration::ZERO, LONGEST_PAUSE)));
        let session = self.target.start(&Plan {
            events: Events::IfPossible,
            samples: true,
            sites: !self.no_sites,
            frequency_hz,
            interval: Some(Duration::from_millis(20)),
            command_output: CommandOutput::beside(self.json || to_stdout),
            progress: true,
        })?;
        let provenance = provenance::describe(session.subject(), started_ns, frequency_hz, self.target.rules_file());
        let ended = self.record(session, slices, provenance, &file, &mut destination).inspect_err(|_| {
            if destination.is_published() {
                let earlier =
                    destination.replaced().map(|old| format!("; the file that it replaced is {}", old.display()));
                output::remark(format_args!(
                    "{} holds a part of the run{}",
                    self.output.display(),
                    earlier.unwrap_or_default()
                ));
            }
        })?;
        destination.finish(&file).with_context(|| self.cannot_write())?;

        let status = ended.conclude();
        if !to_stdout {
            let span = known(ended.stat.measurement.as_ref().map(|measurement| measurement.span_ns), duration);
            let (name, size) = (shell_word(&self.output), bytes(file.metadata()?.len()));
            output::remark(format_args!("recorded {span} in {size}; to read it: faultline report {name}"));
        }
        if self.json {
            output::print_json(&ended.stat)?;
        }
        Ok(status)
    }

    fn record(
        &self,
        mut session: Session,
        mut slices: Option<Spacing>,
        provenance: Provenance,
        file: &File,
        destination: &mut Destination,
    ) -> Result<crate::target::Ending> {
        let batches = session.take_events().map(forward).transpose()?;
        let mut samples = session.take_samples();
        let is_own = matches!(session.subject().kind, Kind::Traces) && session.subject().job.is_none();
        let mut recorder = Recorder::new(file, provenance).with_context(|| self.cannot_write())?;

        while session.runs_after(recorder.pause().max(slices.as_ref().map_or(Duration::ZERO, Spacing::left)))? {
            let _turn = slices.as_mut().and_then(Spacing::turn);
            // The reading comes first, so that all that happened before it is in when it closes a slice.
            let reading = session.reading();
            if let Some(samples) = &mut samples {
                samples.take()?.into_iter().for_each(|batch| recorder.samples(batch));
            }
            for batch in batches.iter().flat_map(mpsc::Receiver::try_iter).take(WAITING_BATCHES) {
                batch.map(|(events, dropped)| recorder.events(&events, dropped))?;
            }
            if let Some(measurement) = &reading.measurement {
                recorder.resident(resident_bytes(measurement, is_own));
                recorder.measure(measurement, reading.accesses).with_context(|| self.cannot_write())?;
            }
            if recorder.has_written() {
                destination.publish()?;
            }
        }

        let ended = session.finish()?;
        if let Some(samples) = samples {
            samples.rest()?.into_iter().for_each(|batch| recorder.samples(batch));
        }
        for batch in batches.into_iter().flatten() {
            batch.map(|(events, dropped)| recorder.events(&events, dropped))?;
        }
        let measurement = ended.stat.measurement.clone().context("the run ended before anything was measured")?;
        recorder
            .finish(Ending { measurement, result: ended.stat.result(), shortfall: ended.shortfall.clone() })
            .with_context(|| self.cannot_write())?;
        Ok(ended)
    }

    fn cannot_write(&self) -> String {
        format!("cannot write {}", self.output.display())
    }
}

/// What a program holds now, or else this process, in which a replay runs.
fn resident_bytes(measurement: &Measurement, is_own: bool) -> Option<u64> {
    let own = || Some(faultline_process::tasks::status("self").ok()?.vmrss? << 10);
    if is_own { own() } else { measurement.resident.as_ref().map(|resident| resident.bytes) }
}

/// Drains `events` on a thread of its own, since the kernel's buffer fills faster than debug info is read.
fn forward(mut events: EventStream) -> Result<mpsc::Receiver<Batch>> {
    let (sender, receiver) = mpsc::sync_channel(WAITING_BATCHES);
    let drain = move || {
        loop {
            let next = events.next(Duration::from_millis(50));
            let is_last = !matches!(next, Ok(Some(_)));
            let batch = next.map(|batch| (batch.unwrap_or_default(), events.counts().dropped));
            if sender.send(batch).is_err() || is_last {
                break;
            }
        }
    };
    faultline_host::thread::spawn("events", drain)?;
    Ok(receiver)
}
