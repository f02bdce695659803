//! How a run ended, and saying so.

use std::process::ExitCode;

use anyhow::Result;
use faultline_report::account::Measurement;
use faultline_report::live::Stat;
use faultline_report::outcome::Outcome;

use super::held_output::HeldOutput;
use crate::output;

pub(crate) struct Ending {
    pub(crate) stat: Stat,
    /// What faultline should exit with.
    pub(crate) status: ExitCode,
    /// Why `stat` is not that of a whole and successful run.
    pub(crate) shortfall: Option<String>,
    pub(super) held_output: Option<HeldOutput>,
}

impl Ending {
    /// That of a replay, wherever it ran.
    pub(crate) fn of_replay(outcome: Outcome, measurement: Option<Measurement>) -> Self {
        let shortfall =
            outcome.partial.then(|| "stopped before the end of the trace; the results are partial".to_owned());
        let status = if outcome.partial { ExitCode::FAILURE } else { ExitCode::SUCCESS };
        Self {
            stat: Stat { outcome: Some(outcome), measurement, ..Stat::default() },
            status,
            shortfall,
            held_output: None,
        }
    }

    /// Prints the result as `stat` does, or as `replay` does if nothing was measured. Then it concludes.
    pub(crate) fn print(&self, subject: &[String], json: bool) -> Result<ExitCode> {
        self.held_output.iter().try_for_each(HeldOutput::release)?;
        let text = if json { output::json_line(&self.stat)? } else { self.stat.text(subject, output::colour()) };
        output::print(text)?;
        Ok(self.conclude())
    }

    /// Makes the remarks that are due, and gives the exit status.
    pub(crate) fn conclude(&self) -> ExitCode {
        self.stat.outcome.iter().flat_map(|outcome| &outcome.remarks).chain(&self.shortfall).for_each(output::remark);
        self.status
    }
}
