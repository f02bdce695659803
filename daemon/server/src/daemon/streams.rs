//! Answers that are lines of JSON over time, each made by a thread of its own.
//!
//! A slow reader holds up only that thread. The job never waits for it.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use axum::body::{Body, Bytes};
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use futures_util::{Stream, StreamExt};
use serde::Serialize;
use tokio::sync::{mpsc, oneshot};

use super::caller::User;
use super::entry::Entry;
use super::refusal::{Refusal, Result};
use crate::api::STREAM_HEADER;
use faultline_host::lock;

/// How soon a stream's thread notices that the job has ended or the reader has gone.
pub(super) const NOTICE: Duration = Duration::from_millis(25);

/// The open streams, so that their readers can close them in good order.
#[derive(Default)]
pub(super) struct Streams {
    last_id: AtomicU64,
    open: Mutex<HashMap<u64, (User, Arc<AtomicBool>)>>,
}

/// Where a stream's thread puts its lines.
pub(super) struct Sink {
    streams: Arc<Streams>,
    id: u64,
    entry: Arc<Entry>,
    closed: Arc<AtomicBool>,
    lines: mpsc::Sender<Bytes>,
}

impl Streams {
    /// Runs `attach` and then `produce` on a new thread. The answer begins once `attach` has succeeded.
    pub(super) async fn open<T>(
        self: &Arc<Self>,
        user: User,
        entry: Arc<Entry>,
        attach: impl FnOnce() -> Result<T> + Send + 'static,
        produce: impl FnOnce(T, &Sink) + Send + 'static,
    ) -> Result<Response> {
        let (id, closed) = (self.last_id.fetch_add(1, Relaxed) + 1, Arc::<AtomicBool>::default());
        lock(&self.open).insert(id, (user, closed.clone()));
        let (lines, mut receiver) = mpsc::channel(1);
        let sink = Sink { streams: self.clone(), id, entry, closed, lines };
        let (tell, told) = oneshot::channel();
        let work = move || match attach() {
            Ok(attached) if tell.is_closed() => drop(attached),
            Ok(attached) => {
                let _ = tell.send(Ok(()));
                produce(attached, &sink);
            }
            Err(refusal) => drop(tell.send(Err(refusal))),
        };
        let no_thread = |error| Refusal::busy(format!("cannot start the stream: {error}"));
        faultline_host::thread::spawn("stream", work).map_err(no_thread)?;
        told.await.map_err(Refusal::failed)??;
        let lines = futures_util::stream::poll_fn(move |context| receiver.poll_recv(context));
        Ok(([(STREAM_HEADER, id.to_string())], answer(lines)).into_response())
    }

    pub(super) fn close(&self, id: u64, user: User) -> Result<()> {
        let open = lock(&self.open);
        let found = open.get(&id).filter(|(reader, _)| *reader == user);
        found.map(|(_, closed)| closed.store(true, Relaxed)).ok_or_else(|| Refusal::missing("there is no such stream"))
    }
}

impl Sink {
    /// Waits until the reader has room for `item`. False means that it has gone.
    pub(super) fn send(&self, item: &impl Serialize) -> bool {
        self.lines.blocking_send(line(item)).is_ok()
    }

    /// Whether it is time for the last lines: the job has ended, or the reader has closed the stream or gone.
    pub(super) fn is_over(&self) -> bool {
        self.entry.has_ended() || self.closed.load(Relaxed) || self.lines.is_closed()
    }

    /// Sleeps until `period` after `since`, or until the stream is over.
    pub(super) fn rest(&self, since: Instant, period: Duration) {
        while let Some(left) = period.checked_sub(since.elapsed()).filter(|_| !self.is_over()) {
            std::thread::sleep(left.min(NOTICE));
        }
    }
}

impl Drop for Sink {
    fn drop(&mut self) {
        lock(&self.streams.open).remove(&self.id);
    }
}

pub(super) fn line(item: &impl Serialize) -> Bytes {
    let mut line = serde_json::to_vec(item).expect("answers are plain data");
    line.push(b'\n');
    line.into()
}

pub(super) fn answer(lines: impl Stream<Item = Bytes> + Send + 'static) -> Response {
    ([(CONTENT_TYPE, "application/x-ndjson")], Body::from_stream(lines.map(Ok::<_, Infallible>))).into_response()
}
