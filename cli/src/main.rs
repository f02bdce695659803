//! The `faultline` binary: parse the arguments, run one command, report its error.

mod commands;
mod machine;
mod output;
mod values;

use std::process::ExitCode;

use clap::Parser;

fn main() -> ExitCode {
    commands::Cli::parse().command.run().unwrap_or_else(|error| output::report_error(&error))
}
