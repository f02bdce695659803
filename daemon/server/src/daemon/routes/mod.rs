//! The routes of the API. A handler never blocks: what may wait for a disk, a lock or the kernel runs elsewhere.

mod jobs;
mod live;
mod memories;

use std::sync::Arc;

use axum::extract::State;
use axum::http::Uri;
use axum::http::header::SERVER;
use axum::response::Response;
use axum::routing::{delete, get, post};
use axum::{Extension, Json, Router, middleware};
use serde::de::DeserializeOwned;

use super::Daemon;
use super::caller::Caller;
use super::refusal::{self, Refusal, Result};
use crate::api::{PREFIX, RELEASE, Status};

type Shared = State<Arc<Daemon>>;
type Asking = Extension<Caller>;

pub(super) fn router(daemon: Arc<Daemon>) -> Router {
    let routes = Router::new()
        .route("/status", get(status))
        .route("/jobs", get(jobs::list).post(jobs::submit))
        .route("/jobs/{id}", get(jobs::show))
        .route("/jobs/{id}/wait", get(jobs::wait))
        .route("/jobs/{id}/start", post(jobs::start))
        .route("/jobs/{id}/cancel", post(jobs::cancel))
        .route("/jobs/{id}/watch", post(live::watch))
        .route("/jobs/{id}/events", post(live::events))
        .route("/jobs/{id}/samples", post(live::samples))
        .route("/streams/{id}/close", post(live::close))
        .route("/memories", get(memories::list))
        .route("/memories/{name}", delete(memories::free))
        .route("/memories/{name}/bytes", get(memories::read).put(memories::write))
        .route("/memories/{name}/digest", get(memories::digest))
        .route("/memories/{name}/checkpoint", post(memories::checkpoint))
        .route("/memories/{name}/reset", post(memories::reset))
        .route("/memories/{name}/save", post(memories::save))
        .route("/memories/{name}/load", post(memories::load));
    Router::new()
        .nest(PREFIX, routes)
        .fallback(unknown)
        .layer(middleware::map_response(refusal::as_json))
        .layer(middleware::map_response(async |answer: Response| ([(SERVER, RELEASE)], answer)))
        .with_state(daemon)
}

async fn status(State(daemon): Shared) -> Result<Json<Status>> {
    refusal::blocking(move || Ok(Json(daemon.status()))).await
}

async fn unknown(uri: Uri) -> Refusal {
    Refusal::missing(format!("there is no route {}; this daemon's routes begin with {PREFIX}/", uri.path()))
}

/// A JSON body, whatever its content type, since curl's is another unless told. No body stands for `{}`.
fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T> {
    let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
    let parsed = Json::from_bytes(if body.is_empty() { b"{}" } else { body });
    parsed.map(|Json(value)| value).map_err(|rejection| Refusal::invalid(rejection.body_text()))
}
