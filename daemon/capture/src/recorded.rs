//! What the thread that writes a trace is asked for, and what it tells.

use std::io::{self, Write};

use faultline_trace::Writer;

/// The accesses to keep: those that `faultline convert` would, given the whole trace.
#[derive(Clone, Copy, Debug, Default)]
pub struct Range {
    /// How many to leave out at the start.
    pub skip: u64,
    /// The most to write.
    pub take: Option<u64>,
}

/// How far a trace has got.
#[derive(Clone, Copy, Debug, Default)]
pub struct Counts {
    /// The program's accesses, in the range or not. With none, it never ran.
    pub accesses_seen: u64,
    /// The accesses in the file's whole chunks.
    pub accesses: u64,
    /// Where those chunks end.
    pub bytes: u64,
}

impl Counts {
    pub(crate) fn of(writer: &Writer<impl Write>) -> Self {
        let (bytes, accesses) = writer.written();
        Self { accesses_seen: writer.position(), accesses, bytes }
    }
}

/// A trace that has ended.
#[derive(Debug, Default)]
pub struct Recorded {
    /// How far it got.
    pub counts: Counts,
    /// The child processes that the program was seen to start. Lackey does not tell.
    pub forks: u64,
    /// Whether the program was seen to become another one. Lackey does not tell.
    pub ended_at_exec: bool,
    /// Why the trace ended early.
    pub failure: Option<io::Error>,
}
