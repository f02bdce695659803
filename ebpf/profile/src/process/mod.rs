//! Another program: a command that we started, or a process that the user named.

mod followed;
mod polled;
mod repeats;
mod whole;

use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use faultline_account::Counters;
use faultline_host::lock;
use faultline_process::{ExitWatch, tasks};
use rustix::io::Errno;
use rustix::process::Pid;

use self::followed::Followed;
use self::polled::Polled;
use crate::counters::{Scope, ThreadCounters};
use crate::reading::{Readings, add_counters};
use crate::stacks::Start;
use crate::tools::{Meter, Tools};
use crate::{ProfileError, Settings, Target};

/// How often the threads are looked at.
const UPKEEP: Duration = Duration::from_millis(20);
/// What reading `/proc`, resolving names and writing the result need at once.
const SPARE_DESCRIPTORS: usize = 16;

pub(crate) struct Process {
    pid: u32,
    exit: ExitWatch,
    is_held: AtomicBool,
}

impl Process {
    /// Our own child, which waits before its exec.
    pub(crate) fn held(pid: u32) -> Result<Self, ProfileError> {
        Self::open(pid, true)
    }

    pub(crate) fn running(pid: u32) -> Result<Self, ProfileError> {
        tasks::check_ours().map_err(ProfileError::ForeignProc)?;
        // Each thread that exists already needs several descriptors. A refusal shows when they run out.
        let _ = faultline_host::raise_descriptor_limit();
        Self::open(pid, false)
    }

    fn open(pid: u32, is_held: bool) -> Result<Self, ProfileError> {
        let id = i32::try_from(pid).ok().and_then(Pid::from_raw).ok_or(ProfileError::NoProcess { pid })?;
        let exit = ExitWatch::of(pid).map_err(|error| match Errno::from_io_error(&error) {
            Some(Errno::SRCH | Errno::INVAL | Errno::NOENT) => ProfileError::NoProcess { pid },
            _ => ProfileError::trying("get a handle on the process")(error),
        })?;
        // Capabilities that were granted to the binary must not let every user watch every other.
        if rustix::process::test_kill_process(id) == Err(Errno::PERM) {
            return Err(ProfileError::OtherUser { pid });
        }
        Ok(Self { pid, exit, is_held: AtomicBool::new(is_held) })
    }

    /// Without spare descriptors `/proc` cannot be read, and the process would seem to have no threads.
    fn check_descriptors(&self, threads: usize) -> Result<(), ProfileError> {
        let spare: std::io::Result<Vec<OwnedFd>> =
            (0..SPARE_DESCRIPTORS).map(|_| self.exit.as_fd().try_clone_to_owned()).collect();
        spare.map(drop).map_err(|_| ProfileError::no_descriptors(threads))
    }
}

impl Target for Process {
    fn command_starts(&self) {
        self.is_held.store(false, Relaxed);
    }

    fn has_ended(&self) -> bool {
        self.exit.comes_within(Duration::ZERO)
    }

    fn start_meter(self: Arc<Self>, settings: &Settings) -> Result<Arc<dyn Meter>, ProfileError> {
        let tools = Tools::for_process(settings)?;
        // Calibrating took a while, and the id is the process's only for as long as that lives.
        if self.has_ended() {
            return Err(ProfileError::NoProcess { pid: self.pid });
        }
        let is_held = self.is_held.load(Relaxed);
        let (family, start, scope) = match is_held {
            true => (vec![(self.pid, vec![self.pid])], Start::AtExec, Scope::DescendantsAtExec),
            false => (tasks::family(self.pid), Start::Now, Scope::Descendants),
        };
        let tids = family.iter().flat_map(|(_, tids)| tids);
        let counters = tids.map(|&tid| ThreadCounters::open(tid, scope)).collect();
        for (pid, _) in &family {
            if let Some(Err(error)) = tools.sampler.as_ref().map(|sampler| sampler.add_process(*pid, start)) {
                tools.caveat(format!("User time has no phases: {error}."));
            }
        }
        if !is_held {
            tools.span.open();
        }
        let count = family.iter().map(|(_, tids)| tids.len()).sum();
        self.check_descriptors(count)?;
        let threads = match tools.session() {
            Ok(session) if is_held => Threads::Followed(Followed::from_exec(session.clone(), self.pid)?),
            Ok(session) => Threads::Followed(Followed::from_now(session.clone(), self.pid, &tools)?),
            Err(_) => tasks::check_ours()
                .map(|()| Threads::Polled(Polled::start(self.pid, is_held)))
                .map_err(ProfileError::ForeignProc)?,
        };
        self.check_descriptors(count)?;
        let state = Mutex::new(State { threads, counters, last: None });
        let meter = Arc::new(ProcessMeter { process: self.clone(), tools, state });
        let (process, kept) = (self.clone(), Arc::downgrade(&meter));
        let upkeep = faultline_host::thread::spawn("upkeep", move || keep_up(&process, &kept));
        upkeep.map_err(ProfileError::trying("follow the process"))?;
        Ok(meter)
    }
}

enum Threads {
    Followed(Followed),
    Polled(Polled),
}

struct ProcessMeter {
    process: Arc<Process>,
    tools: Tools,
    state: Mutex<State>,
}

struct State {
    threads: Threads,
    counters: Vec<ThreadCounters>,
    /// The readings when the measurement ended.
    last: Option<(Readings, Counters)>,
}

impl State {
    fn read(&mut self, tools: &Tools) -> (Readings, Counters) {
        let mut counters = Counters::default();
        self.counters.iter().for_each(|thread| add_counters(&mut counters, thread.read()));
        let readings = match &mut self.threads {
            Threads::Followed(followed) => followed.read(&tools.rules),
            Threads::Polled(polled) => polled.read(),
        };
        (readings, counters)
    }
}

/// Looks after the threads until the process ends or the meter stops.
fn keep_up(process: &Process, meter: &Weak<ProcessMeter>) {
    let mut pause = UPKEEP;
    loop {
        let has_ended = process.exit.comes_within(pause);
        let Some(meter) = meter.upgrade().filter(|meter| !meter.tools.span.has_ended()) else { return };
        if has_ended {
            return meter.stop();
        }
        match &mut lock(&meter.state).threads {
            Threads::Followed(followed) => followed.keep_up(),
            Threads::Polled(polled) => {
                let started = Instant::now();
                polled.poll();
                // With many threads, reading `/proc` must not take more than a twentieth of a core.
                pause = (started.elapsed() * 20).clamp(UPKEEP, Duration::from_secs(1));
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
        if let Threads::Followed(followed) = &mut state.threads {
            followed.stop(self.process.has_ended().then_some(self.process.pid));
        }
        let end_ns = faultline_host::now_ns();
        state.last = Some(state.read(&self.tools));
        state.counters.clear();
        self.tools.stop_as_of(end_ns);
    }

    fn command_starts(&self) {
        if let Threads::Polled(polled) = &mut lock(&self.state).threads {
            *polled = Polled::start(self.process.pid, true);
        }
        self.tools.span.open();
    }
}
