//! One program under Valgrind, and the thread that writes its trace.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read, Seek};
use std::net::Shutdown;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitStatus};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant};

use faultline_process::{HeldCommand, RunningCommand};
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::io::{FdFlags, fcntl_setfd};

use crate::notes::Notes;
use crate::recorded::{Counts, Range, Recorded};
use crate::ring::Ring;
use crate::{Tool, lackey};

const VALGRIND_OPTIONS: [&str; 6] = [
    "--quiet",
    // The user's own settings are meant for other tools, and could send children into our trace.
    "--command-line-only=yes",
    "--vgdb=no",
    // A thread that spins must not keep the one that it waits for from running.
    "--fair-sched=try",
    // Valgrind's table of mappings is full before this many threads have their stacks.
    "--max-threads=8000",
    // A program that handles a fault and goes on needs all its registers to be right.
    "--px-default=allregs-at-mem-access",
];
/// A child may hold Lackey's pipe open after the program has ended. The rest of the log is read in far less than this.
const LAST_LINES: Duration = Duration::from_secs(3);
/// The most that is passed on of Valgrind's own messages.
const MESSAGE_BYTES: u64 = 4 << 10;

/// What records the accesses.
pub enum Method {
    /// Our own tool.
    Tool(Tool),
    /// Valgrind's Lackey, which is about a hundred times slower and sees no values.
    Lackey,
}

/// How the thread that writes the trace is stopped.
enum Stop {
    /// Shutting the tool's socket.
    Socket(UnixStream),
    Flag(Arc<AtomicBool>),
}

/// A program that is being captured. It does not outlive this.
pub struct Capture {
    program: RunningCommand,
    ended_at: Option<Instant>,
    recorded: mpsc::Receiver<Recorded>,
    progress: Arc<Mutex<Counts>>,
    stop: Stop,
    messages: Option<File>,
}

/// A program that has ended.
pub struct Ended {
    /// Its own status, or Valgrind's if it could not be run.
    pub status: ExitStatus,
    /// What Valgrind had to say, such as where the program crashed.
    pub messages: String,
}

impl Capture {
    /// Starts the program `words` with our own standard input and outputs, and writes its trace to `out`.
    pub fn start(method: &Method, words: &[OsString], out: File, range: Range) -> io::Result<Self> {
        let mut valgrind = Command::new("valgrind");
        valgrind.args(VALGRIND_OPTIONS);
        let (progress, (sender, recorded)) = (Arc::<Mutex<Counts>>::default(), mpsc::channel());
        let (shown, (give_notes, notes)) = (progress.clone(), mpsc::channel());
        // If a send fails, the capture has been dropped.
        let (stop, messages) = match method {
            Method::Tool(tool) => {
                let messages = File::from(memfd_create("valgrind-messages", MemfdFlags::CLOEXEC)?);
                let (socket, tools_end) = UnixStream::pair()?;
                let ring = Ring::new(socket.try_clone()?)?;
                valgrind.arg(tool.option()).args(ring.options());
                hand_over(&mut valgrind, &["--ring-fd"], ring.memory.try_clone()?.into());
                hand_over(&mut valgrind, &["--socket-fd"], tools_end.into());
                hand_over(&mut valgrind, &["--log-fd", "--close-fd"], messages.try_clone()?.into());
                faultline_host::thread::spawn("pack", move || {
                    notes.recv().map(|notes| drop(sender.send(ring.record(notes, &out, range, &shown))))
                })?;
                (Stop::Socket(socket), Some(messages))
            }
            Method::Lackey => {
                let (log, lackeys_end) = io::pipe()?;
                let (mut log, flag) = (File::from(OwnedFd::from(log)), Arc::<AtomicBool>::default());
                valgrind.args(lackey::OPTIONS);
                hand_over(&mut valgrind, &["--log-fd"], lackeys_end.into());
                let stop = flag.clone();
                faultline_host::thread::spawn("pack", move || {
                    drop(sender.send(lackey::record(&log, &out, range, &shown, stop)));
                    // Lackey cannot be told to stop, and a closed pipe would end the program.
                    io::copy(&mut log, &mut io::sink())
                })?;
                (Stop::Flag(flag), None)
            }
        };
        valgrind.arg("--").args(words);
        let mut held = HeldCommand::fork(valgrind)?;
        // Lackey gives no notes.
        let _ = give_notes.send(Notes::new(held.pid()));
        held.pass_on_signals()?;
        Ok(Self { program: held.release()?, ended_at: None, recorded, progress, stop, messages })
    }

    /// How far the trace has got.
    pub fn progress(&self) -> Counts {
        *faultline_host::lock(&self.progress)
    }

    /// Ends the trace here. The program goes on.
    pub fn stop_recording(&self) {
        match &self.stop {
            // It fails only if the trace has ended already.
            Stop::Socket(socket) => drop(socket.shutdown(Shutdown::Read)),
            Stop::Flag(flag) => flag.store(true, Relaxed),
        }
    }

    /// The trace, if it ends within `timeout`. It is given once.
    pub fn trace_within(&mut self, timeout: Duration) -> io::Result<Option<Recorded>> {
        if self.program.wait_for(Duration::ZERO)?.is_some() {
            let since_end = self.ended_at.get_or_insert_with(Instant::now).elapsed();
            if matches!(self.stop, Stop::Socket(_)) || since_end > LAST_LINES {
                self.stop_recording();
            }
        }
        match self.recorded.recv_timeout(timeout) {
            Err(mpsc::RecvTimeoutError::Disconnected) => Err(io::Error::other("the thread that packs has ended")),
            received => Ok(received.ok()),
        }
    }

    /// Whether the program ends within `timeout`.
    pub fn ends_within(&mut self, timeout: Duration) -> io::Result<bool> {
        self.program.wait_for(timeout).map(|status| status.is_some())
    }

    /// Waits for the program to end.
    pub fn wait(mut self) -> io::Result<Ended> {
        let (status, mut bytes) = (self.program.wait()?, Vec::new());
        if let Some(mut messages) = self.messages {
            messages.rewind()?;
            messages.take(MESSAGE_BYTES).read_to_end(&mut bytes)?;
        }
        Ok(Ended { status, messages: String::from_utf8_lossy(&bytes).into_owned() })
    }
}

/// Lets `command` inherit `descriptor`, and gives its number to each of `options`.
fn hand_over(command: &mut Command, options: &[&str], descriptor: OwnedFd) {
    command.args(options.iter().map(|option| format!("{option}={}", descriptor.as_raw_fd())));
    // SAFETY: between fork and exec the closure makes one system call, with no allocation and no lock.
    unsafe { command.pre_exec(move || Ok(fcntl_setfd(&descriptor, FdFlags::empty())?)) };
}
