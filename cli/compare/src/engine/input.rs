//! Our standard input, given whole to every run of a command.

use std::fs::File;
use std::io::{self, ErrorKind, IsTerminal, PipeReader, PipeWriter, Read, Seek, SeekFrom, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileExt, FileTypeExt};
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use rustix::event::{PollFd, PollFlags, poll};

pub(crate) enum Input {
    /// Runs read nothing. A terminal could not be replayed.
    Empty,
    /// A file or device, with the place where each run begins if it has places.
    File(File, Option<u64>),
    Pipe(KeptPipe),
}

/// A pipe is read only as far as some run reads, so one that stays open and silent, or never ends, does no harm.
pub(crate) struct KeptPipe {
    source: File,
    /// What has come so far.
    kept: File,
    has_ended: bool,
}

impl Input {
    pub(crate) fn standard() -> Result<Self> {
        let mut source = File::from(io::stdin().as_fd().try_clone_to_owned()?);
        let kind = source.metadata().context("cannot look at standard input")?.file_type();
        Ok(if source.is_terminal() {
            Self::Empty
        } else if kind.is_fifo() || kind.is_socket() {
            Self::Pipe(KeptPipe { source, kept: super::process::scratch()?, has_ended: false })
        } else {
            let start = source.stream_position().ok();
            Self::File(source, start)
        })
    }

    /// Gives `command` the input from its start, for as long as `run` takes.
    pub(crate) fn feed<T>(&mut self, mut command: Command, run: impl FnOnce(Command) -> Result<T>) -> Result<T> {
        match self {
            Self::Empty => command.stdin(Stdio::null()),
            Self::File(file, start) => {
                start.map(|start| file.seek(SeekFrom::Start(start))).transpose().context("cannot rewind the input")?;
                command.stdin(file.try_clone()?)
            }
            Self::Pipe(pipe) => {
                let ((reader, writer), (over, running)) = (io::pipe()?, io::pipe()?);
                command.stdin(reader);
                return std::thread::scope(|scope| {
                    let feeder = std::thread::Builder::new().spawn_scoped(scope, move || pipe.replay(writer, &over));
                    let feeder = feeder.map_err(faultline_host::thread::refused)?;
                    let result = run(command);
                    drop(running);
                    let fed = feeder.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
                    fed.with_context(|| format!("cannot keep standard input in {}", std::env::temp_dir().display()))?;
                    result
                });
            }
        };
        run(command)
    }
}

impl KeptPipe {
    /// Writes what is kept and then what comes, until the input ends, nobody reads it or the run is `over`.
    fn replay(&mut self, mut pipe: PipeWriter, over: &PipeReader) -> io::Result<()> {
        rustix::io::ioctl_fionbio(&pipe, true)?;
        let (mut buffer, mut offset) = (vec![0; 1 << 16], 0);
        loop {
            let length = self.kept.read_at(&mut buffer, offset)?;
            let step = if length > 0 && is_ready(&pipe, PollFlags::OUT, over)? {
                pipe.write(&buffer[..length]).map(|written| offset += written as u64)
            } else if length == 0 && !self.has_ended && is_ready(&self.source, PollFlags::IN, over)? {
                self.source.read(&mut buffer).and_then(|length| {
                    self.has_ended = length == 0;
                    self.kept.write_all_at(&buffer[..length], offset)
                })
            } else {
                return Ok(());
            };
            match step {
                Err(error) if error.kind() == ErrorKind::BrokenPipe => return Ok(()),
                Err(error) if error.kind() != ErrorKind::WouldBlock => return Err(error),
                _ => {}
            }
        }
    }
}

/// Waits until `file` is ready, unless the run is over first.
fn is_ready(file: &impl AsFd, wanted: PollFlags, over: &PipeReader) -> io::Result<bool> {
    let mut files = [PollFd::new(file, wanted), PollFd::new(over, PollFlags::IN)];
    rustix::io::retry_on_intr(|| poll(&mut files, None))?;
    Ok(files[1].revents().is_empty())
}
