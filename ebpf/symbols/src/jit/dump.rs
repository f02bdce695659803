//! `jit-PID.dump`, which a runtime announces by mapping it. The format is in the kernel's
//! `tools/perf/Documentation/jitdump-specification.txt`.
//!
//! `linux-perf-data` has a reader, but it trusts each record's size, and this file is the observed program's to write.

use std::fs::File;
use std::os::unix::fs::FileExt;

use faultline_host::now_ns;

use super::{Load, Name};

const MAGIC: u32 = 0x4a69_5444;
const HEADER_BYTES: u64 = 40;
/// In the header's flags: times are not on `CLOCK_MONOTONIC`.
const ARCH_TIMESTAMP: u64 = 1;
const RECORD_HEADER_BYTES: u64 = 16;
const CODE_LOAD: u32 = 0;
const CODE_MOVE: u32 = 1;
/// Of a record, enough for its name. The code itself follows that.
const MOST_READ_BYTES: u64 = 4096;

pub(super) struct Dump {
    file: File,
    /// Of the next record; 0 until the header has been read.
    offset: u64,
    has_times: bool,
}

impl Dump {
    pub(super) fn new(file: File) -> Self {
        Self { file, offset: 0, has_times: false }
    }

    pub(super) fn read_on(&mut self) -> Vec<Load> {
        let mut loads = Vec::new();
        let length = self.file.metadata().map_or(0, |found| found.len());
        if self.offset > 0 || self.read_header().is_some() {
            while self.read_record(length, &mut loads).is_some() {}
        }
        loads
    }

    fn read(&self, length: u64) -> Option<Vec<u8>> {
        let mut bytes = vec![0; length as usize];
        self.file.read_exact_at(&mut bytes, self.offset).ok().map(|()| bytes)
    }

    fn read_header(&mut self) -> Option<()> {
        let bytes = self.read(HEADER_BYTES)?;
        let mut fields = Fields(&bytes);
        let (magic, _version, size) = (fields.u32()?, fields.u32()?, fields.u32()?);
        // The machine, padding, the process and the time.
        fields.take(20)?;
        self.has_times = fields.u64()? & ARCH_TIMESTAMP == 0;
        (magic == MAGIC).then(|| self.offset = HEADER_BYTES.max(size.into()))
    }

    /// `None` unless a whole record has been written.
    fn read_record(&mut self, file_bytes: u64, loads: &mut Vec<Load>) -> Option<()> {
        let left = file_bytes.checked_sub(self.offset)?;
        let bytes = self.read(left.min(MOST_READ_BYTES))?;
        let mut fields = Fields(&bytes);
        let (kind, size, time_ns) = (fields.u32()?, u64::from(fields.u32()?), fields.u64()?);
        (RECORD_HEADER_BYTES..=left).contains(&size).then(|| self.offset += size)?;
        let body = Fields(&fields.0[..fields.0.len().min((size - RECORD_HEADER_BYTES) as usize)]);
        // A time in the future is on another clock.
        loads.extend(parse(kind, body, if self.has_times && time_ns <= now_ns() { time_ns } else { 0 }));
        Some(())
    }
}

fn parse(kind: u32, mut fields: Fields<'_>, time_ns: u64) -> Option<Load> {
    // The process, the thread, and the code's address a second time.
    fields.take(16)?;
    let (start, size, name) = match kind {
        CODE_LOAD => {
            let (start, size, _index) = (fields.u64()?, fields.u64()?, fields.u64()?);
            (start, size, Name::Given(String::from_utf8_lossy(fields.until_zero()).into_owned()))
        }
        CODE_MOVE => {
            let old_start = fields.u64()?;
            (fields.u64()?, fields.u64()?, Name::MovedFrom(old_start))
        }
        _ => return None,
    };
    Some(Load { time_ns, range: start..start.checked_add(size)?, name })
}

/// Bytes that are read from the front, in the machine's order.
struct Fields<'a>(&'a [u8]);

impl<'a> Fields<'a> {
    fn take(&mut self, length: usize) -> Option<&'a [u8]> {
        self.0.split_off(..length)
    }

    fn until_zero(&self) -> &'a [u8] {
        self.0.split(|&byte| byte == 0).next().unwrap_or_default()
    }

    fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.take(N)?.try_into().ok()
    }

    fn u32(&mut self) -> Option<u32> {
        self.array().map(u32::from_ne_bytes)
    }

    fn u64(&mut self) -> Option<u64> {
        self.array().map(u64::from_ne_bytes)
    }
}
