//! The `faultline` binary: parse the arguments, run one command, report its error.

mod commands;
mod dump;
mod interrupt;
mod limits;
mod machine;
mod options;
mod output;
mod progress;
mod target;
mod top;
mod trace_options;
mod values;

use std::process::ExitCode;

use clap::Parser;

#[global_allocator]
static HEAP: limits::Heap = limits::Heap;

fn main() -> ExitCode {
    limits::survive_file_size();
    let ran = commands::Cli::try_parse().map_or_else(|message| output::print_clap(&message), |cli| cli.command.run());
    ran.unwrap_or_else(|error| output::report_error(&error))
}
