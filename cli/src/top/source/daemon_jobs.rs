//! The daemon's jobs. Only the selected one is measured, and only for as long as it is selected.

use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::Result;
use faultline_server::{JobInfo, JobState};

use super::{Source, footprint_at_end};
use crate::target::{Daemon, Plan, Progress, Reading, Session};
use crate::top::POLL;
use crate::top::state::{Job, News, Stage, State};

/// How many of the jobs that have ended are listed.
const ENDED_JOBS: usize = 50;

pub(crate) struct DaemonJobs {
    daemon: Daemon,
    title: String,
    interval: Duration,
    /// The job that `--job` names.
    first: Option<u64>,
    selected: Option<u64>,
    watch: Watch,
    listing_due: Instant,
}

enum Watch {
    NotYet,
    Attached(Box<Session>),
    /// All that can be known of the job has been told.
    Over,
}

impl DaemonJobs {
    pub(crate) fn new(daemon: Daemon, title: String, first: Option<u64>, interval: Duration) -> Result<Self> {
        // A daemon or a job that is not there should be said so before the screen is taken.
        first.map_or_else(|| daemon.caches().map(drop), |id| daemon.job(id).map(drop))?;
        Ok(Self { daemon, title, interval, first, selected: None, watch: Watch::NotYet, listing_due: Instant::now() })
    }

    fn jobs(&self) -> Result<Vec<JobInfo>> {
        let mut jobs = self.daemon.jobs(ENDED_JOBS)?;
        if let Some(id) = self.first.filter(|&id| jobs.iter().all(|job| job.id != id)) {
            jobs.extend(self.daemon.job(id).ok());
        }
        Ok(jobs)
    }

    /// Attaches to a job that runs, or fetches what is known of one that has ended.
    fn begin(&mut self, job: &JobInfo) -> Result<Reading> {
        self.watch = Watch::Over;
        if job.state.has_ended() {
            let accesses = job.outcome.as_ref().map(|outcome| outcome.accesses);
            return Ok(Reading { measurement: self.daemon.job(job.id)?.measurement, accesses });
        }
        let session =
            self.daemon.attach(job.id, &Plan { interval: Some(self.interval), samples: true, ..Plan::default() })?;
        let reading = session.reading();
        self.watch = Watch::Attached(Box::new(session));
        Ok(reading)
    }
}

impl Source for DaemonJobs {
    fn state(&self, colour: bool) -> State {
        let mut state = State::new(self.title.clone(), false, colour);
        self.first.inspect(|&id| state.pin(id));
        state
    }

    fn select(&mut self, id: u64) {
        (self.selected, self.watch, self.listing_due) = (Some(id), Watch::NotYet, Instant::now());
    }

    fn news(&mut self) -> Result<Option<News>> {
        let (mut reading, mut footprint, mut samples) = (None, None, Vec::new());
        if let Watch::Attached(session) = &mut self.watch {
            if session.due_reading()?.is_none() && !session.has_ended() {
                return Ok(None);
            }
            (reading, footprint) = (Some(Ok(session.reading())), session.footprint());
            samples = session.new_samples()?;
            if session.has_ended() {
                self.watch = Watch::Over;
            }
        } else if let Some(wait) = self.listing_due.checked_duration_since(Instant::now()) {
            std::thread::sleep(wait.min(POLL));
            return Ok(None);
        }
        self.listing_due = Instant::now() + self.interval;
        let jobs = self.jobs()?;
        if let Some(job) = jobs.iter().find(|job| Some(job.id) == self.selected && job.state != JobState::Queued) {
            footprint = job.outcome.as_ref().and_then(footprint_at_end).or(footprint);
            if matches!(self.watch, Watch::NotYet) {
                reading = Some(self.begin(job).map_err(|error| format!("{error:#}")));
            }
        }
        let (jobs, caches) = (jobs.into_iter().map(listed).collect(), Some(self.daemon.caches()?));
        Ok(Some(News { jobs, caches, reading: self.selected.zip(reading), footprint, samples }))
    }

    fn conclude(self: Box<Self>) -> Result<ExitCode> {
        Ok(ExitCode::SUCCESS)
    }
}

fn listed(job: JobInfo) -> Job {
    let stage = match job.state {
        JobState::Queued => Stage::Queued,
        JobState::Running => Stage::Running,
        JobState::Done => Stage::Ended("done"),
        JobState::Failed => Stage::Ended("failed"),
        JobState::Cancelled => Stage::Ended("cancelled"),
        JobState::Interrupted => Stage::Ended("interrupted"),
    };
    let progress = job.progress.map(Progress::from).unwrap_or_default();
    Job { id: job.id, stage, name: job.traces.join(" "), is_program: false, progress, error: job.error }
}
