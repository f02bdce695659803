//! What measuring costs on this machine, found by running each probed event on its own.
//!
//! The probes see a fault from a hook inside the kernel to another. The trap before the first and the return after
//! the second would pass for user time, and the hooks themselves would pass for the fault's. So a scratch thread
//! takes faults that do no other work, with the probes and without, and likewise system calls and signals.

pub(crate) mod shootdowns;

use std::io;
use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant};

use bytemuck::Zeroable;
use faultline_ebpf::records::{fl_cost, fl_costs};
use faultline_ebpf::{ProbeError, Probes, Session, SessionSettings, Slot, Start};
use faultline_host::{lock, now_ns, own_cpu_ns};
use faultline_process::tasks::own_tid;
use rustix::mm::{Advice, MapFlags, ProtFlags};
use rustix::thread::{CpuSet, sched_getcpu, sched_setaffinity};

use crate::stacks::{Access, Options, Sampler};

/// Rounds are short, so that most are undisturbed and the median is one of those.
const ROUNDS: usize = 15;
const EVENTS: u64 = 128;
/// A machine's speed drifts, so a daemon measures again now and then.
const GOOD_FOR: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug)]
pub(crate) struct Costs(pub(crate) fl_costs);

impl Costs {
    /// How wrong the calibration may be for these events. A real fault runs with colder caches than a scratch one.
    pub(crate) fn error_ns(&self, faults: u64, calls: u64, signals: u64) -> u64 {
        (faults * self.0.fault.outside_ns + calls * self.0.call.outside_ns + signals * self.0.signal_ns) * 3 / 4
    }
}

/// The costs of probed events, and the session that measured them if that was needed now.
pub(crate) fn costs() -> Result<(Costs, Option<Arc<Session>>), ProbeError> {
    static KNOWN: Mutex<Option<(Instant, Costs)>> = Mutex::new(None);
    let mut known = lock(&KNOWN);
    // While the tracepoints are attached, no event runs without them.
    let is_attached = Probes::get()?.are_attached();
    if let Some((_, costs)) = known.filter(|(when, _)| is_attached || when.elapsed() < GOOD_FOR) {
        return Ok((costs, None));
    }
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
    let pages = Pages::map().map_err(failed)?;
    let bare = Round::typical((0..ROUNDS).map(|_| Round::run(&pages, None)));

    let costs = fl_costs::zeroed();
    let session = Session::open(SessionSettings {
        foreign: false,
        by_mapping: false,
        costs,
        samples_faults: false,
        on_cpus: false,
    })?;
    let before_ns = now_ns();
    let (slot, _events) = session.enrol(own_tid(), Start::Now)?;
    // The millisecond allows for the kernel's two ways of reading one clock.
    if !(before_ns.saturating_sub(1_000_000)..now_ns() + 1_000_000).contains(&slot.read().start_ns) {
        return Err(failed(io::Error::other("their clock is not this process's, as happens in a time namespace")));
    }
    let round = |is_timed| {
        session.time_events(is_timed);
        Round::run(&pages, Some(slot))
    };
    let (untimed, timed): (Vec<Round>, Vec<Round>) = (0..ROUNDS).map(|_| (round(false), round(true))).unzip();
    let (untimed, timed) = (Round::typical(untimed.into_iter()), Round::typical(timed.into_iter()));
    let signal_ns = outside_signal_ns(slot).saturating_sub(2 * timed.call.outside_ns);
    session.search_on_every_fault();
    let searching = Round::typical((0..ROUNDS / 3).map(|_| round(true)));
    session.retire(slot);

    let added_ns = |to: &Round, base: &Round, event: fn(&Round) -> Took| {
        event(to).whole_ns.saturating_sub((event(base).whole_ns as f64 * to.slowness_against(base)) as u64)
    };
    let cost = |event: fn(&Round) -> Took| fl_cost {
        outside_ns: event(&timed).outside_ns,
        probe_ns: added_ns(&timed, &bare, event),
        untimed_ns: added_ns(&untimed, &bare, event),
    };
    let search_ns = added_ns(&searching, &timed, |round| round.fault);
    let costs = fl_costs { fault: cost(|round| round.fault), call: cost(|round| round.call), search_ns, signal_ns };
    Ok((Costs(costs), session))
}

/// The time of one event.
#[derive(Clone, Copy)]
struct Took {
    whole_ns: u64,
    /// The events do no user work, so whatever the virtual clock gains lay outside their brackets.
    outside_ns: u64,
}

impl Took {
    fn each(slot: Option<Slot>, events: impl FnOnce()) -> Self {
        let virtual_ns = || slot.map_or(0, |slot| slot.virtual_ns());
        let before_ns = virtual_ns();
        let whole_ns = elapsed_ns(events) / EVENTS;
        Self { whole_ns, outside_ns: (virtual_ns() - before_ns).max(0).cast_unsigned() / EVENTS }
    }
}

#[derive(Clone, Copy)]
struct Round {
    fault: Took,
    call: Took,
    /// One long call, to which the probes add next to nothing. It shows how fast the machine is running.
    discard_ns: u64,
}

impl Round {
    fn run(pages: &Pages, slot: Option<Slot>) -> Self {
        Self {
            fault: Took::each(slot, || pages.touch()),
            call: Took::each(slot, || (0..EVENTS).for_each(|_| _ = std::hint::black_box(rustix::process::getppid()))),
            discard_ns: elapsed_ns(|| pages.discard()),
        }
    }

    fn typical(rounds: impl Iterator<Item = Self>) -> Self {
        let rounds: Vec<Self> = rounds.collect();
        let took = |event: fn(&Self) -> Took| Took {
            whole_ns: median(rounds.iter().map(|round| event(round).whole_ns)),
            outside_ns: median(rounds.iter().map(|round| event(round).outside_ns)),
        };
        let discard_ns = median(rounds.iter().map(|round| round.discard_ns));
        Self { fault: took(|round| round.fault), call: took(|round| round.call), discard_ns }
    }

    /// A core's speed jumps by a third when its sibling starts or stops work. A smaller change is noise.
    fn slowness_against(&self, other: &Self) -> f64 {
        let ratio = self.discard_ns as f64 / other.discard_ns.max(1) as f64;
        if (0.87..1.2).contains(&ratio) { 1.0 } else { ratio }
    }
}

/// What the virtual clock gains for a signal that this thread sends itself, which takes two system calls.
fn outside_signal_ns(slot: Slot) -> u64 {
    extern "C" fn ignore(_: libc::c_int) {}
    let (signal, pid, tid) = (libc::SIGRTMAX(), std::process::id(), own_tid());
    // SAFETY: the handler does nothing, and nothing else in faultline uses this signal. It goes to this thread alone
    // and is handled before the call that sends it returns, or is blocked and ends with the thread.
    unsafe {
        let earlier = libc::signal(signal, ignore as extern "C" fn(libc::c_int) as libc::sighandler_t);
        let raise = || (0..EVENTS).for_each(|_| _ = libc::syscall(libc::SYS_tgkill, pid, tid, signal));
        let outside_ns = median((0..ROUNDS / 3).map(|_| Took::each(Some(slot), raise).outside_ns));
        libc::signal(signal, earlier);
        outside_ns
    }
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
    const SAMPLES: usize = 21;
    /// Longer than a turn of the loop, and shorter than any interrupt.
    const GAP_NS: u64 = 700;
    let frequency_hz = (1_000_000_000 / PERIOD_NS) as u32;
    let sampler = Sampler::for_threads(Options { frequency_hz, access, ..Options::default() }).ok()?;
    sampler.add_thread(own_tid()).ok()?;
    let mut gaps = Vec::with_capacity(4 * SAMPLES);
    let (mut last_ns, mut ran_ns) = (now_ns(), 0);
    while ran_ns < SAMPLES as u64 * PERIOD_NS {
        let gap_ns = now_ns() - last_ns;
        last_ns += gap_ns;
        ran_ns += gap_ns.min(PERIOD_NS);
        if gap_ns > GAP_NS {
            gaps.push(gap_ns);
        }
    }
    // With a slow clock every turn is a gap, and none can be told for a sample.
    (gaps.len() < 4 * SAMPLES).then(|| median(gaps.into_iter()))
}

/// What a thread's perf events add to each of its sleeps, in which the kernel stops and starts their timer. Zero if
/// that cannot be measured.
pub(crate) fn events_switch_ns() -> u64 {
    on_scratch_thread(measure_events_switch).ok().flatten().unwrap_or(0)
}

/// Two threads take turns on one CPU, with a sampler on one of them and without. CPU clocks leave others' turns out.
fn measure_events_switch() -> Option<u64> {
    const TURNS: u64 = 32;
    let mut here = CpuSet::new();
    here.set(sched_getcpu());
    sched_setaffinity(None, &here).ok()?;
    let ((ask, asked), (answer, answered)) = (mpsc::sync_channel(1), mpsc::sync_channel(1));
    let echo = move || asked.iter().all(|()| answer.send(own_cpu_ns()).is_ok());
    faultline_host::thread::spawn("calibrate", echo).ok()?;
    let both_clocks_ns = || ask.send(()).ok().and_then(|()| Some(answered.recv().ok()? + own_cpu_ns()));
    let round = |_| {
        let before_ns = both_clocks_ns()?;
        Some(((0..TURNS).map(|_| both_clocks_ns()).fold(None, Option::max)? - before_ns) / TURNS)
    };
    let turn_ns = || median((0..ROUNDS / 3).filter_map(round));
    let bare_ns = turn_ns();
    let sampler = Sampler::for_threads(Options::default()).ok()?;
    sampler.add_thread(own_tid()).ok()?;
    Some(turn_ns().saturating_sub(bare_ns))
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

    fn touch_first(&self) {
        // SAFETY: the start of our own writable mapping.
        unsafe { self.start.write_volatile(1) };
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
