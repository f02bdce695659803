//! Measuring: the virtual clock, the sampler, symbols and phase rules.
//!
//! A [`Profiler`] stands for something that can be measured: a job's threads, a command or a running process. It
//! costs nothing until [`Profiler::attach`], which may come before the start or in mid-run.
//!
//! Each thread gives one *reading*, from the eBPF probes or else from what the kernel tells anybody. The *ledger*
//! splits a reading's user time by the sampler's counts and adds the threads up.

mod calibration;
pub mod checks;
mod command;
mod counters;
mod error;
mod job;
mod ledger;
mod probed;
mod process;
mod procfs;
mod profiler;
mod reading;
mod regions;
mod settings;
pub mod stacks;
mod subscription;
mod tools;

pub use command::{HeldCommand, RunningCommand};
pub use error::{ProfileError, perf_event_paranoid};
pub use faultline_ebpf::now_ns;
pub use profiler::{Attachment, Profiler};
pub use settings::{ProbeChoice, Settings};
pub use subscription::Subscription;

use std::sync::{Mutex, MutexGuard, PoisonError};

/// How many threads hold a slot in this process's probes, or `None` if those have never been loaded.
pub fn slots_in_use() -> Option<u64> {
    faultline_ebpf::Probes::if_loaded().map(|probes| probes.slots_in_use() as u64)
}

/// A panic on one measured thread must not take the measurement of the others with it.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
