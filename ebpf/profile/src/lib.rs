//! Measuring: the virtual clock, the samplers and the ledger.
//!
//! A [`Profiler`] stands for something that can be measured: a command, a running process or any other
//! [`Target`]. It costs nothing until [`Profiler::attach`], which may come before the start or in mid-run.
//!
//! Each thread gives one *reading*, from the eBPF probes or else from what the kernel tells anybody. The *ledger*
//! splits a reading's user time by the sampler's counts and adds the threads up.

mod calibration;
pub mod checks;
pub mod counters;
mod error;
mod gaps;
mod ledger;
pub mod probed;
mod process;
mod profiler;
pub mod reading;
mod settings;
pub mod stacks;
mod subscription;
pub mod tools;

pub use error::{ProfileError, explain, perf_event_paranoid};
pub use profiler::{Attachment, Profiler, Target};
pub use settings::{ProbeChoice, Settings};
pub use subscription::{Subscription, region};

/// How many threads hold a slot in this process's probes, or `None` if those have never been loaded.
pub fn slots_in_use() -> Option<u64> {
    faultline_ebpf::Probes::if_loaded().map(|probes| probes.slots_in_use() as u64)
}
