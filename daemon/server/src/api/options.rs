//! A job's options as they cross the socket, apart from the engine's own [`Spec`].
//!
//! A request leaves out every default, so an older daemon refuses it only if it really asks for something newer. An
//! answer's `spec` keeps to the first release's keys and values, since that release's client refuses any other.

use faultline_job::{Backend, Spec};
use faultline_mapping::{CacheMode, Thp};
use faultline_memory::{Hasher, RestoreMode};
use faultline_trace::{Columns, Format, Input, ReadOptions, Values};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::is_default;

/// Declares the wire form of one of the engine's option types, with the conversions both ways. They name every field,
/// so a field that the engine gains does not compile until it is listed here.
macro_rules! wire_options {
    ($(#[$doc:meta])* $wire:ident for $engine:ident { $($field:ident: $type:ty,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
        #[serde(default, deny_unknown_fields)]
        pub struct $wire {
            $(#[serde(skip_serializing_if = "is_default")] $field: $type,)*
        }

        impl From<$engine> for $wire {
            fn from(options: $engine) -> Self {
                Self { $($field: options.$field.into(),)* }
            }
        }

        impl From<$wire> for $engine {
            fn from(options: $wire) -> Self {
                Self { $($field: options.$field.into(),)* }
            }
        }
    };
}

wire_options! {
    /// The `spec` of a request.
    RequestedOptions for Spec {
        backend: Backend,
        hasher: Hasher,
        thp: Thp,
        prefault: bool,
        cache: CacheMode,
        max_memory: Option<u64>,
        resident: Option<u64>,
        digest: bool,
        max_drift_ns: Option<u64>,
        restore_mode: RestoreMode,
        repeat: Option<u32>,
        read: RequestedReading,
    }
}

wire_options! {
    /// The `spec.read` of a request.
    RequestedReading for ReadOptions {
        format: Option<Format>,
        columns: Option<Columns>,
        input: Option<Input>,
        buffer: Option<u64>,
        skip_fetches: bool,
        values: Values,
        size: Option<u64>,
        radix: Option<u32>,
        strict: bool,
        threads: Option<u32>,
    }
}

/// What the first release's client accepts in `spec`: each key, and for a choice, its values. This never changes.
const FIRST_RELEASE: [(&str, &str); 20] = [
    ("backend", "fast map last-page noop"),
    ("hasher", "fold fx ahash nohash sip"),
    ("thp", "madvise none system collapse"),
    ("prefault", ""),
    ("cache", "both whale region off"),
    ("max_memory", ""),
    ("resident", ""),
    ("digest", ""),
    ("max_drift_ns", ""),
    ("restore_mode", "mmap read owned"),
    ("repeat", ""),
    ("format", "raw lackey pinatrace rw dinero dramsim3 ramulator spike drmemtrace gem5 champsim cloudsuite"),
    ("input", "mmap read"),
    ("buffer", ""),
    ("skip_fetches", ""),
    ("values", "mix zero"),
    ("size", ""),
    ("radix", ""),
    ("strict", ""),
    ("threads", ""),
];

/// A job's options in an answer or in the history. Any key or value is accepted, so that a newer daemon can be read.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ReportedOptions {
    /// Every option that the first release can read.
    pub spec: Map<String, Value>,
    /// The others, nested alike.
    pub more_spec: Map<String, Value>,
}

impl From<&Spec> for ReportedOptions {
    fn from(spec: &Spec) -> Self {
        match serde_json::to_value(spec) {
            Ok(Value::Object(options)) => Self::split(options),
            _ => Self::default(),
        }
    }
}

impl ReportedOptions {
    fn split(options: Map<String, Value>) -> Self {
        let mut split = Self::default();
        for (key, value) in options {
            match value {
                Value::Object(group) if key == "read" => {
                    let group = Self::split(group);
                    split.spec.insert(key.clone(), group.spec.into());
                    split.more_spec.insert(key, group.more_spec.into())
                }
                value if is_in_first_release(&key, &value) => split.spec.insert(key, value),
                value => split.more_spec.insert(key, value),
            };
        }
        split
    }
}

fn is_in_first_release(key: &str, value: &Value) -> bool {
    let allows = |choices: &str| value.as_str().is_none_or(|choice| choices.split(' ').any(|known| known == choice));
    FIRST_RELEASE.iter().any(|&(known, choices)| known == key && allows(choices))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::api::{JobInfo, JobRequest, Measure, TraceRef};

    #[test]
    fn a_request_names_only_what_is_not_the_default() {
        let spec =
            Spec { digest: true, read: ReadOptions { radix: Some(10), ..Default::default() }, ..Spec::default() };
        let request = JobRequest {
            traces: vec![TraceRef { descriptors: vec![0], ..TraceRef::default() }],
            spec: spec.clone().into(),
            measure: Some(Measure::default()),
            ..JobRequest::default()
        };
        let sent = serde_json::to_value(&request).unwrap();
        let options = json!({"digest": true, "read": {"radix": 10}});
        assert_eq!(sent, json!({"traces": [{"descriptors": [0]}], "spec": options, "measure": {}}));
        assert_eq!(Spec::from(serde_json::from_value::<JobRequest>(sent).unwrap().spec), spec);
    }

    #[test]
    fn later_keys_and_values_stay_out_of_an_answers_spec() {
        let options = json!({"backend": "warp", "thp": "none", "colour": 1, "read": {"radix": 10, "format": "morse"}});
        let split = ReportedOptions::split(options.as_object().unwrap().clone());
        let first = json!({"thp": "none", "read": {"radix": 10}});
        let later = json!({"backend": "warp", "colour": 1, "read": {"format": "morse"}});
        assert_eq!(serde_json::to_value(split).unwrap(), json!({"spec": first, "more_spec": later}));
    }

    #[test]
    fn an_answer_keeps_every_released_key() {
        let spec = ReportedOptions::from(&Spec::default()).spec;
        for (key, _) in FIRST_RELEASE {
            assert!(spec.contains_key(key) || spec["read"].get(key).is_some(), "{key}");
        }
    }

    #[test]
    fn a_newer_daemons_answer_is_read() {
        let answer = r#"{"id": 7, "spec": {"backend": "warp", "colour": 1}, "more_spec": {"x": [2]}, "mood": "good"}"#;
        let job: JobInfo = serde_json::from_str(answer).unwrap();
        assert_eq!((job.id, &job.options.spec["backend"]), (7, &json!("warp")));
    }
}
