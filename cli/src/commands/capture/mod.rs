//! `faultline capture`: records a program's fetches, loads and stores as a packed trace.

mod check;

use std::ffi::OsString;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use faultline_account::text::{bytes, count, quantity, shell_word};
use faultline_capture::{Capture, Counts, Ended, Method, Range, Recorded, Tool, ToolError};
use faultline_process::shell_status;

pub(super) use self::check::check;
use crate::destination::Destination;
use crate::output::{self, Usage};
use crate::progress::Meter;
use crate::{interrupt, values};

const POLL: Duration = Duration::from_millis(50);
/// A program that is still there this long after its trace has ended gets a remark.
const LINGERING: Duration = Duration::from_secs(1);

const EXAMPLES: &str = "\
Examples:
  faultline capture -o db.flt -- sqlite3 test.db 'select count(*) from t'
  faultline inspect db.flt
  faultline capture --skip 1G --take 200M -o middle.flt -- python3 train.py";

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Record every fetch, load and store of a program, as a packed trace
    #[command(after_help = EXAMPLES)]
    Capture(Args),
}

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The file to write. Only you can read it, since it holds the program's data
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,

    /// Leave out the first N accesses
    #[arg(long, value_name = "N", default_value_t = 0, value_parser = values::count)]
    skip: u64,

    /// Write at most N accesses; the program then runs on to its end
    #[arg(long, value_name = "N", value_parser = values::count)]
    take: Option<u64>,

    /// Show no progress, which shares the terminal with the program's output
    #[arg(short, long)]
    quiet: bool,

    /// The program and its arguments
    #[arg(value_name = "COMMAND", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

impl Command {
    pub(crate) fn run(self) -> Result<ExitCode> {
        let Self::Capture(args) = self;
        args.run()
    }
}

impl Args {
    fn run(self) -> Result<ExitCode> {
        if self.output == Path::new("-") {
            return Err(
                Usage("standard output is the program's own; name a file or a named pipe after -o".into()).into()
            );
        }
        let (mut destination, file) = Destination::create(&self.output)?;
        let method = choose_method()?;
        interrupt::install()?;
        let range = Range { skip: self.skip, take: self.take };
        let mut capture =
            Capture::start(&method, &self.command, file.try_clone()?, range).context("cannot run valgrind")?;
        let recorded = self.record(&mut capture, &mut destination)?;
        let kept = self.keep(&recorded, destination, &file);
        if recorded.counts.accesses_seen > 0 && !capture.ends_within(LINGERING)? {
            match &kept {
                Ok(()) => output::remark("the trace is complete, and the program runs on; Ctrl-C is safe now"),
                Err(error) => output::remark(format_args!("{error:#}; the program runs on")),
            }
        }
        let Ended { status, messages } = capture.wait().context("cannot wait for the program")?;
        if !messages.trim().is_empty() {
            output::remark(format_args!("Valgrind says:\n{}", messages.trim()));
        }
        match kept {
            Ok(()) => self.remarks(&recorded).iter().for_each(output::remark),
            Err(error) if status.success() => return Err(error),
            // The signal is Valgrind's own, and must not pass for the program's.
            Err(error) if recorded.counts.accesses_seen == 0 && status.code().is_none() => {
                return Err(error.context(format!("Valgrind ended with {status}")));
            }
            Err(error) => output::remark(format_args!("{error:#}")),
        }
        Ok(shell_status(status).into())
    }

    /// Shows progress until the trace has ended.
    fn record(&self, capture: &mut Capture, destination: &mut Destination) -> Result<Recorded> {
        let (mut meter, mut shown) = (Meter::new("capturing"), 0);
        loop {
            if interrupt::requested() {
                capture.stop_recording();
            }
            if let Some(recorded) = capture.trace_within(POLL)? {
                return Ok(recorded);
            }
            let Counts { accesses_seen: seen, accesses, bytes: written } = capture.progress();
            if accesses > 0 {
                destination.publish()?;
            }
            // A program that waits for input keeps its prompt.
            if !self.quiet && seen > std::mem::replace(&mut shown, seen) {
                meter.say(&match seen.checked_sub(self.skip) {
                    Some(kept) => format!("{} accesses in {}", quantity(kept as f64), bytes(written)),
                    None => format!("after {} more accesses", quantity((self.skip - seen) as f64)),
                });
            }
        }
    }

    /// Gives the file its name, unless it holds nothing because of a failure.
    fn keep(&self, recorded: &Recorded, mut destination: Destination, file: &File) -> Result<()> {
        let name = self.output.display();
        let Some(failure) = &recorded.failure else {
            let program = shell_word(&self.command[0]);
            ensure!(
                recorded.counts.accesses_seen > 0,
                "{program} did not start under Valgrind, so {name} was not written"
            );
            return destination.finish(file).with_context(|| format!("cannot write {name}"));
        };
        ensure!(recorded.counts.accesses > 0, "cannot write {name}: {failure}");
        // A reader would stop at the chunk that was cut off anyway.
        let _ = file.set_len(recorded.counts.bytes);
        destination.publish()?;
        let earlier = destination.replaced().map(|old| format!(", and the file that it replaced is {}", old.display()));
        let (accesses, earlier) = (count(recorded.counts.accesses), earlier.unwrap_or_default());
        bail!("cannot write {name} to its end: {failure}. It holds the first {accesses} accesses{earlier}")
    }

    fn remarks(&self, recorded: &Recorded) -> Vec<String> {
        let mut remarks = Vec::new();
        if recorded.forks > 0 {
            let children = if recorded.forks == 1 { "process, which is" } else { "processes, which are" };
            remarks.push(format!("the program started {} child {children} not in the trace", count(recorded.forks)));
        }
        if recorded.ended_at_exec {
            remarks.push(
                "the program became another one by exec, and the trace ends there; capture that one directly".into(),
            );
        }
        let is_short =
            self.take.map_or(self.skip > 0 && recorded.counts.accesses == 0, |take| recorded.counts.accesses < take);
        if interrupt::requested() && (is_short || self.take.is_none()) {
            remarks.push("interrupted; the trace is whole up to that point".into());
        } else if is_short {
            remarks.push(format!("the program made only {} accesses", count(recorded.counts.accesses_seen)));
        }
        let (accesses, size) = (count(recorded.counts.accesses), bytes(recorded.counts.bytes));
        let name = shell_word(&self.output);
        remarks.push(format!("captured {accesses} accesses in {size}; next: faultline inspect {name}"));
        remarks
    }
}

fn choose_method() -> Result<Method> {
    match Tool::find_or_build() {
        Ok(tool) => Ok(Method::Tool(tool)),
        Err(error @ ToolError::NoValgrind) => {
            bail!("capture runs the program under Valgrind, but {error}\n{}", error.remedy())
        }
        Err(error) => {
            output::remark(format_args!(
                "cannot build faultline's Valgrind tool: {error}\n{}\nMeanwhile this uses Lackey, which is about a \
                 hundred times slower and sees no values",
                error.remedy()
            ));
            Ok(Method::Lackey)
        }
    }
}
