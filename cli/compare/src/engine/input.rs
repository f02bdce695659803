//! What a command reads from descriptors that it inherits, given whole to every run.
//!
//! That is standard input, and any descriptor that its words name, as those of a shell's `<(…)` do.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, ErrorKind, IsTerminal, PipeReader, PipeWriter, Read, Seek, SeekFrom, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::os::unix::fs::{FileExt, FileTypeExt};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use regex_lite::Regex;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{OFlags, fcntl_getfl};
use rustix::io::{FdFlags, fcntl_getfd};

use crate::{Mistake, Recipe};

/// Each input by the number of its descriptor.
#[derive(Default)]
pub(super) struct Inputs(Vec<(RawFd, Input)>);

enum Input {
    /// A file or device, with the place where each run begins if it has places.
    File(File, Option<u64>),
    Pipe(KeptPipe),
}

/// A pipe is read only as far as some run reads, so one that stays open and silent, or never ends, does no harm.
struct KeptPipe {
    source: File,
    /// What has come so far.
    kept: File,
    has_ended: bool,
}

impl Inputs {
    pub(super) fn of(recipes: &[Recipe]) -> Result<Self> {
        let naming = Regex::new(r"(?:/dev/fd/|/proc/self/fd/|<&)(\d+)")?;
        let mut numbers = BTreeSet::from([0]);
        for recipe in recipes {
            for word in &recipe.words {
                let text = word.to_string_lossy();
                let named: Vec<RawFd> = naming.captures_iter(&text).filter_map(|found| found[1].parse().ok()).collect();
                // A preparation or a load may well write to it for each run.
                let is_fed = recipe.setup.prepare.is_some() || recipe.setup.load.is_some();
                let is_pipe = !text.starts_with("/dev/")
                    && Path::new(word).metadata().is_ok_and(|file| file.file_type().is_fifo());
                ensure!(
                    !is_pipe || is_fed || !named.is_empty(),
                    Mistake(format!(
                        "{text} is a named pipe, which only the first run could read; write <(cat {text}), or feed it from --prepare"
                    ))
                );
                numbers.extend(named);
            }
        }
        let mut inputs = Vec::new();
        for (number, mut source) in numbers.into_iter().filter_map(|number| Some((number, inherited(number)?))) {
            let kind = source.metadata().with_context(|| format!("cannot look at descriptor {number}"))?.file_type();
            inputs.push((
                number,
                if kind.is_fifo() || kind.is_socket() {
                    Input::Pipe(KeptPipe { source, kept: super::process::scratch()?, has_ended: false })
                } else {
                    let start = source.stream_position().ok();
                    Input::File(source, start)
                },
            ));
        }
        Ok(Self(inputs))
    }

    /// Gives `command` each input from its start, for as long as `run` takes.
    pub(super) fn feed<T>(&mut self, mut command: Command, run: impl FnOnce(Command) -> Result<T>) -> Result<T> {
        // One that was closed stays closed.
        command.stdin(if io::stdin().is_terminal() { Stdio::null() } else { Stdio::inherit() });
        let (over, running) = io::pipe()?;
        std::thread::scope(|scope| {
            let (over, running, mut feeders) = (&over, running, Vec::new());
            for (number, input) in &mut self.0 {
                match input {
                    Input::File(file, start) => {
                        start
                            .map(|start| file.seek(SeekFrom::Start(start)))
                            .transpose()
                            .context("cannot rewind the input")?;
                        give(&mut command, *number, file.try_clone()?.into());
                    }
                    Input::Pipe(pipe) => {
                        let (reader, writer) = io::pipe()?;
                        give(&mut command, *number, reader.into());
                        let feeder = std::thread::Builder::new().spawn_scoped(scope, move || pipe.replay(writer, over));
                        feeders.push(feeder.map_err(faultline_host::thread::refused)?);
                    }
                }
            }
            let result = run(command);
            drop(running);
            for feeder in feeders {
                let fed = feeder.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
                fed.with_context(|| format!("cannot keep the input in {}", std::env::temp_dir().display()))?;
            }
            result
        })
    }
}

/// A copy of descriptor `number`, if faultline was given it to read from. A terminal could not be replayed.
fn inherited(number: RawFd) -> Option<File> {
    Path::new("/proc/self/fd").join(number.to_string()).symlink_metadata().ok()?;
    // SAFETY: it is open, and no other thread runs yet that could close it.
    let descriptor = unsafe { BorrowedFd::borrow_raw(number) };
    let is_given = !fcntl_getfd(descriptor).ok()?.contains(FdFlags::CLOEXEC);
    let is_input = number == 0 || fcntl_getfl(descriptor).ok()? & OFlags::RWMODE == OFlags::RDONLY;
    descriptor.try_clone_to_owned().ok().filter(|_| is_given && is_input && !descriptor.is_terminal()).map(File::from)
}

/// Makes `input` the command's descriptor `number`.
fn give(command: &mut Command, number: RawFd, input: OwnedFd) {
    if number == 0 {
        command.stdin(input);
        return;
    }
    // SAFETY: the hook makes one system call. What it replaces is the child's copy of a descriptor that nothing owns.
    unsafe {
        command.pre_exec(move || {
            if libc::dup2(input.as_raw_fd(), number) < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
        })
    };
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
