//! One request and its answer, on a connection of their own.

use std::os::fd::OwnedFd;
use std::path::Path;
use std::time::Duration;

use axum::body::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::header::{HOST, SERVER};
use hyper::{Method, Request, Response};
use hyper_util::rt::TokioIo;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::net::UnixStream;
use tokio::runtime::Runtime;

use super::{ClientError, Result};
use crate::api::{Failure, MAX_BODY_BYTES, MAX_DESCRIPTORS, PREFIX, RELEASE};
use crate::socket::Carrier;

/// A request that has yet to be sent.
pub(super) struct Call {
    method: Method,
    route: String,
    body: Vec<u8>,
    descriptors: Vec<OwnedFd>,
}

impl Call {
    pub(super) fn new(method: Method, route: impl Into<String>) -> Self {
        Self { method, route: route.into(), body: Vec::new(), descriptors: Vec::new() }
    }

    pub(super) fn bytes(self, body: Vec<u8>) -> Self {
        Self { body, ..self }
    }

    pub(super) fn json(self, body: &impl Serialize) -> Self {
        self.bytes(serde_json::to_vec(body).expect("requests are plain data"))
    }

    pub(super) fn passing(self, descriptors: Vec<OwnedFd>) -> Self {
        Self { descriptors, ..self }
    }

    /// Sends the request and waits for the head of the answer. A refusal is an error.
    pub(super) fn send(self, socket: &Path) -> Result<Answer> {
        if self.body.len() > MAX_BODY_BYTES || self.descriptors.len() > MAX_DESCRIPTORS {
            let limits = format!("{} KiB and {MAX_DESCRIPTORS} files", MAX_BODY_BYTES >> 10);
            return Err(ClientError::Invalid(format!("the request is over the daemon's limits of {limits}")));
        }
        if self.method != Method::GET {
            // A daemon that does not fit must not be left with a job that its client has given up.
            Self::new(Method::GET, "/jobs?last=0").send(socket)?;
        }
        let unreachable = |cause| ClientError::Unreachable { socket: socket.to_owned(), cause };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(unreachable)?;
        let request = Request::builder().method(self.method).uri(format!("{PREFIX}{}", self.route));
        let request = request.header(HOST, "localhost").body(Full::new(Bytes::from(self.body)));
        let request = request.map_err(|error| ClientError::Invalid(error.to_string()))?;
        let response = runtime.block_on(async {
            let stream = UnixStream::connect(socket).await.map_err(unreachable)?;
            let carrier = TokioIo::new(Carrier::new(stream, self.descriptors));
            let (mut sender, connection) =
                hyper::client::conn::http1::handshake(carrier).await.map_err(ClientError::lost)?;
            tokio::spawn(connection);
            sender.send_request(request).await.map_err(ClientError::lost)
        })?;
        let status = response.status();
        let answer = Answer { response, runtime };
        if status.is_success() {
            return match answer.header(SERVER.as_str()) {
                Some(RELEASE) => Ok(answer),
                _ => Err(ClientError::OtherRelease { socket: socket.to_owned() }),
            };
        }
        let failure: Failure = answer.json().map_err(|_| ClientError::garbled(status))?;
        Err(ClientError::Refused { status: status.as_u16(), message: failure.error })
    }
}

/// An answer whose body is still to be read. The connection makes progress only while it is, and closes with it.
pub(super) struct Answer {
    response: Response<Incoming>,
    runtime: Runtime,
}

/// What reading a body gave.
pub(super) enum Piece {
    Bytes(Bytes),
    TimedOut,
    End,
}

impl Answer {
    pub(super) fn header(&self, name: &str) -> Option<&str> {
        self.response.headers().get(name)?.to_str().ok()
    }

    pub(super) fn bytes(self) -> Result<Bytes> {
        Ok(self.runtime.block_on(self.response.into_body().collect()).map_err(ClientError::lost)?.to_bytes())
    }

    pub(super) fn json<T: DeserializeOwned>(self) -> Result<T> {
        serde_json::from_slice(&self.bytes()?).map_err(ClientError::garbled)
    }

    pub(super) fn piece(&mut self, timeout: Duration) -> Result<Piece> {
        // Less than a tick of the timer could end the wait before the connection has had its turn.
        let timeout = timeout.max(Duration::from_millis(1));
        let body = self.response.body_mut();
        Ok(match self.runtime.block_on(async { tokio::time::timeout(timeout, body.frame()).await }) {
            Ok(Some(frame)) => Piece::Bytes(frame.map_err(ClientError::lost)?.into_data().unwrap_or_default()),
            Ok(None) => Piece::End,
            Err(_) => Piece::TimedOut,
        })
    }
}
