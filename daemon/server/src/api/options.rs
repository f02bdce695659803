//! A job's options as they cross the socket, apart from the engine's own [`Spec`].

use faultline_job::{Backend, Spec};
use faultline_mapping::{CacheMode, Thp};
use faultline_memory::{Hasher, RestoreMode};
use faultline_trace::{Columns, Format, Input, ReadOptions, Values};
use serde::{Deserialize, Serialize};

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

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::api::{JobRequest, Measure, TraceRef};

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
}
