//! The software events that run the fault programs, for one thread or on every CPU.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Weak};

use perf_event_open_sys::bindings::{
    PERF_COUNT_SW_DUMMY, PERF_COUNT_SW_PAGE_FAULTS, PERF_COUNT_SW_PAGE_FAULTS_MAJ, PERF_COUNT_SW_PAGE_FAULTS_MIN,
    PERF_TYPE_SOFTWARE, perf_event_attr,
};

use crate::hooks::FAULTS_HAVE_TRACEPOINTS;
use crate::perf_event::{open_on_cpus, set_program};
use crate::{ProbeError, Probes, open_perf_event};

/// Keeps the fault programs running: for a thread and those that inherited its events, or on every CPU.
#[derive(Default)]
pub struct FaultEvents {
    /// Those for the end of a minor fault come first.
    events: Vec<Arc<OwnedFd>>,
}

impl FaultEvents {
    pub(crate) fn on_thread(probes: &Probes, tid: u32, inherit: bool) -> Result<Self, ProbeError> {
        Self::open(probes, |mut attributes, program| {
            attributes.set_inherit(inherit.into());
            let event = open_perf_event(attributes, tid, None)?;
            set_program(&event, program).map(|()| vec![event])
        })
    }

    pub(crate) fn on_cpus(probes: &Probes) -> Result<Self, ProbeError> {
        Self::open(probes, |attributes, program| open_on_cpus(attributes, probes.cpu_count(), program))
    }

    fn open(
        probes: &Probes,
        open: impl Fn(perf_event_attr, &OwnedFd) -> io::Result<Vec<OwnedFd>>,
    ) -> Result<Self, ProbeError> {
        let [entry, end] = &probes.fault_programs;
        let entry = (!FAULTS_HAVE_TRACEPOINTS).then_some((PERF_COUNT_SW_PAGE_FAULTS, entry));
        let ends = [(PERF_COUNT_SW_PAGE_FAULTS_MIN, end), (PERF_COUNT_SW_PAGE_FAULTS_MAJ, end)];
        let mut events = Vec::new();
        for (event, program) in ends.into_iter().chain(entry) {
            let mut attributes = software_event(event);
            attributes.__bindgen_anon_1.sample_period = 1;
            events.extend(open(attributes, program).map_err(refusal)?.into_iter().map(Arc::new));
        }
        Ok(Self { events })
    }

    /// A thread's event at the end of a minor fault.
    pub(crate) fn minor(&self) -> Option<Weak<OwnedFd>> {
        self.events.first().map(Arc::downgrade)
    }
}

/// An event that does nothing, by which the probes can find a thread.
pub(crate) fn handle_of(tid: u32) -> Result<OwnedFd, ProbeError> {
    let mut attributes = software_event(PERF_COUNT_SW_DUMMY);
    attributes.set_disabled(1);
    open_perf_event(attributes, tid, None).map_err(refusal)
}

fn software_event(event: u32) -> perf_event_attr {
    perf_event_attr { type_: PERF_TYPE_SOFTWARE, config: event.into(), ..perf_event_attr::default() }
}

fn refusal(error: io::Error) -> ProbeError {
    match error.raw_os_error() {
        Some(libc::ESRCH) => ProbeError::Gone,
        Some(libc::EACCES) => ProbeError::Denied { what: "open perf events on page faults".to_owned() },
        _ => ProbeError::trying("open perf events on page faults")(error),
    }
}
