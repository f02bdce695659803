//! The result of a run, as `replay` and `stat` print it.

use serde::{Deserialize, Serialize};

use crate::account::StatText;
use crate::outcome::OutcomeText;
use faultline_account::Measurement;
use faultline_job::outcome::Outcome;

/// What is known of a command or process, apart from its measurement.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Program {
    /// Whether it was interrupted or ended by a signal, or was still running when measuring stopped.
    pub partial: bool,
    /// Its words: a user's text.
    pub command: Vec<String>,
    /// Its process id.
    pub pid: u32,
    /// The status that it exited with. Only a parent learns that, so it is unknown with `-p`.
    pub exit_status: Option<i32>,
    /// The signal that ended it.
    pub signal: Option<i32>,
    /// From exec, or from attaching, to the end of measuring.
    pub wall_ns: u64,
    /// The most that was resident in it and its descendants.
    pub peak_resident_bytes: Option<u64>,
    /// What was in huge pages at the fullest look.
    pub huge_bytes: Option<u64>,
    /// Its mappings at that look.
    pub mappings: Vec<faultline_account::Mapping>,
}

/// What is known of a daemon's job that was left before its end.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RunningJob {
    partial: bool,
    job: u64,
    accesses: u64,
}

impl RunningJob {
    /// Job `id`, which has replayed `accesses` since its start.
    pub fn new(id: u64, accesses: u64) -> Self {
        Self { partial: true, job: id, accesses }
    }
}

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

impl Stat {
    /// The accesses, if it was a replay.
    pub fn accesses(&self) -> Option<u64> {
        self.outcome.as_ref().map(|outcome| outcome.accesses).or(self.job.as_ref().map(|job| job.accesses))
    }

    /// The text for a terminal. `subject` is the traces' names or the command's words.
    pub fn text(&self, subject: &[String], colour: bool, offers_huge_pages: bool) -> String {
        let outcome = self.outcome.as_ref();
        match &self.measurement {
            Some(measurement) => StatText {
                measurement,
                outcome,
                program: self.program.as_ref(),
                subject,
                colour,
                is_recorded: false,
                offers_huge_pages,
            }
            .to_string(),
            None => outcome.map(|outcome| OutcomeText(outcome).to_string()).unwrap_or_default(),
        }
    }
}
