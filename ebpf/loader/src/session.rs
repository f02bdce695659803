//! The threads of one job or command, measured together.

use std::io;
use std::mem::offset_of;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::{Arc, Mutex};

use perf_event_open_sys::bindings::perf_event_attr;

use crate::fault_events::handle_of;
use crate::hooks::Hooks;
use crate::pacer::{Pacer, Switch};
use crate::perf_event::open_on_cpus;
use crate::records::{
    FL_ACTIVITY_IDLE, FL_ACTIVITY_TIER, FL_MAX_SESSIONS, FL_MAX_THREADS, FL_REFUSED_FULL, FL_REFUSED_GONE,
    FL_REFUSED_TAKEN, FL_START_AT_BIRTH, FL_START_AT_EXEC, FL_START_NOW, FL_STATE_ENDED, FL_STATE_FREE, FL_TIMED,
    FL_UNTIMED, fl_activity, fl_control, fl_costs, fl_region, fl_session, fl_thread,
};
use crate::shared::Shared;
use crate::{FaultEvents, HookStatus, ProbeError, Probes};
use faultline_host::{lock, now_ns};

/// How a session measures.
#[derive(Clone, Copy, Debug)]
pub struct SessionSettings {
    /// Whether the threads are another program's. Then their later threads and children are followed.
    pub foreign: bool,
    /// Whether faults are also added up for each mapping.
    pub by_mapping: bool,
    /// What the probes cost, by calibration.
    pub costs: fl_costs,
    /// Whether only a share of the faults is timed while they are dense.
    pub samples_faults: bool,
    /// Whether its perf events are on the CPUs, where they add nothing to a context switch, and not on its threads.
    /// Such a session opens paused.
    pub on_cpus: bool,
}

/// When an enrolled thread's account begins.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Start {
    /// At once.
    Now,
    /// At its next `exec`.
    AtExec,
    /// At its birth, if the session is older, and otherwise at once.
    AtBirth,
}

/// The threads of one job or command. Dropping it frees their slots.
pub struct Session {
    pub(crate) probes: &'static Probes,
    pub(crate) index: u32,
    pub(crate) settings: SessionSettings,
    /// `None` once the session has stopped.
    hooks: Mutex<Option<Arc<Hooks>>>,
    /// `None` while it is paused, too.
    burst: Mutex<Option<(Arc<Hooks>, FaultEvents)>>,
    statuses: Vec<HookStatus>,
    pub(crate) switch: Arc<Switch>,
    pacer: Mutex<Option<Pacer>>,
    /// A bit for each reader in use.
    pub(crate) readers: Mutex<u32>,
}

impl Session {
    /// Opens a session, loading the probes and attaching their tracepoints if no other has.
    pub fn open(settings: SessionSettings) -> Result<Arc<Self>, ProbeError> {
        let probes = Probes::get()?;
        let hooks = probes.rare_hooks.share(probes)?;
        let index = lock(&probes.free_sessions).pop_front().ok_or(ProbeError::TooManySessions)?;
        let shared = probes.sessions.at(index);
        shared.clear();
        shared.set(offset_of!(fl_session, is_paused), 1);
        shared.set(offset_of!(fl_session, user), rustix::process::geteuid().as_raw().into());
        shared.set(offset_of!(fl_session, start_ns), now_ns());
        shared.set(offset_of!(fl_session, foreign), settings.foreign.into());
        shared.set(offset_of!(fl_session, by_mapping), settings.by_mapping.into());
        for (word, &value) in bytemuck::cast_slice::<_, u64>(&[settings.costs]).iter().enumerate() {
            shared.set(offset_of!(fl_session, costs) + word * size_of::<u64>(), value);
        }
        let (statuses, switch) = (hooks.statuses.clone(), Arc::new(Switch::new(shared)));
        let pacer = Mutex::new(settings.samples_faults.then(|| Pacer::start(switch.clone())).flatten());
        let (hooks, readers) = (Mutex::new(Some(hooks)), Mutex::new(0));
        let burst = Mutex::default();
        let session = Self { probes, index, settings, hooks, burst, statuses, switch, pacer, readers };
        if settings.on_cpus {
            session.time_events(true);
        } else {
            session.resume()?;
        }
        Ok(Arc::new(session))
    }

    /// Attaches the hooks on faults, calls, switches and signals. Each thread joins when it next enters the kernel.
    pub fn resume(&self) -> Result<(), ProbeError> {
        let mut burst = lock(&self.burst);
        if burst.is_some() || lock(&self.hooks).is_none() {
            return Ok(());
        }
        let events = self.settings.on_cpus.then(|| FaultEvents::on_cpus(self.probes)).transpose()?;
        *burst = Some((self.probes.frequent_hooks.share(self.probes)?, events.unwrap_or_default()));
        let shared = self.probes.sessions.at(self.index);
        // Any mapping may have been replaced meanwhile.
        for version in [0, size_of::<u64>()].map(|offset| offset_of!(fl_session, versions) + offset) {
            shared.set(version, shared.get(version) + 1);
        }
        shared.set(offset_of!(fl_session, is_paused), 0);
        Ok(())
    }

    /// Starts a gap for every thread, and lets go of those hooks.
    pub fn pause(&self) {
        let mut burst = lock(&self.burst);
        let Some((hooks, events)) = burst.take() else { return };
        self.probes.sessions.at(self.index).set(offset_of!(fl_session, is_paused), 1);
        self.sweep();
        self.probes.frequent_hooks.release(hooks);
        drop(events);
        // For a thread that was joining, or being born, during the first.
        self.sweep();
    }

    /// Brings the kernel's totals for each thread up to date, and ends the accounts of those that died in a gap.
    pub fn sweep(&self) {
        // Like `fl_retire`, it needs nothing that could run out.
        let _ = self.probes.run("fl_sweep", [self.index.into(), 0, 0]);
    }

    /// Whether its perf events are on the CPUs.
    pub fn is_on_cpus(&self) -> bool {
        self.settings.on_cpus
    }

    /// Opens a clock event on each CPU, which keeps only the samples of this session's threads.
    pub fn open_clocks(&self, mut attributes: perf_event_attr, period_ns: u64) -> io::Result<Vec<OwnedFd>> {
        let sessions = u64::from(FL_MAX_SESSIONS);
        attributes.__bindgen_anon_1.sample_period = period_ns / sessions * sessions + u64::from(self.index);
        open_on_cpus(attributes, self.probes.cpu_count(), &self.probes.clock_program)
    }

    /// For calibration: from now on, every fault and call is timed, or none that need not be.
    pub fn time_events(&self, is_timed: bool) {
        let timing = if is_timed { FL_TIMED } else { FL_UNTIMED };
        self.switch.set(timing);
        self.probes.sessions.at(self.index).set(offset_of!(fl_session, call_timing), timing.into());
    }

    /// For calibration: from now on, every fault's mapping is searched for.
    pub fn search_on_every_fault(&self) {
        let shared = self.probes.sessions.at(self.index);
        shared.set(offset_of!(fl_session, always_search), 1);
        shared.set(offset_of!(fl_session, foreign), 1);
    }

    /// How attaching each tracepoint went.
    pub fn hooks(&self) -> &[HookStatus] {
        &self.statuses
    }

    /// What the threads share: the latency histogram and the counts of what was lost.
    pub fn totals(&self) -> fl_session {
        self.probes.sessions.at(self.index).copy()
    }

    /// Starts to measure the thread that this process's PID namespace calls `tid`.
    pub fn enrol(&self, tid: u32, start: Start) -> Result<(Slot, FaultEvents), ProbeError> {
        // The events come first, so that no fault that the kernel counts from here on is unseen.
        let events = match self.settings.on_cpus {
            true => FaultEvents::default(),
            false => FaultEvents::on_thread(self.probes, tid, self.settings.foreign)?,
        };
        events.minor().into_iter().for_each(|minor| self.switch.add(minor));
        let handle = handle_of(tid)?;
        let start = match start {
            Start::Now => FL_START_NOW,
            Start::AtExec => FL_START_AT_EXEC,
            Start::AtBirth => FL_START_AT_BIRTH,
        };
        // Without the hooks, nothing would take the thread out again when it ends.
        let hooks = lock(&self.hooks);
        hooks.as_ref().ok_or(ProbeError::Gone)?;
        match self.probes.run("fl_enrol", [handle.as_raw_fd().cast_unsigned(), self.index, start].map(u64::from))? {
            FL_REFUSED_FULL => Err(ProbeError::TooManyThreads),
            FL_REFUSED_TAKEN => Err(ProbeError::Taken),
            FL_REFUSED_GONE => Err(ProbeError::Gone),
            index => Ok((self.probes.slot(index), events)),
        }
    }

    /// The slots of the session's threads, those that the probes enrolled by themselves included.
    pub fn slots(&self) -> Vec<Slot> {
        self.probes.used_slots().filter(|slot| slot.state_and_session().1 == self.index).collect()
    }

    /// Ends a thread's account, if it has not ended. Its slot can still be read.
    pub fn retire(&self, slot: Slot) {
        // The program ran to enrol a thread, and needs nothing that could have run out since.
        let _ = self.probes.run("fl_retire", [slot.index.into(), 0, 0]);
    }

    /// Gives up the slot of a thread that has ended. It must not be used again.
    pub fn release(&self, slot: Slot) {
        if slot.has_ended() {
            slot.shared.set(offset_of!(fl_thread, state), FL_STATE_FREE.into());
            // The queue has room for every slot.
            let _ = lock(&self.probes.free_slots).push(slot.index, 0);
        }
    }

    /// Ends every thread's account and lets go of the tracepoints. The slots can still be read.
    pub fn stop(&self) {
        let Some(hooks) = lock(&self.hooks).take() else { return };
        self.retire_all();
        lock(&self.pacer).take().into_iter().for_each(Pacer::stop);
        self.pause();
        self.probes.rare_hooks.release(hooks);
    }

    /// Ends every thread's account.
    pub fn retire_all(&self) {
        // A thread can fork while the others are being retired.
        for _ in 0..FL_MAX_THREADS {
            let running: Vec<Slot> = self.slots().into_iter().filter(|slot| !slot.has_ended()).collect();
            if running.is_empty() {
                break;
            }
            running.into_iter().for_each(|slot| self.retire(slot));
        }
    }
}

impl Probes {
    /// How many threads have a slot, in all sessions.
    pub fn slots_in_use(&self) -> usize {
        self.used_slots().count()
    }

    fn used_slots(&self) -> impl Iterator<Item = Slot> {
        let ever_used = self.control.get(offset_of!(fl_control, fresh_slot)).min(FL_MAX_THREADS.into());
        (0..ever_used as u32).map(|index| self.slot(index)).filter(|slot| slot.state_and_session().0 != FL_STATE_FREE)
    }

    fn slot(&self, index: u32) -> Slot {
        Slot { index, shared: self.threads.at(index) }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.stop();
        self.slots().into_iter().for_each(|slot| self.release(slot));
        self.forget_mappings();
        lock(&self.probes.free_sessions).push_back(self.index);
    }
}

/// Where the probes keep one thread's account. It is valid until it is released or its session is dropped.
#[derive(Clone, Copy)]
pub struct Slot {
    index: u32,
    shared: Shared<fl_thread>,
}

impl Slot {
    /// The account as it stands. Any thread may read it.
    pub fn read(&self) -> fl_thread {
        self.shared.steady_copy()
    }

    /// The ids of its process and of its thread.
    pub fn ids(&self) -> (u32, u32) {
        const { assert!(offset_of!(fl_thread, tid) == offset_of!(fl_thread, pid) + 4) };
        let [pid, tid] = bytemuck::cast(self.shared.get(offset_of!(fl_thread, pid)));
        (pid, tid)
    }

    /// The thread's name.
    pub fn name(&self) -> String {
        let words = [0, size_of::<u64>()].map(|offset| self.shared.get(offset_of!(fl_thread, name) + offset));
        let name = bytemuck::bytes_of(&words).split(|&byte| byte == 0).next();
        String::from_utf8_lossy(name.unwrap_or_default()).into_owned()
    }

    /// Whether the account has ended.
    pub fn has_ended(&self) -> bool {
        self.state_and_session().0 == FL_STATE_ENDED
    }

    /// The virtual TSC: the time since the account began, less all that the probes have charged and all spans of idle
    /// and tier work. Only the thread itself may read it.
    ///
    /// A calibrated cost that is too high makes it step back by the excess, so it is signed.
    pub fn virtual_ns(&self) -> i64 {
        let raw_ns = match self.paused_total() {
            Some(_) => self.shared.get(offset_of!(fl_thread, paused_at_ns)),
            None => self.raw_ns(),
        };
        let [idle_ns, tier_ns] =
            [offset_of!(fl_thread, idle_ns), offset_of!(fl_thread, tier_ns)].map(|field| self.shared.get(field));
        raw_ns.wrapping_sub(idle_ns).wrapping_sub(tier_ns).cast_signed()
    }

    /// Says what the thread does from now on, and for a populate call to which region. Only the thread itself may.
    pub fn set_activity(&self, activity: fl_activity, region: fl_region) {
        let paused_total = self.paused_total();
        if paused_total.is_some() || matches!(activity, FL_ACTIVITY_IDLE | FL_ACTIVITY_TIER) {
            let raw_ns = self.raw_ns();
            let paused_ns = raw_ns.wrapping_sub(self.shared.get(offset_of!(fl_thread, paused_at_ns)));
            self.shared.set(offset_of!(fl_thread, paused_at_ns), raw_ns);
            if let Some(total) = paused_total {
                self.shared.set(total, self.shared.get(total).wrapping_add(paused_ns));
            }
        }
        if activity == FL_ACTIVITY_TIER {
            let spans = offset_of!(fl_thread, tier_spans);
            self.shared.set(spans, self.shared.get(spans) + 1);
        }
        self.shared.set(offset_of!(fl_thread, activity_region), region.into());
        self.shared.set(offset_of!(fl_thread, activity), activity.into());
    }

    /// Says that the thread was idle when it was enrolled. Any thread may, before that one has the slot.
    pub fn presume_idle(&self) {
        self.shared.set(offset_of!(fl_thread, activity), FL_ACTIVITY_IDLE.into());
    }

    /// The field that the present span adds to, if the virtual clock stands still during it.
    fn paused_total(&self) -> Option<usize> {
        match self.shared.get(offset_of!(fl_thread, activity)) as fl_activity {
            FL_ACTIVITY_IDLE => Some(offset_of!(fl_thread, idle_ns)),
            FL_ACTIVITY_TIER => Some(offset_of!(fl_thread, tier_ns)),
            _ => None,
        }
    }

    fn raw_ns(&self) -> u64 {
        let charged =
            || self.shared.get(offset_of!(fl_thread, off_ns)) + self.shared.get(offset_of!(fl_thread, kernel_ns));
        // A fault or a switch between the readings would be in one and not the other. Where the clock is not the
        // TSC, reading it is a system call and always changes the totals, so the retries have an end.
        let mut reading = (charged(), now_ns());
        for _ in 0..3 {
            let charged_ns = charged();
            if charged_ns == reading.0 {
                break;
            }
            reading = (charged_ns, now_ns());
        }
        reading.1.wrapping_sub(self.shared.get(offset_of!(fl_thread, start_ns))).wrapping_sub(reading.0)
    }

    fn state_and_session(&self) -> (u32, u32) {
        const { assert!(offset_of!(fl_thread, state) == 0 && offset_of!(fl_thread, session) == 4) };
        let [state, session] = bytemuck::cast(self.shared.get(0));
        (state, session)
    }
}
