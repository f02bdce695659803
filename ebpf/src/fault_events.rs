//! The three software events that run the fault programs for one thread.

use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

use perf_event_open_sys::bindings::{
    PERF_COUNT_SW_PAGE_FAULTS, PERF_COUNT_SW_PAGE_FAULTS_MAJ, PERF_COUNT_SW_PAGE_FAULTS_MIN, PERF_FLAG_FD_CLOEXEC,
    PERF_TYPE_SOFTWARE, perf_event_attr,
};
use perf_event_open_sys::{ioctls, perf_event_open};

use crate::{ProbeError, Probes};

/// Keeps the fault programs running for a thread, and for those that inherited its events.
pub struct FaultEvents([OwnedFd; 3]);

impl FaultEvents {
    pub(crate) fn open(probes: &Probes, tid: u32, inherit: bool) -> Result<Self, ProbeError> {
        let [entry, minor, major] = &probes.fault_programs;
        let open = |event, program| {
            open_event(event, program, tid, inherit).map_err(|error| match error.raw_os_error() {
                Some(libc::ESRCH) => ProbeError::Gone,
                Some(libc::EACCES) => ProbeError::Denied { what: "open perf events on page faults".to_owned() },
                _ => ProbeError::trying("open perf events on page faults")(error),
            })
        };
        Ok(Self([
            open(PERF_COUNT_SW_PAGE_FAULTS, entry)?,
            open(PERF_COUNT_SW_PAGE_FAULTS_MIN, minor)?,
            open(PERF_COUNT_SW_PAGE_FAULTS_MAJ, major)?,
        ]))
    }

    /// Turns the events on or off. They start on.
    pub fn set_enabled(&self, enabled: bool) {
        let request = if enabled { ioctls::ENABLE } else { ioctls::DISABLE };
        for event in &self.0 {
            // SAFETY: the descriptor is an open perf event, and these requests take no pointer. They cannot fail.
            unsafe { request(event.as_raw_fd(), 0) };
        }
    }

    /// A descriptor by which the probes can find the thread.
    pub(crate) fn descriptor(&self) -> u64 {
        self.0[0].as_raw_fd().cast_unsigned().into()
    }
}

fn open_event(event: u32, program: &OwnedFd, tid: u32, inherit: bool) -> io::Result<OwnedFd> {
    let mut attributes = perf_event_attr {
        type_: PERF_TYPE_SOFTWARE,
        size: size_of::<perf_event_attr>() as u32,
        config: event.into(),
        ..perf_event_attr::default()
    };
    attributes.__bindgen_anon_1.sample_period = 1;
    attributes.set_inherit(inherit.into());
    // SAFETY: `attributes` is initialised, states its own size and outlives the call.
    let raw = unsafe { perf_event_open(&raw mut attributes, tid.cast_signed(), -1, -1, PERF_FLAG_FD_CLOEXEC.into()) };
    if raw < 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: the kernel has just made this descriptor, and nothing else owns it.
    let descriptor = unsafe { OwnedFd::from_raw_fd(raw) };
    // SAFETY: both descriptors are open, and the request takes no pointer.
    if unsafe { ioctls::SET_BPF(raw, program.as_raw_fd().cast_unsigned()) } < 0 {
        return Err(io::Error::last_os_error());
    }
    Ok(descriptor)
}
