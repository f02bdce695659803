//! One side of a comparison, and its runs.

use std::collections::BTreeMap;

use faultline_account::advice;
use faultline_account::{Measurement, SmallPageCause};
use faultline_findings::Finding;
use serde::{Deserialize, Serialize};

use super::statistics::{Ratio, median};

/// What an arm runs.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Setup {
    /// Unique within a comparison. It is a user's text.
    pub name: String,
    /// The value of each varied option.
    pub settings: BTreeMap<String, String>,
    /// The options of the replay, or the words of the command.
    pub arguments: Vec<String>,
    /// The THP setting, varied or not.
    pub thp: String,
    /// A shell command that runs before each run, untimed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub prepare: Option<String>,
    /// If the command is a server, the shell command that loads it, and is timed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub load: Option<String>,
    /// A shell command that succeeds once that server is ready.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ready: Option<String>,
}

/// One side of a comparison. The figures are medians over the timed runs; memory that those cannot show is the warm-up's.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Arm {
    /// What it runs.
    #[serde(flatten)]
    pub setup: Setup,
    /// The wall time of its run in each round.
    pub runs_ns: Vec<u64>,
    /// The median of those.
    pub median_ns: Option<u64>,
    /// Its gain on the first arm by the goal: for time, that arm's time over its own. The first arm has none.
    pub speed: Option<Ratio>,
    /// Where the goal is memory, its speed against the first arm's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pace: Option<Ratio>,
    /// The figure that its runs printed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub metric: Option<f64>,
    /// Guest memory that the kernel backed with huge pages; for a command, any memory.
    pub huge_bytes: Option<u64>,
    /// An estimate of what in a command's huge pages was never touched.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub padding_bytes: Option<u64>,
    /// Page faults, by the kernel's count.
    pub fault_count: Option<u64>,
    /// Peak resident memory.
    pub peak_resident_bytes: Option<u64>,
    /// The run before the timed ones. A command's memory is read in this one.
    pub warm_up: Option<Run>,
    /// The timed runs, by round.
    pub runs: Vec<Run>,
    /// The probed runs, which explain the verdict and have no part in it.
    pub probed: Vec<ProbedRun>,
}

impl Arm {
    /// An arm that has not run yet.
    pub fn new(setup: Setup) -> Self {
        Self { setup, ..Self::default() }
    }

    /// Adds the timed run of the next round.
    pub fn push(&mut self, run: Run) {
        self.runs_ns.push(run.wall_ns);
        self.runs.push(run);
        self.median_ns = median(self.runs_ns.iter().copied());
        self.fault_count = self.median_of(|run| run.fault_count);
        let mut metrics: Vec<f64> = self.runs.iter().filter_map(|run| run.metric).collect();
        metrics.sort_by(f64::total_cmp);
        self.metric = metrics.get(metrics.len() / 2).map(|upper| upper.midpoint(metrics[(metrics.len() - 1) / 2]));
        self.sum_up_memory();
    }

    /// Keeps its untimed run.
    pub fn set_warm_up(&mut self, run: Run) {
        self.warm_up = Some(run);
        self.sum_up_memory();
    }

    fn sum_up_memory(&mut self) {
        self.huge_bytes = self.memory_of(|run| run.huge_bytes);
        self.padding_bytes = self.memory_of(|run| run.padding_bytes);
        self.peak_resident_bytes = self.memory_of(|run| run.peak_resident_bytes);
    }

    /// The median of a figure of memory, or the warm-up's if the timed runs lack it.
    pub fn memory_of(&self, figure: impl Fn(&Run) -> Option<u64>) -> Option<u64> {
        self.median_of(&figure).or_else(|| figure(self.warm_up.as_ref()?))
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.setup.name
    }

    /// The median of a figure, over the timed runs that have it.
    pub fn median_of(&self, figure: impl Fn(&Run) -> Option<u64>) -> Option<u64> {
        median(self.runs.iter().filter_map(figure))
    }

    /// The sum of a figure, if every timed run has it.
    pub fn total_of(&self, figure: impl Fn(&Run) -> Option<u64>) -> Option<u64> {
        self.runs.iter().map(figure).sum::<Option<u64>>().filter(|_| !self.runs.is_empty())
    }

    /// The probed run of middling length. Showing one whole run keeps the rows adding up.
    pub fn typical_probed(&self) -> Option<&ProbedRun> {
        let mut runs: Vec<&ProbedRun> = self.probed.iter().collect();
        runs.sort_by_key(|run| run.wall_ns);
        runs.get(runs.len().checked_sub(1)? / 2).copied()
    }

    /// How many timed runs have this flag.
    pub fn flagged(&self, flag: Flag) -> usize {
        self.runs.iter().filter(|run| run.flags.contains(&flag)).count()
    }
}

/// One unprobed run, in a process of its own.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Run {
    /// Its place in its round, from 0.
    pub position: usize,
    /// The replay's own `wall_ns`; for a command or a server's load, from its start through its exit.
    pub wall_ns: u64,
    /// CPU time, over all threads.
    pub cpu_ns: Option<u64>,
    /// Page faults, by the kernel's count.
    pub fault_count: Option<u64>,
    /// Those that waited for I/O.
    pub major_fault_count: Option<u64>,
    /// Guest memory that the kernel backed with huge pages. For a command, any memory, and only in an untimed run.
    pub huge_bytes: Option<u64>,
    /// An estimate of what in a command's huge pages was never touched.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub padding_bytes: Option<u64>,
    /// Guest memory that was resident at the end.
    pub guest_resident_bytes: Option<u64>,
    /// Peak resident memory.
    pub peak_resident_bytes: Option<u64>,
    /// The kernel's high-water mark for the largest single process, if that is clearly the program's own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub marked_bytes: Option<u64>,
    /// The figure that it printed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub metric: Option<f64>,
    /// The status that it exited with, if that was not 0.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exit_status: Option<i32>,
    /// A checksum of its standard output, if that was kept.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output_checksum: Option<u32>,
    /// The last numbers in that output.
    #[serde(skip)]
    pub numbers: Vec<f64>,
    /// How long it took with its preparation, and with a server's start and stop.
    #[serde(skip)]
    pub spent_ns: u64,
    /// Whether its trace was cut off.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub partial: bool,
    /// The mappings, by what they are for.
    pub mappings: BTreeMap<String, MappingTotals>,
    /// The replay's checksum, unless its backend keeps nothing.
    pub load_checksum: Option<String>,
    /// The share (0 to 1) of the trace that was in the page cache at the start.
    pub trace_cached: Option<f64>,
    /// The memory that was touched and freed just before it, so that it met none that had lain idle.
    pub primed_bytes: u64,
    /// CPU time that other processes and the hypervisor took meanwhile.
    pub others_cpu_ns: Option<u64>,
    /// For how long its first thread waited for a CPU.
    pub runqueue_ns: Option<u64>,
    /// Faults anywhere on the host that meanwhile wanted a huge page and got a small one.
    pub host_fallbacks: Option<u64>,
    /// Times that any process on the host meanwhile stalled to compact memory.
    pub host_compaction_stalls: Option<u64>,
    /// Why it deserves doubt. A flagged run counts like any other.
    pub flags: Vec<Flag>,
    /// What the adviser did, if the command ran under it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub advice: Option<advice::Report>,
}

/// The memory of the mappings that serve one purpose.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct MappingTotals {
    /// Address space.
    pub size_bytes: u64,
    /// What was resident.
    pub resident_bytes: u64,
    /// What was in huge pages.
    pub huge_bytes: u64,
    /// Why a command's largest such mapping in small pages was so.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub why_small_pages: Option<SmallPageCause>,
}

/// A reason to doubt a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Flag {
    /// Part of its input came from the disk.
    Cold,
    /// Other work competed for the machine.
    Busy,
}

impl Flag {
    /// Every flag.
    pub const ALL: [Self; 2] = [Self::Cold, Self::Busy];

    /// Its name in JSON.
    pub fn key(self) -> &'static str {
        match self {
            Self::Cold => "cold",
            Self::Busy => "busy",
        }
    }
}

/// One run under `stat`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ProbedRun {
    /// Its wall time, the probes' cost included.
    pub wall_ns: u64,
    /// The causes that `stat` found, costliest first.
    #[serde(default)]
    pub findings: Vec<Finding>,
    /// What it measured.
    #[serde(flatten)]
    pub measurement: Measurement,
}
