//! Attaching to a job: its measurement, its events and its samples.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Extension;
use axum::body::Bytes;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::Response;
use faultline_account::EventFilter;
use faultline_profile::stacks::Feed;
use faultline_profile::{Settings, Subscription};

use super::{Asking, Shared, parse};
use crate::api::{EventBatch, JobInfo, WatchRequest};
use crate::daemon::entry::{Attached, Entry, Live, settings};
use crate::daemon::refusal::{Refusal, Result};
use crate::daemon::streams::{NOTICE, Sink};

const SHORTEST_INTERVAL: Duration = Duration::from_millis(10);
const SAMPLES_EVERY: Duration = Duration::from_millis(250);
/// Reading a job's footprint walks its page tables.
const FOOTPRINT_EVERY: Duration = Duration::from_secs(1);

pub(super) async fn watch(
    State(daemon): Shared,
    Extension(caller): Asking,
    Path(id): Path<u64>,
    body: Bytes,
) -> Result<Response> {
    let entry = daemon.queue.get(id, caller.user)?;
    let WatchRequest { measure, interval_ns } = parse(&body)?;
    let interval = Duration::from_nanos(interval_ns);
    if interval < SHORTEST_INTERVAL {
        return Err(Refusal::invalid(format!("the interval must be at least {SHORTEST_INTERVAL:?}")));
    }
    let (live, watched) = (entry.live(), entry.clone());
    let attach = move || live.map(|live| Ok((live.attach(&settings(&measure)?)?, live))).transpose();
    let produce = move |attached, sink: &Sink| send_measurements(&watched, attached, interval, sink);
    daemon.streams.open(caller.user, entry, attach, produce).await
}

fn send_measurements(entry: &Entry, attached: Option<(Attached, Arc<Live>)>, interval: Duration, sink: &Sink) {
    let Some((attached, live)) = attached else {
        sink.send(&entry.info());
        return;
    };
    let mut footprint = (None, Instant::now());
    let mut tick = Instant::now();
    let last = loop {
        let over = sink.is_over();
        if footprint.0.is_none() || footprint.1.elapsed() >= FOOTPRINT_EVERY {
            footprint = (live.handle.footprint(), Instant::now());
        }
        // The state is read first, so that a job that is shown as ended comes with its final measurement.
        let mut info = entry.info();
        info.measurement.get_or_insert_with(|| attached.snapshot());
        // A measurement can take a while, and is stamped at its end. The progress must be of the same moment.
        info.progress.iter_mut().for_each(|progress| *progress = live.handle.progress());
        if over || info.state.has_ended() {
            break info;
        }
        sink.send(&JobInfo { footprint: footprint.0, ..info });
        sink.rest(tick, interval);
        // Keep to the beat, but do not make up for lines that a slow reader missed.
        tick = tick.checked_add(interval).filter(|next| next.elapsed() < interval).unwrap_or_else(Instant::now);
    };
    drop(attached);
    sink.send(&last);
}

pub(super) async fn events(
    State(daemon): Shared,
    Extension(caller): Asking,
    Path(id): Path<u64>,
    body: Bytes,
) -> Result<Response> {
    let entry = daemon.queue.get(id, caller.user)?;
    let (filter, live) = (parse::<EventFilter>(&body)?, still_live(&entry)?);
    let attach = move || {
        let attached = live.attach(&Settings::default())?;
        Ok((attached.subscribe(&filter).map_err(Refusal::failed)?, attached))
    };
    daemon.streams.open(caller.user, entry, attach, send_events).await
}

fn send_events((mut subscription, attached): (Subscription, Attached), sink: &Sink) {
    yield_to_replays();
    while let Some(events) = subscription.next(NOTICE) {
        if !events.is_empty() && !sink.send(&EventBatch { events, counts: subscription.counts() }) {
            return;
        }
        if sink.is_over() {
            subscription.close();
        }
    }
    let counts = subscription.counts();
    drop((subscription, attached));
    sink.send(&EventBatch { events: Vec::new(), counts });
}

/// Writing a flood of events takes a whole core. Where cores are short, events are dropped and the replay runs on.
fn yield_to_replays() {
    if let Err(error) = rustix::process::setpriority_process(Some(rustix::thread::gettid()), 10) {
        tracing::warn!("cannot lower the priority of an event stream: {error}");
    }
}

pub(super) async fn samples(State(daemon): Shared, Extension(caller): Asking, Path(id): Path<u64>) -> Result<Response> {
    let entry = daemon.queue.get(id, caller.user)?;
    let live = still_live(&entry)?;
    let attach = move || {
        let attached = live.attach(&Settings::default())?;
        let none = || Refusal::conflict("no sampler could start for this job; `faultline doctor` says why");
        Ok((attached.samples().ok_or_else(none)?, attached))
    };
    daemon.streams.open(caller.user, entry, attach, send_samples).await
}

fn send_samples((feed, attached): (Feed, Attached), sink: &Sink) {
    loop {
        sink.rest(Instant::now(), SAMPLES_EVERY);
        if sink.is_over() {
            break;
        }
        sink.send(&feed.take());
    }
    let last = feed.take();
    drop((feed, attached));
    sink.send(&last);
}

pub(super) async fn close(State(daemon): Shared, Extension(caller): Asking, Path(id): Path<u64>) -> Result<StatusCode> {
    daemon.streams.close(id, caller.user).map(|()| StatusCode::NO_CONTENT)
}

fn still_live(entry: &Entry) -> Result<Arc<Live>> {
    let id = entry.id;
    entry.live().ok_or_else(|| Refusal::conflict(format!("job {id} has ended; `faultline wait {id}` shows its result")))
}
