//! What the kernel writes into a perf event's ring, handed to the collector.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use faultline_account::Change;
use faultline_symbols::{Identity, MapEntry, PERF_REGISTER_MASK, Registers};
use linux_perf_event_reader::constants::{PERF_CONTEXT_KERNEL, PERF_CONTEXT_MAX, PERF_CONTEXT_USER};
use linux_perf_event_reader::{
    CpuMode, EventRecord, Mmap2FileId, Mmap2Record, RawData, RawEventRecord, RecordParseInfo, RecordType, SampleRecord,
};

use super::collector::{Collector, Snapshot};

/// The kind, flags and size that each record starts with.
const HEADER_BYTES: usize = 8;

pub(super) struct Record<'a> {
    pub(super) time_ns: u64,
    /// With the header.
    pub(super) bytes: &'a [u8],
    raw: RawEventRecord<'a>,
}

pub(super) fn split(mut rest: &[u8], layout: RecordParseInfo) -> impl Iterator<Item = Record<'_>> {
    std::iter::from_fn(move || {
        let (kind, [misc, size]): (u32, [u16; 2]) =
            (bytemuck::pod_read_unaligned(rest.get(..4)?), bytemuck::pod_read_unaligned(rest.get(4..HEADER_BYTES)?));
        let bytes = rest.split_off(..usize::from(size))?;
        let raw = RawEventRecord::new(RecordType(kind), misc, RawData::Single(bytes.get(HEADER_BYTES..)?), layout);
        Some(Record { time_ns: raw.timestamp()?, bytes, raw })
    })
}

impl Record<'_> {
    /// `None` if the record is shorter than its kind.
    pub(super) fn deliver(&self, collector: &mut Collector) -> Option<()> {
        let time_ns = self.time_ns;
        match self.raw.parse().ok()? {
            EventRecord::Sample(sample) => deliver_sample(&sample, time_ns, collector)?,
            EventRecord::Lost(lost) => collector.lose(lost.count),
            EventRecord::Mmap2(record) if collector.follows(record.pid.cast_unsigned()) => {
                let (pid, mapping) = (record.pid.cast_unsigned(), map_entry(&record, time_ns));
                collector.spaces.map(pid, record.tid.cast_unsigned(), &mapping);
                collector.announce(time_ns, pid, || mapping.change());
            }
            EventRecord::Comm(record) if record.is_execve && collector.follows(record.pid.cast_unsigned()) => {
                let pid = record.pid.cast_unsigned();
                collector.spaces.exec(pid, time_ns);
                collector.announce(time_ns, pid, || Change::Ended);
            }
            EventRecord::Fork(record) if collector.follows(record.ppid.cast_unsigned()) => {
                let [pid, parent, tid] = [record.pid, record.ppid, record.tid].map(i32::cast_unsigned);
                collector.spaces.fork(parent, pid, tid, time_ns);
                if pid != parent {
                    collector.announce(time_ns, pid, || Change::ForkedFrom(parent));
                }
            }
            EventRecord::Exit(record) if collector.follows(record.pid.cast_unsigned()) => {
                let pid = record.pid.cast_unsigned();
                collector.spaces.exit(pid, record.tid.cast_unsigned());
                if collector.spaces.get(pid).is_none() {
                    collector.announce(time_ns, pid, || Change::Ended);
                }
            }
            _ => {}
        }
        Some(())
    }
}

fn map_entry(record: &Mmap2Record<'_>, time_ns: u64) -> MapEntry {
    MapEntry {
        range: record.address..record.address.saturating_add(record.length),
        offset: record.page_offset,
        path: OsStr::from_bytes(&record.path.as_slice()).into(),
        identity: match &record.file_id {
            Mmap2FileId::InodeAndVersion(file) => Identity::Inode(file.inode),
            Mmap2FileId::BuildId(id) => Identity::BuildId(id.clone()),
        },
        is_code: record.protection & libc::PROT_EXEC.cast_unsigned() != 0,
        time_ns,
    }
}

fn deliver_sample(sample: &SampleRecord<'_>, time_ns: u64, collector: &mut Collector) -> Option<()> {
    let (mut kernel_chain, mut user_chain, mut context) = (Vec::new(), Vec::new(), 0);
    let chain = sample.callchain?;
    for word in (0..).map_while(|index| chain.get(index)) {
        match word {
            PERF_CONTEXT_MAX.. => context = word,
            _ if context == PERF_CONTEXT_KERNEL => kernel_chain.push(word),
            _ if context == PERF_CONTEXT_USER => user_chain.push(word),
            _ => {}
        }
    }
    let registers = sample.user_regs.as_ref().and_then(|saved| {
        let mut asked = (0..u64::BITS.into()).filter(|register| PERF_REGISTER_MASK >> register & 1 != 0);
        Registers::from_perf(|| saved.get(asked.next()?))
    });
    let (room, stack_bytes) = sample.user_stack?;
    collector.add(&Snapshot {
        pid: sample.pid?.cast_unsigned(),
        tid: sample.tid?.cast_unsigned(),
        time_ns,
        count: 1,
        in_kernel: sample.cpu_mode == CpuMode::Kernel,
        registers,
        stack: room.as_slice().get(..stack_bytes as usize)?,
        kernel_chain: &kernel_chain,
        user_chain: &user_chain,
    });
    Some(())
}
