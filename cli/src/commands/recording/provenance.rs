//! What a recording says about where it came from.

use std::fs::File;
use std::path::Path;
use std::time::SystemTime;

use faultline_recording::{Provenance, TraceIdentity};
use serde_json::{Map, Value};

use crate::machine;
use crate::target::{Kind, Subject};

pub(super) fn describe(
    subject: &Subject,
    started_ns: u64,
    frequency_hz: Option<u32>,
    rules: Option<&Path>,
) -> Provenance {
    let mut options = Map::new();
    flatten(serde_json::to_value(&subject.spec).unwrap_or_default(), &mut options);
    options.insert("frequency".to_owned(), frequency_hz.into());
    let rules = rules
        .map(identify)
        .map(|file| file.fingerprint.map_or(file.name.clone(), |print| format!("{} ({print})", file.name)));
    options.insert("rules".to_owned(), rules.into());
    Provenance {
        subject: subject.words.clone(),
        started: humantime::format_rfc3339_seconds(SystemTime::now()).to_string(),
        started_ns,
        joined: matches!(subject.kind, Kind::Job(_) | Kind::Process(_)),
        traces: subject.traces.iter().map(|path| identify(path)).collect(),
        options,
        machine: machine::describe(),
    }
}

/// Puts the options of nested groups side by side, as they are on the command line.
fn flatten(value: Value, options: &mut Map<String, Value>) {
    let Value::Object(group) = value else { return };
    for (name, value) in group {
        if value.is_object() {
            flatten(value, options);
        } else {
            options.insert(name, value);
        }
    }
}

fn identify(path: &Path) -> TraceIdentity {
    let name = path.display().to_string();
    // Opening a named pipe a second time could block, or take bytes from the replay.
    let file = (path != Path::new("-") && path.is_file()).then(|| File::open(path).ok()).flatten();
    file.and_then(|file| TraceIdentity::of(&name, &file).ok())
        .unwrap_or(TraceIdentity { name, ..TraceIdentity::default() })
}
