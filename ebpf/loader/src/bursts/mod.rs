//! Keeps a session's frequent hooks on while that is cheap, and otherwise attaches them for short random intervals.
//!
//! What costs is the kernel's way to a hook, which no probe can shorten and every process on the host takes. So the
//! probes count their events on each CPU, everybody's, and a thread of ours holds that against a [`Budget`].

mod budget;

use std::hash::{BuildHasher, RandomState};
use std::io;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::Duration;

pub use budget::Budget;
use budget::{Credit, Interval};
use faultline_host::{lock, now_ns, own_cpu_ns, process_cpu_ns};

use crate::Session;
use crate::records::fl_cpu;

/// The shortest burst, and how often a longer one is looked at.
const BURST: Duration = Duration::from_millis(10);

/// What the bursts have come to so far.
#[derive(Clone, Debug, Default)]
pub struct BurstTotals {
    /// How many gaps there were.
    pub gaps: u64,
    /// For how long the hooks were on.
    pub hooked_ns: u64,
    /// The time that a busy program lost to the hooks, the samples and this process's own work.
    pub cost_ns: u64,
    /// Why the hooks could not be attached, the last time that happened.
    pub failure: Option<String>,
}

/// Pauses and resumes a session until this is dropped.
pub struct Bursts {
    totals: Arc<Mutex<BurstTotals>>,
    thread: Option<(mpsc::Sender<()>, JoinHandle<()>)>,
}

impl Bursts {
    /// Starts on a session that has been resumed.
    pub fn start(session: Arc<Session>, budget: Budget) -> io::Result<Self> {
        let (totals, (stop, stopped)) = (Arc::<Mutex<BurstTotals>>::default(), mpsc::channel());
        let shared = totals.clone();
        let goes_on = move |time| stopped.recv_timeout(time) == Err(RecvTimeoutError::Timeout);
        let thread = faultline_host::thread::spawn("bursts", move || pace(&session, budget, &shared, goes_on))?;
        Ok(Self { totals, thread: Some((stop, thread)) })
    }

    /// The totals, as of the last burst or gap that has ended.
    pub fn totals(&self) -> BurstTotals {
        lock(&self.totals).clone()
    }

    /// Leaves the session as it is, and makes the totals final.
    pub fn stop(&mut self) {
        if let Some((stop, thread)) = self.thread.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}

impl Drop for Bursts {
    fn drop(&mut self) {
        self.stop();
    }
}

fn pace(session: &Session, budget: Budget, totals: &Mutex<BurstTotals>, goes_on_after: impl Fn(Duration) -> bool) {
    let (mut credit, random) = (Credit::new(budget, session.settings.costs), RandomState::new());
    let mut before = Counts::now(session);
    let mut settle = |credit: &mut Credit, hooked_ns: u64| {
        let now = Counts::now(session);
        let cost_ns = credit.spend(&now.since(&before));
        before = now;
        let mut totals = lock(totals);
        totals.cost_ns += cost_ns;
        totals.hooked_ns += hooked_ns;
    };
    loop {
        let began_ns = now_ns();
        let mut goes_on = goes_on_after(BURST);
        settle(&mut credit, now_ns() - began_ns);
        if let Some(gap) = credit.gap((random.hash_one(began_ns) % 1024) as f64 / 1024.0).filter(|_| goes_on) {
            session.pause();
            lock(totals).gaps += 1;
            loop {
                goes_on = goes_on_after(gap);
                settle(&mut credit, 0);
                match goes_on.then(|| session.resume()) {
                    Some(Err(error)) => lock(totals).failure = Some(error.to_string()),
                    _ => break,
                }
            }
        }
        if !goes_on {
            return;
        }
    }
}

struct Counts {
    at_ns: u64,
    cpus: Vec<fl_cpu>,
    thread_ns: u64,
    process_ns: u64,
}

impl Counts {
    fn now(session: &Session) -> Self {
        let cpus = (0..session.probes.cpu_count()).map(|cpu| session.probes.cpus.at(cpu).copy()).collect();
        let (thread_ns, process_ns) = (own_cpu_ns(), process_cpu_ns(std::process::id()).unwrap_or(0));
        Self { at_ns: now_ns(), cpus, thread_ns, process_ns }
    }

    fn since(&self, earlier: &Self) -> Interval {
        // A hook that is interrupted while it adds to a count can put back an older value.
        let gained = |(now, then): (&fl_cpu, &fl_cpu)| fl_cpu {
            probe_ns: now.probe_ns.saturating_sub(then.probe_ns),
            faults: now.faults.saturating_sub(then.faults),
            calls: now.calls.saturating_sub(then.calls),
            switches: now.switches.saturating_sub(then.switches),
            samples: now.samples.saturating_sub(then.samples),
            ..*now
        };
        let attaching_ns = self.thread_ns - earlier.thread_ns;
        Interval {
            ns: self.at_ns - earlier.at_ns,
            cpus: self.cpus.iter().zip(&earlier.cpus).map(gained).collect(),
            attaching_ns,
            own_ns: self.process_ns.saturating_sub(earlier.process_ns + attaching_ns),
        }
    }
}
