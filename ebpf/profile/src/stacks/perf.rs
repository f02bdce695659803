//! Samples from the kernel's cpu-clock event, which needs no hardware counter.
//!
//! A thread of our own gets one event and one ring. Another process gets an inherited event per thread and CPU, as the
//! kernel maps an inherited event only if it is bound to a CPU; the events of one CPU share a ring, which also carries
//! mappings, forks and exits.
//!
//! Events on a thread are paid for at each of its switches. So where the probes can drop the samples of other
//! processes, a running one gets a single event on each CPU instead.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};

use faultline_ebpf::Session;
use faultline_symbols::PERF_REGISTER_MASK;
use linux_perf_event_reader::{Endianness, PerfEventAttr, RecordParseInfo};
use perf_event_open_sys::bindings as sys;
use procfs::{CpuInfo, Current};

use super::Start;
use super::collector::Collector;
use super::records::{Record, split};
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

    /// Where the fields of its records lie.
    fn layout(self) -> RecordParseInfo {
        let attributes = self.attributes();
        // SAFETY: the structure is integers and unions of them with no padding, and all of it was zeroed first.
        let bytes =
            unsafe { std::slice::from_raw_parts((&raw const attributes).cast::<u8>(), size_of_val(&attributes)) };
        let (parsed, _) =
            PerfEventAttr::parse::<_, byteorder::NativeEndian>(bytes).expect("these attributes are valid");
        RecordParseInfo::new(&parsed, Endianness::NATIVE)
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

    /// Has `program` run before each sample of the events so far and of those that will inherit them.
    pub(super) fn attach(&self, program: BorrowedFd<'_>) {
        for event in &self.events {
            // SAFETY: both descriptors are open, and the call takes no pointer. It fails if the event has a program.
            unsafe { perf_event_open_sys::ioctls::SET_BPF(event.as_raw_fd(), program.as_raw_fd().cast_unsigned()) };
        }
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
        let mut records: Vec<Record<'_>> = split(&self.records, self.shape.layout()).collect();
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
