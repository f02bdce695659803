//! The `faultline` binary: parse the arguments, run one command, report its error.

mod commands;
mod dump;
mod interrupt;
mod machine;
mod options;
mod output;
mod progress;
mod target;
mod trace_options;
mod values;

use std::process::ExitCode;

use clap::Parser;

fn main() -> ExitCode {
    commands::Cli::parse().command.run().unwrap_or_else(|error| output::report_error(&error))
}
