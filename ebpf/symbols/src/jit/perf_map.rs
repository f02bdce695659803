//! `/tmp/perf-PID.map`: a line of `START SIZE NAME` for each piece of code, with numbers in hexadecimal.

use std::io::{BufRead, BufReader, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use super::{Load, Name};
use crate::image::open_regular;
use crate::proc::Folder;

/// A longer line ends the reading.
const MOST_LINE_BYTES: u64 = 1 << 20;
const MOST_BYTES: u64 = 1 << 30;
/// A file's times move on only at the kernel's tick.
const TICK: Duration = Duration::from_millis(10);

pub(crate) struct PerfMap {
    folder: Folder,
    name: PathBuf,
    process_started: SystemTime,
    offset: u64,
    /// The line before `offset`. If that is no longer there, the file was written afresh.
    last_line: Vec<u8>,
    pub(super) is_past_limit: bool,
}

impl PerfMap {
    /// The map of the process that knows itself as `pid`, and `folder` as `/tmp`.
    pub(crate) fn new(folder: Folder, pid: u32, process_started: SystemTime) -> Self {
        Self {
            folder,
            name: format!("perf-{pid}.map").into(),
            process_started,
            offset: 0,
            last_line: Vec::new(),
            is_past_limit: false,
        }
    }

    pub(super) fn read_on(&mut self) -> Vec<Load> {
        let mut loads = Vec::new();
        let Some((mut file, found)) = open_regular(&self.folder.join(&self.name)) else { return loads };
        let mut there = vec![0; self.last_line.len()];
        if file.read_exact_at(&mut there, self.offset - self.last_line.len() as u64).is_err() || there != self.last_line
        {
            (self.offset, self.last_line) = (0, Vec::new());
        }
        // What an earlier process with the same id left is passed over.
        let is_ours = found.modified().is_ok_and(|modified| modified + TICK >= self.process_started);
        let Ok(_) = file.seek(SeekFrom::Start(self.offset)) else { return loads };
        let mut lines = BufReader::new(file.take(MOST_BYTES.saturating_sub(self.offset)));
        let mut line = Vec::new();
        while lines.by_ref().take(MOST_LINE_BYTES).read_until(b'\n', &mut line).is_ok() && line.ends_with(b"\n") {
            loads.extend(parse(&String::from_utf8_lossy(&line)).filter(|_| is_ours));
            self.offset += line.len() as u64;
            self.last_line = std::mem::take(&mut line);
        }
        self.is_past_limit |= is_ours && (line.len() as u64 >= MOST_LINE_BYTES || found.len() > MOST_BYTES);
        loads
    }
}

fn parse(line: &str) -> Option<Load> {
    let mut fields = line.trim_end().splitn(3, ' ');
    let mut number = || u64::from_str_radix(fields.next()?.trim_start_matches("0x"), 16).ok();
    let (start, size) = (number()?, number()?);
    Some(Load { time_ns: 0, range: start..start.checked_add(size)?, name: Name::Given(fields.next()?.to_owned()) })
}
