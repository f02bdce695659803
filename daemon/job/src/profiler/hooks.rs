//! What runs on a job's own thread: its activities and its virtual clock.

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use faultline_ebpf::records as raw;
use faultline_host::now_ns;
use faultline_mapping::observe::{Activity, ThreadObserver};

use super::meter::Gauge;
use super::{Member, Team, regions};
use faultline_profile::probed;

pub(super) struct Hooks(RefCell<Thread>);

struct Thread {
    team: Arc<Team>,
    member: Arc<Member>,
    gauge: Option<Gauge>,
    /// The team's count of changes when `gauge` was fetched.
    changes: u64,
    activities: Vec<Activity>,
    /// The latest reading of the virtual clock, if it has been read.
    shown_ns: Option<u64>,
    /// What makes the present source of the virtual clock go on from where the one before it stopped.
    offset_ns: i64,
    /// The CPU clock when the present tier work began, and the CPU time of all before it. Reading that clock is a
    /// system call, so this is kept only when it is needed.
    tier_since_ns: Option<u64>,
    tier_cpu_ns: u64,
}

impl Hooks {
    pub(super) fn new(team: Arc<Team>, member: Arc<Member>) -> Self {
        let mut thread = Thread {
            team,
            member,
            gauge: None,
            changes: 0,
            activities: Vec::new(),
            shown_ns: None,
            offset_ns: 0,
            tier_since_ns: None,
            tier_cpu_ns: 0,
        };
        thread.fetch_gauge(0);
        Self(RefCell::new(thread))
    }

    fn with<T>(&self, hook: impl FnOnce(&mut Thread) -> T) -> T {
        let mut thread = self.0.borrow_mut();
        if thread.changes != thread.team.changes() {
            let reached_ns = thread.reached_ns();
            thread.fetch_gauge(reached_ns);
        }
        hook(&mut thread)
    }
}

impl Thread {
    /// Where the virtual clock stands as its source is about to change.
    fn reached_ns(&self) -> i64 {
        let source_ns = match &self.gauge {
            // The probes have let go of the thread, so only the closed account is right.
            Some(Gauge::Probed(_, slot)) => {
                probed::reading(&slot.read(), self.member.role, now_ns()).map_or(0, |last| last.own_ns.cast_signed())
            }
            _ => self.source_ns(),
        };
        (source_ns + self.offset_ns).max(self.shown_ns.unwrap_or(0).cast_signed())
    }

    /// Takes up whatever measures the thread now. The virtual clock goes on from `reached_ns`.
    fn fetch_gauge(&mut self, reached_ns: i64) {
        (self.gauge, self.changes) = self.team.gauge(&self.member);
        self.announce();
        self.offset_ns = reached_ns - self.source_ns();
    }

    fn cpu_ns(&self) -> u64 {
        faultline_host::thread_cpu_ns(self.member.tid).unwrap_or(0)
    }

    /// The virtual TSC if the probes are attached; else the CPU clock less tier time.
    fn source_ns(&self) -> i64 {
        match &self.gauge {
            Some(Gauge::Probed(_, slot)) => slot.virtual_ns(),
            _ => (self.tier_since_ns.unwrap_or_else(|| self.cpu_ns()) - self.tier_cpu_ns).cast_signed(),
        }
    }

    /// Tells the gauge what the thread is doing now.
    fn announce(&mut self) {
        let activity = self.activities.last().copied();
        let times_tiers = match self.gauge {
            Some(Gauge::Probed(..)) => false,
            Some(Gauge::Clocked(_)) => true,
            None => self.shown_ns.is_some(),
        };
        let tier_ns = self.tier_since_ns.map_or(0, |since_ns| self.cpu_ns().saturating_sub(since_ns));
        self.tier_cpu_ns += tier_ns;
        self.tier_since_ns = (times_tiers && self.activities.contains(&Activity::Tier)).then(|| self.cpu_ns());
        self.member.is_idle.store(activity == Some(Activity::Idle), Ordering::Relaxed);
        match &self.gauge {
            Some(Gauge::Probed(_, slot)) => {
                let (activity, region) = encode(activity);
                slot.set_activity(activity, region);
            }
            Some(Gauge::Clocked(clocked)) => clocked.report(activity, tier_ns),
            None => {}
        }
    }
}

impl ThreadObserver for Hooks {
    fn begin(&self, activity: Activity) {
        self.with(|thread| {
            thread.activities.push(activity);
            thread.announce();
        });
    }

    fn end(&self, _: Activity) {
        self.with(|thread| {
            thread.activities.pop();
            thread.announce();
        });
    }

    fn batch(&self) {
        self.with(|thread| {
            if matches!(thread.gauge, Some(Gauge::Clocked(_))) {
                thread.announce();
            }
        });
    }

    fn page_placed(&self, guest: u64, host: usize) {
        self.0.borrow().team.placements.note(guest, host as u64);
    }

    fn virtual_ns(&self) -> u64 {
        self.with(|thread| {
            let reading_ns = (thread.source_ns() + thread.offset_ns).max(0).cast_unsigned();
            *thread.shown_ns.insert(reading_ns.max(thread.shown_ns.unwrap_or(0)))
        })
    }
}

impl Drop for Hooks {
    fn drop(&mut self) {
        self.with(|thread| {
            thread.announce();
            thread.team.leave(&thread.member);
        });
    }
}

/// An activity as the probes number it, with the region that it concerns.
fn encode(activity: Option<Activity>) -> (raw::fl_activity, raw::fl_region) {
    match activity {
        None => (raw::FL_ACTIVITY_WORK, raw::FL_REGION_OTHER),
        Some(Activity::Idle) => (raw::FL_ACTIVITY_IDLE, raw::FL_REGION_OTHER),
        Some(Activity::Tier) => (raw::FL_ACTIVITY_TIER, raw::FL_REGION_OTHER),
        Some(Activity::Populate(purpose)) => (raw::FL_ACTIVITY_POPULATE, regions::encode(purpose)),
    }
}
