//! One cause, with its cost and its cure.

use std::fmt;

use faultline_account::Frame;
use serde::{Deserialize, Serialize};

/// From this share of the time, a loss says more about a run than any waste of memory does.
const LARGE_LOSS: f64 = 0.25;

/// What is wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    /// Memory is given back and faulted in again.
    RepeatFaults,
    /// New memory is faulted in.
    FirstTouch,
    /// Pages fault twice, by way of the zero page.
    ReadBeforeWrite,
    /// Writes copy pages that a fork or a file shares.
    CopyOnWrite,
    /// Forks copy large page tables.
    Fork,
    /// Threads wait for the address-space lock.
    LockWaits,
    /// Threads interrupt each other to flush TLBs.
    Shootdowns,
    /// Far more of a file is read from disk than is used.
    ReadAhead,
    /// A mapped file is faulted in.
    FileFaults,
    /// Processes map shared memory that is warm.
    SharedFaults,
    /// Pages come back from swap.
    Swapping,
    /// The calls that change mappings take long.
    MappingCalls,
    /// Signals are delivered.
    Signals,
    /// Threads compact or reclaim memory before they get any.
    Stalls,
    /// A garbage collector runs.
    GarbageCollection,
    /// Memory keeps growing.
    Growth,
    /// The allocator holds memory that was freed.
    FreedButHeld,
    /// Huge pages are mostly empty.
    HugePadding,
}

impl Cause {
    /// Every cause.
    pub const ALL: [Self; 18] = [
        Self::RepeatFaults,
        Self::FirstTouch,
        Self::ReadBeforeWrite,
        Self::CopyOnWrite,
        Self::Fork,
        Self::LockWaits,
        Self::Shootdowns,
        Self::ReadAhead,
        Self::FileFaults,
        Self::SharedFaults,
        Self::Swapping,
        Self::MappingCalls,
        Self::Signals,
        Self::Stalls,
        Self::GarbageCollection,
        Self::Growth,
        Self::FreedButHeld,
        Self::HugePadding,
    ];
}

/// A place in the program. All of it is a user's text.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CodeLine {
    /// Its function.
    pub function: String,
    /// Its source file, where there is debug info.
    pub file: Option<String>,
    /// Its line there.
    pub line: Option<u32>,
}

impl CodeLine {
    /// `None` for code that has no name.
    pub fn of(frame: &Frame) -> Option<Self> {
        let line = Self { function: frame.function.clone(), file: frame.file.clone(), line: frame.line };
        (!frame.function.starts_with('[') || frame.file.is_some()).then_some(line)
    }
}

impl fmt::Display for CodeLine {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&faultline_account::names::short_name(&self.function))?;
        match (self.file.as_deref().map(faultline_account::names::file_name), self.line) {
            (Some(file), Some(line)) => write!(out, " ({file}:{line})"),
            _ => Ok(()),
        }
    }
}

/// One cause, with its cost and its cure.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    /// What is wrong.
    pub cause: Cause,
    /// The time that it costs, summed over the threads.
    pub ns: Option<u64>,
    /// Or the memory that it costs.
    pub bytes: Option<u64>,
    /// That cost as a share (0 to 1) of the threads' time, or of the memory.
    pub share: f64,
    /// The cost and the evidence, in a sentence or two.
    pub summary: String,
    /// What to do about it.
    pub cure: String,
    /// The code to change. For a wait or an interruption it is the culprit's, not the victim's.
    pub at: Option<CodeLine>,
}

impl Finding {
    /// One that costs `bytes` of `of_bytes`.
    pub fn of_size(cause: Cause, bytes: u64, of_bytes: u64, summary: String, cure: String) -> Self {
        let share = (bytes as f64 / of_bytes.max(1) as f64).min(1.0);
        Self { cause, ns: None, bytes: Some(bytes), share, summary, cure, at: None }
    }
}

/// Puts the costliest first, and all losses of time first if one is large. First touches come with the memory that a
/// finding of size is about, so they do not count for that.
pub(crate) fn rank(findings: &mut [Finding]) {
    let is_large = |finding: &Finding| finding.ns.is_some() && finding.share >= LARGE_LOSS;
    let is_slow = findings.iter().any(|finding| is_large(finding) && finding.cause != Cause::FirstTouch);
    let waits = |finding: &Finding| is_slow && finding.ns.is_none();
    findings.sort_by(|one, other| waits(one).cmp(&waits(other)).then(other.share.total_cmp(&one.share)));
}
