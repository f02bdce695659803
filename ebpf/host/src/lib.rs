//! What every part of faultline asks of the machine, each in one place: clocks, threads, locks, limits and page sizes.
//!
//! This is the lowest crate. It needs neither clang nor tokio.

mod clock;
mod identity;
mod pages;
#[cfg(feature = "private-files")]
pub mod private;
mod rusage;
pub mod smaps;
mod spacing;
pub mod thread;

use std::io;
use std::sync::{Mutex, MutexGuard, PoisonError};

pub use clock::{now_ns, own_cpu_ns, process_cpu_ns, since_boot_ns, thread_cpu_ns};
pub use identity::FileIdentity;
pub use pages::{
    cached_pages, cached_share, huge_page_size, page_size, thp_disabled, thp_mode, thp_only_advised, thp_setting,
};
pub use rusage::Rusage;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
pub use spacing::{Spacing, Turn};

/// Locks past poison: a panic in one job, request or measured thread must not take the others' data with it.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Raises the limit on open descriptors as far as this process may. Measured commands get the old limit back.
pub fn raise_descriptor_limit() -> io::Result<()> {
    let most = getrlimit(Resource::Nofile).maximum;
    Ok(setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most })?)
}
