//! The threads of a job in this process.
//!
//! A [`Team`] lists them whether or not anything measures, so that a meter can attach in mid-run. Each thread learns
//! of that at its next hook, from one counter.

mod clocked;
mod hooks;
mod meter;
mod placements;
mod regions;
mod rules;

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use faultline_account::ThreadRole;
use faultline_mapping::observe::{Observer, Role, ThreadObserver};

use self::hooks::Hooks;
use self::meter::{Gauge, JobMeter};
use self::placements::Placements;
use self::regions::Regions;
pub use self::rules::OWN_RULES;
use faultline_host::lock;
use faultline_process::tasks;
use faultline_profile::tools::{Meter, Tools};
use faultline_profile::{ProfileError, Profiler, Settings, Target};

/// The [`Profiler`] of the threads that enter its [`JobProfiler::observer`]. Clones stand for the same threads.
#[derive(Clone)]
pub struct JobProfiler {
    team: Arc<Team>,
    profiler: Profiler,
}

impl JobProfiler {
    /// What a job's threads enter.
    pub fn observer(&self) -> Arc<dyn Observer> {
        self.team.clone()
    }
}

impl Default for JobProfiler {
    fn default() -> Self {
        let team = Arc::<Team>::default();
        Self { profiler: Profiler::new(team.clone()), team }
    }
}

impl std::ops::Deref for JobProfiler {
    type Target = Profiler;

    fn deref(&self) -> &Profiler {
        &self.profiler
    }
}

/// One thread of a job.
struct Member {
    name: String,
    tid: u32,
    role: ThreadRole,
    /// Its folder in `/proc`.
    task: Option<PathBuf>,
    /// Whether it is waiting for work, which it may go on doing long after a meter has attached.
    is_idle: AtomicBool,
}

#[derive(Default)]
struct Team {
    state: Mutex<State>,
    /// Counts attaching and detaching.
    changes: AtomicU64,
    placements: Placements,
}

#[derive(Default)]
struct State {
    members: Vec<Arc<Member>>,
    has_begun: bool,
    meter: Option<Arc<JobMeter>>,
}

impl Target for Team {
    fn start_meter(self: Arc<Self>, settings: &Settings) -> Result<Arc<dyn Meter>, ProfileError> {
        let settings = Settings { rules: settings.rules.clone().with_own(&OWN_RULES), ..settings.clone() };
        let tools = Tools::for_own_threads(&settings, |probes| Regions::follow(probes))?;
        let meter = Arc::new(JobMeter::new(self.clone(), tools));
        let mut state = lock(&self.state);
        state.members.iter().for_each(|member| meter.seat(member));
        if !state.members.is_empty() {
            meter.tools().caveat("Measuring began in mid-run: what came before is in no row.".to_owned());
        } else if state.has_begun {
            meter.tools().span.end(faultline_host::now_ns());
        }
        state.meter = Some(meter.clone());
        self.changes.fetch_add(1, Ordering::Release);
        Ok(meter)
    }

    fn has_ended(&self) -> bool {
        let state = lock(&self.state);
        state.has_begun && state.members.is_empty()
    }
}

impl Team {
    fn detach(&self) {
        let mut state = lock(&self.state);
        state.meter = None;
        self.changes.fetch_add(1, Ordering::Release);
    }

    fn changes(&self) -> u64 {
        self.changes.load(Ordering::Acquire)
    }

    /// What measures `member` now, and the count of changes for which that holds.
    fn gauge(&self, member: &Arc<Member>) -> (Option<Gauge>, u64) {
        let state = lock(&self.state);
        (state.meter.as_ref().and_then(|meter| meter.gauge(member)), self.changes())
    }

    /// Called on the member's own thread.
    fn leave(&self, member: &Arc<Member>) {
        let mut state = lock(&self.state);
        state.members.retain(|other| !Arc::ptr_eq(other, member));
        if let Some(meter) = &state.meter {
            meter.unseat(member, state.members.is_empty());
        }
    }
}

impl Observer for Team {
    fn thread_started(self: Arc<Self>, role: Role, name: &str) -> Box<dyn ThreadObserver> {
        let member = Arc::new(Member {
            name: name.to_owned(),
            tid: tasks::own_tid(),
            role: if role == Role::Helper { ThreadRole::Helper } else { ThreadRole::Replay },
            task: tasks::own_task(),
            is_idle: AtomicBool::new(false),
        });
        let mut state = lock(&self.state);
        state.members.push(member.clone());
        state.has_begun = true;
        if let Some(meter) = &state.meter {
            meter.seat(&member);
        }
        drop(state);
        Box::new(Hooks::new(self, member))
    }
}
