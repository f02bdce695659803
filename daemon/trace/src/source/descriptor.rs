//! Reads a descriptor of any kind without ever waiting long, so that a raised stop flag is seen.

use std::fs::File;
use std::io::Seek;
use std::os::unix::fs::{FileExt, FileTypeExt};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use faultline_mapping::observe::waiting_for_input;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;

use crate::error::{Result, TraceError};

const POLL_INTERVAL: Timespec = Timespec { tv_sec: 0, tv_nsec: 50_000_000 };
/// The largest pipe that Linux gives a user by default.
const PIPE_BYTES: usize = 1 << 20;

/// Says when to give up: at the caller's flag, or once nobody wants the bytes any more.
///
/// Input flows through stages, numbered from the file's, which is 0. A stage that is dropped abandons those before
/// it, so that their threads stop waiting, while those after it go on with what they were sent.
#[derive(Clone)]
pub(crate) struct Stop {
    asked: Arc<AtomicBool>,
    stage: usize,
    first_wanted: Arc<AtomicUsize>,
}

impl Stop {
    pub(crate) fn new(asked: Arc<AtomicBool>) -> Self {
        Self { asked, stage: 0, first_wanted: Arc::default() }
    }

    pub(crate) fn at_stage(&self, stage: usize) -> Self {
        Self { stage, ..self.clone() }
    }

    /// Stops this stage and those before it.
    pub(super) fn abandon(&self) {
        self.first_wanted.fetch_max(self.stage + 1, Ordering::Relaxed);
    }

    pub(crate) fn check(&self) -> Result<()> {
        let stop = self.asked.load(Ordering::Relaxed) || self.stage < self.first_wanted.load(Ordering::Relaxed);
        if stop { Err(TraceError::Interrupted) } else { Ok(()) }
    }
}

/// The part of a regular file that is the trace: from the descriptor's position to the end.
#[derive(Clone, Copy)]
pub(crate) struct Extent {
    pub(crate) start: u64,
    pub(crate) end: u64,
}

impl Extent {
    pub(crate) fn len(self) -> u64 {
        self.end - self.start
    }

    /// `None` for what is not a regular file, and for those that claim to be empty, as in `/proc`.
    pub(crate) fn of(mut file: &File) -> Result<Option<Self>> {
        let metadata = file.metadata()?;
        if !metadata.is_file() || metadata.len() == 0 {
            return Ok(None);
        }
        Ok(Some(Self { start: file.stream_position()?.min(metadata.len()), end: metadata.len() }))
    }
}

pub(super) struct Descriptor {
    file: File,
    extent: Option<Extent>,
    done: u64,
    stop: Stop,
}

impl Descriptor {
    pub(super) fn new(file: File, extent: Option<Extent>, stop: Stop) -> Self {
        if file.metadata().is_ok_and(|metadata| metadata.file_type().is_fifo()) {
            // A larger pipe means fewer wake-ups. Where the system refuses, the small one works too.
            let _ = rustix::pipe::fcntl_setpipe_size(&file, PIPE_BYTES);
        }
        Self { file, extent, done: 0, stop }
    }

    /// Reads at least one byte, or none at the end.
    pub(super) fn read(&mut self, buffer: &mut [u8]) -> Result<usize> {
        let count = match self.extent {
            Some(extent) => read_file(&self.file, extent, self.done, buffer, &self.stop)?,
            None => self.read_stream(buffer)?,
        };
        self.done += count as u64;
        Ok(count)
    }

    fn read_stream(&self, buffer: &mut [u8]) -> Result<usize> {
        loop {
            self.stop.check()?;
            let ready = waiting_for_input(|| poll(&mut [PollFd::new(&self.file, PollFlags::IN)], Some(&POLL_INTERVAL)));
            let read = |ready| if ready == 0 { Err(Errno::AGAIN) } else { rustix::io::read(&self.file, &mut *buffer) };
            match ready.and_then(read) {
                Err(Errno::AGAIN | Errno::INTR) => {}
                // Ctrl-C ends the writer of a pipeline too, and that is no end of the trace.
                Ok(0) => return self.stop.check().map(|()| 0),
                result => return Ok(result?),
            }
        }
    }
}

/// The bytes that can be read from `pipe` at once, after waiting up to `patience` for any. 0 if it cannot tell.
pub(super) fn waiting_bytes(pipe: &File, patience: std::time::Duration) -> u64 {
    let ready = poll(&mut [PollFd::new(pipe, PollFlags::IN)], Some(&patience.try_into().unwrap_or(POLL_INTERVAL)));
    ready.and_then(|_| rustix::io::ioctl_fionread(pipe)).unwrap_or(0)
}

/// Reads from `position` within `extent`. The descriptor's own position stays, since other jobs may share it.
pub(super) fn read_file(file: &File, extent: Extent, position: u64, buffer: &mut [u8], stop: &Stop) -> Result<usize> {
    let offset = extent.start + position;
    loop {
        stop.check()?;
        return match file.read_at(buffer, offset) {
            Err(error) if error.kind() == std::io::ErrorKind::Interrupted => continue,
            Ok(0) if offset < extent.end => Err(TraceError::CutShort { had: extent.end, mapped: false }),
            result => Ok(result?),
        };
    }
}
