//! Waiting for the end of any process.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, pidfd_open};

/// Tells when a process has ended, without reaping it. Unlike an id, it never comes to mean another process.
pub struct ExitWatch(OwnedFd);

impl ExitWatch {
    /// Watches process `pid`.
    pub fn of(pid: u32) -> io::Result<Self> {
        let id = pid.try_into().ok().and_then(Pid::from_raw).ok_or(Errno::SRCH)?;
        Ok(Self(pidfd_open(id, PidfdFlags::empty())?))
    }

    /// Waits up to `timeout` for the end. A signal may cut the wait short.
    pub fn comes_within(&self, timeout: Duration) -> bool {
        let timeout = Timespec::try_from(timeout).ok();
        poll(&mut [PollFd::new(&self.0, PollFlags::IN)], timeout.as_ref()) == Ok(1)
    }

    /// Sends it a signal, unless it has ended.
    pub(super) fn send(&self, signal: libc::c_int) {
        // SAFETY: the call is given no pointer. rustix's wrapper cannot name real-time signals.
        unsafe { libc::syscall(libc::SYS_pidfd_send_signal, self.0.as_raw_fd(), signal, 0usize, 0) };
    }
}

impl AsFd for ExitWatch {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
