//! A command that is held between fork and exec, so that measuring can begin with its first instruction.

use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::thread::JoinHandle;
use std::time::Instant;

use faultline_account::text::shell_word;
use rustix::process::Pid;

use super::relay::Relay;
use super::{CommandObserver, ExitWatch, RunningCommand, inherited};

const GO: u8 = 1;

/// A command that has been forked and has not called exec. If this is dropped, it never will.
pub struct HeldCommand {
    pid: u32,
    gate: Gate,
    exit: ExitWatch,
    observer: Option<Box<dyn CommandObserver>>,
    relay: Option<Relay>,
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
    /// Forks `command` and holds it.
    pub fn fork(mut command: Command) -> io::Result<Self> {
        inherited::restore_environment(&mut command);
        let (socket, childs_end) = UnixStream::pair()?;
        let (parents_raw, childs_raw) = (socket.as_raw_fd(), childs_end.as_raw_fd());
        // SAFETY: between fork and exec the closure makes only system calls, with no allocation and no lock. Both
        // descriptors stay open in the parent until `spawn` has returned, so the child has its own copies.
        unsafe {
            command.pre_exec(move || {
                // Otherwise the child would wait for ever if the parent died.
                libc::close(parents_raw);
                inherited::restore()?;
                await_verdict(BorrowedFd::borrow_raw(childs_raw))
            })
        };
        let spawn = move || {
            let child = command.spawn();
            drop(childs_end);
            child
        };
        let mut gate = Gate { socket, spawner: Some(faultline_host::thread::spawn("spawn", spawn)?) };
        let mut pid = [0; 4];
        if let Err(silence) = gate.socket.read_exact(&mut pid) {
            return Err(gate.finish(!GO).err().unwrap_or(silence));
        }
        let pid = u32::from_ne_bytes(pid);
        Ok(Self { pid, gate, exit: ExitWatch::of(pid)?, observer: None, relay: None })
    }

    /// The id that the command will have.
    pub fn pid(&self) -> u32 {
        self.pid
    }

    /// Has `observer` told of the command's start and end.
    pub fn observe(&mut self, observer: impl CommandObserver + 'static) {
        self.observer = Some(Box::new(observer));
    }

    /// From now on, a signal that is sent to faultline alone goes to the command.
    pub fn pass_on_signals(&mut self) -> io::Result<()> {
        self.relay = Some(Relay::to(self.pid)?);
        Ok(())
    }

    /// Lets the command run. The error is that of exec.
    pub fn release(self) -> io::Result<RunningCommand> {
        let inherited_bytes = crate::tasks::peak_resident_bytes(self.pid()).unwrap_or(0);
        let Self { mut gate, exit, observer, relay, .. } = self;
        observer.iter().for_each(|observer| observer.starts());
        let released = Instant::now();
        let child = gate.finish(GO).inspect_err(|_| observer.iter().for_each(|observer| observer.ended()))?;
        let pid = Pid::from_child(&child);
        Ok(RunningCommand { pid, exit, observer, relay, released, inherited_bytes, asked_to_end: None, ended: None })
    }
}

/// Puts the error of [`HeldCommand::release`] in words, with a hint where `program` looks meant for a shell.
pub fn cannot_run(program: &str, error: &io::Error) -> String {
    let name = shell_word(program);
    let is_variable = |name: &str| name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_');
    let hint = if error.kind() != io::ErrorKind::NotFound {
        String::new()
    } else if program.contains(|letter: char| letter.is_whitespace() || "|&;<>$".contains(letter)) {
        format!(". There is no shell, so that is one program's name: leave out the quotes, or write -- sh -c {name}")
    } else if program.split_once('=').is_some_and(|(name, _)| is_variable(name)) {
        format!(". There is no shell to set a variable: put it before faultline, or write -- env {name} PROGRAM")
    } else {
        String::new()
    };
    format!("cannot run {name}: {error}{hint}")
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
