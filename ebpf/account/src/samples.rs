//! Sampled stacks with their names resolved, as they pass from a sampler to a recorder.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::EventKind;

/// The samples of a short while. A batch stands alone: its indexes point into its own tables.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Samples {
    /// The CPU time that one sample stands for.
    pub period_ns: u64,
    /// Whether the sampler could see into the kernel.
    pub kernel_stacks: bool,
    /// The frames that `stacks` refer to.
    pub frames: Vec<Frame>,
    /// The stacks that `samples` refer to.
    pub stacks: Vec<Stack>,
    /// The samples.
    pub samples: Vec<Sample>,
    /// How other processes' address spaces changed, in order of time.
    #[serde(default)]
    pub mappings: Vec<MappingChange>,
    /// The changes dropped since the batch before; `None` unless the calls that change memory are among `mappings`.
    #[serde(default)]
    pub lost_calls: Option<u64>,
    /// Frames of earlier batches that have got their names since, each with the same [`Frame::pending`].
    #[serde(default)]
    pub named_late: Vec<Frame>,
    /// Samples dropped since the batch before.
    pub lost: u64,
    /// What limits the samples so far, and how to mend it.
    pub remarks: Vec<String>,
}

/// One place in the code.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Frame {
    /// The demangled name, or the binary's in brackets where there is no symbol.
    pub function: String,
    /// The source file, where there is debug info.
    pub file: Option<String>,
    /// The source line, where there is debug info.
    pub line: Option<u32>,
    /// The file name of the program or library.
    pub binary: String,
    /// Whether the compiler inlined this function into the next frame out.
    pub inlined: bool,
    /// Whether this is kernel code.
    pub kernel: bool,
    /// Identifies generated code that had no name when it ran. Some runtimes give names only at their exit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pending: Option<u64>,
}

impl Frame {
    /// The `binary` of a frame of Python code.
    pub const PYTHON: &str = "[python]";

    /// Whether this is inlined code of Rust's or C++'s standard library, such as `ptr::read` or `operator[]`.
    pub fn is_standard_helper(&self) -> bool {
        let is_standard = |file: &str| {
            file.starts_with("/rustc/") || file.contains("/include/c++/") || file.starts_with("/usr/lib/gcc/")
        };
        self.inlined && self.file.as_deref().is_some_and(is_standard)
    }
}

/// What a thread was doing when it was sampled.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    /// Running its own code.
    User,
    /// In the kernel for a page fault.
    Fault,
    /// In the kernel for anything else.
    Kernel,
}

/// A call stack and the phase that the rules give it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Stack {
    /// Indexes of frames, innermost first.
    pub frames: Vec<u32>,
    /// User or kernel.
    pub mode: Mode,
    /// The phase of the user code that was running or that entered the kernel.
    pub phase: String,
    /// The rule that chose the phase, if any matched.
    pub rule: Option<RuleMatch>,
    /// For the stack of a fault or of a [`MemoryCall`], the frame that it is charged to.
    #[serde(default)]
    pub site: Option<SiteMatch>,
}

/// The innermost frame outside allocators, standard libraries and language runtimes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct SiteMatch {
    /// The position of the frame in [`Stack::frames`].
    pub depth: u32,
    /// What lies between it and the kernel.
    pub source: Source,
}

/// Where a site gets its memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    /// From the kernel itself.
    Direct,
    /// From an allocator that gives each large request a mapping of its own.
    Allocator,
    /// From an allocator or runtime that serves many requests from one mapping.
    Arena,
}

/// A rule and the frame that it matched.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct RuleMatch {
    /// The rule's pattern and where it comes from: `hashbrown::* (built in)`.
    pub rule: String,
    /// The position of the frame in [`Stack::frames`].
    pub depth: u32,
}

/// A thread seen at one stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sample {
    /// When, on `CLOCK_MONOTONIC`.
    pub time_ns: u64,
    /// The thread.
    pub tid: u32,
    /// The index of the stack.
    pub stack: u32,
    /// How many periods this sample stands for.
    pub count: u32,
    /// The user instruction at which the thread entered the kernel, unless it did so by a system call.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ip: Option<u64>,
}

/// A change to a process's address space. These give a fault's address the name of its mapping.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MappingChange {
    /// When, on `CLOCK_MONOTONIC`.
    pub time_ns: u64,
    /// The process.
    pub pid: u32,
    /// What changed.
    pub change: Change,
}

/// What happened to an address space.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Change {
    /// These addresses now hold a file's path, `[heap]`, `[stack]` or `[anon]`.
    Mapped(Range<u64>, String),
    /// It began as a copy of this process's.
    ForkedFrom(u32),
    /// It is gone, by `exec` or by exit.
    Ended,
    /// A call changed its anonymous memory.
    Called(Box<MemoryCall>),
}

/// A system call that mapped, grew or released anonymous memory.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MemoryCall {
    /// Which call it was.
    pub call: EventKind,
    /// What it did to `range`.
    pub effect: CallEffect,
    /// In whole pages.
    pub range: Range<u64>,
    /// For `mremap`, where the memory was before. Empty for the others.
    pub moved_from: Range<u64>,
    /// The faults that the call took itself, as with `MAP_POPULATE`.
    pub populated: u64,
    /// How long it took.
    pub duration_ns: u64,
    /// How many calls this one stands for: 1 unless they come so fast that they are sampled, 0 if it was passed over.
    pub weight: u32,
    /// The index of its stack, if one was taken.
    pub stack: Option<u32>,
}

/// What a [`MemoryCall`] did.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CallEffect {
    /// Mapped memory that can be used.
    Map,
    /// Left addresses that cannot be used until they are committed.
    Reserve,
    /// Made memory writable.
    Commit,
    /// Gave pages back, and kept their addresses.
    Purge,
    /// Gave pages and addresses back.
    Unmap,
}

/// How far the true share may be from `hits / all`: the longer arm of Wilson's 95% interval. Unlike the usual
/// formula it does not shrink to nothing when there are no hits.
pub fn sampling_margin(hits: u64, all: u64) -> f64 {
    const Z: f64 = 1.96;
    if all == 0 {
        return 1.0;
    }
    let (all, share) = (all as f64, hits as f64 / all as f64);
    let centre = (share * all + Z * Z / 2.0) / (all + Z * Z);
    let half = Z * (all * share * (1.0 - share) + Z * Z / 4.0).sqrt() / (all + Z * Z);
    half + (centre - share).abs()
}
