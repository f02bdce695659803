//! The options that make `compare` or `diff` a gate in CI.

use std::process::ExitCode;

use anyhow::{Result, ensure};
use faultline_job::flags::choice;
use faultline_results::{Gate, Measure};

use crate::output::Usage;
use crate::values;

/// The exit status of a gate that can neither pass nor fail.
const UNDECIDED: u8 = 3;

#[derive(clap::Args)]
pub(crate) struct GateArgs {
    /// Exit with status 1 if a later arm or recording exceeds the first by more than this, and with 3 if it seems to or
    /// the runs cannot tell
    #[arg(long, value_name = "PERCENT", value_parser = values::percent, help_heading = "As a gate")]
    fail_above: Option<f64>,

    /// What --fail-above holds to its limit; name several with commas [default: wall, or that of the goal]
    #[arg(long, value_name = "MEASURE", requires = "fail_above", value_delimiter = ',', help_heading = "As a gate",
        value_parser = choice::<Measure>(&[
        ("wall", "wall time"),
        ("cpu", "CPU time, which a busy machine disturbs less"),
        ("faults", "page faults, which hardly vary between runs"),
        ("memory", "peak resident memory"),
        ("metric", "the figure of compare's --metric"),
    ]))]
    fail_on: Vec<Measure>,
}

impl GateArgs {
    /// Refuses a gate on the metric unless the runs have one.
    pub(crate) fn check(&self, has_metric: bool) -> Result<()> {
        ensure!(
            has_metric || !self.fail_on.contains(&Measure::Metric),
            Usage("--fail-on metric needs compare's --metric".to_owned())
        );
        Ok(())
    }

    /// The gate, which is on the `usual` measure unless the user has named others.
    pub(crate) fn gate(&self, usual: Measure) -> Option<Gate> {
        let mut measures = if self.fail_on.is_empty() { vec![usual] } else { self.fail_on.clone() };
        measures.sort();
        measures.dedup();
        Some(Gate { limit_percent: self.fail_above?, measures })
    }
}

pub(crate) fn status(has_failed: bool, is_in_doubt: bool) -> ExitCode {
    ExitCode::from(if has_failed {
        1
    } else if is_in_doubt {
        UNDECIDED
    } else {
        0
    })
}
