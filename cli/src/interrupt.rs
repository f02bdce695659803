//! Ctrl-C and SIGTERM as a request to stop. Once [`install`]ed, the first sets a flag and a second ends the process.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};

use anyhow::{Context, Result};
use signal_hook::consts::{SIGINT, SIGTERM};

static REQUESTED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

/// Starts listening. Only the first call does anything.
pub(crate) fn install() -> Result<()> {
    static INSTALLED: AtomicBool = AtomicBool::new(false);
    if INSTALLED.swap(true, Ordering::Relaxed) {
        return Ok(());
    }
    for signal in [SIGINT, SIGTERM] {
        // `timeout` and shells signal both the process and its group, so the two of a pair may come at once. Only a
        // signal that comes after the program has noticed the first counts as a second.
        signal_hook::flag::register_conditional_default(signal, IMPATIENT.clone())
            .and_then(|_| signal_hook::flag::register(signal, flag()))
            .context("cannot listen for signals")?;
    }
    Ok(())
}

static IMPATIENT: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

/// Whether the user has asked to stop.
pub(crate) fn requested() -> bool {
    let requested = REQUESTED.load(Ordering::Relaxed);
    IMPATIENT.fetch_or(requested, Ordering::Relaxed);
    requested
}

/// The flag itself, for code that polls one.
pub(crate) fn flag() -> Arc<AtomicBool> {
    REQUESTED.clone()
}
