//! A Unix stream that carries descriptors beside its bytes, as `SCM_RIGHTS` messages.

use std::collections::VecDeque;
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags, SendAncillaryBuffer, SendAncillaryMessage,
    SendFlags, recvmsg, sendmsg,
};
use rustix::process::{Resource, getrlimit};
use tokio::io::{AsyncRead, AsyncWrite, Interest, ReadBuf};
use tokio::net::UnixStream;

use crate::api::MAX_DESCRIPTORS;
use faultline_host::lock;

/// The most descriptors that the kernel takes in one message (`SCM_MAX_FD`).
const PER_MESSAGE: usize = 253;
const CONTROL_BYTES: usize = rustix::cmsg_space!(ScmRights(PER_MESSAGE));
/// Passed descriptors never take the last of the table, so that the daemon can still accept and answer.
const RESERVED_DESCRIPTORS: u64 = 2048;

/// The descriptors that have arrived since they were last taken.
#[derive(Default)]
pub(crate) struct Inbox {
    pub(crate) descriptors: Vec<OwnedFd>,
    /// Some had to be closed, so the positions of the rest mean nothing.
    pub(crate) overflowed: bool,
}

impl Inbox {
    fn add(&mut self, descriptor: OwnedFd) {
        // The kernel gives the lowest free number, so a high one means that the table is that full.
        let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let crowded = descriptor.as_raw_fd() as u64 >= limit - RESERVED_DESCRIPTORS.min(limit / 4);
        self.overflowed |= crowded || self.descriptors.len() == MAX_DESCRIPTORS;
        if self.overflowed {
            self.descriptors.clear();
        } else {
            self.descriptors.push(descriptor);
        }
    }
}

pub(crate) struct Carrier {
    stream: UnixStream,
    /// These go out with the first bytes that are written.
    outbox: VecDeque<OwnedFd>,
    inbox: Arc<Mutex<Inbox>>,
}

impl Carrier {
    pub(crate) fn new(stream: UnixStream, outbox: Vec<OwnedFd>) -> Self {
        Self { stream, outbox: outbox.into(), inbox: Arc::default() }
    }

    pub(crate) fn inbox(&self) -> Arc<Mutex<Inbox>> {
        self.inbox.clone()
    }

    fn receive(&self, bytes: &mut [u8]) -> io::Result<usize> {
        let mut space = [MaybeUninit::uninit(); CONTROL_BYTES];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let received = recvmsg(&self.stream, &mut [IoSliceMut::new(bytes)], &mut control, RecvFlags::CMSG_CLOEXEC)?;
        let mut inbox = lock(&self.inbox);
        inbox.overflowed |= received.flags.contains(ReturnFlags::CTRUNC);
        for message in control.drain() {
            if let RecvAncillaryMessage::ScmRights(descriptors) = message {
                descriptors.for_each(|descriptor| inbox.add(descriptor));
            }
        }
        Ok(received.bytes)
    }

    /// Sends `bytes`, or only the first of them while descriptors wait: each message needs a byte to ride on.
    fn send(&self, bytes: &[u8]) -> io::Result<usize> {
        let batch: Vec<_> = self.outbox.iter().take(PER_MESSAGE).map(AsFd::as_fd).collect();
        let mut space = [MaybeUninit::uninit(); CONTROL_BYTES];
        let mut control = SendAncillaryBuffer::new(&mut space);
        let riding = !batch.is_empty() && control.push(SendAncillaryMessage::ScmRights(&batch));
        let bytes = if riding { &bytes[..1] } else { bytes };
        Ok(sendmsg(&self.stream, &[IoSlice::new(bytes)], &mut control, SendFlags::NOSIGNAL)?)
    }
}

impl AsyncRead for Carrier {
    fn poll_read(self: Pin<&mut Self>, context: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        loop {
            ready!(self.stream.poll_read_ready(context))?;
            match self.stream.try_io(Interest::READABLE, || self.receive(buffer.initialize_unfilled())) {
                Err(error) if should_retry(&error) => {}
                received => return Poll::Ready(received.map(|count| buffer.advance(count))),
            }
        }
    }
}

impl AsyncWrite for Carrier {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        while !bytes.is_empty() {
            ready!(self.stream.poll_write_ready(context))?;
            match self.stream.try_io(Interest::WRITABLE, || self.send(bytes)) {
                Err(error) if should_retry(&error) => {}
                sent => {
                    let gone = self.outbox.len().min(PER_MESSAGE);
                    self.outbox.drain(..gone);
                    return Poll::Ready(sent);
                }
            }
        }
        Poll::Ready(Ok(0))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}

fn should_retry(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted)
}
