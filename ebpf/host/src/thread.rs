//! Starting a thread, which maps its stack, with an error that says why that can fail.

use std::io;
use std::thread::{Builder, JoinHandle};

/// Starts a thread called `name`.
pub fn spawn<T: Send + 'static>(name: &str, work: impl FnOnce() -> T + Send + 'static) -> io::Result<JoinHandle<T>> {
    Builder::new().name(name.to_owned()).spawn(work).map_err(refused)
}

/// Puts the failure to start a thread in words. The system's own are "Resource temporarily unavailable".
pub fn refused(error: io::Error) -> io::Error {
    if error.kind() != io::ErrorKind::WouldBlock {
        return error;
    }
    let why = "cannot start a thread: out of memory, or at the limit on threads. See `ulimit -v`, `-d` and `-u`";
    io::Error::new(io::ErrorKind::OutOfMemory, why)
}
