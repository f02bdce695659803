//! Divides the time of anonymous faults and of mapping calls among the causes that could claim it.

use faultline_account::{Calls, FaultKind, Shootdowns};

use crate::Evidence;

/// With this many faults for each call, the calls' time grows with the pages, and is part of what those cost.
const FAULTS_FOR_A_BULK_CALL: u64 = 8;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Shares {
    pub(crate) first_touch_ns: u64,
    pub(crate) repeats_ns: u64,
    pub(crate) read_before_write_ns: u64,
    pub(crate) calls_ns: u64,
    /// The calls behind `calls_ns`.
    pub(crate) calls: u64,
}

/// What senders waited for shootdowns, inside their calls or faults.
pub(crate) fn sending_ns(shootdowns: Shootdowns) -> u64 {
    shootdowns.sent.min(shootdowns.received) * shootdowns.sender_ns.unwrap_or(0)
}

impl Shares {
    pub(crate) fn of(evidence: &Evidence<'_>) -> Self {
        let measurement = evidence.measurement;
        let kinds = [FaultKind::FirstTouch, FaultKind::Repeat, FaultKind::ZeroPage, FaultKind::AfterRead];
        let [(_, first_ns), (_, repeat_ns), (reads, read_ns), (writes, write_ns)] =
            kinds.map(|kind| evidence.faults(kind).unwrap_or_default());
        let anonymous_ns = first_ns + repeat_ns;
        // Where the pages are repeats, keeping them cures the write, and only the read is left to blame.
        let twice_ns = part(read_ns, writes.min(reads), reads) + part(write_ns, first_ns, anonymous_ns);
        let stalls_ns: u64 =
            [measurement.stalls.compaction, measurement.stalls.reclaim].iter().flatten().map(|stall| stall.ns).sum();
        let left_ns = anonymous_ns.saturating_sub(twice_ns + stalls_ns);

        let calls = &measurement.syscalls;
        let sum = |of: fn(&Calls) -> Option<u64>| -> u64 {
            [calls.mmap, calls.munmap, calls.madvise, calls.brk, calls.mremap].iter().filter_map(of).sum()
        };
        let (mapping_ns, protect_ns) = (sum(|calls| calls.cpu_ns), calls.mprotect.cpu_ns.unwrap_or(0));
        let all_ns = mapping_ns + protect_ns;
        let own_ns = all_ns.saturating_sub(measurement.shootdowns.map_or(0, sending_ns));
        let [mapping_ns, protect_ns] = [mapping_ns, protect_ns].map(|ns| part(ns, own_ns, all_ns));
        let mappings = sum(|calls| calls.count);
        let pages =
            measurement.faults.rusage_count.unwrap_or(0).max(measurement.faults.anonymous_bytes.unwrap_or(0) >> 12);
        let (bulk_ns, mappings) =
            if pages >= FAULTS_FOR_A_BULK_CALL * mappings { (mapping_ns, 0) } else { (0, mappings) };
        let freeing_ns = part(
            bulk_ns,
            measurement.faults.repeat_bytes.unwrap_or(0),
            measurement.faults.anonymous_bytes.unwrap_or(0),
        );
        Self {
            first_touch_ns: part(left_ns, first_ns, anonymous_ns),
            repeats_ns: part(left_ns, repeat_ns, anonymous_ns) + freeing_ns,
            read_before_write_ns: twice_ns,
            calls_ns: mapping_ns - bulk_ns + protect_ns,
            calls: mappings + calls.mprotect.count.unwrap_or(0),
        }
    }
}

/// `value` × `some` / `all`, or 0 if there is nothing to divide by.
pub(crate) fn part(value: u64, some: u64, all: u64) -> u64 {
    (u128::from(value) * u128::from(some.min(all))).checked_div(all.into()).unwrap_or(0) as u64
}
