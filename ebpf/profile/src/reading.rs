//! What is known of one thread before its samples are counted.

use std::collections::BTreeMap;

use faultline_account::{Account, Bursts, Counters, FaultKind, LockWaits, Resident, Row, Stall, Syscalls, ThreadRole};
use faultline_process::tasks::Usage;

use crate::gaps::{Estimate, Gaps};

/// Ended threads that keep an entry of their own. A build or a shell loop starts far more.
const MAX_ENDED: usize = 512;

/// The id of the entry that sums up threads without one of their own.
pub(crate) const OTHERS: u32 = 0;

/// The faults of one kind.
#[derive(Clone, Copy, Debug, Default)]
pub struct KindTotal {
    /// How many there were.
    pub count: u64,
    /// The anonymous pages that they got.
    pub pages: u64,
    /// Their time.
    pub ns: u64,
}

/// What makes a thread's kernel time uncertain, apart from the calibration.
#[derive(Clone, Copy, Debug, Default)]
pub struct Doubts {
    /// Faults that were not timed.
    pub untimed_faults: u64,
    /// Calls that were not timed.
    pub untimed_calls: u64,
    /// The variance, in ns², that this gives the time of the faults.
    pub fault_variance: f64,
    /// The same for the calls.
    pub call_variance: f64,
    /// The same for work on the way back to user mode, which is known by timer ticks.
    pub tail_variance: f64,
}

/// One thread's totals so far.
#[derive(Clone, Debug, Default)]
pub struct Reading {
    /// The thread's name.
    pub name: String,
    /// Its process.
    pub pid: u32,
    /// Its id.
    pub tid: u32,
    /// What it is for.
    pub role: ThreadRole,
    /// `idle_ns`, `own_ns` and the rows together.
    pub span_ns: u64,
    /// A helper's idle waits.
    pub idle_ns: u64,
    /// Time on the virtual clock, for the samples to split. Under the fallback the kernel's time is in it.
    pub own_ns: u64,
    /// The time that is not its own code.
    pub rows: Account,
    /// The kernel's CPU clock.
    pub cpu_ns: u64,
    /// The part of it that the whole process has and no known thread.
    pub unseen_cpu_ns: u64,
    /// Faults seen one by one, for the rows trace, guest and other. The fallback has them all in the last.
    pub faults: [u64; 3],
    /// Faults inside calls that populate memory.
    pub populated: u64,
    /// The kernel's count of its faults.
    pub rusage_faults: u64,
    /// Faults that waited for I/O.
    pub major_faults: u64,
    /// Its faults by kind, in the order of [`FaultKind::ALL`].
    pub kinds: [KindTotal; FaultKind::ALL.len()],
    /// Under the fallback, how many of the faults were probably repeats.
    pub estimated_repeats: Option<u64>,
    /// Signals that ran a handler.
    pub signals: u64,
    /// Signals that a fault raised.
    pub fault_signals: u64,
    /// Their time, which is in `kernel_other`.
    pub signal_ns: u64,
    /// Time in a KVM guest, which is in `kernel_other`.
    pub guest_ns: u64,
    /// What is uncertain.
    pub doubts: Doubts,
    /// The longest fault.
    pub longest_fault_ns: u64,
    /// System calls of every kind.
    pub calls: u64,
    /// Stretches of tier work.
    pub tier_spans: u64,
    /// The system calls that are told apart.
    pub syscalls: Syscalls,
    /// Direct compaction.
    pub compaction: Stall,
    /// Direct reclaim.
    pub reclaim: Stall,
    /// Its waits for the address-space lock.
    pub lock_waits: LockWaits,
    /// The TLB shootdowns that it sent.
    pub shootdowns_sent: u64,
    /// Those that it received.
    pub shootdowns_received: u64,
    /// Those that it received in its own code, whose time is still in `own_ns`.
    pub shootdowns_in_own_code: u64,
    /// Faults that the kernel counted and the probes missed.
    pub missed: u64,
    /// The times that it left a CPU.
    pub switches: u64,
    /// The part of the fault rows that was inside system calls.
    pub nested_fault_ns: u64,
    /// The times between bursts. Until they are filled in, all the rest is of the bursts alone.
    pub gaps: Gaps,
}

impl Reading {
    /// What a thread did from `start` to `end`. Of its sleep, up to `idle_ns` was a helper's idle waiting.
    pub fn between(start: &Usage, end: &Usage, idle_ns: u64) -> Self {
        let span_ns = end.at_ns.saturating_sub(start.at_ns);
        let cpu_ns = end.cpu_ns.saturating_sub(start.cpu_ns).min(span_ns);
        let runqueue_ns = end.runqueue_ns.map(|ns| ns.saturating_sub(start.runqueue_ns.unwrap_or(0)));
        let runqueue_ns = runqueue_ns.map(|ns| ns.min(span_ns - cpu_ns));
        let asleep_ns = span_ns - cpu_ns - runqueue_ns.unwrap_or(0);
        let idle_ns = idle_ns.min(asleep_ns);
        let rows = match runqueue_ns {
            Some(runqueue_ns) => {
                [(Row::Runqueue, runqueue_ns), (Row::Blocked, asleep_ns - idle_ns)].into_iter().collect()
            }
            None => [(Row::Unexplained, asleep_ns - idle_ns)].into_iter().collect(),
        };
        let faults = end.faults.saturating_sub(start.faults);
        Self {
            span_ns,
            idle_ns,
            own_ns: cpu_ns,
            rows,
            cpu_ns,
            faults: [0, 0, faults],
            rusage_faults: faults,
            major_faults: end.major_faults.saturating_sub(start.major_faults),
            ..Self::default()
        }
    }

    /// Adds all that `other` measured, and keeps this one's identity.
    pub(crate) fn merge(&mut self, other: &Self) {
        self.span_ns += other.span_ns;
        self.idle_ns += other.idle_ns;
        self.own_ns += other.own_ns;
        self.rows.merge(&other.rows);
        self.cpu_ns += other.cpu_ns;
        self.unseen_cpu_ns += other.unseen_cpu_ns;
        std::iter::zip(&mut self.faults, other.faults).for_each(|(sum, count)| *sum += count);
        self.populated += other.populated;
        self.rusage_faults += other.rusage_faults;
        self.major_faults += other.major_faults;
        for (sum, kind) in std::iter::zip(&mut self.kinds, other.kinds) {
            *sum = KindTotal { count: sum.count + kind.count, pages: sum.pages + kind.pages, ns: sum.ns + kind.ns };
        }
        self.estimated_repeats = known_sum(self.estimated_repeats, other.estimated_repeats);
        self.signals += other.signals;
        self.fault_signals += other.fault_signals;
        self.signal_ns += other.signal_ns;
        self.guest_ns += other.guest_ns;
        self.doubts.untimed_faults += other.doubts.untimed_faults;
        self.doubts.untimed_calls += other.doubts.untimed_calls;
        self.doubts.fault_variance += other.doubts.fault_variance;
        self.doubts.call_variance += other.doubts.call_variance;
        self.doubts.tail_variance += other.doubts.tail_variance;
        self.longest_fault_ns = self.longest_fault_ns.max(other.longest_fault_ns);
        self.calls += other.calls;
        self.tier_spans += other.tier_spans;
        self.syscalls = self.syscalls.zip_with(&other.syscalls, known_sum);
        for (sum, stall) in [(&mut self.compaction, other.compaction), (&mut self.reclaim, other.reclaim)] {
            *sum = Stall { count: sum.count + stall.count, ns: sum.ns + stall.ns };
        }
        self.lock_waits = self.lock_waits.zip_with(other.lock_waits, u64::saturating_add);
        self.shootdowns_sent += other.shootdowns_sent;
        self.shootdowns_received += other.shootdowns_received;
        self.shootdowns_in_own_code += other.shootdowns_in_own_code;
        self.missed += other.missed;
        self.switches += other.switches;
        self.nested_fault_ns += other.nested_fault_ns;
        self.gaps.merge(&other.gaps);
    }

    /// Moves up to `ns` between two rows.
    pub(crate) fn shift(&mut self, from: &Row, to: Row, ns: u64) {
        let moved_ns = ns.min(self.rows.get(from).unwrap_or(0));
        let less = |(row, ns): (&Row, u64)| (row.clone(), if row == from { ns - moved_ns } else { ns });
        self.rows = self.rows.measured().map(less).collect();
        self.rows.add(to, moved_ns);
    }
}

/// The sum of what is known of two figures.
pub(crate) fn known_sum(sum: Option<u64>, more: Option<u64>) -> Option<u64> {
    more.map(|more| sum.unwrap_or(0) + more).or(sum)
}

/// Adds what is known of `more`.
pub fn add_counters(sum: &mut Counters, more: Counters) {
    sum.cycles = known_sum(sum.cycles, more.cycles);
    sum.instructions = known_sum(sum.instructions, more.instructions);
    sum.dtlb_loads = known_sum(sum.dtlb_loads, more.dtlb_loads);
    sum.dtlb_misses = known_sum(sum.dtlb_misses, more.dtlb_misses);
}

/// Readings with one entry for each thread id, since that is how samples are counted.
#[derive(Clone, Debug, Default)]
pub struct Readings {
    threads: BTreeMap<u32, Reading>,
    /// What filling in the gaps has added, if there were any.
    pub(crate) estimate: Option<Estimate>,
    /// How the hooks kept to their budget, if they had one.
    pub(crate) bursts: Option<Bursts>,
    pub(crate) resident: Option<Resident>,
}

impl Readings {
    /// Adds a thread's reading.
    pub fn add(&mut self, reading: Reading) {
        self.threads.entry(reading.tid).and_modify(|known| known.merge(&reading)).or_insert(reading);
    }

    /// Adds the last reading of a thread. Past some hundreds, the shortest-lived are summed up.
    pub fn add_ended(&mut self, reading: Reading) {
        self.add(reading);
        if self.threads.len() > MAX_ENDED {
            let shortest = self.threads.values().filter(|known| known.tid != OTHERS).min_by_key(|known| known.span_ns);
            if let Some(shortest) = shortest.map(|known| known.tid).and_then(|tid| self.threads.remove(&tid)) {
                self.add(Reading { name: "ended threads".to_owned(), pid: 0, tid: OTHERS, ..shortest });
            }
        }
    }

    /// The entry that holds a thread.
    pub(crate) fn holder_mut(&mut self, tid: u32) -> Option<&mut Reading> {
        let key = if self.threads.contains_key(&tid) { tid } else { OTHERS };
        self.threads.get_mut(&key)
    }

    pub(crate) fn contains(&self, tid: u32) -> bool {
        self.threads.contains_key(&tid)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Reading> {
        self.threads.values()
    }

    pub(crate) fn iter_mut(&mut self) -> impl Iterator<Item = &mut Reading> {
        self.threads.values_mut()
    }

    pub(crate) fn total(&self) -> Reading {
        let mut total = self.estimate.as_ref().map(|estimate| estimate.counts.clone()).unwrap_or_default();
        self.iter().for_each(|reading| total.merge(reading));
        total
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ended_threads_are_bounded_and_nothing_is_lost() {
        let mut readings = Readings::default();
        for tid in 1..=2000 {
            readings.add_ended(Reading { tid, span_ns: tid.into(), rusage_faults: 3, ..Reading::default() });
        }
        assert!(readings.iter().count() <= MAX_ENDED + 1);
        assert!(readings.contains(2000) && !readings.contains(1) && readings.contains(OTHERS));
        assert_eq!((readings.total().span_ns, readings.total().rusage_faults), (2000 * 2001 / 2, 6000));
    }

    #[test]
    fn off_cpu_time_is_unexplained_without_scheduler_statistics() {
        let now = Usage { at_ns: 1000, cpu_ns: 300, ..Usage::default() };
        let rows = Reading::between(&Usage::default(), &now, 0).rows;
        assert_eq!([Row::Unexplained, Row::Blocked, Row::Runqueue].map(|row| rows.get(&row)), [Some(700), None, None]);
    }
}
