//! The software events that run the fault programs for one thread.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::{Arc, Weak};

use perf_event_open_sys::bindings::{
    PERF_COUNT_SW_PAGE_FAULTS, PERF_COUNT_SW_PAGE_FAULTS_MAJ, PERF_COUNT_SW_PAGE_FAULTS_MIN, PERF_TYPE_SOFTWARE,
    perf_event_attr,
};
use perf_event_open_sys::ioctls;

use crate::hooks::FAULTS_HAVE_TRACEPOINTS;
use crate::{ProbeError, Probes, open_perf_event};

/// Keeps the fault programs running for a thread, and for those that inherited its events.
pub struct FaultEvents {
    _entry: Option<OwnedFd>,
    minor: Arc<OwnedFd>,
    _major: OwnedFd,
}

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
        Ok(Self {
            _entry: (!FAULTS_HAVE_TRACEPOINTS).then(|| open(PERF_COUNT_SW_PAGE_FAULTS, entry)).transpose()?,
            minor: Arc::new(open(PERF_COUNT_SW_PAGE_FAULTS_MIN, minor)?),
            _major: open(PERF_COUNT_SW_PAGE_FAULTS_MAJ, major)?,
        })
    }

    /// The event at the end of a minor fault.
    pub(crate) fn minor(&self) -> Weak<OwnedFd> {
        Arc::downgrade(&self.minor)
    }

    /// A descriptor by which the probes can find the thread.
    pub(crate) fn descriptor(&self) -> u64 {
        self.minor.as_raw_fd().cast_unsigned().into()
    }
}

fn open_event(event: u32, program: &OwnedFd, tid: u32, inherit: bool) -> io::Result<OwnedFd> {
    let mut attributes =
        perf_event_attr { type_: PERF_TYPE_SOFTWARE, config: event.into(), ..perf_event_attr::default() };
    attributes.__bindgen_anon_1.sample_period = 1;
    attributes.set_inherit(inherit.into());
    let descriptor = open_perf_event(attributes, tid, None)?;
    // SAFETY: both descriptors are open, and the request takes no pointer.
    if unsafe { ioctls::SET_BPF(descriptor.as_raw_fd(), program.as_raw_fd().cast_unsigned()) } < 0 {
        return Err(io::Error::last_os_error());
    }
    Ok(descriptor)
}
