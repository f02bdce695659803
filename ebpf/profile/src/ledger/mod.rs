//! Makes one [`Measurement`] of the threads' readings and their samples.

mod causes;
mod caveats;
mod estimated;
mod kinds;
mod shares;

use std::collections::BTreeMap;

use faultline_account::{
    Accuracy, Calls, Faults, Group, Measurement, Method, Probes, Row, Signals, Stalls, Thread, ThreadRole,
    VirtualClock, Witness,
};
use faultline_ebpf::Need;

use self::shares::{Samples, Sampling, Split};
use crate::calibration::shootdowns::Cost;
use crate::probed;
use crate::reading::{OTHERS, Reading, Readings};
use crate::stacks::{Sampler, Tally};
use crate::tools::{Meter, Tools};

/// Tier work is timed, but refilling the caches that it emptied is not, and passes for user time.
const TIER_SPAN_ERROR_NS: u64 = 1000;
/// Past this many, the samples of threads that have no reading of their own are summed up for good.
const MOST_TALLIES: usize = 1024;

pub(crate) fn measure(meter: &dyn Meter) -> Measurement {
    let tools = meter.tools();
    // Samples first: resolving them can take long, and the readings should be as new as the span.
    let tally = tools.sampler.as_ref().map(Sampler::tally).unwrap_or_default();
    let (readings, counters) = meter.read();
    if let Some(sampler) = tools.sampler.as_ref().filter(|_| tally.threads.len() > MOST_TALLIES) {
        sampler.sum_up(tally.threads.keys().copied().filter(|&tid| !readings.contains(tid)), OTHERS);
    }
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
        culprits: tally.culprits.clone(),
        witness: witness(&total, &tally),
        bursts: readings.bursts.clone(),
        resident: readings.resident.clone(),
        lost_events: tally.lost + tools.lost_threads() + total.missed,
        ..Measurement::default()
    };
    let shootdown = causes::shootdown_cost(&total);
    add_threads(&mut measurement, &readings, &tally, tools, shootdown);
    tools.session().iter().for_each(|session| causes::add(&mut measurement, &total, session, shootdown));
    add_probed(&mut measurement, &total, tools);
    if let Some(estimate) = &readings.estimate {
        estimated::mark(&mut measurement, estimate, &total);
    }
    if !is_probed {
        kinds::add_estimated(&mut measurement.faults, &total);
    }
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
fn add_threads(
    measurement: &mut Measurement,
    readings: &Readings,
    tally: &Tally,
    tools: &Tools,
    shootdown: Option<Cost>,
) {
    let mut samples: BTreeMap<u32, Samples> = BTreeMap::new();
    for (&tid, thread) in &tally.threads {
        samples.entry(if readings.contains(tid) { tid } else { OTHERS }).or_default().add(thread);
    }
    let sampling = Sampling {
        method: tally.method,
        period_ns: tally.period_ns,
        cost_ns: tools.sample_cost_ns(tally.threads.values().flat_map(|thread| thread.phases.values()).sum()),
        is_probed: tools.session().is_ok(),
        phases: tools.rules.phases(),
    };
    let switch_ns = tools.switch_cost_ns(readings.iter().map(|reading| reading.switches).sum());
    // Sampling errors are independent, so their squares add up. The calibration's error is the same in every thread.
    let mut errors: BTreeMap<Row, (f64, f64)> = BTreeMap::new();
    for reading in readings.iter() {
        let (interrupted_ns, interrupted_error_ns) = causes::interrupted_ns(reading, shootdown);
        let own_ns = reading.own_ns - interrupted_ns;
        let Split { mut account, errors: sampled, virtual_ns } =
            sampling.split(own_ns, &samples.remove(&reading.tid).unwrap_or_default());
        let calibrated_ns =
            user_error_ns(reading, tools) + reading.tier_spans * TIER_SPAN_ERROR_NS + interrupted_error_ns;
        for (row, ns) in account.measured().filter(|(row, _)| row.group() == Group::User) {
            errors.entry(row.clone()).or_default().1 += calibrated_ns as f64 * ns as f64 / virtual_ns.max(1) as f64;
        }
        for (row, error_ns) in sampled {
            errors.entry(row).or_default().0 += error_ns * error_ns;
        }
        if reading.role != ThreadRole::Helper && reading.tid != OTHERS && Some(virtual_ns) >= measurement.virtual_ns {
            measurement.virtual_ns = Some(virtual_ns);
            measurement.virtual_error_ns = Some(calibrated_ns + (own_ns - virtual_ns) / 2);
        }
        // The kernel switches threads inside their calls.
        let mut kernel_side = Reading { rows: reading.rows.clone(), ..Reading::default() };
        if sampling.is_probed {
            kernel_side.shift(&Row::KernelOther, Row::Probe, reading.switches * switch_ns);
        }
        account.merge(&kernel_side.rows);
        if interrupted_ns > 0 {
            account.add(Row::KernelOther, interrupted_ns);
        }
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
    let calibration_ns =
        |faults, calls, signals| tools.costs().map_or(0, |costs| costs.error_ns(faults, calls, signals));
    let fault_row = |faults: u64| {
        let share = faults as f64 / total.faults.iter().sum::<u64>().max(1) as f64;
        let error_ns = calibration_ns(faults, 0, 0) + margin_ns(total.doubts.fault_variance * share);
        Accuracy { method: if faults > 0 { Method::Calibrated } else { Method::Timed }, error_ns }
    };
    let call_row = |calls: &[Calls], variance: f64| {
        let count = calls.iter().filter_map(|calls| calls.count).sum();
        Accuracy { method: Method::Timed, error_ns: calibration_ns(0, count, 0) + margin_ns(variance) }
    };
    let (calls, doubts) = (total.syscalls, total.doubts);
    for (row, ns) in measurement.account.measured() {
        let accuracy = match (row, errors.get(row)) {
            (Row::UserOther, _) if tally.method.is_none() => {
                Accuracy { method: Method::Calibrated, error_ns: user_error_ns(&total, tools) }
            }
            (_, Some((squares, sum))) => Accuracy { method: Method::Sampled, error_ns: (squares.sqrt() + sum) as u64 },
            (Row::FaultTrace, _) => fault_row(total.faults[0]),
            (Row::FaultGuest, _) => fault_row(total.faults[1]),
            (Row::FaultOther, _) => fault_row(total.faults[2]),
            (Row::Mmap, _) => call_row(&[calls.mmap, calls.brk, calls.mremap], 0.0),
            // It is not known whose tails the error is in, but a row is not wrong by more than its size on that count.
            (Row::Munmap, _) => call_row(&[calls.munmap], doubts.tail_variance.min((ns as f64 / 2.0).powi(2))),
            (Row::Madvise, _) => call_row(&[calls.madvise], 0.0),
            (Row::KernelOther, _) => Accuracy {
                method: if doubts.untimed_calls + total.signals > 0 || shootdown.is_some() {
                    Method::Calibrated
                } else {
                    Method::Timed
                },
                error_ns: calibration_ns(total.fault_signals, total.calls, total.signals)
                    + causes::interrupted_ns(&total, shootdown).1
                    + margin_ns(doubts.call_variance + doubts.tail_variance),
            },
            (Row::Probe, _) => Accuracy { method: Method::Calibrated, error_ns: ns / 2 },
            (Row::Unexplained, _) => Accuracy { method: Method::Remainder, error_ns: 0 },
            (Row::Blocked, _) if !sampling.is_probed => Accuracy { method: Method::Remainder, error_ns: 0 },
            _ => Accuracy { method: Method::Timed, error_ns: 0 },
        };
        measurement.accuracy.insert(row.clone(), accuracy);
    }
}

/// How wrong a thread's user time may be, since it is what the kernel's time leaves.
fn user_error_ns(reading: &Reading, tools: &Tools) -> u64 {
    let (faults, doubts) = (reading.faults.iter().sum::<u64>() + reading.fault_signals, reading.doubts);
    tools.costs().map_or(0, |costs| costs.error_ns(faults, reading.calls, reading.signals))
        + margin_ns(doubts.fault_variance + doubts.call_variance + doubts.tail_variance)
}

/// Half of a 95% interval.
fn margin_ns(variance: f64) -> u64 {
    (1.96 * variance.sqrt()) as u64
}

/// Fills in what only the probes know.
fn add_probed(measurement: &mut Measurement, total: &Reading, tools: &Tools) {
    let Ok(session) = tools.session() else { return };
    let shared = session.totals();
    let faults = &mut measurement.faults;
    [faults.trace, faults.guest, faults.other] = total.faults.map(Some);
    faults.untimed = Some(total.doubts.untimed_faults);
    kinds::add_probed(faults, total);
    faults.set_latencies(probed::histogram(&shared), total.longest_fault_ns);
    measurement.signals =
        Signals { count: Some(total.signals), from_faults: Some(total.fault_signals), ns: Some(total.signal_ns) };
    let attached = |need| session.hooks().iter().all(|hook| hook.need != need || hook.failure.is_none());
    measurement.stalls = Stalls {
        compaction: attached(Need::Compaction).then_some(total.compaction),
        reclaim: attached(Need::Reclaim).then_some(total.reclaim),
    };
    measurement.lost_events += shared.lost_threads + shared.lost_records;
}
