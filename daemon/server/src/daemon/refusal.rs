//! Saying no: a status and a reason, as JSON.

use axum::Json;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};

use crate::api::Failure;

pub(super) type Result<T, E = Refusal> = std::result::Result<T, E>;

#[derive(Debug)]
pub(super) struct Refusal {
    pub(super) status: StatusCode,
    pub(super) reason: String,
}

impl Refusal {
    pub(super) fn new(status: StatusCode, reason: impl ToString) -> Self {
        Self { status, reason: reason.to_string() }
    }

    /// The request is wrong in itself.
    pub(super) fn invalid(reason: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, reason)
    }

    /// Not for this user.
    pub(super) fn forbidden(reason: impl ToString) -> Self {
        Self::new(StatusCode::FORBIDDEN, reason)
    }

    /// There is no such thing, or it is another user's.
    pub(super) fn missing(reason: impl ToString) -> Self {
        Self::new(StatusCode::NOT_FOUND, reason)
    }

    /// Not in the state that the job or memory is in.
    pub(super) fn conflict(reason: impl ToString) -> Self {
        Self::new(StatusCode::CONFLICT, reason)
    }

    /// The work was tried and failed. The reason is the error with its causes.
    pub(super) fn failed(error: impl Into<anyhow::Error>) -> Self {
        Self::new(StatusCode::UNPROCESSABLE_ENTITY, format!("{:#}", error.into()))
    }

    /// A limit is reached. The same request may succeed later.
    pub(super) fn busy(reason: impl ToString) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, reason)
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (self.status, Json(Failure { error: self.reason })).into_response()
    }
}

/// Gives the router's own refusals, which are plain text or empty, the form of ours.
pub(super) async fn as_json(response: Response) -> Response {
    let is_json = response.headers().get(header::CONTENT_TYPE).is_some_and(|kind| kind == "application/json");
    if response.status().is_success() || is_json {
        return response;
    }
    let (mut head, body) = response.into_parts();
    let text = axum::body::to_bytes(body, 1 << 16).await.unwrap_or_default();
    let reason = if text.is_empty() { head.status.to_string() } else { String::from_utf8_lossy(&text).into_owned() };
    head.headers.remove(header::CONTENT_LENGTH);
    head.headers.remove(header::CONTENT_TYPE);
    (head, Json(Failure { error: reason })).into_response()
}

/// Does `work` off the thread that answers requests. A panic in it fails only this request.
pub(super) async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    let broken = |error| Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, format!("a bug in faultline: {error}"));
    tokio::task::spawn_blocking(work).await.map_err(broken)?
}
