//! The memory that a program holds at one moment, process by process.

use serde::{Deserialize, Serialize};

/// Resident memory by the kernel's running counts, which take no lock to read.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Resident {
    /// Every process's anonymous memory, and the most that any has of files and shared memory. A page that a fork
    /// has left in several processes counts in each.
    pub bytes: u64,
    /// How many processes there are.
    pub process_count: u64,
    /// Those with the most anonymous memory, the largest first.
    pub processes: Vec<ResidentProcess>,
}

/// One process's part.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ResidentProcess {
    /// Its id.
    pub pid: u32,
    /// Its name: a user's text.
    pub name: String,
    /// All that is resident in it.
    pub resident_bytes: u64,
    /// What of that is neither a file's nor shared.
    pub anonymous_bytes: u64,
}

impl Resident {
    /// The most processes that are listed.
    pub const LISTED: usize = 10;

    /// The sum of `processes`, if there are any.
    pub fn of(mut processes: Vec<ResidentProcess>) -> Option<Self> {
        let shared = processes.iter().map(|process| process.resident_bytes - process.anonymous_bytes).max()?;
        let bytes = shared + processes.iter().map(|process| process.anonymous_bytes).sum::<u64>();
        let process_count = processes.len() as u64;
        processes.sort_by_key(|process| (std::cmp::Reverse(process.anonymous_bytes), process.pid));
        processes.truncate(Self::LISTED);
        Some(Self { bytes, process_count, processes })
    }
}
