//! Makes one [`Measurement`] of the threads' readings and their samples.

mod caveats;
mod shares;

use std::collections::BTreeMap;

use faultline_account::{
    Accuracy, Faults, Group, Measurement, Method, Probes, Row, Stalls, Thread, ThreadRole, VirtualClock, Witness,
};
use faultline_ebpf::Need;

use self::shares::{Samples, Sampling, Split};
use crate::probed;
use crate::reading::{OTHERS, Reading, Readings};
use crate::stacks::{Sampler, Tally};
use crate::tools::{Meter, Tools};

/// Tier work is timed, but refilling the caches that it emptied is not, and passes for user time.
const TIER_SPAN_ERROR_NS: u64 = 1000;

pub(crate) fn measure(meter: &dyn Meter) -> Measurement {
    let tools = meter.tools();
    // Samples first: resolving them can take long, and the readings should be as new as the span.
    let tally = tools.sampler.as_ref().map(Sampler::tally).unwrap_or_default();
    let (readings, counters) = meter.read();
    let is_probed = tools.session().is_ok();
    let total = readings.total();
    let mut measurement = Measurement {
        probes: if is_probed { Probes::Ebpf } else { Probes::Fallback },
        origin_ns: tools.span.origin_ns(),
        span_ns: tools.span.length_ns(),
        virtual_clock: if is_probed { VirtualClock::VirtualTsc } else { VirtualClock::ThreadCpu },
        faults: Faults {
            count: Some(total.faults.iter().sum()),
            populated: Some(total.populated),
            rusage_count: Some(total.rusage_faults),
            major: Some(total.major_faults),
            ..Faults::default()
        },
        syscalls: total.syscalls,
        counters,
        witness: witness(&total, &tally),
        lost_events: tally.lost + tools.lost_threads() + total.missed,
        ..Measurement::default()
    };
    add_threads(&mut measurement, &readings, &tally, tools);
    add_probed(&mut measurement, &total, tools);
    // Only a thread of our own can tell what it populates.
    if !is_probed && readings.iter().any(|reading| reading.role == ThreadRole::Program) {
        measurement.faults.populated = None;
    }
    measurement.caveats = caveats::of(&measurement, &total, &tally, tools);
    measurement
}

fn witness(total: &Reading, tally: &Tally) -> Witness {
    let threads = || tally.threads.values();
    let sees_kernel = Sampling::sees_kernel(tally.method);
    Witness {
        cpu_ns: Some(total.cpu_ns),
        user_samples: threads().flat_map(|thread| thread.phases.values()).sum(),
        kernel_samples: sees_kernel.then(|| threads().filter_map(|thread| thread.kernel).sum()),
    }
}

/// Fills in each thread's account, their sum, its accuracy and the virtual time.
fn add_threads(measurement: &mut Measurement, readings: &Readings, tally: &Tally, tools: &Tools) {
    let mut samples: BTreeMap<u32, Samples> = BTreeMap::new();
    for (&tid, thread) in &tally.threads {
        samples.entry(if readings.contains(tid) { tid } else { OTHERS }).or_default().add(thread);
    }
    let sampling = Sampling {
        method: tally.method,
        period_ns: tally.period_ns,
        cost_ns: tools.sample_cost_ns,
        is_probed: tools.session().is_ok(),
        phases: tools.rules.phases(),
    };
    // Sampling errors are independent, so their squares add up. The calibration's error is the same in every thread.
    let mut errors: BTreeMap<Row, (f64, f64)> = BTreeMap::new();
    for reading in readings.iter() {
        let Split { mut account, errors: sampled, virtual_ns } =
            sampling.split(reading.own_ns, &samples.remove(&reading.tid).unwrap_or_default());
        let calibrated_ns = tools.costs().map_or(0, |costs| costs.error_ns(reading.faults.iter().sum(), reading.calls))
            + reading.tier_spans * TIER_SPAN_ERROR_NS;
        for (row, ns) in account.measured().filter(|(row, _)| row.group() == Group::User) {
            errors.entry(row.clone()).or_default().1 += calibrated_ns as f64 * ns as f64 / virtual_ns.max(1) as f64;
        }
        for (row, error_ns) in sampled {
            errors.entry(row).or_default().0 += error_ns * error_ns;
        }
        if reading.role != ThreadRole::Helper && reading.tid != OTHERS && Some(virtual_ns) >= measurement.virtual_ns {
            measurement.virtual_ns = Some(virtual_ns);
            measurement.virtual_error_ns = Some(calibrated_ns + (reading.own_ns - virtual_ns) / 2);
        }
        account.merge(&reading.rows);
        measurement.account.merge(&account);
        measurement.threads.push(Thread {
            name: reading.name.clone(),
            pid: reading.pid,
            tid: reading.tid,
            role: reading.role,
            span_ns: reading.span_ns,
            idle_ns: reading.idle_ns,
            virtual_ns: Some(virtual_ns),
            faults: Some(reading.faults.iter().sum()),
            account,
        });
    }
    measurement.threads.sort_by_key(|thread| (thread.role == ThreadRole::Helper, thread.tid == OTHERS));

    let total = readings.total();
    let calibrated = |faults: u64, calls: Option<u64>| {
        let error_ns = tools.costs().map_or(0, |costs| costs.error_ns(faults, calls.unwrap_or(0)));
        Accuracy { method: if faults > 0 { Method::Calibrated } else { Method::Timed }, error_ns }
    };
    for (row, ns) in measurement.account.measured() {
        let accuracy = match (row, errors.get(row)) {
            (Row::UserOther, _) if tally.method.is_none() => calibrated(total.faults.iter().sum(), Some(total.calls)),
            (_, Some((squares, sum))) => Accuracy { method: Method::Sampled, error_ns: (squares.sqrt() + sum) as u64 },
            (Row::FaultTrace, _) => calibrated(total.faults[0], None),
            (Row::FaultGuest, _) => calibrated(total.faults[1], None),
            (Row::FaultOther, _) => calibrated(total.faults[2], None),
            (Row::Mmap, _) => calibrated(0, total.syscalls.mmap.count),
            (Row::Munmap, _) => calibrated(0, total.syscalls.munmap.count),
            (Row::Madvise, _) => calibrated(0, total.syscalls.madvise.count),
            (Row::KernelOther, _) => calibrated(0, Some(total.calls)),
            (Row::Probe, _) => Accuracy { method: Method::Calibrated, error_ns: ns / 2 },
            (Row::Unexplained, _) => Accuracy { method: Method::Remainder, error_ns: 0 },
            (Row::Blocked, _) if !sampling.is_probed => Accuracy { method: Method::Remainder, error_ns: 0 },
            _ => Accuracy { method: Method::Timed, error_ns: 0 },
        };
        measurement.accuracy.insert(row.clone(), accuracy);
    }
}

/// Fills in what only the probes know.
fn add_probed(measurement: &mut Measurement, total: &Reading, tools: &Tools) {
    let Ok(session) = tools.session() else { return };
    let shared = session.totals();
    let faults = &mut measurement.faults;
    [faults.trace, faults.guest, faults.other] = total.faults.map(Some);
    faults.set_latencies(probed::histogram(&shared), total.longest_fault_ns);
    let attached = |need| session.hooks().iter().all(|hook| hook.need != need || hook.failure.is_none());
    measurement.stalls = Stalls {
        compaction: attached(Need::Compaction).then_some(total.compaction),
        reclaim: attached(Need::Reclaim).then_some(total.reclaim),
    };
    measurement.lost_events += shared.lost_threads + shared.lost_records;
}
