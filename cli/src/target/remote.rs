//! A job in the daemon: one that is submitted from here, or one that was there already.

use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use faultline_account::Residency;
use faultline_report::live::{RunningJob, Stat};
use faultline_server::api::CacheStatus;
use faultline_server::{Client, ClientError, JobInfo, JobState, Measure, Next, Stream, Submission};

use super::args::Opened;
use super::streams::Streams;
use super::{Ending, Events, Kind, Plan, Progress, Reading, Run, Session, Subject};
use crate::options::PendingSave;
use crate::output::{self, Usage};

/// The time between readings that only the progress bar needs.
const SELDOM: Duration = Duration::from_millis(250);
/// A job that waits for longer than this is said to.
const NOTICEABLE_WAIT: Duration = Duration::from_secs(1);
/// How long the daemon may take over the first reading. It may have debug info to read.
const FIRST_READING: Duration = Duration::from_secs(120);

/// The daemon, and how its jobs are to be measured.
#[derive(Clone)]
pub(crate) struct Daemon {
    pub(super) client: Client,
    /// `None` for `replay`.
    pub(super) measure: Option<Measure>,
}

impl Daemon {
    /// The jobs that wait or run, and the `last` that ended.
    pub(crate) fn jobs(&self, last: usize) -> Result<Vec<JobInfo>> {
        Ok(self.client.recent_jobs(last)?)
    }

    pub(crate) fn job(&self, id: u64) -> Result<JobInfo> {
        Ok(self.client.job(id)?)
    }

    pub(crate) fn caches(&self) -> Result<CacheStatus> {
        Ok(self.client.status()?.cache)
    }

    /// The job that is meant when none is named: the one that runs, or else the one that waits.
    pub(super) fn only_job(&self) -> Result<u64> {
        let jobs = self.jobs(0)?;
        for state in [JobState::Running, JobState::Queued] {
            match jobs.iter().filter(|job| job.state == state).map(|job| job.id).collect::<Vec<_>>()[..] {
                [] => {}
                [id] => return Ok(id),
                ref ids => {
                    let listed: Vec<String> = ids.iter().take(8).map(u64::to_string).collect();
                    bail!("{} jobs are {state} ({}); choose one with --job ID", ids.len(), listed.join(", "));
                }
            }
        }
        bail!("the daemon is running no job; name a TRACE to start one")
    }

    /// Leaves a job to the daemon, and gives it as it was accepted.
    pub(super) fn detach(&self, opened: Opened, memory: Option<String>) -> Result<JobInfo> {
        let Opened { spec, files, .. } = opened;
        self.client
            .submit(Submission { spec, files, memory, measure: self.measure.clone(), hold: false })
            .map_err(refusal)
    }

    /// Starts a job that ends with the session.
    pub(super) fn submit(&self, opened: Opened, memory: Option<String>, plan: &Plan) -> Result<Session> {
        let Opened { subject, spec, files, save } = opened;
        // What is to be seen from the first access on must be opened before it.
        let hold = plan.interval.is_some() || plan.samples || !matches!(plan.events, Events::Unwanted);
        let submission = Submission { spec, files, memory, measure: self.measure.clone(), hold };
        let (mut job, mut news) = self.client.run(submission).map_err(refusal)?;
        let (mut streams, mut tie) = (Streams::default(), None);
        if hold {
            let watch;
            (job, watch) = self.watch(job.id, plan)?;
            tie = Some(std::mem::replace(&mut news, watch));
            streams = Streams::remote(&self.client, &job, plan)?;
            self.client.start(job.id)?;
        }
        let subject = Subject { job: Some(job.id), ..subject };
        let run = RemoteRun { own: Some(Own { save, tie }), ..RemoteRun::new(self, job, news, plan) };
        Ok(Session::new(subject, run, streams, plan))
    }

    /// Attaches to a job, which runs on after the session.
    pub(crate) fn attach(&self, id: u64, plan: &Plan) -> Result<Session> {
        let (job, news) = self.watch(id, plan)?;
        let is_unmeasured = job.outcome.is_some() && job.measurement.is_none();
        ensure!(!is_unmeasured, "job {id} has ended without being measured; `faultline wait {id}` shows its result");
        let has_rules = self.measure.as_ref().is_some_and(|measure| measure.rules.is_some());
        ensure!(
            !(has_rules && job.measured),
            "job {id} is measured by the rules that it started with; leave out --rules"
        );
        let streams = Streams::remote(&self.client, &job, plan)?;
        let (words, spec) = (job.traces.clone(), Some(job.spec.clone()));
        let subject = Subject { kind: Kind::Job(id), words, traces: Vec::new(), spec, job: Some(id), named_by: None };
        Ok(Session::new(subject, RemoteRun::new(self, job, news, plan), streams, plan))
    }

    /// Gives the first reading, and the stream of the others.
    fn watch(&self, id: u64, plan: &Plan) -> Result<(JobInfo, Stream<JobInfo>)> {
        let measure = self.measure.clone().unwrap_or_default();
        let mut watch = self.client.watch(id, &measure, plan.interval.unwrap_or(SELDOM)).map_err(refusal)?;
        match watch.next(FIRST_READING)? {
            Next::Item(job) => Ok((job, watch)),
            Next::Pending | Next::End => bail!("the daemon says nothing of job {id}"),
        }
    }
}

/// What would be wrong usage here is wrong usage there.
fn refusal(error: ClientError) -> anyhow::Error {
    match error {
        ClientError::Refused { status: 400, message } | ClientError::Invalid(message) => Usage(message).into(),
        other => other.into(),
    }
}

struct RemoteRun {
    client: Client,
    /// As it was last heard of.
    job: JobInfo,
    news: Stream<JobInfo>,
    received: u64,
    own: Option<Own>,
    /// When to say that the job still waits, if that is to be said.
    announce_wait: Option<Instant>,
}

/// What goes with a job that was submitted from here.
struct Own {
    save: PendingSave,
    /// The stream whose end cancels the job, unless that is `news`.
    tie: Option<Stream<JobInfo>>,
}

impl RemoteRun {
    fn new(daemon: &Daemon, job: JobInfo, news: Stream<JobInfo>, plan: &Plan) -> Self {
        let announce_wait = plan.progress.then(|| Instant::now() + NOTICEABLE_WAIT);
        Self { client: daemon.client.clone(), job, news, received: 1, own: None, announce_wait }
    }
}

impl Run for RemoteRun {
    fn ends_within(&mut self, mut timeout: Duration) -> Result<bool> {
        if let Some(Own { tie: Some(tie), .. }) = &mut self.own {
            while let Next::Item(_) = tie.next(Duration::ZERO)? {}
        }
        if self.job.state == JobState::Queued && self.announce_wait.take_if(|due| Instant::now() > *due).is_some() {
            output::remark(format_args!("job {} is waiting in the daemon's queue", self.job.id));
        }
        // Readings are cumulative, so only the newest of those that have piled up matters.
        while !self.job.state.has_ended() {
            match self.news.next(std::mem::take(&mut timeout))? {
                Next::Item(job) => (self.job, self.received) = (job, self.received + 1),
                Next::Pending => return Ok(false),
                Next::End => break,
            }
        }
        Ok(true)
    }

    fn stop(&mut self) -> Result<()> {
        Ok(if self.own.is_some() { self.client.cancel(self.job.id).map(drop) } else { self.news.close() }?)
    }

    fn progress(&self) -> Progress {
        self.job.progress.map(Progress::from).unwrap_or_default()
    }

    fn reading(&self) -> Reading {
        Reading { measurement: self.job.measurement.clone(), accesses: self.progress().accesses.or(Some(0)) }
    }

    fn readings_received(&self) -> Option<u64> {
        Some(self.received)
    }

    fn footprint(&self) -> Option<Residency> {
        self.job.footprint
    }

    fn finish(self: Box<Self>) -> Result<Ending> {
        let progress = self.progress();
        let JobInfo { id, state, error, outcome, measurement, .. } = self.job;
        if !state.has_ended() {
            ensure!(self.own.is_none(), "the daemon stopped telling of job {id} before its end");
            let job = RunningJob::new(id, progress.accesses.unwrap_or(0));
            let stat = Stat { job: Some(job), measurement, ..Stat::default() };
            let shortfall = Some(format!("job {id} is still {state}, so the results are partial"));
            return Ok(Ending { stat, status: ExitCode::SUCCESS, shortfall, held_output: None });
        }
        let Some(outcome) = outcome else {
            let error = Err(anyhow!(error.unwrap_or_else(|| format!("it was {state}"))));
            return if self.own.is_some() { error } else { error.with_context(|| format!("job {id}")) };
        };
        let ending = match self.own {
            Some(own) => Ending::of_own_replay(outcome, measurement, progress, own.save)?,
            None => Ending::of_replay(outcome, measurement),
        };
        Ok(Ending { shortfall: error.or(ending.shortfall), ..ending })
    }
}
