//! The commands that work on traces without replaying them.

mod convert;
mod generate;
mod inspect;

use std::io::IsTerminal;
use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use anyhow::{Result, anyhow};
use faultline_job::flags;
use faultline_mapping::Mapper;
use faultline_trace::{ReadOptions, Reader, TraceError};

use crate::output::{self, Usage};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Write a seeded workload as a trace
    #[command(after_help = generate::EXAMPLES)]
    Gen(generate::Args),
    /// Write a trace of any format, or a range of it, as a raw or packed trace
    #[command(after_help = convert::EXAMPLES)]
    Convert(convert::Args),
    /// Say which code and data of a trace miss the caches and the TLB, and what other pages would change
    #[command(after_help = inspect::EXAMPLES)]
    Inspect(inspect::Args),
}

impl Command {
    pub(crate) fn run(self) -> Result<ExitCode> {
        match self {
            Self::Gen(args) => args.run().map(|()| ExitCode::SUCCESS),
            Self::Convert(args) => args.run(),
            Self::Inspect(args) => args.run(),
        }
    }
}

/// A trace being read, with the name that its errors and remarks carry.
struct Opened {
    name: String,
    reader: Reader,
}

impl Opened {
    fn new(path: &Path, options: &ReadOptions, stop: Arc<AtomicBool>) -> Result<Self> {
        flags::check(options).map_err(Usage)?;
        let name = if path == Path::new("-") { "standard input".to_owned() } else { path.display().to_string() };
        let reader = faultline_trace::open_path(path)
            // SAFETY: the manual asks users to leave a trace alone while it is mapped, or else to have it read.
            .and_then(|files| unsafe { Reader::open_in_place(files, options, &Mapper::default(), stop) })
            .map_err(|error| failure(&name, &error))?;
        Ok(Self { name, reader })
    }

    fn print_remarks(&self) {
        flags::remarks(&self.reader).iter().for_each(|remark| output::remark(format_args!("{}: {remark}", self.name)));
    }
}

/// An error in the trace `name`, with the flag that may cure it.
fn failure(name: &str, error: &TraceError) -> anyhow::Error {
    anyhow!("{name}: {}", flags::error(error))
}

/// Keeps binary output off the terminal.
fn refuse_terminal(output: &Path) -> Result<()> {
    if output == Path::new("-") && std::io::stdout().is_terminal() {
        return Err(Usage("the output is binary; name a file after -o, or pipe it into a command".into()).into());
    }
    Ok(())
}
