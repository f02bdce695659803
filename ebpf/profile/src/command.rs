//! A command that is held between fork and exec, so that measuring can begin with its first instruction.

use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus};
use std::sync::Arc;
use std::thread::JoinHandle;

use rustix::process::{Pid, WaitId, WaitIdOptions, waitid};

use crate::process::Process;
use crate::{ProfileError, Profiler};

const GO: u8 = 1;

/// A command that has been forked and has not called exec. If this is dropped, it never will.
pub struct HeldCommand {
    profiler: Profiler,
    pid: u32,
    gate: Gate,
}

struct Gate {
    socket: UnixStream,
    /// `Command::spawn` returns only after the exec, so it runs on a thread of its own.
    spawner: Option<JoinHandle<io::Result<Child>>>,
}

impl Gate {
    /// Sends the child its verdict, and waits until it has called exec or failed.
    fn finish(&mut self, verdict: u8) -> io::Result<Child> {
        let spawner = self.spawner.take().ok_or(io::ErrorKind::NotFound)?;
        // If the child is gone, `spawn` says why.
        let _ = self.socket.write_all(&[verdict]);
        spawner.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}

impl Drop for Gate {
    fn drop(&mut self) {
        // A child that was killed while it was held looks as if it had started, and must be reaped.
        if let Ok(mut child) = self.finish(!GO) {
            let _ = child.wait();
        }
    }
}

impl HeldCommand {
    pub(crate) fn fork(mut command: Command) -> Result<(Profiler, Self), ProfileError> {
        let (socket, childs_end) = UnixStream::pair().map_err(ProfileError::trying("start the command"))?;
        let (parents_raw, childs_raw) = (socket.as_raw_fd(), childs_end.as_raw_fd());
        // SAFETY: between fork and exec the closure makes only system calls, with no allocation and no lock. Both
        // descriptors stay open in the parent until `spawn` has returned, so the child has its own copies.
        unsafe {
            command.pre_exec(move || {
                // Otherwise the child would wait for ever if the parent died.
                libc::close(parents_raw);
                await_verdict(BorrowedFd::borrow_raw(childs_raw))
            })
        };
        let spawn = move || {
            let child = command.spawn();
            drop(childs_end);
            child
        };
        let spawner = faultline_host::thread::spawn("spawn", spawn);
        let mut gate = Gate { socket, spawner: Some(spawner.map_err(ProfileError::trying("start the command"))?) };
        let mut pid = [0; 4];
        if let Err(silence) = gate.socket.read_exact(&mut pid) {
            return Err(ProfileError::trying("start the command")(gate.finish(!GO).err().unwrap_or(silence)));
        }
        let pid = u32::from_ne_bytes(pid);
        let profiler = Profiler::new(Arc::new(Process::held(pid)?));
        Ok((profiler.clone(), Self { profiler, pid, gate }))
    }

    /// The id that the command will have.
    pub fn pid(&self) -> u32 {
        self.pid
    }

    /// Lets the command run. The error is that of exec.
    pub fn release(mut self) -> io::Result<RunningCommand> {
        self.profiler.command_starts();
        let child = self.gate.finish(GO).inspect_err(|_| self.profiler.command_ended())?;
        Ok(RunningCommand { profiler: self.profiler, child })
    }
}

fn await_verdict(socket: BorrowedFd<'_>) -> io::Result<()> {
    let mut verdict = [0];
    rustix::io::write(socket, &rustix::process::getpid().as_raw_pid().to_ne_bytes())?;
    if rustix::io::retry_on_intr(|| rustix::io::read(socket, &mut verdict))? == 0 {
        // SAFETY: it has no conditions. The parent has died, and the standard library would abort on reporting to it.
        unsafe { libc::_exit(1) }
    }
    if verdict == [GO] { Ok(()) } else { Err(rustix::io::Errno::CANCELED.into()) }
}

/// A command that is running. Like a `Child`, it goes on if this is dropped.
pub struct RunningCommand {
    profiler: Profiler,
    child: Child,
}

impl RunningCommand {
    /// The command's process id.
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Waits for the command to end. Its measurement is then final.
    pub fn wait(&mut self) -> io::Result<ExitStatus> {
        self.end_measurement(WaitIdOptions::empty());
        self.child.wait()
    }

    /// The command's status if it has ended. Its measurement is then final.
    pub fn try_wait(&mut self) -> io::Result<Option<ExitStatus>> {
        if self.end_measurement(WaitIdOptions::NOHANG) { self.child.wait().map(Some) } else { Ok(None) }
    }

    /// Ends the measurement if the command has ended, and says so. It is not reaped yet: `/proc` has its last figures.
    fn end_measurement(&self, options: WaitIdOptions) -> bool {
        let options = options | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
        let waited = rustix::io::retry_on_intr(|| waitid(WaitId::Pid(Pid::from_child(&self.child)), options));
        // An error means that it has been reaped already.
        let ended = !matches!(waited, Ok(None));
        if ended {
            self.profiler.command_ended();
        }
        ended
    }
}
