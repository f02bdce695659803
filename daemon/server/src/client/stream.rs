//! An answer that comes as lines of JSON over time.

use std::marker::PhantomData;
use std::time::{Duration, Instant};

use hyper::Method;
use serde::de::DeserializeOwned;

use super::exchange::{Answer, Call, Piece};
use super::{Client, ClientError, Result};
use crate::api::STREAM_HEADER;

/// What [`Stream::next`] found.
#[derive(Debug)]
pub enum Next<T> {
    /// The next item.
    Item(T),
    /// Nothing came in time.
    Pending,
    /// The daemon has sent its last item.
    End,
}

/// Items that the daemon sends as they come about. Dropping it closes the connection.
pub struct Stream<T> {
    client: Client,
    answer: Answer,
    unread: Vec<u8>,
    /// So much of `unread` is known to hold no line end.
    searched: usize,
    item: PhantomData<fn() -> T>,
}

impl<T: DeserializeOwned> Stream<T> {
    pub(super) fn new(client: &Client, answer: Answer) -> Self {
        Self { client: client.clone(), answer, unread: Vec::new(), searched: 0, item: PhantomData }
    }

    /// Waits up to `timeout` for the next item. With no time to wait, it gives what has already arrived.
    pub fn next(&mut self, timeout: Duration) -> Result<Next<T>> {
        let started = Instant::now();
        loop {
            if let Some(end) = self.unread[self.searched..].iter().position(|&byte| byte == b'\n') {
                let end = std::mem::take(&mut self.searched) + end;
                let item = serde_json::from_slice(&self.unread[..end]).map_err(ClientError::garbled);
                self.unread.drain(..=end);
                return item.map(Next::Item);
            }
            self.searched = self.unread.len();
            match self.answer.piece(timeout.saturating_sub(started.elapsed()))? {
                Piece::Bytes(bytes) => self.unread.extend_from_slice(&bytes),
                Piece::TimedOut => return Ok(Next::Pending),
                Piece::End if self.unread.is_empty() => return Ok(Next::End),
                Piece::End => return Err(ClientError::Lost("it ended in mid-line".to_owned())),
            }
        }
    }

    /// Asks the daemon to send what is left and its final item, and then to end. The job runs on.
    ///
    /// The stream of [`Client::run`] lasts as long as its job, and this does nothing to it.
    pub fn close(&mut self) -> Result<()> {
        let Some(id) = self.answer.header(STREAM_HEADER) else { return Ok(()) };
        match Call::new(Method::POST, format!("/streams/{id}/close")).send(&self.client.socket) {
            // It has ended by itself.
            Ok(_) | Err(ClientError::Refused { status: 404, .. }) => Ok(()),
            Err(error) => Err(error),
        }
    }
}
