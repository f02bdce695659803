//! Times only a random share of a session's faults while they are dense.
//!
//! The event at the end of a fault costs as much as all else that the probes do for it, and no probe can turn it off.
//! So a thread of ours does, for most of the time. `probes/sampling.h` has what the probes charge meanwhile.

use std::hash::{BuildHasher, RandomState};
use std::mem::offset_of;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex, Weak};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use faultline_host::lock;
use perf_event_open_sys::ioctls;

use crate::records::{FL_ONE_IN, FL_SAMPLED, FL_TIMED, FL_UNTIMED, fl_session, fl_timing};
use crate::shared::Shared;

/// Faults are dense if they come this often.
const DENSE: Duration = Duration::from_micros(20);
/// So many faults are timed first in any case, which is all that most programs take.
const ALWAYS_TIMED: u64 = 16_384;
const TIMED_STRETCH: Duration = Duration::from_millis(1);
/// How often faults that are not dense are looked at.
const LOOK: Duration = Duration::from_millis(10);

/// Turns the timing of one session's faults on and off.
pub(crate) struct Switch {
    session: Shared<fl_session>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Each enrolled thread's event for the end of a minor fault.
    events: Vec<Weak<OwnedFd>>,
    /// Readers that need every fault timed.
    holders: usize,
}

impl Switch {
    pub(crate) fn new(session: Shared<fl_session>) -> Self {
        session.set(offset_of!(fl_session, fault_timing), FL_TIMED.into());
        Self { session, state: Mutex::default() }
    }

    pub(crate) fn add(&self, event: Weak<OwnedFd>) {
        let events = &mut lock(&self.state).events;
        events.retain(|event| event.strong_count() > 0);
        events.push(event);
    }

    /// Has every fault timed until [`Switch::let_go`].
    pub(crate) fn hold(&self) {
        lock(&self.state).holders += 1;
        self.set(FL_TIMED);
    }

    pub(crate) fn let_go(&self) {
        lock(&self.state).holders -= 1;
    }

    pub(crate) fn set(&self, timing: fl_timing) {
        const FIELD: usize = offset_of!(fl_session, fault_timing);
        let state = lock(&self.state);
        let timing = if state.holders > 0 { FL_TIMED } else { timing };
        let request = |request: unsafe fn(libc::c_int, libc::c_uint) -> libc::c_int| {
            for event in state.events.iter().filter_map(Weak::upgrade) {
                // SAFETY: the descriptor is an open perf event, and these requests take no pointer. They cannot fail.
                unsafe { request(event.as_raw_fd(), 0) };
            }
        };
        // In this order, a fault that begins as timed finds the events on.
        if timing != FL_UNTIMED && self.session.get(FIELD) == u64::from(FL_UNTIMED) {
            request(ioctls::ENABLE);
        }
        self.session.set(FIELD, timing.into());
        if timing == FL_UNTIMED {
            request(ioctls::DISABLE);
        }
    }

    /// The faults so far, and the huge and major ones among them.
    fn counts(&self) -> (u64, u64) {
        let totals = self.session.copy();
        (totals.latencies.iter().sum(), totals.slow_faults)
    }
}

/// The thread that works a [`Switch`].
pub(crate) struct Pacer {
    stop: mpsc::Sender<()>,
    thread: JoinHandle<()>,
}

impl Pacer {
    /// `None` if no thread can start. Every fault is timed then.
    pub(crate) fn start(switch: Arc<Switch>) -> Option<Self> {
        let (stop, stopped) = mpsc::channel();
        let goes_on = move |time| stopped.recv_timeout(time) == Err(RecvTimeoutError::Timeout);
        let thread = faultline_host::thread::spawn("pacer", move || pace(&switch, goes_on)).ok()?;
        Some(Self { stop, thread })
    }

    pub(crate) fn stop(self) {
        drop(self.stop);
        let _ = self.thread.join();
    }
}

fn pace(switch: &Switch, goes_on_after: impl Fn(Duration) -> bool) {
    let random = RandomState::new();
    let mut is_dense = false;
    loop {
        let (began, (faults_before, slow_before)) = (Instant::now(), switch.counts());
        let stretch = |timing, length| {
            switch.set(timing);
            goes_on_after(length)
        };
        // From a half to one and a half of the mean, so that no rhythm of the program's is always missed.
        let untimed = (TIMED_STRETCH * (FL_ONE_IN - 1)).mul_f64(0.5 + (random.hash_one(began) % 1024) as f64 / 1024.0);
        let goes_on = match is_dense {
            true => stretch(FL_SAMPLED, TIMED_STRETCH) && stretch(FL_UNTIMED, untimed),
            false => stretch(FL_TIMED, LOOK),
        };
        if !goes_on {
            return;
        }
        let (faults, slow) = switch.counts();
        let is_frequent = DENSE.mul_f64((faults - faults_before) as f64) > began.elapsed();
        is_dense = is_frequent && faults > ALWAYS_TIMED && slow == slow_before;
    }
}
