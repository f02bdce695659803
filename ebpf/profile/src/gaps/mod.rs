//! Fills in the gaps between bursts.
//!
//! The kernel's own counters give each thread's exact totals, and so what fell in its gaps: CPU time, waits for a CPU
//! and faults. The clock's samples split that CPU time among the rows (`time`). What only the hooks can tell, such as
//! the kinds of fault and the counts of calls, is taken to have been as in the nearest bursts (`counts`).

mod counts;
#[cfg(test)]
mod tests;
mod time;

use std::collections::BTreeMap;

use faultline_account::{Account, Estimates, Row, Syscalls};

pub(crate) use self::counts::Extrapolator;
use crate::reading::{Reading, Readings, known_sum};

/// What is known of the times in which the hooks did not measure a thread.
#[derive(Clone, Debug, Default)]
pub struct Gaps {
    pub(crate) span_ns: u64,
    pub(crate) cpu_ns: u64,
    pub(crate) runqueue_ns: u64,
    pub(crate) faults: u64,
    pub(crate) major_faults: u64,
    /// Counts of samples, by row. Every fault is under `fault_other`, unless it was inside a call.
    pub(crate) kernel_samples: Account,
    pub(crate) user_samples: u64,
    /// Those that came during a burst, before the thread had joined it.
    pub(crate) early_samples: u64,
    /// The count and bytes of the forks and long calls, and the sampled time of all calls.
    pub(crate) syscalls: Syscalls,
    /// The waits for the address-space lock that had stopped spinning, and the shootdowns that it received.
    pub(crate) lock_wait_ns: u64,
    pub(crate) shootdowns: u64,
}

impl Gaps {
    pub(crate) fn merge(&mut self, other: &Self) {
        self.span_ns += other.span_ns;
        self.cpu_ns += other.cpu_ns;
        self.runqueue_ns += other.runqueue_ns;
        self.faults += other.faults;
        self.major_faults += other.major_faults;
        self.kernel_samples.merge(&other.kernel_samples);
        self.user_samples += other.user_samples;
        self.early_samples += other.early_samples;
        self.lock_wait_ns += other.lock_wait_ns;
        self.shootdowns += other.shootdowns;
        self.syscalls = self.syscalls.zip_with(&other.syscalls, known_sum);
    }

    fn samples(&self) -> u64 {
        self.kernel_samples.total_ns() + self.user_samples
    }
}

/// The clock on the CPUs, and what the hooks add to a context switch.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Clock {
    pub(crate) period_ns: u64,
    pub(crate) sample_ns: u64,
    pub(crate) switch_ns: u64,
}

/// What filling in the gaps has added to all threads together. Errors are half of a 95% interval.
#[derive(Clone, Debug, Default)]
pub(crate) struct Estimate {
    /// The counts that belong to no one thread.
    pub(crate) counts: Reading,
    pub(crate) count_errors: Estimates,
    pub(crate) row_errors: BTreeMap<Row, u64>,
    /// The error of the time in user code.
    pub(crate) user_error_ns: u64,
}

/// Makes each reading whole.
pub(crate) fn fill(readings: &mut Readings, extrapolator: &Extrapolator) {
    let total = readings.total();
    if total.gaps.span_ns == 0 {
        return;
    }
    let counts = extrapolator.estimate(&total);
    let mut estimate = time::split(readings, &counts, extrapolator.clock);
    let fault_ns = |total: &Reading| FAULT_ROWS.iter().filter_map(|row| total.rows.get(row)).sum::<u64>();
    for reading in readings.iter_mut() {
        let [trace, guest, other, populated] = apportion(reading.gaps.faults, counts.places());
        std::iter::zip(&mut reading.faults, [trace, guest, other]).for_each(|(sum, more)| *sum += more);
        reading.populated += populated;
        reading.rusage_faults += reading.gaps.faults;
        reading.major_faults += reading.gaps.major_faults;
    }
    let added_fault_ns = fault_ns(&readings.total()) - fault_ns(&total);
    (estimate.counts, estimate.count_errors) = counts.finish(&total.gaps, added_fault_ns);
    readings.estimate = Some(estimate);
}

const FAULT_ROWS: [Row; 3] = [Row::FaultTrace, Row::FaultGuest, Row::FaultOther];

/// Splits `total` by `weights`, into parts that add up to it. With no weights there are no parts.
fn apportion<const N: usize>(total: u64, weights: [u64; N]) -> [u64; N] {
    let all: u128 = weights.iter().copied().map(u128::from).sum();
    let (mut weight_so_far, mut given) = (0, 0);
    weights.map(|weight| {
        weight_so_far += u128::from(weight);
        let due = (u128::from(total) * weight_so_far / all.max(1)) as u64;
        due - std::mem::replace(&mut given, due)
    })
}
