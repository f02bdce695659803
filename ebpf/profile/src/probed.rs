//! Turns what the probes keep about a thread into a reading.

use faultline_account::{Account, Bucket, Calls, Histogram, LockWaits, Row, Stall, Syscalls, ThreadRole};
use faultline_ebpf::records::{self as raw, fl_session, fl_tally, fl_thread, fl_usage};

use crate::gaps::Gaps;
use crate::reading::{Doubts, KindTotal, Reading};

/// The rows that hold time on the CPU, in the order of `fl_row`.
const ON_CPU: [(u32, Row); 10] = [
    (raw::FL_ROW_FAULT_TRACE, Row::FaultTrace),
    (raw::FL_ROW_FAULT_GUEST, Row::FaultGuest),
    (raw::FL_ROW_FAULT_OTHER, Row::FaultOther),
    (raw::FL_ROW_MMAP, Row::Mmap),
    (raw::FL_ROW_MUNMAP, Row::Munmap),
    (raw::FL_ROW_MADVISE, Row::Madvise),
    (raw::FL_ROW_KERNEL_OTHER, Row::KernelOther),
    (raw::FL_ROW_TIER, Row::Tier),
    (raw::FL_ROW_PROBE, Row::Probe),
    (raw::FL_ROW_LOCK_WAIT, Row::LockWait),
];

/// The thread's account as of `now_ns` or its end. `None` for a command that has not called exec.
pub fn reading(thread: &fl_thread, role: ThreadRole, now_ns: u64) -> Option<Reading> {
    if thread.start_ns == 0 {
        return None;
    }
    let last_ns = if thread.end_ns == 0 { now_ns } else { thread.end_ns };
    let is_in_gap = thread.gaps.since_ns != 0;
    let until_ns = if is_in_gap { thread.gaps.since_ns } else { last_ns };
    let span_ns = until_ns.saturating_sub(thread.start_ns + thread.gaps.ns);
    let mut spent = settle(thread, until_ns);
    let mut idle_ns = spent[raw::FL_ROW_IDLE as usize];
    // Only a helper can be idle. Another thread that waits for one, or is held back, is blocked.
    if role != ThreadRole::Helper {
        spent[raw::FL_ROW_BLOCKED as usize] += std::mem::take(&mut idle_ns);
    }
    let idle_ns = idle_ns.min(span_ns);
    let blocked_ns = spent[raw::FL_ROW_BLOCKED as usize].min(span_ns - idle_ns);
    let runqueue_ns = spent[raw::FL_ROW_RUNQUEUE as usize].min(span_ns - idle_ns - blocked_ns);
    let on_cpu_ns = span_ns - idle_ns - blocked_ns - runqueue_ns;

    // Time that the thread held a CPU by the probes but not by the kernel's CPU clock: a hypervisor took it. It
    // could have fallen anywhere, so every row gives up its share. So does a calibrated cost that overshoots.
    let unexplained_ns = thread.cpu_probed_ns.saturating_sub(thread.cpu_clock_ns).min(on_cpu_ns);
    let charged_ns: u64 = ON_CPU.iter().map(|(index, _)| spent[*index as usize]).sum();
    let scale = (on_cpu_ns - unexplained_ns) as f64 / on_cpu_ns.max(charged_ns).max(1) as f64;
    let scaled = |(index, row): (u32, Row)| (row, (spent[index as usize] as f64 * scale) as u64);
    let mut rows: Account = ON_CPU.into_iter().map(scaled).collect();
    rows.add(Row::Unexplained, unexplained_ns);
    let own_ns = on_cpu_ns.saturating_sub(rows.total_ns());
    let (locks, spinning_ns) = (&thread.locks, rows.get(&Row::LockWait).unwrap_or(0));
    for (row, ns, for_lock_ns) in
        [(Row::Blocked, blocked_ns, locks.blocked_ns), (Row::Runqueue, runqueue_ns, locks.runqueue_ns)]
    {
        rows.add(Row::LockWait, for_lock_ns.min(ns));
        rows.add(row, ns.saturating_sub(for_lock_ns));
    }

    let seen = thread.faults.iter().sum::<u64>() + thread.populated + thread.missed_faults;
    // At the end of a thread, faults without events are those of the call that it was in: its exit, as a rule.
    let rusage_faults = if is_in_gap { seen } else { thread.rusage_faults };
    let unsettled = rusage_faults.saturating_sub(seen);
    let (populated, missed) = match (thread.end_ns, thread.call.timing, thread.fault.timing) {
        (0, _, _) => (0, 0),
        (_, 0, 0) => (0, unsettled),
        _ => (unsettled, 0),
    };
    let off_ns = thread.off_ns.saturating_sub(thread.gaps.ns) + open_spell_ns(thread, until_ns);
    let mut by_call = syscalls(|kind| Calls {
        cpu_ns: Some((thread.call_cpu_ns[kind] as f64 * scale) as u64),
        freed_bytes: Some(thread.freed_pages[kind] * faultline_host::page_size() as u64),
        ..calls(thread.calls[kind])
    });
    by_call.brk.released_bytes = Some(thread.brk_released_bytes);
    by_call.mremap.released_bytes = Some(thread.mremap_released_bytes);
    by_call.madvise.released_bytes = Some(thread.madvise_released_bytes);
    let mut kinds = thread.kinds.map(|kind| KindTotal {
        count: kind.count,
        pages: kind.bytes,
        ns: (kind.ns as f64 * scale) as u64,
    });
    kinds[raw::FL_FAULT_FIRST_TOUCH as usize].count += populated;
    let stall = |kind: u32| Stall { count: thread.stalls[kind as usize].count, ns: thread.stalls[kind as usize].ns };
    let hooked = Reading {
        name: String::from_utf8_lossy(thread.name.split(|&byte| byte == 0).next().unwrap_or_default()).into_owned(),
        pid: thread.pid,
        tid: thread.tid,
        role,
        span_ns,
        idle_ns,
        own_ns,
        rows,
        // The kernel's clock is known as of the last switch; since then the thread has had the CPU.
        cpu_ns: thread.cpu_clock_ns + span_ns.saturating_sub(off_ns + thread.cpu_probed_ns),
        unseen_cpu_ns: 0,
        faults: thread.faults,
        populated: thread.populated + populated,
        rusage_faults,
        major_faults: thread.major_faults,
        kinds,
        estimated_repeats: None,
        signals: thread.signals,
        fault_signals: thread.fault_signals,
        signal_ns: (thread.signal_ns as f64 * scale) as u64,
        guest_ns: thread.guest_ns,
        doubts: doubts(thread),
        longest_fault_ns: thread.longest_fault_ns,
        calls: thread.calls.iter().map(|tally| tally.count).sum(),
        tier_spans: thread.tier_spans,
        syscalls: by_call,
        compaction: stall(raw::FL_STALL_COMPACTION),
        reclaim: stall(raw::FL_STALL_RECLAIM),
        lock_waits: LockWaits { count: locks.count, ns: locks.ns, in_faults_ns: locks.in_faults_ns, spinning_ns },
        shootdowns_sent: thread.shootdowns.sent,
        shootdowns_received: thread.shootdowns.received,
        shootdowns_in_own_code: thread.shootdowns.in_own_code,
        missed: thread.missed_faults + missed,
        switches: thread.switches,
        nested_fault_ns: thread.nested_fault_ns,
        gaps: Gaps::default(),
    };
    let gaps_ns = thread.gaps.ns + last_ns.saturating_sub(until_ns);
    Some(if gaps_ns > 0 { Reading { gaps: gaps(thread, gaps_ns, &hooked), ..hooked } } else { hooked })
}

/// What the kernel has counted for the thread beyond what the hooks saw, and what the clock found meanwhile.
fn gaps(thread: &fl_thread, span_ns: u64, hooked: &Reading) -> Gaps {
    let beyond =
        |total: fn(&fl_usage) -> u64, seen: u64| total(&thread.usage).saturating_sub(total(&thread.first_usage) + seen);
    let cpu_ns = beyond(|usage| usage.cpu_ns, hooked.cpu_ns).min(span_ns);
    let by_row = |values: &[u64]| ON_CPU.into_iter().map(|(index, row)| (row, values[index as usize])).collect();
    Gaps {
        span_ns,
        cpu_ns,
        runqueue_ns: beyond(
            |usage| usage.runqueue_ns,
            hooked.rows.get(&Row::Runqueue).unwrap_or(0) + thread.locks.runqueue_ns,
        )
        .min(span_ns - cpu_ns),
        faults: beyond(|usage| usage.faults, hooked.rusage_faults),
        major_faults: beyond(|usage| usage.major_faults, hooked.major_faults),
        kernel_samples: by_row(&thread.gaps.samples),
        user_samples: thread.gaps.user_samples,
        early_samples: thread.gaps.early_samples,
        syscalls: syscalls(|kind| calls(thread.gaps.calls[kind])),
        lock_wait_ns: thread.gaps.spent_ns[raw::FL_ROW_LOCK_WAIT as usize],
        shootdowns: thread.gaps.shootdowns,
    }
}

fn calls(tally: fl_tally) -> Calls {
    Calls { count: Some(tally.count), bytes: Some(tally.bytes), ns: Some(tally.ns), ..Calls::default() }
}

fn syscalls(of_kind: impl Fn(usize) -> Calls) -> Syscalls {
    let calls = |kind: u32| of_kind(kind as usize);
    Syscalls {
        mmap: calls(raw::FL_KIND_MMAP),
        munmap: calls(raw::FL_KIND_MUNMAP),
        madvise: calls(raw::FL_KIND_MADVISE),
        read: calls(raw::FL_KIND_READ),
        brk: calls(raw::FL_KIND_BRK),
        mremap: calls(raw::FL_KIND_MREMAP),
        mprotect: calls(raw::FL_KIND_MPROTECT),
        fork: calls(raw::FL_KIND_FORK),
    }
}

fn doubts(thread: &fl_thread) -> Doubts {
    let ns_squared = |variance: u64| variance as f64 * f64::from(1u32 << (2 * raw::FL_VARIANCE_BITS));
    let (tail, tick_ns) = (&thread.tail, faultline_ebpf::tick_ns() as f64);
    // Ticks strike tails by chance, and one more might have. But the error cannot exceed the tails themselves.
    let tail_variance = (tick_ns * (tail.coarse_ns as f64 + tick_ns / 4.0)).min((tail.total_ns as f64 / 2.0).powi(2));
    Doubts {
        untimed_faults: thread.untimed_faults,
        untimed_calls: thread.untimed_calls,
        fault_variance: ns_squared(thread.fault_variance),
        call_variance: ns_squared(thread.call_variance),
        tail_variance,
    }
}

fn open_spell_ns(thread: &fl_thread, until_ns: u64) -> u64 {
    if thread.off_since_ns == 0 { 0 } else { until_ns.saturating_sub(thread.off_since_ns) }
}

/// The time in each `fl_row` once all that is still open is closed at `until_ns`, from the innermost outwards.
fn settle(thread: &fl_thread, until_ns: u64) -> [u64; raw::FL_ROWS as usize] {
    let mut spent = thread.spent_ns;
    let mut charge = |row: u32, ns: u64| spent[row.min(raw::FL_ROWS - 1) as usize] += ns;
    // Raw virtual times wrap when calibrated costs overshoot.
    let positive = |ns: u64| ns.cast_signed().max(0).cast_unsigned();
    let activity = thread.activity as raw::fl_activity;

    let spell_ns = open_spell_ns(thread, until_ns);
    let runnable_ns = match thread.runnable_since_ns {
        0 => 0,
        since_ns => until_ns.saturating_sub(since_ns).min(spell_ns),
    };
    let sleep_row = if activity == raw::FL_ACTIVITY_IDLE { raw::FL_ROW_IDLE } else { raw::FL_ROW_BLOCKED };
    charge(raw::FL_ROW_RUNQUEUE, runnable_ns);
    charge(sleep_row, spell_ns - runnable_ns);

    let mut raw_ns = until_ns.wrapping_sub(thread.start_ns + thread.off_ns + spell_ns + thread.kernel_ns);
    for bracket in [&thread.fault, &thread.call].into_iter().filter(|bracket| bracket.timing >= raw::FL_TIMED.into()) {
        let own_ns = positive(raw_ns.wrapping_sub(bracket.raw_ns));
        charge(bracket.row, own_ns);
        raw_ns = raw_ns.wrapping_sub(own_ns);
    }

    let paused = |during, finished_ns: u64| {
        let open_ns = if activity == during { raw_ns.wrapping_sub(thread.paused_at_ns) } else { 0 };
        positive(finished_ns.wrapping_add(open_ns))
    };
    charge(raw::FL_ROW_IDLE, thread.slept_idle_ns + paused(raw::FL_ACTIVITY_IDLE, thread.idle_ns));
    charge(raw::FL_ROW_TIER, paused(raw::FL_ACTIVITY_TIER, thread.tier_ns));
    spent
}

/// The latencies of a session's faults. The bounds undo `latency_bucket` in the probes.
pub(crate) fn histogram(session: &fl_session) -> Histogram {
    let from_ns = |index: usize| {
        let cut = (index >> raw::FL_BUCKET_BITS).saturating_sub(1);
        ((index - (cut << raw::FL_BUCKET_BITS)) as u64) << cut
    };
    let bucket = |(index, &count)| Bucket { from_ns: from_ns(index), below_ns: from_ns(index + 1), count };
    session.latencies.iter().enumerate().map(bucket).collect()
}

#[cfg(test)]
mod tests {
    use bytemuck::Zeroable;

    use super::*;

    fn started() -> fl_thread {
        fl_thread { start_ns: 1000, ..fl_thread::zeroed() }
    }

    #[test]
    fn the_innermost_of_what_is_open_wins() {
        // User code until 1100, a read until 1300, a fault inside it until 1600, asleep until 2000, then runnable.
        let mut thread = fl_thread { off_since_ns: 1600, runnable_since_ns: 2000, ..started() };
        let timed = raw::FL_TIMED.into();
        (thread.call.timing, thread.call.raw_ns, thread.call.row) = (timed, 100, raw::FL_ROW_KERNEL_OTHER);
        (thread.fault.timing, thread.fault.raw_ns, thread.fault.row) = (timed, 300, raw::FL_ROW_FAULT_TRACE);
        let reading = reading(&thread, ThreadRole::Replay, 2500).unwrap();
        let rows = [Row::KernelOther, Row::FaultTrace, Row::Blocked, Row::Runqueue].map(|row| reading.rows.get(&row));
        assert_eq!((reading.own_ns, rows), (100, [200, 300, 400, 500].map(Some)));
    }

    #[test]
    fn only_a_helper_is_idle() {
        let thread = fl_thread { slept_idle_ns: 600, off_ns: 600, tier_ns: 150, ..started() };
        let [helper, replay] =
            [ThreadRole::Helper, ThreadRole::Replay].map(|role| reading(&thread, role, 2000).unwrap());
        assert_eq!((helper.idle_ns, helper.rows.get(&Row::Blocked), helper.own_ns), (600, Some(0), 250));
        assert_eq!((replay.idle_ns, replay.rows.get(&Row::Blocked), replay.own_ns), (0, Some(600), 250));
        assert_eq!(replay.rows.get(&Row::Tier), Some(150));
    }

    #[test]
    fn time_that_the_cpu_clock_lacks_is_unexplained() {
        let mut thread = fl_thread { cpu_probed_ns: 1000, cpu_clock_ns: 500, kernel_ns: 400, ..started() };
        thread.spent_ns[raw::FL_ROW_FAULT_GUEST as usize] = 400;
        let reading = reading(&thread, ThreadRole::Replay, 2000).unwrap();
        let rows = [Row::Unexplained, Row::FaultGuest].map(|row| reading.rows.get(&row));
        assert_eq!((reading.own_ns, rows, reading.cpu_ns), (300, [Some(500), Some(200)], 500));
    }

    #[test]
    fn costs_that_overshoot_never_exceed_the_span() {
        let mut thread = fl_thread { kernel_ns: 2000, ..started() };
        thread.spent_ns[raw::FL_ROW_FAULT_GUEST as usize] = 2000;
        let reading = reading(&thread, ThreadRole::Replay, 2000).unwrap();
        assert_eq!((reading.own_ns, reading.rows.total_ns()), (0, 1000));
    }

    #[test]
    fn buckets_tile_the_latencies() {
        let buckets = histogram(&fl_session { latencies: [1; _], ..fl_session::zeroed() });
        assert!(buckets.buckets().windows(2).all(|pair| pair[0].below_ns == pair[1].from_ns));
        assert_eq!(buckets.buckets()[64], Bucket { from_ns: 1024, below_ns: 1152, count: 1 });
    }
}
