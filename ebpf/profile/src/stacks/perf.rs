//! Samples from the kernel's cpu-clock event, which needs no hardware counter.
//!
//! A thread of our own gets one event and one ring. Another process gets an inherited event per thread and CPU, as the
//! kernel maps an inherited event only if it is bound to a CPU; the events of one CPU share a ring, which also carries
//! mappings, forks and exits.
//!
//! Events on a thread are paid for at each of its switches. So where the probes can drop the samples of other
//! processes, a running one gets a single event on each CPU instead.

use std::ffi::OsStr;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;

use faultline_account::Change;
use faultline_ebpf::Session;
use faultline_symbols::{Fields, Identity, MapEntry, PERF_REGISTER_MASK, Registers};
use perf_event_open_sys::bindings as sys;
use procfs::{CpuInfo, Current};

use super::Start;
use super::collector::{Collector, Snapshot};
use super::ring::Ring;

/// The least ring worth having: a few samples with deep stacks.
const LEAST_RING_BYTES: usize = 64 << 10;
const MOST_RING_BYTES: usize = 4 << 20;
/// For all CPUs together.
const MOST_LOCKED_BYTES: usize = 64 << 20;
/// What a ring should hold.
const RING_SAMPLES: usize = 128;

/// What each sample holds.
#[derive(Clone, Copy)]
pub(super) struct Shape {
    pub(super) period_ns: u64,
    pub(super) kernel: bool,
    pub(super) stack_bytes: usize,
    pub(super) callers: bool,
}

impl Shape {
    fn attributes(self) -> sys::perf_event_attr {
        let mut attributes = sys::perf_event_attr {
            type_: sys::PERF_TYPE_SOFTWARE,
            size: size_of::<sys::perf_event_attr>() as u32,
            config: sys::PERF_COUNT_SW_CPU_CLOCK.into(),
            sample_type: u64::from(
                sys::PERF_SAMPLE_TID
                    | sys::PERF_SAMPLE_TIME
                    | sys::PERF_SAMPLE_CALLCHAIN
                    | sys::PERF_SAMPLE_REGS_USER
                    | sys::PERF_SAMPLE_STACK_USER,
            ),
            sample_regs_user: PERF_REGISTER_MASK,
            sample_stack_user: self.stack_bytes as u32,
            clockid: libc::CLOCK_MONOTONIC,
            ..Default::default()
        };
        attributes.sample_period = self.period_ns;
        attributes.set_use_clockid(1);
        attributes.set_sample_id_all(1);
        attributes.set_exclude_hv(1);
        attributes.set_exclude_kernel((!self.kernel).into());
        attributes.set_exclude_callchain_kernel((!self.kernel || !self.callers).into());
        attributes
    }

    /// With records of code that is mapped, of forks, execs and exits, and if `has_data` of every other mapping.
    fn attributes_of_process(self, has_data: bool) -> sys::perf_event_attr {
        let mut attributes = self.attributes();
        attributes.set_mmap(1);
        attributes.set_mmap2(1);
        attributes.set_mmap_data(has_data.into());
        attributes.set_comm(1);
        attributes.set_comm_exec(1);
        attributes.set_task(1);
        attributes
    }

    /// Room for a sample's stack and, generously, the rest of its record.
    fn record_bytes(self) -> usize {
        self.stack_bytes + 512
    }

    fn ring_bytes(self) -> usize {
        (self.record_bytes() * RING_SAMPLES).next_power_of_two().min(MOST_RING_BYTES)
    }
}

/// Events and their rings.
pub(super) struct PerfSource {
    shape: Shape,
    /// The CPU of each of the first events, which own the rings; empty for a thread of our own.
    cpus: Vec<i32>,
    events: Vec<OwnedFd>,
    rings: Vec<Ring>,
    records: Vec<u8>,
}

impl PerfSource {
    /// Samples one thread of this process.
    pub(super) fn thread(tid: u32, shape: Shape) -> io::Result<Self> {
        let mut attributes = shape.attributes();
        attributes.set_exclude_callchain_user(1);
        let events = vec![open(attributes, tid, -1)?];
        let rings = map_rings(&events, shape.ring_bytes())?;
        Ok(Self { shape, cpus: Vec::new(), events, rings, records: Vec::new() })
    }

    /// Samples a thread of another process, and all that it starts.
    pub(super) fn family(tid: u32, start: Start, shape: Shape) -> io::Result<Self> {
        let cpus = online_cpus()?;
        let events = open_inherited(tid, start, shape, &cpus)?;
        Ok(Self { cpus, ..Self::with_a_ring_each(events, shape)? })
    }

    /// Samples the threads of `session`. The other records are those of every process on the host.
    pub(super) fn on_cpus(session: &Session, shape: Shape, has_data: bool) -> io::Result<Self> {
        let mut attributes = shape.attributes_of_process(has_data);
        attributes.set_build_id(1);
        attributes.set_exclude_idle(1);
        Self::with_a_ring_each(session.open_clocks(attributes, shape.period_ns)?, shape)
    }

    fn with_a_ring_each(events: Vec<OwnedFd>, shape: Shape) -> io::Result<Self> {
        let share = (MOST_LOCKED_BYTES / events.len().next_power_of_two()).max(LEAST_RING_BYTES);
        let rings = map_rings(&events, shape.ring_bytes().min(share))?;
        Ok(Self { shape, cpus: Vec::new(), events, rings, records: Vec::new() })
    }

    /// Adds another thread to a source made by [`Self::family`].
    pub(super) fn join(&mut self, tid: u32, start: Start) -> io::Result<()> {
        let events = open_inherited(tid, start, self.shape, &self.cpus)?;
        for (event, owner) in events.iter().zip(&self.events) {
            // SAFETY: both are open perf events, and the call takes no pointer.
            if unsafe { perf_event_open_sys::ioctls::SET_OUTPUT(event.as_raw_fd(), owner.as_raw_fd()) } < 0 {
                return Err(io::Error::last_os_error());
            }
        }
        self.events.extend(events);
        Ok(())
    }

    /// How long a busy thread takes to fill a ring.
    pub(super) fn lasts_ns(&self) -> u64 {
        (self.rings[0].data_bytes() / self.shape.record_bytes()) as u64 * self.shape.period_ns
    }

    /// Gives `collector` the records up to `until_ns`, in order of time. `before` is told the time of each first.
    ///
    /// Later ones wait for the next call: the mapping that they need may have gone to a ring that was already read.
    pub(super) fn drain(
        &mut self,
        collector: &mut Collector,
        until_ns: u64,
        mut before: impl FnMut(&mut Collector, u64),
    ) {
        for ring in &mut self.rings {
            ring.drain_into(&mut self.records);
        }
        let mut records: Vec<Record<'_>> = split(&self.records).collect();
        records.sort_by_key(|record| record.time_ns);
        let mut later = Vec::new();
        for record in records {
            if record.time_ns > until_ns {
                later.extend_from_slice(record.bytes);
                continue;
            }
            before(collector, record.time_ns);
            if record.deliver(collector).is_none() {
                collector.lose(1);
            }
        }
        self.records.clear();
        self.records.append(&mut later);
    }
}

fn open(attributes: sys::perf_event_attr, tid: u32, cpu: i32) -> io::Result<OwnedFd> {
    // 0 would mean the caller.
    if tid == 0 {
        return Err(io::Error::from_raw_os_error(libc::ESRCH));
    }
    faultline_ebpf::open_perf_event(attributes, tid, cpu.try_into().ok())
}

fn open_inherited(tid: u32, start: Start, shape: Shape, cpus: &[i32]) -> io::Result<Vec<OwnedFd>> {
    let mut attributes = shape.attributes_of_process(true);
    attributes.set_inherit(1);
    attributes.set_disabled((start == Start::AtExec).into());
    attributes.set_enable_on_exec((start == Start::AtExec).into());
    let mut with_build_ids = attributes;
    with_build_ids.set_build_id(1);
    // Before Linux 5.12 there are none, and files are known by their inodes.
    cpus.iter().map(|&cpu| open(with_build_ids, tid, cpu).or_else(|_| open(attributes, tid, cpu))).collect()
}

/// A ring for each event, of the largest size up to `bytes` that the limit on locked memory allows.
fn map_rings(events: &[OwnedFd], mut bytes: usize) -> io::Result<Vec<Ring>> {
    loop {
        match events.iter().map(|event| Ring::map(event, bytes)).collect() {
            Err(_) if bytes > LEAST_RING_BYTES => bytes /= 2,
            rings => return rings,
        }
    }
}

fn online_cpus() -> io::Result<Vec<i32>> {
    let listed = CpuInfo::current().map_err(io::Error::other)?;
    let cpus: Vec<i32> =
        (0..listed.num_cores()).filter_map(|cpu| listed.get_field(cpu, "processor")?.parse().ok()).collect();
    if cpus.is_empty() { Err(io::Error::other("/proc/cpuinfo lists no CPU")) } else { Ok(cpus) }
}

struct Record<'a> {
    kind: u32,
    misc: u32,
    time_ns: u64,
    /// With the header.
    bytes: &'a [u8],
}

fn split(mut rest: &[u8]) -> impl Iterator<Item = Record<'_>> {
    std::iter::from_fn(move || {
        let mut header = Fields(rest);
        let kind = header.u32()?;
        let misc = u16::from_ne_bytes(header.array()?).into();
        let size = usize::from(u16::from_ne_bytes(header.array()?));
        let bytes;
        (bytes, rest) = rest.split_at_checked(size)?;
        // A sample has its time after the header and the thread; other records end with it.
        let at = if kind == sys::PERF_RECORD_SAMPLE { 16 } else { size.checked_sub(8)? };
        Some(Record { kind, misc, time_ns: Fields(bytes.get(at..)?).u64()?, bytes })
    })
}

impl Record<'_> {
    /// `None` if the record is shorter than its kind.
    fn deliver(&self, collector: &mut Collector) -> Option<()> {
        let mut fields = Fields(self.bytes.get(8..)?);
        match self.kind {
            sys::PERF_RECORD_SAMPLE => self.deliver_sample(fields, collector)?,
            sys::PERF_RECORD_LOST => {
                let (_id, lost) = (fields.u64()?, fields.u64()?);
                collector.lose(lost);
            }
            sys::PERF_RECORD_MMAP2 => {
                let (pid, tid) = (fields.u32()?, fields.u32()?);
                if !collector.follows(pid) {
                    return Some(());
                }
                let mapping = self.mapping(fields)?;
                collector.spaces.map(pid, tid, &mapping);
                collector.announce(self.time_ns, pid, || mapping.change());
            }
            sys::PERF_RECORD_COMM if self.misc & sys::PERF_RECORD_MISC_COMM_EXEC != 0 => {
                let pid = fields.u32()?;
                if !collector.follows(pid) {
                    return Some(());
                }
                collector.spaces.exec(pid, self.time_ns);
                collector.announce(self.time_ns, pid, || Change::Ended);
            }
            sys::PERF_RECORD_FORK => {
                let (pid, parent, tid) = (fields.u32()?, fields.u32()?, fields.u32()?);
                if !collector.follows(parent) {
                    return Some(());
                }
                collector.spaces.fork(parent, pid, tid, self.time_ns);
                if pid != parent {
                    collector.announce(self.time_ns, pid, || Change::ForkedFrom(parent));
                }
            }
            sys::PERF_RECORD_EXIT => {
                let (pid, _parent, tid) = (fields.u32()?, fields.u32()?, fields.u32()?);
                if !collector.follows(pid) {
                    return Some(());
                }
                collector.spaces.exit(pid, tid);
                if collector.spaces.get(pid).is_none() {
                    collector.announce(self.time_ns, pid, || Change::Ended);
                }
            }
            _ => {}
        }
        Some(())
    }

    fn mapping(&self, mut fields: Fields<'_>) -> Option<MapEntry> {
        let (start, length, offset) = (fields.u64()?, fields.u64()?, fields.u64()?);
        // Either the length of a build id, padding and the id, or a device, an inode and its generation.
        let file = fields.take(24)?;
        let identity = match self.misc & sys::PERF_RECORD_MISC_MMAP_BUILD_ID {
            0 => Identity::Inode(Fields(&file[8..]).u64()?),
            _ => Identity::BuildId(file[4..].get(..file[0].into())?.to_vec()),
        };
        let (_protection, _flags) = (fields.u32()?, fields.u32()?);
        Some(MapEntry {
            range: start..start.saturating_add(length),
            offset,
            path: OsStr::from_bytes(fields.until_zero()).into(),
            identity,
            is_code: self.misc & sys::PERF_RECORD_MISC_MMAP_DATA == 0,
            time_ns: self.time_ns,
        })
    }

    fn deliver_sample(&self, mut fields: Fields<'_>, collector: &mut Collector) -> Option<()> {
        let (pid, tid, time_ns) = (fields.u32()?, fields.u32()?, fields.u64()?);
        let (mut kernel_chain, mut user_chain) = (Vec::new(), Vec::new());
        let mut context = 0;
        for _ in 0..fields.u64()? {
            match fields.u64()? {
                marker @ sys::PERF_CONTEXT_MAX.. => context = marker,
                address if context == sys::PERF_CONTEXT_KERNEL => kernel_chain.push(address),
                address if context == sys::PERF_CONTEXT_USER => user_chain.push(address),
                _ => {}
            }
        }
        let has_registers = fields.u64()? != u64::from(sys::PERF_SAMPLE_REGS_ABI_NONE);
        let registers = if has_registers { Some(Registers::from_perf(|| fields.u64())?) } else { None };
        let room = fields.u64()?;
        let stack = fields.take(room as usize)?;
        let stack = if room == 0 { stack } else { stack.get(..fields.u64()? as usize)? };
        collector.add(&Snapshot {
            pid,
            tid,
            time_ns,
            count: 1,
            in_kernel: self.misc & sys::PERF_RECORD_MISC_CPUMODE_MASK == sys::PERF_RECORD_MISC_KERNEL,
            registers,
            stack,
            kernel_chain: &kernel_chain,
            user_chain: &user_chain,
        });
        Some(())
    }
}
