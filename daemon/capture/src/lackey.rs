//! The stand-in for our tool: packs the log that Valgrind's Lackey writes to a pipe.

use std::fs::File;
use std::io;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};

use faultline_trace::packed::Repacker;
use faultline_trace::{Mapper, ReadOptions, Reader, TraceError};

use crate::recorded::{Counts, Range, Recorded};

pub(crate) const OPTIONS: [&str; 5] =
    ["--tool=lackey", "--trace-mem=yes", "--basic-counts=no", "--child-silent-after-fork=yes", "--smc-check=all"];

/// Writes the trace until the log ends, the range does, or `stop` is set.
pub(crate) fn record(
    log: &File,
    out: &File,
    range: Range,
    progress: &Mutex<Counts>,
    stop: Arc<AtomicBool>,
) -> Recorded {
    let mut recorded = Recorded::default();
    let failure = pack(log, out, range, progress, stop, &mut recorded).err();
    Recorded { failure, ..recorded }
}

fn pack(
    log: &File,
    mut out: &File,
    range: Range,
    progress: &Mutex<Counts>,
    stop: Arc<AtomicBool>,
    recorded: &mut Recorded,
) -> io::Result<()> {
    let options = ReadOptions { format: "lackey".parse().ok(), ..ReadOptions::default() };
    let mut reader = match Reader::open_files(vec![log.try_clone()?], &options, &Mapper::default(), stop) {
        Err(TraceError::Interrupted) => return Ok(()),
        opened => opened.map_err(io::Error::other)?,
    };
    let mut repacker = Repacker::new(&mut reader, &mut out, range.skip, range.take).map_err(io::Error::other)??;
    let result = loop {
        match repacker.step(&mut reader) {
            Ok(Ok(true)) => *faultline_host::lock(progress) = Counts::of(repacker.writer()),
            Ok(Ok(false)) | Err(TraceError::Interrupted) => break repacker.writer().end(),
            Ok(Err(error)) => break Err(error),
            Err(error) => break repacker.writer().flush().and(Err(io::Error::other(error))),
        }
    };
    recorded.counts = Counts::of(repacker.writer());
    result
}
