//! The result of a run, as a recording stores it and as a window of it tells it.

use std::collections::BTreeMap;

use faultline_account::MappingPurpose;
use faultline_job::outcome::Outcome;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

use super::window::Window;
use crate::live::{Program, Stat};

/// The keys of a replay's result that only its end gives.
const RESULT_KEYS: [&str; 5] = ["loads", "stores", "load_checksum", "memory_digest", "huge_bytes"];

/// Reads the parts of a [`Stat`] other than its measurement. They lie side by side, and each has a key of its own.
pub(super) fn read_stat<'de, D: Deserializer<'de>>(input: D) -> Result<Stat, D::Error> {
    fn part<'de, T: Deserialize<'de>, E: Error>(keys: &'de Value, own_key: &str) -> Result<Option<T>, E> {
        keys.get(own_key).map(|_| T::deserialize(keys)).transpose().map_err(E::custom)
    }
    let keys = Value::deserialize(input)?;
    Ok(Stat {
        outcome: part(&keys, "loads")?,
        job: part(&keys, "job")?,
        program: part(&keys, "command")?,
        measurement: None,
    })
}

/// What is known of a window apart from its measurement. It gives the keys of `stat --json`.
#[derive(Debug, Serialize)]
#[serde(untagged)]
pub(super) enum Summary {
    /// The window is all of a run that has its result.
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

impl Window<'_> {
    pub(super) fn summary(&self) -> Summary {
        let stored = self.recording.ending.as_ref().map(|ending| &ending.result);
        if let Some(mut stat) = stored.filter(|stat| self.is_all() && **stat != Stat::default()).cloned() {
            let mappings = stat.program.iter_mut().flat_map(|program| &mut program.mappings);
            for mapping in
                mappings.filter(|mapping| mapping.purpose == MappingPurpose::Anonymous && mapping.name.is_none())
            {
                mapping.name = self.name_of(mapping);
            }
            return Summary::Whole(Box::new(stat));
        }
        let stored_keys = stored.and_then(|stat| serde_json::to_value(stat).ok()).unwrap_or_default();
        let keys =
            stored_keys.as_object().into_iter().flat_map(|keys| keys.keys().map(String::as_str)).chain(RESULT_KEYS);
        let unknown =
            keys.filter(|key| !["accesses", "wall_ns", "partial"].contains(key)).map(|key| (key.to_owned(), ()));
        Summary::Part {
            accesses: self.accesses(),
            wall_ns: self.measurement.span_ns,
            partial: !self.is_all() || stored.is_none(),
            unknown: unknown.collect(),
        }
    }
}
