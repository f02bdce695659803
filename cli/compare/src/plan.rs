//! What to run.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use faultline_job::Spec;
use faultline_process::advice::Launch;
use faultline_results::{Gate, Objective, Setup};
use serde::{Deserialize, Serialize};

/// Everything about a comparison but its trace. A sweep resumes only under an equal plan.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    /// What to compare. The first arm is the baseline.
    pub arms: Vec<Recipe>,
    /// How their runs are judged.
    #[serde(flatten)]
    pub objective: Objective,
    /// The most rounds.
    pub runs: usize,
    /// The time for the warm-up and the rounds.
    pub time_ns: Option<u64>,
    /// The rounds that run even if that time is spent.
    pub fewest_rounds: usize,
    /// The half-width at which an interval is tight, in parts per million.
    pub precision_ppm: u32,
    /// The most probed runs of each arm.
    pub probed_runs: usize,
    /// Further options for `stat`.
    pub stat_options: Vec<String>,
    /// The seed of the arms' order, if it is not to be random.
    pub seed: Option<u64>,
    /// The limit that the arms are held to, if any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gate: Option<Gate>,
}

impl Plan {
    pub(crate) fn varies_thp(&self) -> bool {
        self.arms.iter().any(|arm| arm.setup.settings.contains_key("thp"))
    }
}

/// How to run one arm.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Recipe {
    /// What the results say of it.
    #[serde(flatten)]
    pub setup: Setup,
    /// The replay, if it is one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replay: Option<Replay>,
    /// Otherwise, the command.
    #[serde(skip)]
    pub words: Vec<OsString>,
    /// How that is started.
    #[serde(skip)]
    pub launch: Launch,
    /// Whether it, or its load, may exit with any status.
    #[serde(skip)]
    pub ignores_failure: bool,
    /// How long a server may take to be ready.
    #[serde(skip)]
    pub ready_timeout: Duration,
}

/// The rest follows from what the user asked for, which the setup has.
impl PartialEq for Recipe {
    fn eq(&self, other: &Self) -> bool {
        self.setup == other.setup
    }
}

/// Everything about a replay but its trace.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Replay {
    /// Its options.
    pub spec: Spec,
    /// The folder that it spills to.
    pub spill: Option<PathBuf>,
    /// The snapshot that it writes.
    pub save: Option<PathBuf>,
    /// The snapshot that it starts from.
    pub restore: Option<PathBuf>,
}
