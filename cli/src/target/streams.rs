//! Events and samples, from this process's probes or from the daemon.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::Result;
use faultline_account::Samples;
use faultline_account::{Event, EventCounts, EventFilter, Probes};
use faultline_profile::stacks::Feed;
use faultline_profile::{Attachment, ProfileError, Subscription};
use faultline_server::{Client, EventBatch, JobInfo, Next, Stream};

use super::{Events, Plan};

/// How long the daemon may take to resolve the names in the last samples.
const LAST_SAMPLES: Duration = Duration::from_secs(120);

/// The streams of one session. Those that were handed out end when this says so, or is dropped.
#[derive(Default)]
pub(super) struct Streams {
    pub(super) events: Option<EventStream>,
    pub(super) samples: Option<SampleStream>,
    has_ended: Arc<AtomicBool>,
}

impl Streams {
    pub(super) fn local(attachment: &Attachment, plan: &Plan) -> Result<Self> {
        let subscription = match &plan.events {
            Events::Unwanted => None,
            Events::Required(filter) => Some(attachment.subscribe(filter)?),
            Events::IfPossible => match attachment.subscribe(&EventFilter::cheapest()) {
                Err(ProfileError::NoEvents { .. }) => None,
                subscription => Some(subscription?),
            },
        };
        let feed = match plan.samples {
            true if plan.sites => attachment.samples_and_sites()?,
            true => attachment.samples(),
            false => None,
        };
        Ok(Self::of(subscription.map(EventSource::Local), feed.map(SampleSource::Local)))
    }

    /// `job` is the first reading of a watch, which has settled how the job is measured.
    pub(super) fn remote(client: &Client, job: &JobInfo, plan: &Plan) -> Result<Self> {
        let has_probes = job.measurement.as_ref().is_some_and(|measurement| measurement.probes == Probes::Ebpf);
        let events = match &plan.events {
            Events::Required(filter) => Some(client.events(job.id, filter)?),
            Events::IfPossible if has_probes => Some(client.events(job.id, &EventFilter::cheapest())?),
            Events::IfPossible | Events::Unwanted => None,
        };
        let samples = plan.samples.then(|| client.samples(job.id)).transpose()?;
        let events = events.map(|stream| EventSource::Remote(stream, EventCounts::default()));
        Ok(Self::of(events, samples.map(SampleSource::Remote)))
    }

    fn of(events: Option<EventSource>, samples: Option<SampleSource>) -> Self {
        let has_ended = Arc::new(AtomicBool::new(false));
        let events = events.map(|source| EventStream { source, session_has_ended: Some(has_ended.clone()) });
        Self { events, samples: samples.map(SampleStream), has_ended }
    }

    pub(super) fn end(&self) {
        self.has_ended.store(true, Ordering::Release);
    }
}

impl Drop for Streams {
    fn drop(&mut self) {
        self.end();
    }
}

pub(crate) struct EventStream {
    source: EventSource,
    /// `None` once the source has been closed for that reason.
    session_has_ended: Option<Arc<AtomicBool>>,
}

enum EventSource {
    Local(Subscription),
    /// With the counts of the last batch.
    Remote(Stream<EventBatch>, EventCounts),
}

impl EventStream {
    /// Waits up to `timeout` for events. `None` means that the session has ended and all have been delivered.
    pub(crate) fn next(&mut self, timeout: Duration) -> Result<Option<Vec<Event>>> {
        let closes = self.session_has_ended.take_if(|ended| ended.load(Ordering::Acquire)).is_some();
        match &mut self.source {
            EventSource::Local(subscription) => {
                if closes {
                    subscription.close();
                }
                Ok(subscription.next(timeout))
            }
            EventSource::Remote(stream, counts) => {
                if closes {
                    stream.close()?;
                }
                Ok(match stream.next(timeout)? {
                    Next::Item(batch) => {
                        *counts = batch.counts;
                        Some(batch.events)
                    }
                    Next::Pending => Some(Vec::new()),
                    Next::End => None,
                })
            }
        }
    }

    pub(crate) fn counts(&self) -> EventCounts {
        match &self.source {
            EventSource::Local(subscription) => subscription.counts(),
            EventSource::Remote(_, counts) => *counts,
        }
    }
}

pub(crate) struct SampleStream(SampleSource);

enum SampleSource {
    Local(Feed),
    Remote(Stream<Samples>),
}

impl SampleStream {
    /// The samples that have come, without waiting for more.
    pub(crate) fn take(&mut self) -> Result<Vec<Samples>> {
        self.gather(Duration::ZERO)
    }

    /// The last samples, after the session has ended.
    pub(crate) fn rest(mut self) -> Result<Vec<Samples>> {
        if let SampleSource::Remote(stream) = &mut self.0 {
            stream.close()?;
        }
        self.gather(LAST_SAMPLES)
    }

    fn gather(&mut self, timeout: Duration) -> Result<Vec<Samples>> {
        match &mut self.0 {
            SampleSource::Local(feed) => Ok(vec![feed.take()]),
            SampleSource::Remote(stream) => {
                let mut batches = Vec::new();
                while let Next::Item(batch) = stream.next(timeout)? {
                    batches.push(batch);
                }
                Ok(batches)
            }
        }
    }
}
