//! Ctrl-C and SIGTERM as a request to stop. Once [`install`]ed, the first sets a flag and a second ends the process.

use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};

use anyhow::{Context, Result};
use faultline_process::{SIGNAL_ECHO, passes_on_signals};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::low_level;

static REQUESTED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

/// Starts listening. Only the first call does anything.
pub(crate) fn install() -> Result<()> {
    static INSTALLED: AtomicBool = AtomicBool::new(false);
    if INSTALLED.swap(true, Relaxed) {
        return Ok(());
    }
    for signal in [SIGINT, SIGTERM] {
        // SAFETY: the handler only reads a clock, uses atomics and raises a signal, all of which a handler may do.
        unsafe { low_level::register(signal, move || end_if_repeated(signal)) }
            .and_then(|_| signal_hook::flag::register(signal, flag()))
            .context("cannot listen for signals")?;
    }
    Ok(())
}

fn end_if_repeated(signal: c_int) {
    static FIRST_NS: AtomicU64 = AtomicU64::new(u64::MAX);
    let now_ns = faultline_host::now_ns();
    let since_first_ns = now_ns.saturating_sub(FIRST_NS.fetch_min(now_ns, Relaxed));
    if u128::from(since_first_ns) >= SIGNAL_ECHO.as_nanos() && !passes_on_signals() {
        let _ = low_level::emulate_default_handler(signal);
    }
}

/// Whether the user has asked to stop.
pub(crate) fn requested() -> bool {
    REQUESTED.load(Relaxed)
}

/// The flag itself, for code that polls one.
pub(crate) fn flag() -> Arc<AtomicBool> {
    REQUESTED.clone()
}
