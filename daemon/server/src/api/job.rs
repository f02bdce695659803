//! Jobs: asking for one, and what is known of it.

use std::fmt;
use std::path::PathBuf;

use faultline_account::{Event, EventCounts, Measurement, Residency};
use faultline_job::outcome::Outcome;
use faultline_job::{Progress, Spec};
use faultline_profile::ProbeChoice;
use serde::{Deserialize, Serialize};

use super::{FileRef, is_default};

/// The body of `POST /v1/jobs`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct JobRequest {
    /// One for each virtual CPU.
    #[serde(skip_serializing_if = "is_default")]
    pub traces: Vec<TraceRef>,
    /// The options of the replay.
    #[serde(skip_serializing_if = "is_default")]
    pub spec: Spec,
    /// The snapshot to start from.
    #[serde(skip_serializing_if = "is_default")]
    pub restore: Option<FileRef>,
    /// Where to save a snapshot at the end.
    #[serde(skip_serializing_if = "is_default")]
    pub save: Option<FileRef>,
    /// None, or for each trace a folder or an empty file to spill to.
    #[serde(skip_serializing_if = "is_default")]
    pub spill: Vec<FileRef>,
    /// The named memory to run in.
    #[serde(skip_serializing_if = "is_default")]
    pub memory: Option<String>,
    /// Measure the whole run, as `stat` does.
    #[serde(skip_serializing_if = "is_default")]
    pub measure: Option<Measure>,
    /// Stay in the queue until told to start, so that streams can be opened first.
    #[serde(skip_serializing_if = "is_default")]
    pub hold: bool,
}

/// A trace, by either `path` or `descriptors`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct TraceRef {
    /// What messages call it.
    #[serde(skip_serializing_if = "is_default")]
    pub name: Option<String>,
    /// The absolute path of a file or of a folder of thread files. Only the daemon's own user may give one.
    #[serde(skip_serializing_if = "is_default")]
    pub path: Option<PathBuf>,
    /// Positions, from 0, among the descriptors that came with the request: one, or one for each thread file.
    #[serde(skip_serializing_if = "is_default")]
    pub descriptors: Vec<usize>,
}

impl TraceRef {
    pub(crate) fn shown(&self) -> String {
        super::shown(self.name.as_ref(), self.path.as_ref(), self.descriptors.first().copied())
    }
}

/// How to measure a job. Whoever attaches first decides, and a job's own request counts as first.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Measure {
    /// What is to measure the kernel's side.
    #[serde(skip_serializing_if = "is_default")]
    pub probes: ProbeChoice,
    /// The text of a rules file.
    #[serde(skip_serializing_if = "is_default")]
    pub rules: Option<String>,
    /// How often each running thread is sampled.
    #[serde(skip_serializing_if = "is_default")]
    pub frequency_hz: Option<u32>,
}

/// The body of `POST /v1/jobs/ID/watch`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct WatchRequest {
    /// How to measure.
    #[serde(skip_serializing_if = "is_default")]
    pub measure: Measure,
    /// The time from one line to the next.
    pub interval_ns: u64,
}

impl Default for WatchRequest {
    fn default() -> Self {
        Self { measure: Measure::default(), interval_ns: 1_000_000_000 }
    }
}

/// Where a job is in its life.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum JobState {
    /// It waits for a thread, for its memory, or to be told to start.
    #[default]
    Queued,
    /// It is being replayed.
    Running,
    /// It reached the end of its traces.
    Done,
    /// An error ended it.
    Failed,
    /// A client ended it, by asking or by going away.
    Cancelled,
    /// The daemon stopped or crashed before the job's end.
    Interrupted,
}

impl JobState {
    /// Whether nothing more will happen to the job.
    pub fn has_ended(self) -> bool {
        !matches!(self, Self::Queued | Self::Running)
    }
}

impl fmt::Display for JobState {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(match self {
            Self::Queued => "queued",
            Self::Running => "running",
            Self::Done => "done",
            Self::Failed => "failed",
            Self::Cancelled => "cancelled",
            Self::Interrupted => "interrupted",
        })
    }
}

/// What is known of a job. The state directory keeps the same.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct JobInfo {
    /// Ids rise from 1, and with a state directory are never used again.
    pub id: u64,
    /// Where it is in its life.
    pub state: JobState,
    /// The user who submitted it.
    pub uid: u32,
    /// The names of its traces.
    pub traces: Vec<String>,
    /// The named memory that it runs in.
    pub memory: Option<String>,
    /// Its options, as the release that ran it names them.
    pub spec: serde_json::Value,
    /// Whether it asked to be measured, as `stat` does.
    pub measured: bool,
    /// When it was accepted, since 1970.
    pub submitted_unix_ns: u64,
    /// When it began to run.
    pub started_unix_ns: Option<u64>,
    /// When it ended. Unknown after a crash.
    pub ended_unix_ns: Option<u64>,
    /// How far it has got, once it has started.
    pub progress: Option<Progress>,
    /// Its resident guest memory. Only a watch gives it, while the job runs.
    pub footprint: Option<Residency>,
    /// Why it is not done: for a failed or interrupted job, and one cancelled before it started.
    pub error: Option<String>,
    /// Its result, which is partial if it was stopped.
    pub outcome: Option<Outcome>,
    /// In a watch, the measurement so far. Otherwise the final one of a `measured` job; lists leave it out.
    pub measurement: Option<Measurement>,
}

/// The answer to `GET /v1/jobs`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct JobList {
    /// By rising id.
    pub jobs: Vec<JobInfo>,
}

/// One line of `POST /v1/jobs/ID/events`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct EventBatch {
    /// The events, in the order in which they ended.
    pub events: Vec<Event>,
    /// The counts so far, these events included. In the last batch, `produced = delivered + dropped`.
    pub counts: EventCounts,
}
