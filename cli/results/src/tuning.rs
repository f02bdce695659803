//! What `tune` found.

use std::collections::BTreeMap;
use std::fmt;

use faultline_account::machine::Machine;
use faultline_account::text::bytes;
use serde::{Deserialize, Serialize};

use crate::{Arm, HugePageHost, Objective, Ratio};

/// The search for the best setting for a command.
#[derive(Clone, Debug, Serialize)]
pub struct Tuning {
    /// The kind of answer.
    pub finding: Finding,
    /// The answer as a sentence.
    pub reason: String,
    /// The setting to ship, with the figures of the confirming runs alone.
    pub best: Option<Candidate>,
    /// Where nothing helps, the largest `ratio` that the runs leave room for.
    pub ruled_out: Option<f64>,
    /// The command as it is. After a confirmation, the figures are those of that.
    pub baseline: Candidate,
    /// Every cure that fitted, the best first, with the figures of the search.
    pub candidates: Vec<Candidate>,
    /// What ails the program.
    pub diagnosis: Diagnosis,
    /// What was left out or deserves doubt, a sentence or two each.
    pub notes: Vec<String>,
    /// The fresh runs of the baseline and of the search's favourite, if there was one.
    pub confirmation: Vec<Arm>,
    /// The command line that goes on with this search, if it has more to do.
    pub resume: Option<String>,
    /// The command's words: a user's text.
    pub command: Vec<String>,
    /// The same, for a shell.
    pub command_line: String,
    /// How the runs were judged.
    #[serde(flatten)]
    pub objective: Objective,
    /// Whether an interrupt cut it short.
    pub partial: bool,
    /// How often the command ran.
    pub runs: usize,
    /// How long all of it took.
    pub elapsed_ns: u64,
    /// About how long a search of every cure takes.
    pub needed_ns: u64,
    /// The seed of the runs' order.
    pub seed: u64,
    /// The machine.
    pub machine: Machine,
    /// What it offered in huge pages.
    pub thp: HugePageHost,
}

/// The kind of answer that a search gave.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Finding {
    /// Fresh runs showed a cure's gain.
    Cure,
    /// Every cure that fits was tried, and a gain of any size that matters is ruled out.
    NothingHelps,
    /// The runs show neither.
    Inconclusive,
}

/// One way to run the command, and how it did. The figures are medians.
#[derive(Clone, Debug, Serialize)]
pub struct Candidate {
    /// What it does, as a clause that can follow "when". Unique within a tuning.
    pub name: String,
    /// The variables to set.
    pub environment: BTreeMap<String, String>,
    /// The sites whose memory needs `madvise(MADV_HUGEPAGE)`.
    pub advise: Vec<Site>,
    /// What it does about huge pages, apart from `environment`.
    pub huge_pages: HugePages,
    /// What to know before shipping it, a sentence each.
    pub caveats: Vec<String>,
    /// Its gain on the baseline by the goal, paired by round. Above 1 is better.
    pub ratio: Option<f64>,
    /// The 95% interval of `ratio`. In the search it takes no account of how many were tried.
    pub interval: Option<[f64; 2]>,
    /// The most `ratio` that the diagnosis leaves room for, where it can tell.
    pub most_gain: Option<f64>,
    /// Where the goal is memory, its speed against the baseline's.
    pub pace: Option<Ratio>,
    /// The figure that the runs printed.
    pub metric: Option<f64>,
    /// Peak resident memory.
    pub peak_resident_bytes: Option<u64>,
    /// The memory in huge pages, if a run was watched.
    pub huge_bytes: Option<u64>,
    /// An estimate of what in those was never touched.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub padding_bytes: Option<u64>,
    /// Page faults.
    pub fault_count: Option<u64>,
    /// The times that any process on the host stalled to compact memory, during all of its runs.
    pub compaction_stalls: Option<u64>,
    /// Wall time.
    pub median_ns: Option<u64>,
    /// The wall time of each run.
    pub runs_ns: Vec<u64>,
    /// What became of it.
    pub outcome: Outcome,
    /// The particulars, where there are any.
    pub why: Option<String>,
}

/// What a candidate does about huge pages from outside the program.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum HugePages {
    /// Nothing.
    #[default]
    Unchanged,
    /// It denies them, by `PR_SET_THP_DISABLE`.
    None,
    /// It advises the mappings of its sites.
    Sites,
    /// It advises those, the heap and the smaller mappings.
    All,
}

/// What became of a candidate.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    /// It is the command as it is.
    Baseline,
    /// Fresh runs showed its gain.
    Confirmed,
    /// It led the search, and fresh runs did not show a gain.
    Unconfirmed,
    /// It did about as well as the one that was chosen, which is simpler or smaller.
    Tied,
    /// The search ended before it could be told from the best.
    Finalist,
    /// It gains nothing to speak of, or less than the best.
    Dropped,
    /// The setting, or a part of it, did not reach the program or did nothing there.
    NoEffect,
    /// It took more memory than was allowed.
    TooMuchMemory,
    /// It cost more speed than was allowed.
    TooSlow,
    /// The program printed something else.
    OutputDiffers,
    /// The program failed or hung.
    Failed,
    /// It never ran.
    NotTried,
}

impl Outcome {
    /// The outcome in a few words.
    pub fn text(self) -> &'static str {
        match self {
            Self::Baseline => "",
            Self::Confirmed => "confirmed",
            Self::Unconfirmed => "not confirmed",
            Self::Tied => "tied",
            Self::Finalist => "undecided",
            Self::Dropped => "dropped",
            Self::NoEffect => "no effect",
            Self::TooMuchMemory => "too large",
            Self::TooSlow => "too slow",
            Self::OutputDiffers => "other output",
            Self::Failed => "failed",
            Self::NotTried => "not tried",
        }
    }
}

/// What the first runs showed.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Diagnosis {
    /// The findings, a sentence each.
    pub findings: Vec<String>,
    /// What each cause costs, as a share (0 to 1) of the CPU time or of the peak memory. Some are estimates.
    pub causes: BTreeMap<String, f64>,
    /// Page faults.
    pub fault_count: u64,
    /// The faults on memory that the program had given back. Without the eBPF probes it is an estimate.
    pub repeat_faults: u64,
    /// The share (0 to 1) of the CPU time that went to faults and to mapping memory. It needs the probes.
    pub memory_share: Option<f64>,
    /// Peak resident memory.
    pub peak_resident_bytes: u64,
    /// The memory in huge pages.
    pub huge_bytes: Option<u64>,
}

/// Stands for a program's zeroed static data, which no function maps.
pub const BSS: &str = "[bss]";

/// The code that asks for memory which needs `madvise(MADV_HUGEPAGE)`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Site {
    /// The innermost function outside allocators and runtimes; `[bss]` for static data.
    pub function: String,
    /// Its source file, where there is debug info.
    pub file: Option<String>,
    /// The line in that file.
    pub line: Option<u32>,
    /// How many of its mappings need the advice.
    pub mappings: usize,
    /// How many others it makes, which are used sparsely and must not get it.
    pub sparse_mappings: usize,
    /// The size of the largest that needs it.
    pub largest_bytes: u64,
}

impl fmt::Display for Site {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { function, mappings, sparse_mappings, .. } = self;
        let size = bytes(self.largest_bytes);
        match mappings {
            _ if function == BSS => return write!(formatter, "the program's static data (its bss) of {size}"),
            1 => write!(formatter, "the {size} that {function} allocates")?,
            _ => write!(formatter, "the {mappings} blocks of up to {size} that {function} allocates")?,
        }
        match (&self.file, self.line) {
            (Some(file), Some(line)) => write!(formatter, " at {file}:{line}")?,
            (Some(file), None) => write!(formatter, " in {file}")?,
            (None, _) => {}
        }
        if *sparse_mappings > 0 {
            write!(formatter, ", but not on the {sparse_mappings} more from there that stay sparse")?;
        }
        Ok(())
    }
}
