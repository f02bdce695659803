//! The result of a run, as `replay` and `stat` print it.

use faultline_findings::Evidence;
use serde::Serialize;

use crate::outcome::OutcomeText;
use faultline_account::Measurement;
use faultline_account::outcome::{Outcome, Program, RunResult, RunningJob};

/// The object that `--json` prints: the keys of whichever parts there are, side by side.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Stat {
    /// If it was a replay, and has ended.
    #[serde(flatten)]
    pub outcome: Option<Outcome>,
    /// If it was a replay that goes on.
    #[serde(flatten)]
    pub job: Option<RunningJob>,
    /// If it was a command or process.
    #[serde(flatten)]
    pub program: Option<Program>,
    /// If it was measured.
    #[serde(flatten)]
    pub measurement: Option<Measurement>,
}

impl From<RunResult> for Stat {
    fn from(result: RunResult) -> Self {
        match result {
            RunResult::Replay(outcome) => Self { outcome: Some(*outcome), ..Self::default() },
            RunResult::RunningJob(job) => Self { job: Some(job), ..Self::default() },
            RunResult::Program(program) => Self { program: Some(*program), ..Self::default() },
        }
    }
}

impl Stat {
    /// All but the measurement.
    pub fn result(&self) -> Option<RunResult> {
        let replay = self.outcome.clone().map(|outcome| RunResult::Replay(Box::new(outcome)));
        replay.or(self.job.clone().map(RunResult::RunningJob)).or(self
            .program
            .clone()
            .map(Box::new)
            .map(RunResult::Program))
    }

    /// The accesses, if it was a replay.
    pub fn accesses(&self) -> Option<u64> {
        self.outcome.as_ref().map(|outcome| outcome.accesses).or(self.job.as_ref().map(|job| job.accesses))
    }

    /// What the rules look at, if it was measured. `subject` is the traces' names or the command's words.
    pub fn evidence<'a>(&'a self, subject: &'a [String], offers_huge_pages: bool) -> Option<Evidence<'a>> {
        let (outcome, program) = (self.outcome.as_ref(), self.program.as_ref());
        Some(Evidence { outcome, program, subject, offers_huge_pages, ..Evidence::of(self.measurement.as_ref()?) })
    }

    /// The text for a replay that was not measured.
    pub fn result_text(&self) -> String {
        self.outcome.as_ref().map(|outcome| OutcomeText(outcome).to_string()).unwrap_or_default()
    }
}
