//! Sampled stacks with their names resolved, as they pass from a sampler to a recorder.

use serde::{Deserialize, Serialize};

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
}

impl Frame {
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
    Mapped(std::ops::Range<u64>, String),
    /// It began as a copy of this process's.
    ForkedFrom(u32),
    /// It is gone, by `exec` or by exit.
    Ended,
}
