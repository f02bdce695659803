//! Charges each fault to the call that asked for its address, and to the line that touched it.
//!
//! Faults, calls and samples arrive by three ways, each with its own delay. They wait here until all of a stretch of
//! time is in, and are then gone through in order.
//!
//! A fault comes with its instruction but no stack. A sample that falls in a fault has both, and so names the faults
//! that the same thread took at that instruction since the last such sample. That splits `memset` among its callers.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::mem;
use std::ops::Range;

use faultline_account::{CallEffect, Change, Event, EventKind, FaultKind, MappingChange, MemoryCall, Region, Sample};
use rangemap::RangeMap;

use super::held::{HeldMemory, Holdings};
use super::payers::{Payer, Pools};
use crate::model::{FaultCost, FaultSum, Held, Origin, ReleaseSum, RequestSum, SiteRange, SiteSums};

/// For one process. Further calls are counted as lost.
const MOST_RANGES: usize = 1 << 18;
/// Past this, instructions are forgotten and must be sampled again.
const MOST_INSTRUCTIONS: usize = 1 << 16;
/// In each list of a slice.
const MOST_SUMS: usize = 1024;
const MOST_HOLDERS: usize = 256;
const MOST_LARGE_RANGES: usize = 32;
const LARGE_BYTES: u64 = 1 << 20;

#[derive(Default)]
pub(super) struct SiteTracker {
    faults: Vec<Fault>,
    /// With their times on `CLOCK_MONOTONIC`.
    news: Vec<(u64, News)>,
    owners: HashMap<u32, RangeMap<u64, Owner>>,
    /// By thread and instruction: the faults that wait for a sample to name their line.
    unnamed: HashMap<(u32, Option<u64>), HashMap<Payer, FaultCost>>,
    /// The stack that was last sampled at each thread's instruction, and at any thread's under the thread 0.
    last_stacks: HashMap<(u32, Option<u64>), u32>,
    sums: Sums,
    pools: Pools,
    held: HeldMemory,
    /// `None` until there is word of calls at all.
    lost_calls: Option<u64>,
}

struct Fault {
    wall_ns: u64,
    pid: u32,
    tid: u32,
    ip: Option<u64>,
    /// `None` unless the memory is a program's anonymous memory.
    address: Option<u64>,
    new_bytes: u64,
    cost: FaultCost,
}

enum News {
    Sampled(Sample),
    Changed(u32, Change),
}

/// The call that asked for a range.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Owner {
    origin: Origin,
    weight: u32,
    /// The logarithm of its size.
    pool: u32,
    /// Whoever makes such a range writable asks for it anew.
    is_reserved: bool,
}

impl Owner {
    fn payer(&self) -> Payer {
        if self.origin == Origin::NoStack { Payer::Pool(self.pool) } else { Payer::Known(self.origin) }
    }
}

#[derive(Default)]
struct Sums {
    faults: HashMap<(Payer, Option<u32>), FaultCost>,
    requests: HashMap<(u32, EventKind), RequestSum>,
    releases: HashMap<(Origin, u32, EventKind), u64>,
    /// By process and start.
    large: HashMap<(u32, u64), SiteRange>,
    is_sampled: bool,
}

impl SiteTracker {
    pub(super) fn add_event(&mut self, event: &Event) {
        if event.kind == EventKind::Fault && !event.failed {
            let repeats = (event.fault_kind == Some(FaultKind::Repeat)).into();
            self.faults.push(Fault {
                wall_ns: event.wall_ns,
                pid: event.pid,
                tid: event.tid,
                ip: event.ip,
                address: event.address.filter(|_| event.region == Some(Region::Anonymous)),
                new_bytes: event.new_bytes.unwrap_or(0),
                cost: FaultCost { faults: 1, repeat_faults: repeats, fault_ns: event.duration_ns },
            });
        }
    }

    /// Adds a sample that fell in a fault. Its stack has the recording's number.
    pub(super) fn add_sample(&mut self, sample: Sample) {
        self.news.push((sample.time_ns, News::Sampled(sample)));
    }

    /// A call's stack has the recording's number.
    pub(super) fn add_change(&mut self, MappingChange { time_ns, pid, change }: MappingChange) {
        self.news.push((time_ns, News::Changed(pid, change)));
    }

    pub(super) fn add_lost_calls(&mut self, lost: u64) {
        *self.lost_calls.get_or_insert(0) += lost;
    }

    /// Goes through all that happened up to `until_ns` after `origin_ns`.
    pub(super) fn advance(&mut self, origin_ns: u64, until_ns: u64) {
        let (mut faults, mut news) = (mem::take(&mut self.faults), mem::take(&mut self.news));
        faults.sort_by_key(|fault| fault.wall_ns);
        news.sort_by_key(|&(time_ns, _)| time_ns);
        let due_faults = faults.partition_point(|fault| fault.wall_ns <= until_ns);
        let due_news = news.partition_point(|&(time_ns, _)| time_ns.saturating_sub(origin_ns) <= until_ns);
        let mut due_faults = faults.drain(..due_faults).peekable();
        for (time_ns, news) in news.drain(..due_news) {
            while let Some(fault) = due_faults.next_if(|fault| fault.wall_ns <= time_ns.saturating_sub(origin_ns)) {
                self.charge(&fault);
            }
            match news {
                News::Sampled(sample) => self.name_line(&sample),
                News::Changed(pid, change) => self.apply(pid, change),
            }
        }
        due_faults.for_each(|fault| self.charge(&fault));
        (self.faults, self.news) = (faults, news);
    }

    fn charge(&mut self, fault: &Fault) {
        let owned = fault.address.map(|address| self.owners.get(&fault.pid)?.get_key_value(&address));
        let payer = match owned {
            None => Payer::Known(Origin::NotAnonymous),
            Some(None) => Payer::Known(Origin::NoCall),
            Some(Some((range, owner))) => {
                if let Origin::Stack(stack) = owner.origin {
                    self.pools.observe(owner.pool, stack, owner.weight.saturating_sub(1), 1);
                    if length(range) >= LARGE_BYTES {
                        let large = SiteRange { pid: fault.pid, start: range.start, end: range.end, stack };
                        self.sums.large.insert((fault.pid, range.start), large);
                    }
                }
                owner.payer()
            }
        };
        if let Some(address) = fault.address.filter(|_| fault.new_bytes > 0 && self.lost_calls.is_some()) {
            let start = address - address % fault.new_bytes;
            self.held.touch(fault.pid, start..start.saturating_add(fault.new_bytes), payer);
        }
        self.unnamed.entry((fault.tid, fault.ip)).or_default().entry(payer).or_default().add(fault.cost);
    }

    fn name_line(&mut self, &Sample { tid, ip, stack, .. }: &Sample) {
        if self.last_stacks.len() > MOST_INSTRUCTIONS {
            self.last_stacks.clear();
        }
        self.last_stacks.extend([((tid, ip), stack), ((0, ip), stack)]);
        for (origin, cost) in self.unnamed.remove(&(tid, ip)).into_iter().flatten() {
            self.sums.faults.entry((origin, Some(stack))).or_default().add(cost);
        }
    }

    fn apply(&mut self, pid: u32, change: Change) {
        match change {
            Change::Called(call) => self.apply_call(pid, &call),
            Change::ForkedFrom(parent) => {
                self.owners.insert(pid, self.owners.get(&parent).cloned().unwrap_or_default());
            }
            Change::Ended => {
                self.owners.remove(&pid);
                self.held.end(pid);
            }
            Change::Mapped(..) => {}
        }
    }

    fn apply_call(&mut self, pid: u32, call: &MemoryCall) {
        let (owners, sums, range) = (self.owners.entry(pid).or_default(), &mut self.sums, &call.range);
        if range.is_empty() {
            return;
        }
        sums.is_sampled |= call.weight != 1;
        let origin = call.stack.map_or(Origin::NoStack, Origin::Stack);
        let owner = Owner {
            origin,
            weight: call.weight,
            pool: length(range).ilog2(),
            is_reserved: call.effect == CallEffect::Reserve,
        };
        follow_pages(&mut self.held, pid, call, owner.payer());
        let (mut gained, mut moved_bytes) = (Vec::new(), 0);
        match call.effect {
            CallEffect::Map if !call.moved_from.is_empty() => {
                moved_bytes = length(range).min(length(&call.moved_from));
                sums.release(owners, call.moved_from.start + moved_bytes..call.moved_from.end, call);
                owners.remove(call.moved_from.clone());
                gained.push(range.clone());
            }
            CallEffect::Map | CallEffect::Reserve => {
                // `mprotect` takes the use of pages away, but keeps them.
                if call.call != EventKind::Mprotect {
                    sums.release(owners, range.clone(), call);
                }
                gained.push(range.clone());
            }
            CallEffect::Commit => {
                let reserved = owners.overlapping(range).filter(|(_, old)| old.is_reserved);
                gained.extend(reserved.map(|(part, _)| overlap(part, range)).chain(owners.gaps(range)));
            }
            CallEffect::Purge => sums.release(owners, range.clone(), call),
            CallEffect::Unmap => {
                sums.release(owners, range.clone(), call);
                owners.remove(range.clone());
            }
        }
        if owners.len() >= MOST_RANGES && !gained.is_empty() {
            gained.into_iter().for_each(|part| owners.remove(part));
            return self.add_lost_calls(1);
        }
        if !owner.is_reserved && !gained.is_empty() {
            if let Some(stack) = call.stack.filter(|_| call.populated > 0) {
                self.pools.observe(owner.pool, stack, call.weight.saturating_sub(1), call.populated);
            }
            sums.request(call, owner.payer(), gained.iter().map(length).sum::<u64>() - moved_bytes);
        }
        owners.extend(gained.into_iter().map(|part| (part, owner)));
    }

    /// The sums since the last call, in bounded room.
    pub(super) fn take(&mut self) -> SiteSums {
        for ((tid, ip), costs) in self.unnamed.drain() {
            // All faults inside system calls have the same instruction, so another thread's says nothing.
            let stack = self.last_stacks.get(&(tid, ip)).or(ip.and_then(|_| self.last_stacks.get(&(0, ip)))).copied();
            for (origin, cost) in costs {
                self.sums.faults.entry((origin, stack)).or_default().add(cost);
            }
        }
        let Sums { faults, requests, releases, large, is_sampled } = mem::take(&mut self.sums);
        self.pools.settle();
        let mut shared = HashMap::<_, FaultCost>::new();
        for ((payer, line), cost) in faults {
            for (origin, [faults, repeat_faults, fault_ns]) in
                self.pools.split(payer, [cost.faults, cost.repeat_faults, cost.fault_ns])
            {
                let cost = FaultCost { faults, repeat_faults: repeat_faults.min(faults), fault_ns };
                shared.entry((origin, line)).or_default().add(cost);
            }
        }
        let held =
            self.held.take().filter(|_| self.lost_calls.is_some()).map(|held| held.map(|held| self.holders(held)));
        let faults = bounded(bounded(shared, |origin| origin), |_| Origin::NoStack);
        let faults = faults.into_iter().map(|((origin, line), cost)| FaultSum { origin, line, cost });
        let releases =
            releases.into_iter().map(|((origin, stack, call), bytes)| ReleaseSum { origin, stack, call, bytes });
        SiteSums {
            faults: largest(faults, usize::MAX, |sum| sum.cost.fault_ns),
            requests: largest(requests.into_values(), MOST_SUMS, |sum| sum.bytes),
            releases: largest(releases, MOST_SUMS, |sum| sum.bytes),
            ranges: largest(large.into_values(), MOST_LARGE_RANGES, |range| range.end - range.start),
            is_sampled,
            lost_calls: self.lost_calls.as_mut().map(mem::take),
            held: held.map(|[at_peak, at_end]| Held { at_peak, at_end }),
        }
    }

    /// The largest holders, and the rest as one without a stack.
    fn holders(&self, held: Holdings) -> Vec<(Origin, u64)> {
        let parts = held.into_iter().flat_map(|(payer, bytes)| self.pools.split(payer, [bytes]));
        let parts = parts.map(|(origin, [bytes])| (origin, bytes)).filter(|&(_, bytes)| bytes > 0);
        let mut holders = largest(parts, usize::MAX, |&(_, bytes)| bytes);
        let rest = holders.drain(MOST_HOLDERS.min(holders.len())..).map(|(_, bytes)| bytes).reduce(u64::saturating_add);
        holders.extend(rest.map(|bytes| (Origin::NoStack, bytes)));
        holders
    }
}

/// Does to the resident pages what `call` did.
fn follow_pages(held: &mut HeldMemory, pid: u32, call: &MemoryCall, payer: Payer) {
    let (range, from) = (&call.range, &call.moved_from);
    if !from.is_empty() {
        let kept = from.start..from.start + length(range).min(length(from));
        held.release(pid, kept.end..from.end);
        held.relocate(pid, kept, range.start, payer);
    } else if call.call != EventKind::Mprotect {
        held.release(pid, range.clone());
    }
    if call.populated > 0 && call.effect == CallEffect::Map {
        held.touch(pid, range.clone(), payer);
    }
}

impl Sums {
    fn request(&mut self, call: &MemoryCall, payer: Payer, bytes: u64) {
        let (weight, size) = (u64::from(call.weight), length(&call.range));
        if call.populated > 0 {
            let cost = FaultCost { faults: call.populated, repeat_faults: 0, fault_ns: call.duration_ns };
            self.faults.entry((payer, call.stack)).or_default().add(cost);
        }
        let Some(stack) = call.stack else { return };
        let first =
            RequestSum { stack, call: call.call, count: 0, bytes: 0, smallest_bytes: size, largest_bytes: size };
        let sum = self.requests.entry((stack, call.call)).or_insert(first);
        sum.count += weight;
        sum.bytes = sum.bytes.saturating_add(bytes.saturating_mul(weight));
        (sum.smallest_bytes, sum.largest_bytes) = (sum.smallest_bytes.min(size), sum.largest_bytes.max(size));
    }

    /// Notes that `call` gave back `range`.
    fn release(&mut self, owners: &RangeMap<u64, Owner>, range: Range<u64>, call: &MemoryCall) {
        let Some(stack) = call.stack.filter(|_| !range.is_empty()) else { return };
        let owned = owners.overlapping(&range).filter(|(_, owner)| !owner.is_reserved && owner.weight > 0);
        let owned = owned.map(|(part, owner)| (owner.origin, length(&overlap(part, &range))));
        // A new mapping's addresses were free, and nobody's.
        let is_new = matches!(call.effect, CallEffect::Map | CallEffect::Reserve);
        let unowned = owners.gaps(&range).filter(|_| !is_new).map(|part| (Origin::NoCall, length(&part)));
        for (origin, bytes) in owned.chain(unowned) {
            let sum = self.releases.entry((origin, stack, call.call)).or_default();
            *sum = sum.saturating_add(bytes.saturating_mul(call.weight.into()));
        }
    }
}

/// `sums`, with the cheapest of too many stripped of their lines and charged to `merge` of their origins.
fn bounded(
    sums: HashMap<(Origin, Option<u32>), FaultCost>,
    merge: impl Fn(Origin) -> Origin,
) -> HashMap<(Origin, Option<u32>), FaultCost> {
    if sums.len() <= 2 * MOST_SUMS {
        return sums;
    }
    let mut kept = HashMap::<_, FaultCost>::new();
    for (rank, (key, cost)) in largest(sums.into_iter(), usize::MAX, |(_, cost)| cost.fault_ns).into_iter().enumerate()
    {
        kept.entry(if rank < MOST_SUMS { key } else { (merge(key.0), None) }).or_default().add(cost);
    }
    kept
}

fn largest<T>(items: impl Iterator<Item = T>, most: usize, size: impl Fn(&T) -> u64) -> Vec<T> {
    let mut items: Vec<T> = items.collect();
    items.sort_by_key(|item| Reverse(size(item)));
    items.truncate(most);
    items
}

pub(super) fn length(range: &Range<u64>) -> u64 {
    range.end - range.start
}

pub(super) fn overlap(first: &Range<u64>, second: &Range<u64>) -> Range<u64> {
    first.start.max(second.start)..first.end.min(second.end)
}
