//! How a run ended, and saying so.

use std::process::ExitCode;

use anyhow::Result;
use faultline_account::Measurement;
use faultline_job::outcome::Outcome;
use faultline_report::live::Stat;

use super::Progress;
use super::held_output::HeldOutput;
use crate::options::PendingSave;
use crate::{interrupt, output};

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
        let cause = if outcome.cut_off { "the trace is cut off" } else { "stopped before the end of the trace" };
        let shortfall = outcome.partial.then(|| format!("{cause}; the results are partial"));
        let status = if outcome.partial { ExitCode::FAILURE } else { ExitCode::SUCCESS };
        Self {
            stat: Stat { outcome: Some(outcome), measurement, ..Stat::default() },
            status,
            shortfall,
            held_output: None,
        }
    }

    /// That of a replay that this process started, whose snapshot gets its name if the replay was whole.
    pub(super) fn of_own_replay(
        mut outcome: Outcome,
        measurement: Option<Measurement>,
        progress: Progress,
        save: PendingSave,
    ) -> Result<Self> {
        // Ctrl-C also ends whatever writes to a pipe, and that looks like the end of the trace.
        if interrupt::requested() && progress.bytes_total.is_none() {
            (outcome.partial, outcome.memory_digest, outcome.saved_pages) = (true, None, None);
            outcome.cpus.iter_mut().for_each(|cpu| cpu.memory_digest = None);
        }
        save.finish(&outcome)?;
        Ok(Self::of_replay(outcome, measurement))
    }

    /// Prints the result as `stat` does, or as `replay` does if nothing was measured. Then it concludes.
    pub(crate) fn print(&self, subject: &[String], json: bool) -> Result<ExitCode> {
        self.held_output.iter().try_for_each(HeldOutput::release)?;
        let text = if json {
            output::json_line(&self.stat)?
        } else {
            self.stat.text(subject, output::colour(), crate::machine::describe().offers_huge_pages())
        };
        output::print(text)?;
        Ok(self.conclude())
    }

    /// Makes the remarks that are due, and gives the exit status.
    pub(crate) fn conclude(&self) -> ExitCode {
        self.stat.outcome.iter().flat_map(|outcome| &outcome.remarks).chain(&self.shortfall).for_each(output::remark);
        self.status
    }
}
