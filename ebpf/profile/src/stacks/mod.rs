//! Where a thread spends its time: the samplers.
//!
//! A sample passes through three stages, so that the sampled thread pays only for the first:
//!
//! 1. A source (`perf`, `timer` without privilege, or `calls` for sites) copies the registers and the top of the stack.
//! 2. The sampler's own thread unwinds that into places in binaries (`collector`).
//! 3. Whoever asks for a [`Tally`] or reads a [`Feed`] turns places into names and phases (`resolver`). Reading debug
//!    info can take longer than a source's buffer lasts, which is why stage 2 does not do it.

mod calls;
mod collector;
mod culprits;
mod perf;
mod python;
mod records;
mod resolver;
mod ring;
mod sampler;
#[cfg(test)]
mod tests;
mod timer;

use std::collections::BTreeMap;
use std::io;

use faultline_account::rules::Rules;
pub use sampler::{Feed, Sampler};

/// The phase of tier work, which is timed and so belongs in no share of the user time.
pub const TIER_PHASE: &str = "tier";

/// How to sample.
#[derive(Clone, Debug)]
pub struct Options {
    /// Samples a second of each thread's CPU time.
    pub frequency_hz: u32,
    /// What turns stacks into phases.
    pub rules: Rules,
    /// Which methods may be tried.
    pub access: Access,
}

impl Default for Options {
    fn default() -> Self {
        // Not a round number, so that sampling does not fall in step with the program or the kernel's tick.
        Self { frequency_hz: 999, rules: Rules::default(), access: Access::Best }
    }
}

/// Which methods a sampler may try. It takes the first that the host allows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// All of them.
    Best,
    /// [`Method::PerfUserOnly`], then [`Method::Timer`].
    Unprivileged,
    /// [`Method::Timer`].
    TimerOnly,
}

impl Access {
    fn methods(self) -> &'static [Method] {
        match self {
            Self::Best => &[Method::Perf, Method::PerfUserOnly, Method::Timer],
            Self::Unprivileged => &[Method::PerfUserOnly, Method::Timer],
            Self::TimerOnly => &[Method::Timer],
        }
    }
}

/// How samples are taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    /// The kernel's cpu-clock event, in user and kernel mode.
    Perf,
    /// The cpu-clock event in user mode only, which `perf_event_paranoid=2` allows.
    PerfUserOnly,
    /// `SIGPROF` from a timer, for threads of this process. It makes calls that cannot restart fail with `EINTR`.
    Timer,
}

/// When sampling of a process begins.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Start {
    /// At its next `exec`: for a child that is being held.
    AtExec,
    /// At once.
    Now,
}

/// The samples so far, by thread and phase.
#[derive(Clone, Debug, Default)]
pub struct Tally {
    /// How they were taken; `None` until something is sampled.
    pub method: Option<Method>,
    /// The CPU time that one sample stands for.
    pub period_ns: u64,
    /// Samples that a full buffer dropped.
    pub lost: u64,
    /// What limits the phases, such as missing debug info, and how to mend it.
    pub remarks: Vec<String>,
    /// The places that the probes or the samples blame most.
    pub culprits: Vec<faultline_account::Culprit>,
    /// Each thread that was sampled at least once, by its id.
    pub threads: BTreeMap<u32, ThreadTally>,
}

/// One thread's samples.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ThreadTally {
    /// Samples in user mode, by phase.
    pub phases: BTreeMap<String, u64>,
    /// Samples in the kernel; `None` if the method cannot see them.
    pub kernel: Option<u64>,
}

/// Why a thread or process cannot be sampled.
#[derive(Debug, thiserror::Error)]
#[error("cannot sample {id}: {cause}{}", advice(.cause))]
pub struct SamplerError {
    id: u32,
    cause: io::Error,
}

fn advice(cause: &io::Error) -> &'static str {
    match cause.raw_os_error() {
        Some(libc::EACCES | libc::EPERM) => {
            "; that needs CAP_PERFMON, or your own process and perf_event_paranoid <= 2"
        }
        Some(libc::EMFILE) => "; raise the limit with `ulimit -n`",
        _ => "",
    }
}
