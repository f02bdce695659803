//! The commands that work on traces without replaying them.

mod generate;
mod meter;

use std::process::ExitCode;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Write a seeded workload as a trace
    #[command(after_help = generate::EXAMPLES)]
    Gen(generate::Args),
}

impl Command {
    pub(crate) fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Gen(args) => args.run()?,
        }
        Ok(ExitCode::SUCCESS)
    }
}
