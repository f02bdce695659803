//! Submitting, listing, awaiting and cancelling jobs.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Bytes;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use futures_util::{StreamExt, stream};
use serde::Deserialize;

use super::{Asking, Shared, parse};
use crate::api::{JobInfo, JobList};
use crate::daemon::entry::Entry;
use crate::daemon::queue::Queue;
use crate::daemon::refusal::{Result, blocking};
use crate::daemon::{streams, work};

const FOLLOW_EVERY: Duration = Duration::from_millis(100);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Following {
    #[serde(default)]
    follow: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Listing {
    last: Option<usize>,
}

/// Cancels a job when it is dropped, as it is when the connection that holds it closes.
struct Tie(Arc<Queue>, Arc<Entry>);

impl Drop for Tie {
    fn drop(&mut self) {
        self.0.cancel(&self.1);
    }
}

pub(super) async fn submit(
    State(daemon): Shared,
    Extension(caller): Asking,
    Query(Following { follow }): Query<Following>,
    body: Bytes,
) -> Result<Response> {
    // The tie is made with the job, so that it also holds if the client goes away before this answers.
    let (entry, tie) = blocking(move || {
        let prepared = work::prepare(parse(&body)?, &caller, &daemon.resources, &daemon.memories)?;
        let entry = daemon.queue.submit(prepared)?;
        Ok((entry.clone(), follow.then(|| Tie(daemon.queue.clone(), entry))))
    })
    .await?;
    Ok(if follow { followed(entry, tie) } else { (StatusCode::ACCEPTED, Json(entry.info())).into_response() })
}

/// The job now, then at intervals, and last as it ended: always at least two lines.
fn followed(entry: Arc<Entry>, tie: Option<Tie>) -> Response {
    let first = streams::line(&entry.info());
    let rest = stream::unfold(Some((entry, tie)), |following| async {
        let (entry, tie) = following?;
        let _ = tokio::time::timeout(FOLLOW_EVERY, entry.ended()).await;
        let info = entry.info();
        Some((streams::line(&info), (!info.state.has_ended()).then_some((entry, tie))))
    });
    streams::answer(stream::iter([first]).chain(rest))
}

pub(super) async fn list(
    State(daemon): Shared,
    Extension(caller): Asking,
    Query(Listing { last }): Query<Listing>,
) -> Result<Response> {
    let entries = daemon.queue.list(caller.user, last.unwrap_or(usize::MAX));
    blocking(move || {
        let jobs = entries.iter().map(|entry| JobInfo { measurement: None, ..entry.info() }).collect();
        Ok(Json(JobList { jobs }).into_response())
    })
    .await
}

pub(super) async fn show(
    State(daemon): Shared,
    Extension(caller): Asking,
    Path(id): Path<u64>,
    Query(Following { follow }): Query<Following>,
) -> Result<Response> {
    let entry = daemon.queue.get(id, caller.user)?;
    Ok(if follow { followed(entry, None) } else { Json(entry.info()).into_response() })
}

pub(super) async fn wait(
    State(daemon): Shared,
    Extension(caller): Asking,
    Path(id): Path<u64>,
) -> Result<Json<JobInfo>> {
    let entry = daemon.queue.get(id, caller.user)?;
    entry.ended().await;
    Ok(Json(entry.info()))
}

pub(super) async fn start(
    State(daemon): Shared,
    Extension(caller): Asking,
    Path(id): Path<u64>,
) -> Result<Json<JobInfo>> {
    let entry = daemon.queue.get(id, caller.user)?;
    daemon.queue.release(id);
    Ok(Json(entry.info()))
}

pub(super) async fn cancel(
    State(daemon): Shared,
    Extension(caller): Asking,
    Path(id): Path<u64>,
) -> Result<Json<JobInfo>> {
    let entry = daemon.queue.get(id, caller.user)?;
    daemon.queue.cancel(&entry);
    entry.ended().await;
    Ok(Json(entry.info()))
}
