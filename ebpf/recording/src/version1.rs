//! What version 1 of the format stored differently: its result did not say what kind it was.

use faultline_account::outcome::RunResult;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::model::Chunk;

/// A key that version 1 wrote for one kind of result only, and today's name of that kind.
const KINDS: [(&str, &str); 3] = [("loads", "replay"), ("job", "running_job"), ("command", "program")];

#[derive(Deserialize)]
struct End {
    end: Map<String, Value>,
}

pub(crate) fn read_chunk(json: &[u8]) -> serde_json::Result<Chunk> {
    let Ok(End { mut end }) = serde_json::from_slice(json) else { return serde_json::from_slice(json) };
    let keys = end.remove("result").unwrap_or_default();
    let kind = KINDS.iter().find(|(key, _)| keys.get(key).is_some());
    let result = kind.map(|&(_, kind)| RunResult::deserialize(json!({kind: keys}))).transpose()?;
    Ok(Chunk::End(Box::new(crate::Ending { result, ..serde_json::from_value(end.into())? })))
}
