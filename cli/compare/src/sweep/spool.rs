//! Traces that come through a pipe, which every run needs to read from the start.

use std::fs::File;
use std::io::{self, ErrorKind, IsTerminal, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use tempfile::NamedTempFile;

use crate::{Frontend, Mistake};

/// Whether `trace` can be read only once, or only by this process.
pub(super) fn is_stream(trace: &Path) -> Result<bool> {
    if is_stdin(trace) {
        ensure!(!io::stdin().is_terminal(), Mistake("standard input is a terminal, not a trace".to_owned()));
        return Ok(true);
    }
    Ok(trace.metadata().with_context(|| format!("cannot open {}", trace.display()))?.file_type().is_fifo())
}

fn is_stdin(trace: &Path) -> bool {
    ["-", "/dev/stdin", "/dev/fd/0"].iter().any(|name| trace == Path::new(name))
}

/// Copies a stream to a temporary file.
pub(super) fn spool(stream: &Path, frontend: &dyn Frontend) -> Result<NamedTempFile> {
    copy(stream, frontend)
        .with_context(|| format!("cannot copy {} to {}", stream.display(), std::env::temp_dir().display()))
}

fn copy(stream: &Path, frontend: &dyn Frontend) -> Result<NamedTempFile> {
    let mut source = match is_stdin(stream) {
        true => io::stdin().as_fd().try_clone_to_owned()?.into(),
        // Opening would otherwise wait for a writer, deaf to Ctrl-C.
        false => File::options().read(true).custom_flags(libc::O_NONBLOCK).open(stream)?,
    };
    let mut copy = tempfile::Builder::new().prefix("faultline-trace-").tempfile()?;
    let mut buffer = vec![0; 1 << 20];
    let patience = Timespec { tv_sec: 0, tv_nsec: 100_000_000 };
    loop {
        let ready = rustix::io::retry_on_intr(|| poll(&mut [PollFd::new(&source, PollFlags::IN)], Some(&patience)))?;
        ensure!(!frontend.is_interrupted(), "interrupted");
        match (ready > 0).then(|| source.read(&mut buffer)) {
            Some(Ok(0)) => break,
            Some(Ok(read)) => copy.write_all(&buffer[..read])?,
            Some(Err(error)) if error.kind() != ErrorKind::WouldBlock => return Err(error.into()),
            _ => {}
        }
    }
    // Writeback would otherwise run beside the first rounds.
    copy.as_file().sync_data()?;
    Ok(copy)
}
