//! The daemon, and the commands that ask it about jobs and named memories.

mod jobs;
mod memory;
mod serve;
mod status;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use faultline_server::Client;

use crate::output::Usage;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Host replays for clients on a Unix socket
    #[command(after_help = serve::EXAMPLES)]
    Daemon(serve::Args),
    /// List the daemon's jobs
    #[command(after_help = jobs::LIST_EXAMPLES)]
    Jobs(jobs::ListArgs),
    /// Wait for a job in the daemon, and print what its own command would have
    #[command(after_help = jobs::WAIT_EXAMPLES)]
    Wait(jobs::JobArgs),
    /// Stop a job in the daemon
    #[command(after_help = jobs::CANCEL_EXAMPLES)]
    Cancel(jobs::JobArgs),
    /// Show the daemon's queue, memory budget, caches and mapping calls
    #[command(after_help = status::EXAMPLES)]
    Status(status::Args),
    /// Work on the memories that the daemon keeps for --memory NAME
    #[command(after_help = memory::EXAMPLES)]
    Memory(memory::Args),
}

impl Command {
    pub(crate) fn run(self) -> Result<ExitCode> {
        match self {
            Self::Wait(args) => return jobs::wait(&args),
            Self::Daemon(args) => args.run(),
            Self::Jobs(args) => jobs::list(&args),
            Self::Cancel(args) => jobs::cancel(&args),
            Self::Status(args) => args.run(),
            Self::Memory(args) => args.run(),
        }?;
        Ok(ExitCode::SUCCESS)
    }
}

#[derive(clap::Args)]
struct SocketArgs {
    /// The daemon's socket
    #[arg(long, env = "FAULTLINE_SOCKET", value_name = "PATH", global = true)]
    socket: Option<PathBuf>,
}

impl SocketArgs {
    fn path(&self) -> Result<PathBuf> {
        let missing = || Usage("name the daemon's socket with --socket PATH, or set FAULTLINE_SOCKET".to_owned());
        Ok(self.socket.clone().ok_or_else(missing)?)
    }

    fn client(&self) -> Result<Client> {
        self.path().map(|socket| Client::new(&socket))
    }
}
