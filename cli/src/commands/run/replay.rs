//! `faultline replay`: a replay with nothing attached.

use std::process::ExitCode;

use anyhow::Result;

use crate::target::{DAEMON_HEADING, JobArgs, Plan};

const EXAMPLES: &str = "\
Examples:
  faultline replay exec.bin                                     replay a trace
  zstd -dc exec.bin.zst | faultline replay --digest --json -    from a pipe, for a script
  faultline replay a.bin b.bin --max-drift 10ms                 two virtual CPUs, kept in step
  faultline replay --socket faultline.sock --detach big.bin     leave it to the daemon";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// Print one JSON object
    #[arg(long)]
    json: bool,

    /// Leave the job to the daemon and print its id
    #[arg(long, help_heading = DAEMON_HEADING)]
    detach: bool,

    #[command(flatten)]
    job: JobArgs,
}

pub(super) fn run(args: &Args) -> Result<ExitCode> {
    if args.detach {
        return super::print_job_id(&args.job.detach()?, args.json);
    }
    let session = args.job.start(&Plan { progress: true, ..Plan::default() })?;
    let words = session.subject().heading();
    session.complete()?.print(&words, crate::target::Form::of(args.json, false))
}
