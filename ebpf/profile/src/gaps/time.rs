//! Splits the time in each thread's gaps among the rows.

use std::collections::BTreeMap;

use faultline_account::{Row, sampling_margin};

use super::counts::Counts;
use super::{Clock, Estimate, FAULT_ROWS, Gaps, apportion};
use crate::reading::{Reading, Readings};

/// The threads that have fewer samples, as short-lived ones do, are all split alike by the sum of theirs.
const FEW_SAMPLES: u64 = 16;
/// The rows of the calls that take the address-space lock to write. `mprotect` is in the last.
const LOCKING_ROWS: [Row; 4] = [Row::Mmap, Row::Munmap, Row::Madvise, Row::KernelOther];

pub(super) fn split(readings: &mut Readings, counts: &Counts, clock: Clock) -> Estimate {
    let is_pooled = |gaps: &Gaps| gaps.samples() < FEW_SAMPLES;
    let mut pool = Gaps::default();
    readings.iter().filter(|reading| is_pooled(&reading.gaps)).for_each(|reading| pool.merge(&reading.gaps));
    let mut errors = Errors::default();
    errors.add(&pool);
    let (mut in_calls_ns, mut running) = (0, 0);
    let mut parts: Vec<Reading> = Vec::new();
    for Reading { gaps, .. } in readings.iter() {
        if !is_pooled(gaps) {
            errors.add(gaps);
        }
        let part = by_samples(gaps, if is_pooled(gaps) { &pool } else { gaps }, clock);
        in_calls_ns += part.rows.get(&Row::KernelOther).unwrap_or(0);
        running += u64::from(gaps.cpu_ns > 0);
        parts.push(part);
    }

    // A sample does not tell a fault inside a call from the call, nor which mapping a fault is on. The bursts do.
    let nested_share = (counts.nested_fault_ns() as f64 / in_calls_ns.max(1) as f64).min(1.0);
    // Nor does it tell spinning for the address-space lock from the work of a mapping call.
    let in_mapping_calls_ns: u64 =
        parts.iter().flat_map(|part| LOCKING_ROWS.map(|row| part.rows.get(&row))).flatten().sum();
    let spinning_share = (counts.spinning_ns().0 as f64 / in_mapping_calls_ns.max(1) as f64).min(1.0);
    let mut fault_ns = 0;
    for (reading, mut part) in std::iter::zip(readings.iter_mut(), parts) {
        let nested_ns = part.rows.get(&Row::KernelOther).unwrap_or(0) as f64 * nested_share;
        part.shift(&Row::KernelOther, Row::FaultOther, nested_ns as u64);
        let all_ns = part.rows.get(&Row::FaultOther).unwrap_or(0);
        fault_ns += all_ns;
        for (row, ns) in std::iter::zip(FAULT_ROWS, apportion(all_ns, counts.fault_rows())).take(2) {
            part.shift(&Row::FaultOther, row, ns);
        }
        for row in LOCKING_ROWS {
            let spinning_ns = (part.rows.get(&row).unwrap_or(0) as f64 * spinning_share) as u64;
            part.shift(&row, Row::LockWait, spinning_ns);
            part.lock_waits.spinning_ns += spinning_ns;
            part.lock_waits.ns += spinning_ns;
        }
        reading.merge(&part);
    }

    let mut row_errors: BTreeMap<Row, u64> =
        errors.kernel.into_iter().map(|(row, squares)| (row, squares.sqrt() as u64)).collect();
    let nested_error_ns = counts.nested_fault_error_ns().min(in_calls_ns);
    let fault_error_ns = row_errors.get(&Row::FaultOther).copied().unwrap_or(0) + nested_error_ns;
    let sampled = apportion(fault_error_ns, counts.fault_rows());
    for ((row, error_ns), share_error) in FAULT_ROWS.into_iter().zip(sampled).zip(counts.fault_row_errors()) {
        row_errors.insert(row, error_ns + ((fault_ns + fault_error_ns) as f64 * share_error) as u64);
    }
    *row_errors.entry(Row::KernelOther).or_default() += nested_error_ns;
    let cpus = std::thread::available_parallelism().map_or(1, usize::from) as u64;
    for row in LOCKING_ROWS.into_iter().chain([Row::LockWait]).filter(|_| spinning_share > 0.0) {
        *row_errors.entry(row).or_default() += counts.spinning_ns().1;
    }
    // A running thread's CPU clock is up to a tick old.
    row_errors.insert(Row::Blocked, running.min(cpus) * faultline_ebpf::tick_ns());
    Estimate { row_errors, user_error_ns: errors.user.sqrt() as u64, ..Estimate::default() }
}

/// One thread's `gaps`, with their CPU time split like the samples of `like`.
fn by_samples(gaps: &Gaps, like: &Gaps, clock: Clock) -> Reading {
    let mut part = Reading { span_ns: gaps.span_ns, cpu_ns: gaps.cpu_ns, ..Reading::default() };
    for (row, samples) in like.kernel_samples.measured() {
        let ns = (u128::from(gaps.cpu_ns) * u128::from(samples) / u128::from(like.samples().max(1))) as u64;
        // What the samples in user code cost is taken off later, with those of the bursts.
        let sampling_ns = ns / clock.period_ns * clock.sample_ns.min(clock.period_ns / 2);
        part.rows.add(row.clone(), ns - sampling_ns);
        part.rows.add(Row::Probe, sampling_ns);
    }
    part.own_ns = gaps.cpu_ns - part.rows.total_ns();
    part.rows.add(Row::Runqueue, gaps.runqueue_ns);
    part.rows.add(Row::Blocked, gaps.span_ns - gaps.cpu_ns - gaps.runqueue_ns);
    part.shift(&Row::Blocked, Row::LockWait, gaps.lock_wait_ns);
    part.shift(&Row::Runqueue, Row::LockWait, gaps.lock_wait_ns - part.rows.get(&Row::LockWait).unwrap_or(0));
    part.shootdowns_in_own_code = (gaps.shootdowns as f64 * part.own_ns as f64 / gaps.cpu_ns.max(1) as f64) as u64;
    part
}

/// Sums of squares, since each thread's samples are independent of the others'.
#[derive(Default)]
struct Errors {
    kernel: BTreeMap<Row, f64>,
    user: f64,
}

impl Errors {
    fn add(&mut self, gaps: &Gaps) {
        let square = |samples| (gaps.cpu_ns as f64 * sampling_margin(samples, gaps.samples())).powi(2);
        for row in [Row::FaultOther, Row::Mmap, Row::Munmap, Row::Madvise, Row::KernelOther] {
            *self.kernel.entry(row.clone()).or_default() += square(gaps.kernel_samples.get(&row).unwrap_or(0));
        }
        self.user += square(gaps.user_samples);
    }
}
