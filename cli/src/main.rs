//! The `faultline` binary: parse the arguments, run one command, report its error.

mod commands;
mod destination;
mod dump;
mod gate;
mod inputs;
mod interrupt;
mod limits;
mod machine;
mod options;
mod output;
mod progress;
mod target;
mod top;
mod values;

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches};

#[global_allocator]
static HEAP: limits::Heap = limits::Heap;

fn main() -> ExitCode {
    limits::survive_file_size();
    run().unwrap_or_else(|error| output::report_error(&error))
}

fn run() -> anyhow::Result<ExitCode> {
    let arguments = match commands::Cli::command().try_get_matches() {
        Ok(arguments) => arguments,
        Err(message) => return output::print_clap(&message),
    };
    inputs::note(&arguments)?;
    commands::Cli::from_arg_matches(&arguments)?.command.run()
}
