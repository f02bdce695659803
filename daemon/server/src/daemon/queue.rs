//! The jobs: those that wait, those that run on a thread each, and the latest that have ended.
//!
//! Jobs start in the order of their ids, except that one which is held, or whose named memory an earlier job has yet
//! to finish with, lets others pass. The table's lock is never held across I/O.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use axum::http::StatusCode;
use faultline_account::text::printable;

use super::Config;
use super::caller::User;
use super::entry::{Entry, Live};
use super::history::{History, Past};
use super::refusal::{Refusal, Result};
use super::work::{Prepared, Work};
use crate::api::{JobCounts, JobInfo, JobState};
use crate::metrics::Totals;
use faultline_host::lock;

/// As much as a program's first thread has, which is where a job runs without the daemon.
const STACK_BYTES: usize = 8 << 20;

pub(super) struct Queue {
    config: Config,
    history: Option<History>,
    totals: Arc<Totals>,
    /// The last id given out. Holding it makes submissions take turns, without holding up anything else.
    last_id: Mutex<u64>,
    table: Mutex<Table>,
}

#[derive(Default)]
struct Table {
    entries: BTreeMap<u64, Arc<Entry>>,
    /// The jobs that have not ended, by rising id.
    active: Vec<Active>,
    /// The others, in the order in which they ended.
    ended: VecDeque<Arc<Entry>>,
    counts: JobCounts,
    closed: bool,
}

struct Active {
    entry: Arc<Entry>,
    live: Arc<Live>,
    /// The owner and name of its memory.
    memory: Option<(u32, String)>,
    stage: Stage,
}

enum Stage {
    Waiting {
        work: Box<Work>,
        held: bool,
    },
    Running,
    /// It was stopped before it ran, and a thread is recording that.
    Leaving,
}

impl Queue {
    /// A queue with the jobs of earlier daemons. Those that they did not finish are recorded as interrupted.
    pub(super) fn new(config: &Config, state: Option<(History, Past)>, totals: Arc<Totals>) -> Arc<Self> {
        let (history, mut past) = state.map_or((None, Past::default()), |(history, past)| (Some(history), past));
        let queue = Self {
            config: config.clone(),
            history,
            totals,
            last_id: Mutex::new(past.last_id),
            table: Mutex::default(),
        };
        past.jobs.sort_by_key(|job| (job.ended_unix_ns.unwrap_or(u64::MAX), job.id));
        for mut job in past.jobs {
            if !job.state.has_ended() {
                job.state = JobState::Interrupted;
                job.error = Some("the daemon was killed or crashed before the job's end".to_owned());
                queue.record(&mut job);
                lock(&queue.table).counts.interrupted += 1;
            }
            let (entry, mut table) = (Entry::new(job, None), lock(&queue.table));
            table.entries.insert(entry.id, entry.clone());
            table.ended.push_back(entry);
        }
        Arc::new(queue)
    }

    /// Accepts a job, durably if there is a state directory. It waits for the disk.
    pub(super) fn submit(self: &Arc<Self>, prepared: Prepared) -> Result<Arc<Entry>> {
        let Prepared { work, info, settings, hold } = prepared;
        let mut last_id = lock(&self.last_id);
        if lock(&self.table).closed {
            return Err(Refusal::busy("the daemon is shutting down"));
        }
        if self.counts().queued >= self.config.max_queued as u64 {
            let most = self.config.max_queued;
            return Err(Refusal::busy(format!(
                "the queue is full, at {most}; try later, or raise the daemon's --queue"
            )));
        }
        let info = JobInfo { id: *last_id + 1, submitted_unix_ns: unix_ns(), ..info };
        if let Some(Err(error)) = self.history.as_ref().map(|history| history.write(&info)) {
            let reason = format!("the daemon did not accept the job: {error:#}");
            return Err(Refusal::new(StatusCode::INSUFFICIENT_STORAGE, reason));
        }
        *last_id = info.id;
        work.memory.iter().for_each(|claim| claim.is_for_job(info.id));
        let live = Live::new(work.job.handle(), settings, self.totals.clone());
        let memory = info.memory.clone().map(|name| (info.uid, name));
        let entry = Entry::new(info, Some(live.clone()));
        let mut table = lock(&self.table);
        if table.closed {
            live.stop(JobState::Interrupted);
        }
        table.entries.insert(entry.id, entry.clone());
        let stage = Stage::Waiting { work: Box::new(work), held: hold };
        table.active.push(Active { entry: entry.clone(), live, memory, stage });
        drop(table);
        self.schedule();
        Ok(entry)
    }

    /// The job with this id, if `user` may see it. Another user's looks like none.
    pub(super) fn get(&self, id: u64, user: User) -> Result<Arc<Entry>> {
        let found = lock(&self.table).entries.get(&id).filter(|entry| user.oversees(entry.uid)).cloned();
        found.ok_or_else(|| Refusal::missing(format!("there is no job {id}; `faultline jobs` lists yours")))
    }

    /// The jobs that `user` may see, by rising id: all that wait or run, and the `last` that ended.
    pub(super) fn list(&self, user: User, last: usize) -> Vec<Arc<Entry>> {
        let table = lock(&self.table);
        let visible = |entry: &&Arc<Entry>| user.oversees(entry.uid);
        let active = table.active.iter().map(|active| &active.entry).filter(visible);
        let mut entries: Vec<_> = active.chain(table.ended.iter().rev().filter(visible).take(last)).cloned().collect();
        entries.sort_by_key(|entry| entry.id);
        entries
    }

    /// Every user's running jobs.
    pub(super) fn running(&self) -> Vec<Arc<Live>> {
        let table = lock(&self.table);
        let running = table.active.iter().filter(|active| matches!(active.stage, Stage::Running));
        running.map(|active| active.live.clone()).collect()
    }

    pub(super) fn counts(&self) -> JobCounts {
        let table = lock(&self.table);
        let count = |wanted: fn(&Stage) -> bool| table.active.iter().filter(|job| wanted(&job.stage)).count() as u64;
        JobCounts {
            queued: count(|stage| matches!(stage, Stage::Waiting { .. })),
            running: count(|stage| matches!(stage, Stage::Running)),
            max_queued: self.config.max_queued as u64,
            max_running: self.config.max_running as u64,
            ..table.counts
        }
    }

    /// Lets a held job start when its turn comes.
    pub(super) fn release(self: &Arc<Self>, id: u64) {
        for active in lock(&self.table).active.iter_mut().filter(|active| active.entry.id == id) {
            if let Stage::Waiting { held, .. } = &mut active.stage {
                *held = false;
            }
        }
        self.schedule();
    }

    /// Asks a job to stop, if it has not ended.
    pub(super) fn cancel(self: &Arc<Self>, entry: &Entry) {
        if let Some(live) = entry.live() {
            live.stop(JobState::Cancelled);
            self.schedule();
        }
    }

    /// Accepts no more jobs, interrupts those that there are, and waits until each is recorded.
    pub(super) async fn close(self: &Arc<Self>) {
        loop {
            let first = {
                let mut table = lock(&self.table);
                table.closed = true;
                table.active.iter().for_each(|active| active.live.stop(JobState::Interrupted));
                table.active.first().map(|active| active.entry.clone())
            };
            self.schedule();
            let Some(first) = first else { return };
            first.ended().await;
        }
    }

    /// Gives a thread to each job that can start, and to each that was stopped while it waited.
    fn schedule(self: &Arc<Self>) {
        let mut starting = Vec::new();
        let mut table = lock(&self.table);
        let mut running = table.active.iter().filter(|active| matches!(active.stage, Stage::Running)).count();
        let mut taken_memories = HashSet::new();
        for Active { entry, live, memory, stage } in &mut table.active {
            let has_memory = memory.as_ref().is_none_or(|memory| taken_memories.insert(memory));
            let next = match stage {
                Stage::Waiting { .. } if live.stopped_as().is_some() => Stage::Leaving,
                Stage::Waiting { held: false, .. } if has_memory && running < self.config.max_running => {
                    running += 1;
                    entry.mark_running(unix_ns());
                    Stage::Running
                }
                _ => continue,
            };
            if let Stage::Waiting { work, .. } = std::mem::replace(stage, next) {
                starting.push((entry.clone(), live.clone(), work));
            }
        }
        drop(table);
        starting.into_iter().for_each(|(entry, live, work)| self.launch(entry, live, *work));
    }

    fn launch(self: &Arc<Self>, entry: Arc<Entry>, live: Arc<Live>, work: Work) {
        let thread = std::thread::Builder::new().name(format!("job {}", entry.id)).stack_size(STACK_BYTES);
        let (queue, own_entry, own_live) = (self.clone(), entry.clone(), live.clone());
        if let Err(error) = thread.spawn(move || queue.run(&own_entry, &own_live, work)) {
            let error = Some(format!("cannot start the job: {}", faultline_host::thread::refused(error)));
            self.finish(&entry, JobInfo { state: JobState::Failed, error, ..entry.info() });
        }
    }

    fn run(self: &Arc<Self>, entry: &Arc<Entry>, live: &Arc<Live>, work: Work) {
        let mut info = entry.info();
        if info.state == JobState::Queued {
            drop(work);
            info.state = live.stopped_as().unwrap_or(JobState::Cancelled);
        } else {
            match work.run(live, self.config.measure_all) {
                Ok((outcome, measurement)) => {
                    info.state = live.stopped_as().filter(|_| outcome.partial).unwrap_or(JobState::Done);
                    (info.outcome, info.measurement) = (Some(outcome), measurement);
                }
                Err(error) => (info.state, info.error) = (JobState::Failed, Some(format!("{error:#}"))),
            }
            info.progress = Some(live.handle.progress());
            if self.totals.are_served() {
                live.contribute();
            }
        }
        if info.state == JobState::Interrupted {
            info.error = Some("the daemon was shut down before the job's end".to_owned());
        } else if info.state == JobState::Cancelled && info.outcome.is_none() {
            info.error = Some("the job was cancelled before it started".to_owned());
        }
        self.finish(entry, info);
    }

    fn finish(self: &Arc<Self>, entry: &Arc<Entry>, mut info: JobInfo) {
        info.ended_unix_ns = Some(unix_ns());
        self.record(&mut info);
        let why = info.error.as_deref().map_or_else(String::new, |error| format!(": {}", printable(error)));
        tracing::info!("job {} of user {} {}{why}", info.id, info.uid, info.state);

        let mut table = lock(&self.table);
        table.active.retain(|active| active.entry.id != entry.id);
        *match info.state {
            JobState::Done => &mut table.counts.done,
            JobState::Cancelled => &mut table.counts.cancelled,
            JobState::Interrupted => &mut table.counts.interrupted,
            _ => &mut table.counts.failed,
        } += 1;
        table.ended.push_back(entry.clone());
        let forgotten = table.trim(entry.uid, self.config.max_history);
        entry.mark_ended(info);
        drop(table);
        self.schedule();
        self.history.iter().for_each(|history| forgotten.iter().for_each(|&id| history.forget(id)));
    }

    /// Writes an ended job to the history. If that fails, the result still stands, and says so.
    fn record(&self, info: &mut JobInfo) {
        if let Some(Err(error)) = self.history.as_ref().map(|history| history.write(info)) {
            tracing::error!("job {}: {error:#}", info.id);
            let remark = format!("this result will not survive a restart of the daemon: {error:#}");
            info.outcome.iter_mut().for_each(|outcome| outcome.remarks.push(remark.clone()));
        }
    }
}

impl Table {
    /// Forgets all but the last `keep` ended jobs of one user, so that nobody can push out another's. The highest id
    /// always stays, since the next daemon counts on from it.
    fn trim(&mut self, uid: u32, keep: usize) -> Vec<u64> {
        let highest = self.entries.keys().next_back().copied();
        let own = self.ended.iter().rev().filter(|entry| entry.uid == uid).map(|entry| entry.id);
        let forgotten: Vec<u64> = own.skip(keep).filter(|&id| Some(id) != highest).collect();
        for id in &forgotten {
            self.entries.remove(id);
        }
        self.ended.retain(|entry| !forgotten.contains(&entry.id));
        forgotten
    }
}

fn unix_ns() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_nanos() as u64)
}
