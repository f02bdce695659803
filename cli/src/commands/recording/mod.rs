//! `record`, `report` and `diff`.

mod diff;
mod provenance;
mod record;
mod report;

use std::fs::File;
use std::io::{self, BufReader, IsTerminal, Read};
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result};
use faultline_recording::{ReadError, Recording};

use crate::output::Usage;

/// The recording that `record` writes and `report` reads when none is named.
const DEFAULT_FILE: &str = "faultline.rec";

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    Record(Box<record::Args>),
    Report(report::Args),
    Diff(diff::Args),
}

impl Command {
    pub(crate) fn run(self) -> Result<ExitCode> {
        match self {
            Self::Record(args) => args.run(),
            Self::Report(args) => args.run(),
            Self::Diff(args) => args.run(),
        }
    }
}

/// Reads the recording at `path`, or on standard input for `-`.
fn read(path: &Path, salvage: bool) -> Result<Recording> {
    let input: Box<dyn Read> = if path != Path::new("-") {
        Box::new(BufReader::new(File::open(path).with_context(|| format!("cannot open {}", path.display()))?))
    } else if io::stdin().is_terminal() {
        return Err(Usage("standard input is a terminal; name a recording".to_owned()).into());
    } else {
        Box::new(io::stdin())
    };
    let recording = if salvage { Recording::salvage(input) } else { Recording::read(input) };
    let recording = recording.map_err(|error| match error {
        ReadError::Damaged { .. } if !salvage => {
            anyhow::anyhow!("{error}\n`faultline report --salvage` reads what comes before")
        }
        error => error.into(),
    });
    recording.with_context(|| format!("cannot read {}", path.display()))
}

/// Refuses to write binary data to a terminal.
fn keep_off_terminal(output: &Path) -> Result<(), Usage> {
    if output == Path::new("-") && io::stdout().is_terminal() {
        return Err(Usage("this output is binary, and standard output is a terminal; name a file with -o".to_owned()));
    }
    Ok(())
}
