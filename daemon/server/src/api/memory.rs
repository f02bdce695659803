//! Named memories.

use faultline_job::outcome::{Hex, Tiers};
use serde::{Deserialize, Serialize};

use super::{FileRef, is_default};

const LONGEST_NAME: usize = 64;

/// Refuses a name that could not stand as it is in a route, a shell command or a table.
pub fn check_memory_name(name: &str) -> Result<(), String> {
    let plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
    if plain && (1..=LONGEST_NAME).contains(&name.len()) && !name.starts_with(['.', '-']) {
        return Ok(());
    }
    Err(format!(
        "a memory's name has 1 to {LONGEST_NAME} of a-z, A-Z, 0-9, `_`, `.` and `-`, and starts with neither of the last two"
    ))
}

/// A memory that outlives its jobs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct MemoryInfo {
    /// Its name. Each user has their own names.
    pub name: String,
    /// Its owner.
    pub uid: u32,
    /// The jobs that run in it or wait to, in their order.
    pub jobs: Vec<u64>,
    /// Whether a job or a write failed or was stopped in it, so that it holds only part of that work.
    pub partial: bool,
    /// The pages written since its checkpoint or its last reset. `None` if it has no checkpoint.
    pub dirty_pages: Option<u64>,
    /// Where its pages were after its last use.
    pub tiers: Tiers,
}

/// The answer to `GET /v1/memories`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct MemoryList {
    /// By owner and name.
    pub memories: Vec<MemoryInfo>,
}

/// The answer to `GET /v1/memories/NAME/digest`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Digest {
    /// As a replay with `--digest` gives it.
    pub memory_digest: Hex,
}

/// The answer to `POST /v1/memories/NAME/save`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Saved {
    /// The pages in the snapshot.
    pub saved_pages: u64,
}

/// The body of `POST /v1/memories/NAME/load`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LoadRequest {
    /// The snapshot.
    pub restore: FileRef,
    /// The options of the new memory, as a job's.
    #[serde(default, skip_serializing_if = "is_default")]
    pub spec: faultline_job::Spec,
}
