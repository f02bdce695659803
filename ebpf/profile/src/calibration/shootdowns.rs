//! What a TLB shootdown costs. One scratch thread gives back a page, while another on a second CPU only reads the
//! clock: the gap that it finds is the interrupt, with all that the processor and a hypervisor do around it.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

use faultline_host::{lock, now_ns};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use super::{Pages, elapsed_ns, median, on_scratch_thread};

const ROUNDS: usize = 63;
/// Longer than a turn of the receiver's loop and shorter than any interrupt; and shorter than losing the CPU.
const GAPS_NS: std::ops::Range<u64> = 500..100_000;
/// On a busy machine the two threads may seldom run at once.
const PATIENCE_NS: u64 = 200_000_000;
const RETRY_AFTER_NS: u64 = 5_000_000_000;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Cost {
    pub(crate) receiver_ns: u64,
    pub(crate) sender_ns: u64,
}

/// It is measured once, so that totals which rest on it never step back.
pub(crate) fn cost() -> Option<Cost> {
    static KNOWN: Mutex<(Option<Cost>, u64)> = Mutex::new((None, 0));
    let (cost, due_ns) = &mut *lock(&KNOWN);
    if cost.is_none() && now_ns() >= *due_ns {
        *cost = on_scratch_thread(measure).ok().flatten();
        *due_ns = now_ns() + RETRY_AFTER_NS;
    }
    *cost
}

#[derive(Default)]
struct Receiver {
    seen_ns: AtomicU64,
    longest_gap_ns: AtomicU64,
    is_done: AtomicBool,
}

impl Receiver {
    fn run(&self) {
        let mut last_ns = now_ns();
        while !self.is_done.load(SeqCst) {
            let time_ns = now_ns();
            if time_ns - last_ns >= GAPS_NS.start {
                self.longest_gap_ns.fetch_max(time_ns - last_ns, SeqCst);
            }
            self.seen_ns.store(time_ns, SeqCst);
            last_ns = time_ns;
        }
    }

    /// Whether it is on its CPU, and so has noted every gap until now.
    fn is_running(&self) -> bool {
        let asked_ns = now_ns();
        while self.seen_ns.load(SeqCst) <= asked_ns {
            if now_ns() - asked_ns > GAPS_NS.end {
                return false;
            }
        }
        true
    }
}

fn measure() -> Option<Cost> {
    let allowed = sched_getaffinity(None).ok()?;
    let mut cpus = (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu));
    let (first, second) = (cpus.next()?, cpus.next_back()?);
    let (pages, receiver, began_ns) = (Pages::map().ok()?, Receiver::default(), now_ns());
    let touch = || pages.touch_first();
    pin(first)?;
    let alone_ns = median((0..ROUNDS).map(|_| {
        touch();
        elapsed_ns(|| pages.discard())
    }));
    let mut rounds = Vec::with_capacity(ROUNDS);
    std::thread::scope(|scope| {
        let other = std::thread::Builder::new().spawn_scoped(scope, || pin(second).map(|()| receiver.run()));
        while other.is_ok() && rounds.len() < ROUNDS && now_ns() - began_ns < PATIENCE_NS {
            touch();
            if receiver.is_running() {
                receiver.longest_gap_ns.store(0, SeqCst);
                let call_ns = elapsed_ns(|| pages.discard());
                let gap_ns = receiver.is_running().then(|| receiver.longest_gap_ns.load(SeqCst));
                rounds.extend(gap_ns.filter(|gap_ns| GAPS_NS.contains(gap_ns)).map(|gap_ns| (gap_ns, call_ns)));
            } else {
                // Two threads that only spin take turns with others at the same ticks, and may never meet.
                std::thread::sleep(std::time::Duration::from_nanos(GAPS_NS.end));
            }
        }
        receiver.is_done.store(true, SeqCst);
    });
    (rounds.len() == ROUNDS).then(|| Cost {
        receiver_ns: median(rounds.iter().map(|round| round.0)),
        sender_ns: median(rounds.iter().map(|round| round.1)).saturating_sub(alone_ns),
    })
}

/// Keeps the calling thread on one CPU.
fn pin(cpu: usize) -> Option<()> {
    let mut set = CpuSet::new();
    set.set(cpu);
    sched_setaffinity(None, &set).ok()
}
