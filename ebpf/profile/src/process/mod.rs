//! Another program: a command that we started, or processes that the user named.

mod enrolment;
mod followed;
mod polled;
mod repeats;
mod resident;
mod whole;

use std::fs::File;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use faultline_account::{Counters, Resident};
use faultline_host::{Spacing, lock};
use faultline_process::{ExitWatch, Members, tasks};
use rustix::io::Errno;
use rustix::process::Pid;

use self::followed::Followed;
use self::polled::Polled;
use crate::counters::{Scope, ThreadCounters};
use crate::reading::{Readings, add_counters};
use crate::stacks::Start;
use crate::tools::{Meter, Tools};
use crate::{ProfileError, Settings, Target};

/// How often the threads are looked at: while some are ending, and otherwise. Each waking costs a busy core 0.1 ms.
const UPKEEP: Duration = Duration::from_millis(20);
const QUIET_UPKEEP: Duration = Duration::from_millis(100);
/// Measuring sums up the samples of ended threads. If nobody else did, those of a forking service would pile up.
const SUMMING_UP: Duration = Duration::from_secs(60);
/// The most of a core that reading `/proc` takes without the probes.
const POLL_SHARE: f64 = 0.05;
/// The share of a core for each of the other chores.
const CHORE_SHARE: f64 = 0.001;
/// What reading `/proc`, resolving names and writing the result need at once.
const SPARE_DESCRIPTORS: usize = 16;

pub(crate) struct Process {
    members: Members,
    /// The processes that were named by id. When all have ended, so has the target. A cgroup never does.
    roots: Vec<(u32, ExitWatch)>,
    is_held: AtomicBool,
}

/// Capabilities that were granted to the binary must not let every user watch every other.
fn may_watch(pid: u32) -> bool {
    Pid::from_raw(pid.cast_signed()).is_none_or(|id| rustix::process::test_kill_process(id) != Err(Errno::PERM))
}

/// Has the sampler take in a process, unless that has ended.
fn sample(tools: &Tools, pid: u32, start: Start) {
    if let Some(Err(error)) = tools.sampler.as_ref().map(|sampler| sampler.add_process(pid, start))
        && tasks::threads(pid).is_ok()
    {
        tools.caveat(format!("User time has no phases: {error}."));
    }
}

impl Process {
    /// Our own child, which waits before its exec.
    pub(crate) fn held(pid: u32) -> Result<Self, ProfileError> {
        Self::open(Members::family_of(pid), true)
    }

    pub(crate) fn running(members: Members) -> Result<Self, ProfileError> {
        tasks::check_ours().map_err(ProfileError::ForeignProc)?;
        // Each thread that exists already can need several descriptors. A refusal shows when they run out.
        let _ = faultline_host::raise_descriptor_limit();
        let listed = members.cgroup().map(|_| members.list()).unwrap_or_default();
        match listed.first() {
            Some(&pid) if !listed.iter().copied().any(may_watch) => Err(ProfileError::OtherUser { pid }),
            _ => Self::open(members, false),
        }
    }

    fn open(members: Members, is_held: bool) -> Result<Self, ProfileError> {
        let watch = |pid| {
            let exit = ExitWatch::of(pid).map_err(|error| match Errno::from_io_error(&error) {
                Some(Errno::SRCH | Errno::INVAL | Errno::NOENT) => ProfileError::NoProcess { pid },
                _ => ProfileError::trying("get a handle on the process")(error),
            })?;
            if may_watch(pid) { Ok((pid, exit)) } else { Err(ProfileError::OtherUser { pid }) }
        };
        let roots = members.roots().into_iter().map(watch).collect::<Result<_, _>>()?;
        Ok(Self { members, roots, is_held: AtomicBool::new(is_held) })
    }

    /// The named processes that have ended.
    fn exited(&self) -> Vec<u32> {
        self.roots.iter().filter(|(_, exit)| exit.comes_within(Duration::ZERO)).map(|(pid, _)| *pid).collect()
    }
}

/// Without spare descriptors `/proc` cannot be read, and the process would seem to have no threads.
fn check_descriptors(threads: usize) -> Result<(), ProfileError> {
    let spare: std::io::Result<Vec<File>> = (0..SPARE_DESCRIPTORS).map(|_| File::open("/")).collect();
    spare.map(drop).map_err(|_| ProfileError::no_descriptors(threads))
}

impl Target for Process {
    fn command_starts(&self) {
        self.is_held.store(false, Relaxed);
    }

    fn has_ended(&self) -> bool {
        !self.roots.is_empty() && self.exited().len() == self.roots.len()
    }

    fn ends_within(&self, timeout: Duration) -> bool {
        match self.roots.iter().find(|(_, exit)| !exit.comes_within(Duration::ZERO)) {
            Some((_, exit)) => _ = exit.comes_within(timeout),
            None if self.roots.is_empty() => std::thread::sleep(timeout),
            None => {}
        }
        self.has_ended()
    }

    fn start_meter(self: Arc<Self>, settings: &Settings) -> Result<Arc<dyn Meter>, ProfileError> {
        let held = self.roots.first().map(|(pid, _)| *pid).filter(|_| self.is_held.load(Relaxed));
        let tools = Tools::for_process(settings, held.is_none())?;
        // Calibrating took a while, and an id is a process's only for as long as that lives.
        if let Some(&pid) = self.exited().first() {
            return Err(ProfileError::NoProcess { pid });
        }
        let with_threads = |pid| (pid, tasks::threads(pid).unwrap_or_default());
        let (family, start, scope): (Vec<_>, _, _) = match held {
            Some(pid) => (vec![(pid, vec![pid])], Start::AtExec, Scope::DescendantsAtExec),
            None => {
                let watchable = self.members.list().into_iter().filter(|&pid| may_watch(pid));
                (watchable.map(with_threads).collect(), Start::Now, Scope::Descendants)
            }
        };
        // A thread's counters are paid for at each of its switches, which no limit could hold.
        let counted = family.iter().flat_map(|(_, tids)| tids).filter(|_| settings.max_overhead.is_none());
        let counters = counted.map(|&tid| ThreadCounters::open(tid, scope)).collect();
        family.iter().for_each(|(pid, _)| sample(&tools, *pid, start));
        let count = family.iter().map(|(_, tids)| tids.len()).sum();
        check_descriptors(count)?;
        let threads = match tools.session() {
            Ok(session) => {
                let followed = Followed::start(session.clone(), &self.members, held, settings.max_overhead, &tools)?;
                Threads::Followed(followed.into())
            }
            Err(_) => {
                tasks::check_ours().map_err(ProfileError::ForeignProc)?;
                if held.is_none() {
                    tools.span.open();
                }
                Threads::Polled(Polled::start(&self.members, held.is_some()).into())
            }
        };
        let resident = (None, Spacing::new(CHORE_SHARE, (Duration::ZERO, Duration::from_secs(5))));
        let state = Mutex::new(State { threads, counters, resident, last: None });
        let meter = Arc::new(ProcessMeter { process: self.clone(), tools, state });
        let (process, kept) = (self.clone(), Arc::downgrade(&meter));
        let poll_share = settings.max_overhead.map_or(POLL_SHARE, |limit| POLL_SHARE.min(limit / 2.0));
        let upkeep = faultline_host::thread::spawn("upkeep", move || keep_up(&process, &kept, poll_share));
        upkeep.map_err(ProfileError::trying("follow the process"))?;
        Ok(meter)
    }
}

enum Threads {
    Followed(Box<Followed>),
    Polled(Box<Polled>),
}

struct ProcessMeter {
    process: Arc<Process>,
    tools: Tools,
    state: Mutex<State>,
}

struct State {
    threads: Threads,
    counters: Vec<ThreadCounters>,
    resident: (Option<Resident>, Spacing),
    /// The readings when the measurement ended.
    last: Option<(Readings, Counters)>,
}

impl State {
    fn read(&mut self, tools: &Tools) -> (Readings, Counters) {
        let mut counters = Counters::default();
        self.counters.iter().for_each(|thread| add_counters(&mut counters, thread.read()));
        let mut readings = match &mut self.threads {
            Threads::Followed(followed) => followed.read(tools),
            Threads::Polled(polled) => polled.read(),
        };
        let (resident, spacing) = &mut self.resident;
        if let Some(_turn) = spacing.turn() {
            *resident = match &self.threads {
                Threads::Followed(followed) => followed.resident(),
                Threads::Polled(polled) => polled.resident(),
            };
        }
        readings.resident = resident.clone();
        (readings, counters)
    }
}

/// Looks after the threads until the process ends or the meter stops.
fn keep_up(process: &Process, meter: &Weak<ProcessMeter>, poll_share: f64) {
    let (mut pause, mut summed_up) = (UPKEEP, Instant::now());
    loop {
        let has_ended = process.ends_within(pause);
        let Some(meter) = meter.upgrade().filter(|meter| !meter.tools.span.has_ended()) else { return };
        if has_ended {
            return meter.stop();
        }
        if summed_up.elapsed() > SUMMING_UP {
            crate::ledger::measure(&*meter);
            summed_up = Instant::now();
        }
        match &mut lock(&meter.state).threads {
            Threads::Followed(followed) => {
                pause = if followed.keep_up(&meter.tools) { UPKEEP } else { (2 * pause).min(QUIET_UPKEEP) };
            }
            Threads::Polled(polled) => {
                let started = Instant::now();
                polled.poll();
                pause = started.elapsed().div_f64(poll_share).clamp(UPKEEP, Duration::from_secs(1));
            }
        }
    }
}

impl Meter for ProcessMeter {
    fn tools(&self) -> &Tools {
        &self.tools
    }

    fn read(&self) -> (Readings, Counters) {
        let mut state = lock(&self.state);
        match &state.last {
            Some(last) => last.clone(),
            None if self.tools.span.origin_ns() == 0 => Default::default(),
            None => state.read(&self.tools),
        }
    }

    fn stop(&self) {
        let mut state = lock(&self.state);
        if state.last.is_some() {
            return;
        }
        // It is read while the threads still have their slots.
        let resident = if self.process.has_ended() { None } else { state.read(&self.tools).0.resident };
        if let Threads::Followed(followed) = &mut state.threads {
            followed.stop(&self.process.exited(), &self.tools);
        }
        let end_ns = faultline_host::now_ns();
        let (mut readings, counters) = state.read(&self.tools);
        readings.resident = resident;
        state.last = Some((readings, counters));
        state.counters.clear();
        self.tools.stop_as_of(end_ns);
    }

    fn command_starts(&self) {
        if let Threads::Polled(polled) = &mut lock(&self.state).threads {
            **polled = Polled::start(&self.process.members, true);
        }
        self.tools.span.open();
    }
}
