//! `faultline diff`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use faultline_report::recording::Difference;

use super::read;
use crate::{output, values};

/// Compare two recordings, row by row
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// The recording to compare against
    a: PathBuf,
    /// The recording of the change
    b: PathBuf,
    /// Exit with status 1 if B's wall time exceeds A's by more than this, or either is partial
    #[arg(long, value_name = "PERCENT", value_parser = values::percent)]
    fail_above: Option<f64>,
    /// How much a row may differ between identical runs on this machine
    #[arg(long, value_name = "PERCENT", value_parser = values::percent, default_value = "10")]
    noise: f64,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

const EXAMPLES: &str = "\
Examples:
  faultline diff before.rec after.rec                  which rows changed
  faultline diff main.rec branch.rec --fail-above 15   as a gate in CI";

impl Args {
    pub(super) fn run(self) -> Result<ExitCode> {
        let (a, b) = (read(&self.a, false)?, read(&self.b, false)?);
        let [a_name, b_name] = [&self.a, &self.b].map(|path| path.display().to_string());
        let difference = Difference::between((&a_name, &a), (&b_name, &b), self.noise);
        let printed =
            if self.json { output::print_json(&difference) } else { output::print(difference.text(output::colour())) };
        for warning in difference.warnings() {
            output::remark(format_args!("warning: {warning}"));
        }
        // The gate comes before a failure to print, which a closed pipe would turn into a success.
        if let Some(limit) = self.fail_above {
            ensure!(a.is_whole() && b.is_whole(), "--fail-above needs two recordings of whole runs");
            let slowdown = difference.slowdown_percent().with_context(|| format!("{a_name} has no wall time"))?;
            if slowdown > limit {
                let row = difference.largest_growth().map(|row| format!("; {row} grew most")).unwrap_or_default();
                bail!("{b_name} is {slowdown:.1}% slower than {a_name}, above the limit of {limit}%{row}");
            }
        }
        printed.map(|()| ExitCode::SUCCESS)
    }
}
