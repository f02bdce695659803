//! What measuring costs on this machine, found by running each probed event on its own.
//!
//! The probes see a fault from a hook inside the kernel to another. The trap before the first and the return after
//! the second would pass for user time, and the hooks themselves would pass for the fault's. So a scratch thread
//! takes faults that do no other work, with the probes and without, and likewise system calls.

use std::io;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use faultline_ebpf::records::fl_cost;
use faultline_ebpf::{ProbeError, Probes, Session, SessionSettings, Slot, Start};
use faultline_host::now_ns;
use rustix::mm::{Advice, MapFlags, ProtFlags};

use crate::stacks::{Access, Options, Sampler};
use crate::tasks::own_tid;
use faultline_host::lock;

/// Rounds are short, so that most are undisturbed and the median is one of those.
const ROUNDS: usize = 21;
const EVENTS: u64 = 64;
/// A machine's speed drifts, so a daemon measures again now and then.
const GOOD_FOR: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug)]
pub(crate) struct Costs {
    pub(crate) fault: fl_cost,
    pub(crate) call: fl_cost,
    /// What looking for its mapping adds to a command's fault.
    pub(crate) search_ns: u64,
}

impl Costs {
    /// How wrong the calibration may be for these events. A real fault runs with colder caches than a scratch one.
    pub(crate) fn error_ns(&self, faults: u64, calls: u64) -> u64 {
        (faults * self.fault.outside_ns + calls * self.call.outside_ns) * 3 / 4
    }
}

/// The costs of probed events, and the session that measured them if that was needed now.
pub(crate) fn costs() -> Result<(Costs, Option<Arc<Session>>), ProbeError> {
    static KNOWN: Mutex<Option<(Instant, Costs)>> = Mutex::new(None);
    let mut known = lock(&KNOWN);
    if let Some((_, costs)) = known.filter(|(when, _)| when.elapsed() < GOOD_FOR) {
        return Ok((costs, None));
    }
    Probes::get()?;
    let (costs, session) = on_scratch_thread(measure_costs).map_err(failed)??;
    *known = Some((Instant::now(), costs));
    Ok((costs, Some(session)))
}

fn failed(error: io::Error) -> ProbeError {
    ProbeError::Failed { what: "calibrate the probes".to_owned(), cause: error.to_string() }
}

/// The calling thread may be one that is being measured.
fn on_scratch_thread<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> io::Result<T> {
    let thread = faultline_host::thread::spawn("calibrate", work)?;
    Ok(thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
}

fn measure_costs() -> Result<(Costs, Arc<Session>), ProbeError> {
    let make_calls = || (0..EVENTS).for_each(|_| _ = std::hint::black_box(rustix::process::getppid()));
    let bare_call_ns = median((0..ROUNDS).map(|_| elapsed_ns(make_calls)));

    let free = fl_cost { outside_ns: 0, probe_ns: 0 };
    let session = Session::open(SessionSettings {
        foreign: false,
        by_mapping: false,
        fault_cost: free,
        call_cost: free,
        search_ns: 0,
    })?;
    let before_ns = now_ns();
    let (slot, events) = session.enrol(own_tid(), Start::Now)?;
    // The millisecond allows for the kernel's two ways of reading one clock.
    if !(before_ns.saturating_sub(1_000_000)..now_ns() + 1_000_000).contains(&slot.read().start_ns) {
        return Err(failed(io::Error::other("their clock is not this process's, as happens in a time namespace")));
    }
    let calls: Vec<_> = (0..ROUNDS).map(|_| probed_round(slot, make_calls, bare_call_ns)).collect();

    let pages = Pages::map().map_err(failed)?;
    let fault_round = |_| {
        events.set_enabled(false);
        pages.discard();
        let bare_ns = elapsed_ns(|| pages.touch());
        events.set_enabled(true);
        pages.discard();
        probed_round(slot, || pages.touch(), bare_ns)
    };
    let faults: Vec<_> = (0..ROUNDS).map(fault_round).collect();
    session.search_on_every_fault();
    let searching: Vec<_> = (0..ROUNDS / 3).map(fault_round).collect();
    session.retire(slot);

    let typical = |rounds: &[fl_cost]| fl_cost {
        outside_ns: median(rounds.iter().map(|round| round.outside_ns)),
        probe_ns: median(rounds.iter().map(|round| round.probe_ns)),
    };
    let (fault, call) = (typical(&faults), typical(&calls));
    Ok((Costs { fault, call, search_ns: typical(&searching).probe_ns.saturating_sub(fault.probe_ns) }, session))
}

/// The events do no user work, so whatever the virtual clock gains lay outside their brackets.
fn probed_round(slot: Slot, events: impl FnOnce(), bare_ns: u64) -> fl_cost {
    let before_ns = slot.virtual_ns();
    let probed_ns = elapsed_ns(events);
    let outside_ns = (slot.virtual_ns() - before_ns).max(0).cast_unsigned();
    fl_cost { outside_ns: outside_ns / EVENTS, probe_ns: probed_ns.saturating_sub(bare_ns) / EVENTS }
}

fn elapsed_ns(work: impl FnOnce()) -> u64 {
    let start_ns = now_ns();
    work();
    now_ns() - start_ns
}

fn median(values: impl Iterator<Item = u64>) -> u64 {
    let mut values: Vec<u64> = values.collect();
    values.sort_unstable();
    values.get(values.len() / 2).copied().unwrap_or(0)
}

/// What one sample costs the thread: the usual gap that a fast sampler leaves in a loop that only reads the clock.
/// Zero if no sampler starts.
pub(crate) fn sample_cost_ns(access: Access) -> u64 {
    static KNOWN: Mutex<Vec<(Access, Instant, u64)>> = Mutex::new(Vec::new());
    let mut known = lock(&KNOWN);
    known.retain(|(_, when, _)| when.elapsed() < GOOD_FOR);
    if let Some(&(_, _, cost_ns)) = known.iter().find(|(measured, _, _)| *measured == access) {
        return cost_ns;
    }
    let cost_ns = on_scratch_thread(move || measure_sample_cost(access)).ok().flatten().unwrap_or(0);
    known.push((access, Instant::now(), cost_ns));
    cost_ns
}

fn measure_sample_cost(access: Access) -> Option<u64> {
    const PERIOD_NS: u64 = 200_000;
    /// Longer than a turn of the loop, and shorter than any interrupt.
    const GAP_NS: u64 = 700;
    let frequency_hz = (1_000_000_000 / PERIOD_NS) as u32;
    let sampler = Sampler::for_threads(Options { frequency_hz, access, ..Options::default() }).ok()?;
    sampler.add_thread(own_tid()).ok()?;
    let mut gaps = Vec::with_capacity(4 * ROUNDS);
    let (mut last_ns, mut ran_ns) = (now_ns(), 0);
    while ran_ns < ROUNDS as u64 * PERIOD_NS {
        let gap_ns = now_ns() - last_ns;
        last_ns += gap_ns;
        ran_ns += gap_ns.min(PERIOD_NS);
        if gap_ns > GAP_NS {
            gaps.push(gap_ns);
        }
    }
    // With a slow clock every turn is a gap, and none can be told for a sample.
    (gaps.len() < 4 * ROUNDS).then(|| median(gaps.into_iter()))
}

/// Scratch pages.
struct Pages {
    start: *mut u8,
    page_bytes: usize,
}

impl Pages {
    fn map() -> io::Result<Self> {
        let page_bytes = rustix::param::page_size();
        let (bytes, access) = (EVENTS as usize * page_bytes, ProtFlags::READ | ProtFlags::WRITE);
        // SAFETY: the kernel picks the address, so no mapping is replaced.
        let start = unsafe { rustix::mm::mmap_anonymous(std::ptr::null_mut(), bytes, access, MapFlags::PRIVATE) }?;
        let pages = Self { start: start.cast(), page_bytes };
        pages.advise(Advice::LinuxNoHugepage);
        Ok(pages)
    }

    fn bytes(&self) -> usize {
        EVENTS as usize * self.page_bytes
    }

    fn advise(&self, advice: Advice) {
        // SAFETY: the range is our own mapping, and no reference into it exists. A kernel without huge pages refuses
        // advice about them, which is as good as taking it.
        let _ = unsafe { rustix::mm::madvise(self.start.cast(), self.bytes(), advice) };
    }

    fn discard(&self) {
        self.advise(Advice::LinuxDontNeed);
    }

    fn touch(&self) {
        for offset in (0..self.bytes()).step_by(self.page_bytes) {
            // SAFETY: the offset is inside our own writable mapping.
            unsafe { self.start.add(offset).write_volatile(1) };
        }
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and no reference into it exists.
        let _ = unsafe { rustix::mm::munmap(self.start.cast(), self.bytes()) };
    }
}
