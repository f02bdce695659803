//! How a run ended, and saying so.

use std::process::ExitCode;

use anyhow::Result;
use faultline_account::Measurement;
use faultline_findings::{Diagnosis, diagnose};
use faultline_job::outcome::Outcome;
use faultline_report::account::StatText;
use faultline_report::live::Stat;

use super::Progress;
use super::held_output::HeldOutput;
use crate::options::PendingSave;
use crate::{interrupt, output};

/// How to print a result.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Form {
    Json,
    Summary,
    Verbose,
}

impl Form {
    pub(crate) fn of(json: bool, verbose: bool) -> Self {
        match (json, verbose) {
            (true, _) => Self::Json,
            (false, true) => Self::Verbose,
            (false, false) => Self::Summary,
        }
    }
}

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
    pub(crate) fn print(&self, subject: &[String], form: Form) -> Result<ExitCode> {
        #[derive(serde::Serialize)]
        struct Diagnosed<'a> {
            #[serde(flatten)]
            diagnosis: Option<Diagnosis>,
            #[serde(flatten)]
            stat: &'a Stat,
        }
        self.held_output.iter().try_for_each(HeldOutput::release)?;
        let evidence = self.stat.evidence(subject, crate::machine::describe().offers_huge_pages());
        let text = match (form, evidence) {
            (Form::Json, _) => {
                output::json_line(&Diagnosed { diagnosis: evidence.as_ref().map(diagnose), stat: &self.stat })?
            }
            (_, None) => self.stat.result_text(),
            (_, Some(evidence)) => StatText {
                evidence,
                colour: output::colour(),
                width: output::width(),
                is_verbose: form == Form::Verbose,
            }
            .to_string(),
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
