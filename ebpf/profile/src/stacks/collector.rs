//! Unwinds what the sources deliver, and keeps it until someone asks for names.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};
use std::{io, mem};

use faultline_account::{Change, MappingChange, MemoryCall, Mode};
use faultline_host::lock;
use faultline_symbols::{Entry, Place, Registers, Spaces, UnwindCache, own_space};

use super::culprits::Blamed;
use super::python::{PythonFrames, Taken};

/// The samples that may wait for a feed's reader: about a minute of one thread.
const MOST_QUEUED: usize = 1 << 17;
/// About two seconds of a program that does nothing but map and unmap.
const MOST_QUEUED_CHANGES: usize = 1 << 20;

/// A thread as a source caught it.
pub(super) struct Snapshot<'a> {
    pub(super) pid: u32,
    pub(super) tid: u32,
    pub(super) time_ns: u64,
    pub(super) count: u32,
    pub(super) in_kernel: bool,
    pub(super) registers: Option<Registers>,
    /// The bytes from the stack pointer up.
    pub(super) stack: &'a [u8],
    pub(super) kernel_chain: &'a [u64],
    pub(super) user_chain: &'a [u64],
}

/// A stack without names, innermost first.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct RawStack {
    pub(super) mode: Mode,
    pub(super) kernel: Vec<u64>,
    pub(super) user: Vec<Place>,
    /// Whether `user` reaches the thread's start.
    pub(super) whole: bool,
}

pub(super) struct RawSample {
    pub(super) time_ns: u64,
    pub(super) tid: u32,
    pub(super) count: u32,
    pub(super) ip: Option<u64>,
    pub(super) stack: RawStack,
}

/// What a feed has yet to take.
#[derive(Default)]
pub(super) struct Queue {
    pub(super) samples: Vec<RawSample>,
    pub(super) mappings: Vec<MappingChange>,
    /// What the `stack` of a call among `mappings` is an index of.
    pub(super) call_stacks: Vec<Vec<Place>>,
    pub(super) lost: u64,
    /// `None` unless the feed wants calls.
    pub(super) lost_calls: Option<u64>,
}

impl Queue {
    pub(super) fn take(&mut self) -> Self {
        mem::replace(self, Self { lost_calls: self.lost_calls.map(|_| 0), ..Self::default() })
    }

    fn push(&mut self, change: MappingChange) {
        if self.mappings.len() < MOST_QUEUED_CHANGES {
            self.mappings.push(change);
        } else if let Some(lost) = &mut self.lost_calls {
            *lost += 1;
        }
    }
}

/// What the tally has yet to take.
#[derive(Default)]
pub(super) struct Pending {
    pub(super) user: HashMap<(u32, Vec<Place>), u64>,
    pub(super) kernel: HashMap<u32, u64>,
    pub(super) blamed: Vec<(Blamed, Vec<Place>)>,
    pub(super) lost: u64,
}

pub(super) struct Collector {
    /// Whether the samples are of this process, and `spaces` is unused.
    own: bool,
    /// Whether the records are of every process on the host, so that only those in `spaces` count.
    pub(super) hears_everybody: bool,
    pub(super) spaces: Spaces,
    pub(super) pending: Pending,
    queues: Vec<Weak<Mutex<Queue>>>,
    /// What the adopted processes had mapped, which every feed starts with.
    adopted: Vec<MappingChange>,
    pub(super) python: PythonFrames,
    cache: UnwindCache,
}

impl Collector {
    pub(super) fn new(own: bool) -> Self {
        Self {
            own,
            hears_everybody: false,
            spaces: Spaces::default(),
            pending: Pending::default(),
            queues: Vec::new(),
            adopted: Vec::new(),
            python: PythonFrames::default(),
            cache: UnwindCache::new(),
        }
    }

    pub(super) fn subscribe(&mut self) -> Arc<Mutex<Queue>> {
        let queue = Arc::new(Mutex::new(Queue { mappings: self.adopted.clone(), ..Queue::default() }));
        self.queues.retain(|queue| queue.strong_count() > 0);
        self.queues.push(Arc::downgrade(&queue));
        queue
    }

    /// Whether a record of process `pid` is to be used.
    pub(super) fn follows(&self, pid: u32) -> bool {
        !self.hears_everybody || self.spaces.get(pid).is_some()
    }

    /// Takes in a process that is already running.
    pub(super) fn adopt(&mut self, pid: u32, threads: &[u32]) -> io::Result<()> {
        for change in self.spaces.adopt(pid, threads)? {
            self.announce(0, pid, || change.clone());
            self.adopted.push(MappingChange { time_ns: 0, pid, change });
        }
        self.adopted.retain(|change| self.spaces.get(change.pid).is_some());
        Ok(())
    }

    /// Tells the feeds of a change to an address space.
    pub(super) fn announce(&self, time_ns: u64, pid: u32, change: impl Fn() -> Change) {
        for queue in self.queues.iter().filter_map(Weak::upgrade) {
            lock(&queue).push(MappingChange { time_ns, pid, change: change() });
        }
    }

    /// The places of a stack that the probes took at `time_ns`. It is empty if they took none.
    pub(super) fn unwind_probed(&mut self, pid: u32, time_ns: u64, registers: &Registers, stack: &[u8]) -> Vec<Place> {
        if stack.is_empty() {
            return Vec::new();
        }
        self.unwind(pid, Taken::ByProbes { pid, time_ns }, (registers, stack), &[]).0
    }

    /// The places of a stack, with any Python frames, and whether they reach the thread's start.
    fn unwind(&mut self, pid: u32, taken: Taken, top: (&Registers, &[u8]), chain: &[u64]) -> (Vec<Place>, bool) {
        let (Taken::ByProbes { time_ns, .. } | Taken::BySampler { time_ns, .. }) = taken;
        let Some(space) = (if self.own { Some(own_space()) } else { self.spaces.get(pid) }) else {
            return (Vec::new(), false);
        };
        match self.python.take(taken) {
            Some(python) => (self.python.scripts.unwind(&python, space, top, time_ns, &mut self.cache), true),
            None => space.unwind(top.0, top.1, chain, time_ns, &mut self.cache),
        }
    }

    /// Tells the feeds that want calls of one.
    pub(super) fn add_call(&mut self, pid: u32, time_ns: u64, call: MemoryCall, places: Vec<Place>) {
        for queue in self.queues.iter().filter_map(Weak::upgrade) {
            let mut queue = lock(&queue);
            if queue.lost_calls.is_some() {
                let places =
                    Some(places.clone()).filter(|places| !places.is_empty() && queue.call_stacks.len() < MOST_QUEUED);
                let stack = places.is_some().then_some(queue.call_stacks.len() as u32);
                queue.call_stacks.extend(places);
                let change = Change::Called(Box::new(MemoryCall { stack, ..call.clone() }));
                queue.push(MappingChange { time_ns, pid, change });
            }
        }
    }

    pub(super) fn lose_calls(&self, count: u64) {
        for queue in self.queues.iter().filter_map(Weak::upgrade) {
            lock(&queue).lost_calls.iter_mut().for_each(|lost| *lost += count);
        }
    }

    pub(super) fn lose(&mut self, count: u64) {
        self.pending.lost += count;
        for queue in self.queues.iter().filter_map(Weak::upgrade) {
            lock(&queue).lost += count;
        }
    }

    pub(super) fn add(&mut self, snapshot: &Snapshot<'_>) {
        let Snapshot { time_ns, tid, count, .. } = *snapshot;
        let (user, whole) = snapshot.registers.map_or_else(Default::default, |registers| {
            self.unwind(
                snapshot.pid,
                Taken::BySampler { tid, time_ns },
                (&registers, snapshot.stack),
                snapshot.user_chain,
            )
        });
        let stack =
            RawStack { mode: mode(snapshot, user.first()), kernel: snapshot.kernel_chain.to_vec(), user, whole };
        let interrupted = |registers: &Registers| stack.mode != Mode::User && registers.entry() != Entry::SystemCall;
        let ip = snapshot.registers.filter(interrupted).map(|registers| registers.ip);
        for queue in self.queues.iter().filter_map(Weak::upgrade) {
            let mut queue = lock(&queue);
            if queue.samples.len() < MOST_QUEUED {
                queue.samples.push(RawSample { time_ns, tid, count, ip, stack: stack.clone() });
            } else {
                queue.lost += u64::from(count);
            }
        }
        let total = match stack.mode {
            Mode::User => self.pending.user.entry((tid, stack.user)).or_default(),
            Mode::Fault | Mode::Kernel => self.pending.kernel.entry(tid).or_default(),
        };
        *total += u64::from(count);
    }
}

fn mode(snapshot: &Snapshot<'_>, place: Option<&Place>) -> Mode {
    match snapshot.registers.map_or(Entry::Interrupt, |registers| registers.entry()) {
        Entry::Fault if snapshot.in_kernel || !place.is_some_and(Place::is_repeated_string_instruction) => Mode::Fault,
        Entry::SystemCall => Mode::Kernel,
        _ if snapshot.in_kernel => Mode::Kernel,
        _ => Mode::User,
    }
}
