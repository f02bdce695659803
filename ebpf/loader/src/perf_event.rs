//! The one call of `perf_event_open`.

use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

use perf_event_open_sys::bindings::{PERF_FLAG_FD_CLOEXEC, perf_event_attr};
use perf_event_open_sys::ioctls;

/// Opens an event on the thread `tid`, or on the calling thread if that is 0. With `cpu`, it counts only there.
pub fn open_perf_event(attributes: perf_event_attr, tid: u32, cpu: Option<u32>) -> io::Result<OwnedFd> {
    // A negative id would mean everybody.
    let tid = i32::try_from(tid).map_err(|_| io::Error::from_raw_os_error(libc::ESRCH))?;
    open(attributes, tid, cpu.map_or(-1, u32::cast_signed))
}

/// Opens an event on each of the first `cpus` that is online. It runs `program` for whichever thread is there.
pub(crate) fn open_on_cpus(mut attributes: perf_event_attr, cpus: u32, program: &OwnedFd) -> io::Result<Vec<OwnedFd>> {
    // Until it has its program, an event would keep everybody's samples.
    attributes.set_disabled(1);
    let on_cpu = |cpu: u32| {
        let event = open(attributes, -1, cpu.cast_signed())?;
        set_program(&event, program)?;
        // SAFETY: the descriptor is an open perf event, and the request takes no pointer.
        result(unsafe { ioctls::ENABLE(event.as_raw_fd(), 0) }).map(|()| event)
    };
    (0..cpus)
        .map(on_cpu)
        .filter(|event| !matches!(event, Err(error) if error.raw_os_error() == Some(libc::ENODEV)))
        .collect()
}

pub(crate) fn set_program(event: &OwnedFd, program: &OwnedFd) -> io::Result<()> {
    // SAFETY: both descriptors are open, and the request takes no pointer.
    result(unsafe { ioctls::SET_BPF(event.as_raw_fd(), program.as_raw_fd().cast_unsigned()) })
}

fn result(status: libc::c_int) -> io::Result<()> {
    if status < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

fn open(mut attributes: perf_event_attr, tid: i32, cpu: i32) -> io::Result<OwnedFd> {
    attributes.size = size_of::<perf_event_attr>() as u32;
    // SAFETY: `attributes` is initialised, states its own size and outlives the call.
    let raw =
        unsafe { perf_event_open_sys::perf_event_open(&raw mut attributes, tid, cpu, -1, PERF_FLAG_FD_CLOEXEC.into()) };
    result(raw)?;
    // SAFETY: the kernel has just made this descriptor, and nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(raw) })
}
