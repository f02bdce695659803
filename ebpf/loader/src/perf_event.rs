//! The one call of `perf_event_open`.

use std::io;
use std::os::fd::{FromRawFd, OwnedFd};

use perf_event_open_sys::bindings::{PERF_FLAG_FD_CLOEXEC, perf_event_attr};

/// Opens an event on the thread `tid`, or on the calling thread if that is 0. With `cpu`, it counts only there.
pub fn open_perf_event(mut attributes: perf_event_attr, tid: u32, cpu: Option<u32>) -> io::Result<OwnedFd> {
    // A negative id would mean everybody.
    let tid = i32::try_from(tid).map_err(|_| io::Error::from_raw_os_error(libc::ESRCH))?;
    let cpu = cpu.map_or(-1, u32::cast_signed);
    attributes.size = size_of::<perf_event_attr>() as u32;
    // SAFETY: `attributes` is initialised, states its own size and outlives the call.
    let raw =
        unsafe { perf_event_open_sys::perf_event_open(&raw mut attributes, tid, cpu, -1, PERF_FLAG_FD_CLOEXEC.into()) };
    if raw < 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: the kernel has just made this descriptor, and nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(raw) })
}
