//! What all that was measured has added up to, running jobs included.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use faultline_account::{FaultKind, Measurement, Row};
use faultline_job::Progress;
use faultline_job::outcome::Tiers;

use faultline_host::lock;

/// The fault latency histogram has a bucket for each power of two in this range of nanoseconds, and one beyond.
pub(super) const LATENCY_POWERS: std::ops::RangeInclusive<u32> = 8..=30;

/// One counter. No variant holds a user's text, so there is a fixed number of them.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Counter {
    Accesses,
    TraceBytes,
    TierEvictions,
    TierReturns,
    /// Always a built-in row.
    AccountNs(Row),
    VirtualNs,
    Faults(&'static str),
    Kind(FaultKind),
    KindNs(FaultKind),
    MajorFaults,
    Signals,
    /// Faults shorter than 2 to this power, in nanoseconds, and in no lower bucket.
    Latency(u32),
    Calls(&'static str),
    Stalls(&'static str),
    StallNs(&'static str),
    LostEvents,
}

pub(crate) type Counters = BTreeMap<Counter, u64>;

/// What of one job is in the totals already.
#[derive(Default)]
pub(crate) struct Contribution {
    /// A named memory counts its tier events over all its jobs.
    pub(crate) tiers_at_start: Tiers,
    progress: Counters,
    measurement: Counters,
    /// Which measurement that is. Each time that the probes attach anew, one begins from zero.
    origin_ns: u64,
}

pub(crate) struct Totals {
    served: bool,
    attachments: AtomicI64,
    sums: Mutex<BTreeMap<Counter, Sum>>,
}

/// A sampled row can shrink as samples come in, and a Prometheus counter must not. So it waits until the true sum
/// has caught up.
#[derive(Default)]
struct Sum {
    now: u64,
    shown: u64,
}

impl Totals {
    pub(crate) fn new(served: bool) -> Self {
        Self { served, attachments: AtomicI64::new(0), sums: Mutex::default() }
    }

    /// Whether anybody can read the totals. If not, they need not be kept.
    pub(crate) fn are_served(&self) -> bool {
        self.served
    }

    pub(crate) fn attached(&self, change: i64) {
        self.attachments.fetch_add(change, Relaxed);
    }

    pub(crate) fn attachments(&self) -> u64 {
        self.attachments.load(Relaxed) as u64
    }

    /// Replaces a job's `contribution` with its latest figures.
    pub(crate) fn update(
        &self,
        contribution: &mut Contribution,
        progress: &Progress,
        measurement: Option<&Measurement>,
    ) {
        self.replace(&mut contribution.progress, of_progress(progress, &contribution.tiers_at_start));
        measurement.inspect(|measurement| self.update_measured(contribution, measurement));
    }

    pub(super) fn update_measured(&self, contribution: &mut Contribution, measurement: &Measurement) {
        if measurement.span_ns > 0 {
            if std::mem::replace(&mut contribution.origin_ns, measurement.origin_ns) != measurement.origin_ns {
                contribution.measurement.clear();
            }
            self.replace(&mut contribution.measurement, of_measurement(measurement));
        }
    }

    /// Makes the counters exist that a measurement like `example` adds to.
    pub(crate) fn start_at_zero(&self, example: &Measurement) {
        self.replace(&mut Counters::new(), of_measurement(example).into_keys().map(|counter| (counter, 0)).collect());
    }

    /// The counters that anything has measured so far.
    pub(crate) fn read(&self) -> Counters {
        let mut sums = lock(&self.sums);
        let show = |(counter, sum): (&Counter, &mut Sum)| {
            sum.shown = sum.shown.max(sum.now);
            (counter.clone(), sum.shown)
        };
        sums.iter_mut().map(show).collect()
    }

    fn replace(&self, old: &mut Counters, new: Counters) {
        let mut sums = lock(&self.sums);
        for (counter, value) in &*old {
            sums.entry(counter.clone()).or_default().now -= value;
        }
        for (counter, value) in &new {
            sums.entry(counter.clone()).or_default().now += value;
        }
        *old = new;
    }
}

fn of_progress(progress: &Progress, start: &Tiers) -> Counters {
    Counters::from([
        (Counter::Accesses, progress.accesses),
        (Counter::TraceBytes, progress.bytes_done),
        (Counter::TierEvictions, progress.tiers.evictions.saturating_sub(start.evictions)),
        (Counter::TierReturns, progress.tiers.returns.saturating_sub(start.returns)),
    ])
}

fn of_measurement(measurement: &Measurement) -> Counters {
    let Measurement { account, faults, syscalls, stalls, .. } = measurement;
    let mut counters = Counters::new();
    let mut add = |counter, value: Option<u64>| {
        if let Some(value) = value {
            *counters.entry(counter).or_default() += value;
        }
    };
    for (row, ns) in account.rows() {
        add(Counter::AccountNs(if matches!(row, Row::Phase(_)) { Row::UserOther } else { row.clone() }), ns);
    }
    add(Counter::VirtualNs, measurement.virtual_ns);
    add(Counter::Faults("trace"), faults.trace);
    add(Counter::Faults("guest"), faults.guest);
    add(Counter::Faults("other"), faults.other);
    add(Counter::Faults("populated"), faults.populated);
    add(Counter::Faults("unknown"), faults.count.filter(|_| faults.guest.is_none()));
    add(Counter::MajorFaults, faults.major);
    for (&kind, detail) in &faults.kinds {
        add(Counter::Kind(kind), faults.of_kind(kind));
        add(Counter::KindNs(kind), detail.ns);
    }
    add(Counter::Signals, measurement.signals.count);
    // The last bucket stands for the histogram, which exists before its first fault.
    add(Counter::Latency(LATENCY_POWERS.end() + 1), faults.histogram.as_ref().map(|_| 0));
    for bucket in faults.histogram.iter().flat_map(|histogram| histogram.buckets()) {
        // No bucket spans a power of two.
        let power = bucket.from_ns.checked_ilog2().map_or(0, |log| log + 1);
        add(Counter::Latency(power.clamp(*LATENCY_POWERS.start(), LATENCY_POWERS.end() + 1)), Some(bucket.count));
    }
    for (name, calls) in syscalls.named() {
        add(Counter::Calls(name), calls.count);
    }
    for (kind, stall) in [("compaction", stalls.compaction), ("reclaim", stalls.reclaim)] {
        add(Counter::Stalls(kind), stall.map(|stall| stall.count));
        add(Counter::StallNs(kind), stall.map(|stall| stall.ns));
    }
    add(Counter::LostEvents, Some(measurement.lost_events));
    counters
}

#[cfg(test)]
mod tests {
    use super::*;

    fn measured(origin_ns: u64, rows: &[(&str, u64)]) -> Measurement {
        let account = rows.iter().map(|&(row, ns)| (Row::named(row), ns)).collect();
        Measurement { origin_ns, span_ns: 1, account, ..Measurement::default() }
    }

    #[test]
    fn a_counter_never_falls_and_ends_at_the_true_sum() {
        let (totals, mut job) = (Totals::new(true), Contribution::default());
        let mut hash_after = |origin_ns, ns| {
            totals.update(&mut job, &Progress::default(), Some(&measured(origin_ns, &[("hash", ns)])));
            totals.read()[&Counter::AccountNs(Row::Hash)]
        };
        assert_eq!([hash_after(1, 50), hash_after(1, 40), hash_after(1, 70)], [50, 50, 70]);
        assert_eq!(hash_after(2, 5), 75, "a second attachment adds to the first");
    }

    #[test]
    fn users_phases_make_no_labels_and_unmeasured_rows_no_counters() {
        let totals = Totals::new(true);
        let measurement = measured(1, &[("my \"jit\"", 3), ("user_other", 4)]);
        totals.update(&mut Contribution::default(), &Progress::default(), Some(&measurement));
        let rows: Vec<_> = totals.read().into_iter().filter(|(key, _)| matches!(key, Counter::AccountNs(_))).collect();
        assert_eq!(rows, [(Counter::AccountNs(Row::UserOther), 7)]);
    }
}
