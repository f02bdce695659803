//! How a run ended, apart from its measurement. These are the other keys of `stat --json`.

mod hex;
mod replay;

pub use hex::Hex;
pub use replay::{Cpu, MappingCalls, Outcome, PurposeUsage, Tier, Tiers};
use serde::{Deserialize, Serialize};

/// What was run, and how it ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RunResult {
    /// A replay that has ended.
    Replay(Box<Outcome>),
    /// A replay that goes on in the daemon.
    RunningJob(RunningJob),
    /// A command or process.
    Program(Box<Program>),
}

impl RunResult {
    /// The accesses, if it was a replay.
    pub fn accesses(&self) -> Option<u64> {
        match self {
            Self::Replay(outcome) => Some(outcome.accesses),
            Self::RunningJob(job) => Some(job.accesses),
            Self::Program(_) => None,
        }
    }
}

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
    pub mappings: Vec<crate::Mapping>,
    /// The rest of what that look found.
    pub footprint: Option<crate::Footprint>,
    /// Its anonymous memory over time.
    pub anonymous_over_time: crate::footprint::Series,
}

/// What is known of a daemon's job that was left before its end.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RunningJob {
    partial: bool,
    job: u64,
    /// What it has replayed since its start.
    pub accesses: u64,
}

impl RunningJob {
    /// Job `id`, which has replayed `accesses` since its start.
    pub fn new(id: u64, accesses: u64) -> Self {
        Self { partial: true, job: id, accesses }
    }
}
