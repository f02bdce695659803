//! Accepting connections and reading requests, within limits on their number, their size and the time they take.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::http::{Request, StatusCode, header};
use axum::response::{IntoResponse, Response};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::body::{Body as _, Incoming};
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::{Semaphore, watch};

use super::caller::{Caller, User};
use super::refusal::{Refusal, Result};
use crate::api::{MAX_BODY_BYTES, MAX_DESCRIPTORS};
use crate::socket::{Carrier, Inbox};
use faultline_host::lock;

/// The most connections of one user, and of all users together. The daemon's own user is held only to the first.
const PER_USER: usize = 256;
pub(super) const IN_ALL: usize = 1024;
/// So many more at a time are told why they are refused. Further ones are just closed.
const TURNED_AWAY: usize = 64;
const MAX_HEAD_BYTES: usize = 64 << 10;
/// How long a request's head may take to come, and how long its body.
pub(crate) const PATIENCE: Duration = Duration::from_secs(10);

/// The open connections to the API.
#[derive(Default)]
pub(super) struct Connections {
    by_user: Mutex<HashMap<u32, usize>>,
    /// Each connection holds a receiver, and closes after its current answer once this is true.
    closing: watch::Sender<bool>,
}

/// One connection's place in the counts.
struct Seat(Arc<Connections>, User);

impl Drop for Seat {
    fn drop(&mut self) {
        let mut by_user = lock(&self.0.by_user);
        by_user.entry(self.1.0).and_modify(|count| *count -= 1);
        by_user.retain(|_, count| *count > 0);
    }
}

impl Connections {
    pub(super) fn count(&self) -> usize {
        lock(&self.by_user).values().sum()
    }

    /// Lets the answers under way finish, and waits until every connection has closed.
    pub(super) async fn close(&self) {
        self.closing.send_replace(true);
        self.closing.closed().await;
    }

    pub(super) async fn accept(self: Arc<Self>, listener: UnixListener, router: Router) {
        let turned_away = Arc::new(Semaphore::new(TURNED_AWAY));
        loop {
            let Some((stream, _)) = accepted(listener.accept().await).await else { continue };
            let Ok(user) = stream.peer_cred().map(|peer| User(peer.uid())) else { continue };
            if let Some(seat) = self.seat(user) {
                tokio::spawn(serve(stream, seat, router.clone()));
            } else if let Ok(permit) = turned_away.clone().try_acquire_owned() {
                tokio::spawn(async move {
                    turn_away(stream).await;
                    drop(permit);
                });
            }
        }
    }

    fn seat(self: &Arc<Self>, user: User) -> Option<Seat> {
        let mut by_user = lock(&self.by_user);
        let crowded = by_user.values().sum::<usize>() >= IN_ALL && !user.runs_the_daemon();
        if crowded || by_user.get(&user.0).is_some_and(|&count| count >= PER_USER) {
            return None;
        }
        *by_user.entry(user.0).or_default() += 1;
        Some(Seat(self.clone(), user))
    }
}

/// Accepting fails when descriptors run out. That passes, so wait rather than spin or give up.
pub(crate) async fn accepted<T>(result: std::io::Result<T>) -> Option<T> {
    if let Err(error) = &result {
        tracing::warn!("cannot accept a connection: {error}");
        tokio::time::sleep(Duration::from_millis(250)).await;
    }
    result.ok()
}

pub(crate) fn http() -> http1::Builder {
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(PATIENCE).max_buf_size(MAX_HEAD_BYTES);
    builder
}

// A connection's failure is its client's affair: the client has gone, or hyper has told it that it spoke no HTTP.
async fn serve(stream: UnixStream, seat: Seat, router: Router) {
    let carrier = Carrier::new(stream, Vec::new());
    let (inbox, user) = (carrier.inbox(), seat.1);
    let service = service_fn(move |request| {
        let (inbox, router) = (inbox.clone(), TowerToHyperService::new(router.clone()));
        async move {
            match receive(request, user, &inbox).await {
                Ok(request) => router.call(request).await,
                Err(refusal) => Ok(last_word(refusal)),
            }
        }
    });
    let mut closing = seat.0.closing.subscribe();
    let mut connection = std::pin::pin!(http().serve_connection(TokioIo::new(carrier), service));
    tokio::select! {
        _ = &mut connection => return,
        _ = closing.wait_for(|closing| *closing) => connection.as_mut().graceful_shutdown(),
    }
    let _ = connection.await;
}

async fn turn_away(stream: UnixStream) {
    let service = service_fn(|_| async {
        let reason = format!("too many connections: the daemon takes {PER_USER} from a user and {IN_ALL} in all");
        Ok::<_, Infallible>(last_word(Refusal::busy(reason)))
    });
    let _ = tokio::time::timeout(PATIENCE, http().serve_connection(TokioIo::new(stream), service)).await;
}

fn last_word(refusal: Refusal) -> Response {
    ([(header::CONNECTION, "close")], refusal).into_response()
}

/// Reads the whole request, and gives it the descriptors that came with it.
async fn receive(request: Request<Incoming>, user: User, inbox: &Mutex<Inbox>) -> Result<Request<Body>> {
    let too_large = || {
        let reason = format!("the request is over the limit of {} KiB", MAX_BODY_BYTES >> 10);
        Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, reason)
    };
    let (mut head, body) = request.into_parts();
    if body.size_hint().lower() > MAX_BODY_BYTES as u64 {
        return Err(too_large());
    }
    let body = match tokio::time::timeout(PATIENCE, Limited::new(body, MAX_BODY_BYTES).collect()).await {
        Ok(Ok(body)) => body.to_bytes(),
        Ok(Err(error)) if error.is::<LengthLimitError>() => return Err(too_large()),
        Ok(Err(error)) => return Err(Refusal::invalid(error)),
        Err(_) => return Err(Refusal::new(StatusCode::REQUEST_TIMEOUT, "the request's body did not come in time")),
    };
    let Inbox { descriptors, overflowed } = std::mem::take(&mut *lock(inbox));
    if overflowed {
        return Err(Refusal::busy(format!(
            "too many open files: a request may pass {MAX_DESCRIPTORS}, within what the daemon's `ulimit -n` has left"
        )));
    }
    head.extensions.insert(Caller::new(user, descriptors));
    Ok(Request::from_parts(head, body.into()))
}
