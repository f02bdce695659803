//! The result of a run, as a stretch of its recording tells it.

use std::collections::BTreeMap;

use faultline_account::outcome::Outcome;
use serde::Serialize;

use crate::live::{Program, Stat};
use faultline_recording::TimeRange;

/// The keys of a replay's result that only its end gives.
const RESULT_KEYS: [&str; 5] = ["loads", "stores", "load_checksum", "memory_digest", "huge_bytes"];

/// What is known of a range apart from its measurement. It gives the keys of `stat --json`.
#[derive(Debug, Serialize)]
#[serde(untagged)]
pub(super) enum Summary {
    /// The range is all of a run that has its result.
    Whole(Box<Stat>),
    Part {
        accesses: Option<u64>,
        wall_ns: u64,
        partial: bool,
        /// The keys that only the end gives, each null.
        #[serde(flatten)]
        unknown: BTreeMap<String, ()>,
    },
}

impl Summary {
    pub(super) fn of(range: &TimeRange<'_>) -> Self {
        if let Some(result) = range.result() {
            return Self::Whole(Box::new(result.into()));
        }
        let ending = range.recording.ending.as_ref();
        let stored = ending.and_then(|ending| ending.result.clone()).map(Stat::from);
        let stored = serde_json::to_value(stored).unwrap_or_default();
        let keys = stored.as_object().into_iter().flat_map(|keys| keys.keys().map(String::as_str)).chain(RESULT_KEYS);
        let unknown =
            keys.filter(|key| !["accesses", "wall_ns", "partial"].contains(key)).map(|key| (key.to_owned(), ()));
        Self::Part {
            accesses: range.accesses(),
            wall_ns: range.measurement.span_ns,
            partial: !range.is_all() || ending.is_none(),
            unknown: unknown.collect(),
        }
    }

    pub(super) fn outcome(&self) -> Option<&Outcome> {
        if let Self::Whole(stat) = self { stat.outcome.as_ref() } else { None }
    }

    pub(super) fn program(&self) -> Option<&Program> {
        if let Self::Whole(stat) = self { stat.program.as_ref() } else { None }
    }

    pub(super) fn accesses(&self) -> Option<u64> {
        match self {
            Self::Whole(stat) => stat.accesses(),
            Self::Part { accesses, .. } => *accesses,
        }
    }

    pub(super) fn wall_ns(&self) -> Option<u64> {
        match self {
            Self::Whole(_) => {
                self.outcome().map(|outcome| outcome.wall_ns).or(self.program().map(|program| program.wall_ns))
            }
            Self::Part { wall_ns, .. } => Some(*wall_ns),
        }
    }

    pub(super) fn peak_resident_bytes(&self) -> Option<u64> {
        let of_program = self.program().and_then(|program| program.peak_resident_bytes);
        self.outcome().and_then(|outcome| outcome.peak_resident_bytes).or(of_program)
    }

    pub(super) fn huge_bytes(&self) -> Option<u64> {
        self.outcome().and_then(|outcome| outcome.huge_bytes).or(self.program().and_then(|program| program.huge_bytes))
    }
}
