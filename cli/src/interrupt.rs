//! Ctrl-C and SIGTERM as a request to stop. Once [`install`]ed, the first sets a flag and a second ends the process.

use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};

use anyhow::{Context, Result};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::low_level;

/// `timeout` and shells signal both a process and its group. Signals closer together than this are one request.
const ECHO_MS: i64 = 250;

static REQUESTED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

/// Starts listening. Only the first call does anything.
pub(crate) fn install() -> Result<()> {
    static INSTALLED: AtomicBool = AtomicBool::new(false);
    if INSTALLED.swap(true, Relaxed) {
        return Ok(());
    }
    for signal in [SIGINT, SIGTERM] {
        // SAFETY: the handler only reads a clock, uses an atomic and raises a signal, all of which a handler may do.
        unsafe { low_level::register(signal, move || end_if_repeated(signal)) }
            .and_then(|_| signal_hook::flag::register(signal, flag()))
            .context("cannot listen for signals")?;
    }
    Ok(())
}

fn end_if_repeated(signal: c_int) {
    static FIRST_MS: AtomicI64 = AtomicI64::new(i64::MAX);
    let now_ms = (faultline_host::now_ns() / 1_000_000).cast_signed();
    if now_ms - FIRST_MS.fetch_min(now_ms, Relaxed) >= ECHO_MS {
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
