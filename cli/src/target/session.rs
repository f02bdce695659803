//! One run, from its start or from attaching until its end.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Result;
use faultline_account::{Residency, Samples};

use super::streams::Streams;
use super::{Ending, EventStream, Plan, Progress, Reading, SampleStream};
use crate::interrupt;
use crate::progress::Meter;

/// How soon a signal is noticed.
const POLL: Duration = Duration::from_millis(50);
/// Reading a footprint holds up the target's mapping calls, so it may take no more than one part in this many.
const FOOTPRINT_SPACING: u32 = 300;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    /// A replay that this session started, here or in the daemon.
    Traces,
    /// A job that the daemon already had.
    Job(u64),
    /// With its process id.
    Command(u32),
    /// Processes that were running already, with the id of the first.
    Process(u32),
}

/// What a session looks at.
#[derive(Clone, Debug)]
pub(crate) struct Subject {
    pub(crate) kind: Kind,
    /// The traces' names or the command's words: a user's text.
    pub(crate) words: Vec<String>,
    /// The traces, if this process opened them.
    pub(crate) traces: Vec<PathBuf>,
    pub(crate) spec: Option<serde_json::Value>,
    /// Its id, if it is in the daemon.
    pub(crate) job: Option<u64>,
    /// The arguments that named it, if it was running already.
    pub(crate) named_by: Option<Vec<String>>,
}

impl Subject {
    /// The words for `stat`'s heading.
    pub(crate) fn heading(&self) -> Vec<String> {
        self.named_by.clone().unwrap_or_else(|| self.words.clone())
    }

    pub(super) fn of_program(kind: Kind, words: Vec<String>) -> Self {
        Self { kind, words, traces: Vec::new(), spec: None, job: None, named_by: None }
    }
}

/// What each kind of target does for a [`Session`]. Dropping it ends what it started.
pub(super) trait Run: Send {
    /// Waits up to `timeout` for the end, and says whether that has come. It may return sooner.
    fn ends_within(&mut self, timeout: Duration) -> Result<bool>;

    /// Begins to end what it started, or to let go of what it attached to.
    fn stop(&mut self) -> Result<()>;

    /// Answers SIGINT or SIGTERM.
    fn interrupt(&mut self) -> Result<()> {
        self.stop()
    }

    fn progress(&self) -> Progress;

    fn reading(&self) -> Reading;

    /// How many readings have arrived, if they come at the plan's interval rather than on demand.
    fn readings_received(&self) -> Option<u64> {
        None
    }

    fn footprint(&self) -> Option<Residency>;

    /// Called only after the end.
    fn finish(self: Box<Self>) -> Result<Ending>;
}

pub(crate) struct Session {
    subject: Subject,
    run: Box<dyn Run>,
    streams: Streams,
    meter: Option<Meter>,
    interval: Duration,
    began: Instant,
    intervals_read: u64,
    footprint: Option<Residency>,
    footprint_due: Instant,
    was_interrupted: bool,
    has_ended: bool,
}

impl Session {
    pub(super) fn new(subject: Subject, run: impl Run + 'static, streams: Streams, plan: &Plan) -> Self {
        Self {
            subject,
            run: Box::new(run),
            streams,
            meter: plan.progress.then(|| Meter::new("replaying")),
            interval: plan.interval.unwrap_or(POLL),
            began: Instant::now(),
            intervals_read: 0,
            footprint: None,
            footprint_due: Instant::now(),
            was_interrupted: false,
            has_ended: false,
        }
    }

    pub(crate) fn subject(&self) -> &Subject {
        &self.subject
    }

    /// The events that the plan asked for, if there are any. They end when the session does.
    pub(crate) fn take_events(&mut self) -> Option<EventStream> {
        self.streams.events.take()
    }

    /// The samples that the plan asked for, if a sampler could start.
    pub(crate) fn take_samples(&mut self) -> Option<SampleStream> {
        self.streams.samples.take()
    }

    /// The samples that have come since the last call, unless their stream was taken.
    pub(crate) fn new_samples(&mut self) -> Result<Vec<Samples>> {
        self.streams.samples.as_mut().map_or(Ok(Vec::new()), SampleStream::take)
    }

    /// Waits for `pause` and gives true, or gives false as soon as the run has ended.
    pub(crate) fn runs_after(&mut self, pause: Duration) -> Result<bool> {
        let until = Instant::now() + pause;
        while self.step(until.saturating_duration_since(Instant::now()))? {
            if Instant::now() >= until {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Waits a moment, and gives a reading if another of the plan's intervals has passed while the run goes on.
    pub(crate) fn due_reading(&mut self) -> Result<Option<Reading>> {
        let intervals = |session: &Self| (session.began.elapsed().as_nanos() / session.interval.as_nanos()) as u64;
        let passed = |session: &Self| session.run.readings_received().unwrap_or_else(|| intervals(session));
        let timeout = match self.run.readings_received() {
            Some(received) if received > self.intervals_read => Duration::ZERO,
            Some(_) => POLL,
            None => self.interval.mul_f64((self.intervals_read + 1) as f64).saturating_sub(self.began.elapsed()),
        };
        let runs = self.step(timeout)?;
        if !runs || passed(self) == self.intervals_read {
            return Ok(None);
        }
        let reading = self.reading();
        // Counted afterwards, so that a slow reading is not followed at once by another.
        self.intervals_read = passed(self);
        Ok(Some(reading))
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.has_ended
    }

    /// The totals now. It may resolve symbols for a while.
    pub(crate) fn reading(&self) -> Reading {
        self.run.reading()
    }

    pub(crate) fn progress(&self) -> Progress {
        self.run.progress()
    }

    /// The guest's memory, or all of a program's. It is at most a second old, or more if it is slow to read.
    pub(crate) fn footprint(&mut self) -> Option<Residency> {
        let asked = Instant::now();
        if asked >= self.footprint_due {
            self.footprint = self.run.footprint();
            self.footprint_due = asked + (asked.elapsed() * FOOTPRINT_SPACING).max(Duration::from_millis(900));
        }
        self.footprint
    }

    /// Waits for the run to end by itself or by a signal.
    pub(crate) fn complete(mut self) -> Result<Ending> {
        while self.step(POLL)? {}
        self.finish()
    }

    /// Stops the run, or lets go of it, unless it has ended. The error is that of a replay that failed.
    pub(crate) fn finish(mut self) -> Result<Ending> {
        if !self.has_ended {
            self.run.stop()?;
        }
        while self.step(POLL)? {}
        self.run.finish()
    }

    /// Waits up to `timeout`, looks after signals and the progress bar, and says whether the run goes on.
    fn step(&mut self, timeout: Duration) -> Result<bool> {
        self.has_ended = self.has_ended || self.run.ends_within(timeout.min(POLL))?;
        if self.has_ended {
            self.meter = None;
            self.streams.end();
            return Ok(false);
        }
        if interrupt::requested() && !std::mem::replace(&mut self.was_interrupted, true) {
            self.run.interrupt()?;
        }
        if let Some(meter) = &mut self.meter
            && let Progress { bytes_done: Some(done), bytes_total, .. } = self.run.progress()
        {
            meter.show((done, bytes_total));
        }
        Ok(true)
    }
}
