//! Passes on to a command the signals that were sent to faultline alone.
//!
//! The command shares faultline's process group, so that the terminal treats it as it would without us. A signal to the
//! group, or to every process of a service, therefore reaches it directly and must not be sent again. Nothing in a
//! signal says who else got it. So a *witness* sits in the same group with all signals blocked, and what is pending for
//! it was not meant for faultline alone. The witness is `cat`, which `pidof faultline` and its kin do not find.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use libc::{c_int, siginfo_t};
use procfs::process::Status;
use rustix::process::{Pid, getpgid, getpgrp};
use signal_hook::iterator::exfiltrator::WithRawSiginfo;
use signal_hook::iterator::{Handle, SignalsInfo};

use super::ExitWatch;
use crate::tasks::read_of_thread;

/// How long a sender is given to reach the other processes. systemd and `timeout` signal one after the other.
const SETTLING: Duration = Duration::from_millis(50);
/// `timeout` and shells signal both a process and its group. Signals closer together than this are one request.
pub const SIGNAL_ECHO: Duration = Duration::from_millis(250);

static RELAYS: AtomicUsize = AtomicUsize::new(0);

/// Whether signals are being passed on to a command. A signal handler may ask.
///
/// A repeated SIGINT or SIGTERM then ends faultline, but only after the command has got it.
pub fn passes_on_signals() -> bool {
    RELAYS.load(Relaxed) > 0
}

/// Works on a thread of its own, until it is dropped.
pub(super) struct Relay {
    signals: Handle,
    thread: Option<JoinHandle<()>>,
}

impl Relay {
    pub(super) fn to(pid: u32) -> io::Result<Self> {
        use libc::{SIGALRM, SIGHUP, SIGINT, SIGPWR, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGWINCH};
        let named = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGWINCH, SIGPWR];
        // The last real-time signal is the calibration's.
        let signals = SignalsInfo::new(named.into_iter().chain(libc::SIGRTMIN()..libc::SIGRTMAX()))?;
        let (handle, command, witness) = (signals.handle(), ExitWatch::of(pid)?, Witness::start());
        let thread = faultline_host::thread::spawn("signals", move || relay(signals, witness, pid, &command))?;
        RELAYS.fetch_add(1, Relaxed);
        Ok(Self { signals: handle, thread: Some(thread) })
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.signals.close();
        self.thread.take().map(JoinHandle::join);
        RELAYS.fetch_sub(1, Relaxed);
    }
}

fn relay(mut signals: SignalsInfo<WithRawSiginfo>, mut witness: Option<Witness>, pid: u32, command: &ExitWatch) {
    let mut witnessed_before = 0;
    let mut first_requests: [(c_int, Option<Instant>); 2] = [(libc::SIGINT, None), (libc::SIGTERM, None)];
    while !signals.is_closed() {
        // While signals come, rounds follow each other, so that what one witness saw counts for one more round only.
        let mut received: Vec<siginfo_t> = if witnessed_before == 0 { signals.wait().collect() } else { Vec::new() };
        if received.is_empty() && witnessed_before == 0 {
            continue;
        }
        std::thread::sleep(SETTLING);
        // A blocked signal stays pending, so each round takes a new witness. The two overlap, and miss nothing.
        let earlier = std::mem::replace(&mut witness, Witness::start());
        received.extend(signals.pending());
        let witnessed = earlier.as_ref().map_or(0, Witness::pending);
        let is_in_group = getpgid(Pid::from_raw(pid.cast_signed())) == Ok(getpgrp());
        for info in &received {
            let bit = 1 << (info.si_signo - 1);
            // Without a witness, only the terminal's signals are known to go to the group.
            let went_to_all =
                (witnessed | witnessed_before) & bit != 0 || (earlier.is_none() && info.si_code == libc::SI_KERNEL);
            // SAFETY: it reads an integer, which every `siginfo_t` has room for.
            let is_from_command = info.si_code <= 0 && unsafe { info.si_pid() }.cast_unsigned() == pid;
            if !(is_from_command || (went_to_all && is_in_group)) {
                command.send(info.si_signo);
            }
            if let Some((signal, first)) = first_requests.iter_mut().find(|(signal, _)| *signal == info.si_signo)
                && first.get_or_insert_with(Instant::now).elapsed() >= SIGNAL_ECHO
            {
                let _ = signal_hook::low_level::emulate_default_handler(*signal);
            }
        }
        witnessed_before = witnessed;
    }
}

/// It ends with its input, so also if faultline is killed.
struct Witness(Child);

impl Witness {
    fn start() -> Option<Self> {
        let mut cat = Command::new("cat");
        cat.env_clear().stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        block_signals(&mut cat).spawn().ok().map(Self)
    }

    /// The signals that it has been sent, a bit each.
    fn pending(&self) -> u64 {
        read_of_thread::<Status>(self.0.id(), self.0.id(), "status").map_or(0, |status| status.shdpnd)
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// Makes a helper start with every signal blocked.
pub(crate) fn block_signals(helper: &mut Command) -> &mut Command {
    // SAFETY: between fork and exec the closure makes one system call, which reads a set of the size that it is told.
    unsafe {
        helper.pre_exec(|| {
            libc::syscall(libc::SYS_rt_sigprocmask, libc::SIG_BLOCK, &u64::MAX, 0usize, size_of::<u64>());
            Ok(())
        })
    }
}
