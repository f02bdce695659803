//! The command line. Each family of subcommands has a folder with its arguments and its work.

mod capture;
mod compare;
mod daemon;
mod doctor;
mod footprint;
mod manual;
mod recording;
mod run;
mod snapshot;
mod traces;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// Says where a program's time goes, tries cures for its memory costs, and replays memory traces at full speed.
#[derive(Parser)]
#[command(name = "faultline", version, max_term_width = 110, after_help = EXAMPLES)]
pub(crate) struct Cli {
    #[command(subcommand)]
    pub(crate) command: Command,
}

const EXAMPLES: &str = "\
Examples:
  faultline stat -- ./prover                see where a program's time went
  faultline footprint -p 4242               see why a process is so big
  faultline tune -- ./prover                find the allocator or huge-page setting that speeds it up
  faultline capture -o p.flt -- ./prover    record its loads and stores
  faultline stat p.flt                      replay them, and see where that time went
  faultline doctor                          see what can be measured on this machine";

#[derive(Subcommand)]
pub(crate) enum Command {
    #[command(flatten)]
    Run(run::Command),
    #[command(flatten)]
    Footprint(footprint::Command),
    #[command(flatten)]
    Recording(recording::Command),
    #[command(flatten)]
    Compare(compare::Command),
    #[command(flatten)]
    Capture(capture::Command),
    #[command(flatten)]
    Traces(traces::Command),
    #[command(flatten)]
    Snapshot(snapshot::Command),
    #[command(flatten)]
    Daemon(daemon::Command),
    #[command(flatten)]
    Doctor(doctor::Command),
    #[command(flatten)]
    Manual(manual::Command),
}

impl Command {
    pub(crate) fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Run(command) => command.run(),
            Self::Footprint(command) => command.run(),
            Self::Recording(command) => command.run(),
            Self::Compare(command) => command.run(),
            Self::Capture(command) => command.run(),
            Self::Traces(command) => command.run(),
            Self::Snapshot(command) => command.run(),
            Self::Daemon(command) => command.run(),
            Self::Doctor(command) => command.run(),
            Self::Manual(command) => command.run(),
        }
    }
}
