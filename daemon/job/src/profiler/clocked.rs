//! The fallback for a thread of our own: what the kernel tells anybody, and what the thread says of itself.

use std::sync::Mutex;
use std::sync::atomic::Ordering;

use faultline_account::{Calls, Row, Syscalls, ThreadRole};
use faultline_host::now_ns;
use faultline_mapping::calls::{self, Counts, Tally};
use faultline_mapping::observe::Activity;

use super::Member;
use faultline_host::lock;
use faultline_process::tasks::{self, Usage};
use faultline_profile::reading::Reading;

pub(super) struct Clocked {
    start: Usage,
    own: Mutex<OwnReport>,
}

/// What only the thread can know.
#[derive(Default)]
struct OwnReport {
    tier_cpu_ns: u64,
    tier_spans: u64,
    idle_ns: u64,
    idle_since_ns: Option<u64>,
    populated: u64,
    faults_before_populate: Option<u64>,
    /// The mapping crate's counts when the thread first reported, and since then.
    calls: Option<(Counts, Counts)>,
}

impl Clocked {
    pub(super) fn start(member: &Member) -> Self {
        let start = usage(member);
        let idle_since_ns = member.is_idle.load(Ordering::Relaxed).then_some(start.at_ns);
        Self { start, own: Mutex::new(OwnReport { idle_since_ns, ..OwnReport::default() }) }
    }

    /// The thread says what it does from now on, and how much CPU time the tier work that just ended took.
    pub(super) fn report(&self, activity: Option<Activity>, tier_cpu_ns: u64) {
        let mut own = lock(&self.own);
        own.tier_cpu_ns += tier_cpu_ns;
        own.tier_spans += u64::from(activity == Some(Activity::Tier));
        own.idle_ns += own.idle_since_ns.map_or(0, |since_ns| now_ns() - since_ns);
        own.idle_since_ns = (activity == Some(Activity::Idle)).then(now_ns);
        own.populated +=
            own.faults_before_populate.map_or(0, |before| faultline_host::Rusage::of_thread().faults - before);
        own.faults_before_populate =
            matches!(activity, Some(Activity::Populate(_))).then(|| faultline_host::Rusage::of_thread().faults);
        let counts = calls::thread_counts();
        let first = own.calls.map_or(counts, |(first, _)| first);
        own.calls = Some((first, counts.since(first)));
    }

    pub(super) fn reading(&self, member: &Member) -> Reading {
        let now = usage(member);
        let own = lock(&self.own);
        let idle_ns = own.idle_ns + own.idle_since_ns.map_or(0, |since_ns| now.at_ns.saturating_sub(since_ns));
        let mut reading =
            Reading::between(&self.start, &now, if member.role == ThreadRole::Helper { idle_ns } else { 0 });
        let tier_ns = own.tier_cpu_ns.min(reading.own_ns);
        reading.own_ns -= tier_ns;
        reading.rows.add(Row::Tier, tier_ns);
        reading.tier_spans = own.tier_spans;
        reading.populated = own.populated.min(reading.rusage_faults);
        reading.faults[2] -= reading.populated;
        let (_, Counts { mmap, munmap, madvise }) = own.calls.unwrap_or_default();
        let untimed = |Tally { count, bytes }| Calls { count: Some(count), bytes: Some(bytes), ..Calls::default() };
        reading.syscalls =
            Syscalls { mmap: untimed(mmap), munmap: untimed(munmap), madvise: untimed(madvise), ..Syscalls::default() };
        reading
    }
}

fn usage(member: &Member) -> Usage {
    let listed = member.task.as_deref().and_then(Usage::of_task).map(|(usage, _)| usage);
    // Without /proc, a thread can still count its own faults at its start and its end.
    let own = || Usage {
        faults: if member.tid == tasks::own_tid() { faultline_host::Rusage::of_thread().faults } else { 0 },
        ..Usage::default()
    };
    let usage = listed.unwrap_or_else(own);
    Usage { cpu_ns: faultline_host::thread_cpu_ns(member.tid).unwrap_or(usage.cpu_ns), at_ns: now_ns(), ..usage }
}
