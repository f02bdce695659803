//! Events and samples, from this process's probes or from the daemon.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::Result;
use faultline_profile::stacks::Feed;
use faultline_profile::{Attachment, ProfileError, Subscription};
use faultline_report::account::{Event, EventCounts, EventFilter};
use faultline_report::recording::Samples;

use super::{Events, Plan};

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
            Events::IfPossible => match attachment.subscribe(&EventFilter::default()) {
                Err(ProfileError::NoEvents { .. }) => None,
                subscription => Some(subscription?),
            },
        };
        let feed = plan.samples.then(|| attachment.samples()).flatten();
        Ok(Self::of(subscription.map(EventSource::Local), feed.map(SampleSource::Local)))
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
        }
    }

    pub(crate) fn counts(&self) -> EventCounts {
        match &self.source {
            EventSource::Local(subscription) => subscription.counts(),
        }
    }
}

pub(crate) struct SampleStream(SampleSource);

enum SampleSource {
    Local(Feed),
}

impl SampleStream {
    /// The samples that have come, without waiting for more.
    pub(crate) fn take(&mut self) -> Result<Vec<Samples>> {
        match &mut self.0 {
            SampleSource::Local(feed) => Ok(vec![feed.take()]),
        }
    }

    /// The last samples, after the session has ended.
    pub(crate) fn rest(mut self) -> Result<Vec<Samples>> {
        self.take()
    }
}
