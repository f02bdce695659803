//! `faultline trace`: a line per fault, mapping call or stall.

use std::fmt::Write;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use faultline_account::{Event, EventCounts, EventFilter, EventKind};
use faultline_report::live::{EVENT_HEADER, EventLine, EventSummary};
use serde::Serialize;

use crate::target::{CommandOutput, EventStream, Events, Plan, TargetArgs};
use crate::{output, values};

const EXAMPLES: &str = "\
Examples:
  faultline trace scatter.bin                           replay it and list every event
  faultline trace --min-duration 100us scatter.bin      only the slow ones
  faultline trace --kind mmap,munmap -- ./emulator      the mapping calls of any program
  faultline trace --socket faultline.sock --json        follow the daemon's running job, as JSON lines";

const POLL: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// Only these kinds of event [default: all]
    #[arg(short = 'e', long, value_name = "KIND,…", value_delimiter = ',',
        value_parser = PossibleValuesParser::new(EventKind::ALL.map(EventKind::key)).try_map(|key| key.parse::<EventKind>()))]
    kind: Vec<EventKind>,

    /// Only events that take at least this long, such as 50us or 2ms
    #[arg(long, value_name = "TIME", value_parser = duration_with_unit)]
    min_duration: Option<Duration>,

    /// Print a JSON object per line
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    target: TargetArgs,
}

/// Elsewhere a bare number is seconds, and to `perf trace` it is milliseconds. Either would surprise somebody.
fn duration_with_unit(text: &str) -> Result<Duration, String> {
    match text.parse::<f64>() {
        Ok(number) if number > 0.0 => Err(format!("give a unit, as in {text}us or {text}ms")),
        _ => values::duration(text),
    }
}

/// The last JSON line.
#[derive(Serialize)]
#[serde(tag = "kind", rename = "summary")]
struct Summary {
    #[serde(flatten)]
    counts: EventCounts,
}

pub(super) fn run(args: Args) -> Result<ExitCode> {
    let min_duration_ns = args.min_duration.unwrap_or_default().as_nanos().try_into().unwrap_or(u64::MAX);
    let events = Events::Required(EventFilter { kinds: args.kind, min_duration_ns, allows_estimates: false });
    let mut session =
        args.target.start(&Plan { events, command_output: CommandOutput::beside(args.json), ..Plan::default() })?;
    let stream = session.take_events().expect("a plan that requires events has them");
    // Printing can block for as long as the reader likes. The session must be looked after meanwhile.
    let printer = faultline_host::thread::spawn("print", move || print_events(stream, args.json))?;
    while session.runs_after(POLL)? && !printer.is_finished() {}
    let ending = session.finish();
    let counts = printer.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
    if args.json {
        output::print_json(&Summary { counts })?;
    }
    output::remark(EventSummary(counts));
    Ok(ending?.conclude())
}

fn print_events(mut stream: EventStream, json: bool) -> Result<EventCounts> {
    if !json {
        output::print(format!("{EVENT_HEADER}\n"))?;
    }
    while let Some(events) = stream.next(POLL)? {
        output::print(lines(&events, json)?)?;
    }
    Ok(stream.counts())
}

fn lines(events: &[Event], json: bool) -> Result<String> {
    let mut lines = String::new();
    for event in events {
        if json {
            lines += &output::json_line(event)?;
        } else {
            writeln!(lines, "{}", EventLine(event))?;
        }
    }
    Ok(lines)
}
