//! `doctor`: what can be measured on this machine, and how to get the rest.

mod host;

use std::process::{ExitCode, Stdio};

use anyhow::{Context, Result};
use faultline_account::Probes;
use faultline_account::text::printable;
use faultline_profile::checks::{self, Check, Status};
use serde::Serialize;

use crate::output;

const EXAMPLES: &str = "\
Examples:
  faultline doctor                         what works for this user
  sudo faultline doctor                    what privilege would add
  faultline doctor --json | jq .probes     whether stat will use \"ebpf\" or the \"fallback\"";

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Try each probe, and say what works here and how to get the rest
    #[command(after_help = EXAMPLES)]
    Doctor {
        /// Print one JSON object
        #[arg(long)]
        json: bool,
    },
}

#[derive(Serialize)]
struct Diagnosis {
    /// What `stat` will use.
    probes: Probes,
    kernel: String,
    checks: Vec<Check>,
}

impl Command {
    /// A diagnosis is a result, so the status is 0 whatever is missing.
    pub(crate) fn run(self) -> Result<ExitCode> {
        let Self::Doctor { json } = self;
        let mut ourselves = std::process::Command::new(std::env::current_exe().context("cannot find this program")?);
        ourselves.arg("--version").stdout(Stdio::null());
        let tried = checks::run(ourselves, faultline_job::checks::planted);
        let probes = if tried[0].status == Status::Ok { Probes::Ebpf } else { Probes::Fallback };
        let diagnosis = Diagnosis {
            probes,
            kernel: rustix::system::uname().release().to_string_lossy().into_owned(),
            checks: [
                vec![host::privileges(probes)],
                tried,
                vec![host::clock(), host::huge_pages(), super::capture::check()],
            ]
            .concat(),
        };
        if json { output::print_json(&diagnosis) } else { output::print(diagnosis.text(output::colour())) }?;
        Ok(ExitCode::SUCCESS)
    }
}

impl Diagnosis {
    fn text(&self, colour: bool) -> String {
        let mut text = format!("faultline {} on Linux {}\n\n", env!("CARGO_PKG_VERSION"), printable(&self.kernel));
        let mut remedies = Vec::new();
        for check in &self.checks {
            let (word, style) = match check.status {
                Status::Ok => ("ok", 32),
                Status::Limited => ("limited", 33),
                Status::Missing => ("missing", 31),
            };
            let word = if colour { format!("\x1b[{style}m{word:<7}\x1b[0m") } else { format!("{word:<7}") };
            // A failed load brings the verifier's log, whose end says what it objected to. `--json` has all of it.
            let lines: Vec<String> = check.found.lines().map(printable).collect();
            let shown = if lines.len() > 6 { [&lines[..1], &lines[lines.len() - 5..]].concat() } else { lines };
            text += &format!("  {word}  {:<13} {}\n", check.name, shown.join(&format!("\n{:25}", "")));
            // One lack of privilege is behind several checks.
            if let Some(remedy) = check.remedy.as_ref().filter(|remedy| !remedies.contains(remedy)) {
                text += &format!("{:25}→ {}\n", "", printable(remedy));
                remedies.push(remedy);
            }
        }
        text + match self.probes {
            Probes::Ebpf => "\n  stat will use the eBPF probes.\n",
            Probes::Fallback => {
                "\n  stat will use the fallback: user rows, waits and fault counts, but no fault times.\n"
            }
        }
    }
}
