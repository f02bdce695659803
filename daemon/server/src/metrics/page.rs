//! Writing metrics.

use std::fmt;

use prometheus_client::encoding::{DescriptorEncoder, MetricEncoder, NoLabelSet};
use prometheus_client::metrics::MetricType;

use super::totals::{Counter, Counters, LATENCY_POWERS};

/// The values of one metric, each with its labels.
pub(crate) type Series<'a> = Vec<(Vec<(&'static str, &'a str)>, f64)>;

pub(crate) fn by<'a>(label: &'static str, values: impl IntoIterator<Item = (&'a str, u64)>) -> Series<'a> {
    values.into_iter().map(|(name, value)| (vec![(label, name)], value as f64)).collect()
}

pub(crate) fn only(value: Option<u64>) -> Series<'static> {
    value.into_iter().map(|value| (Vec::new(), value as f64)).collect()
}

pub(super) fn seconds(series: Series<'_>) -> Series<'_> {
    series.into_iter().map(|(labels, ns)| (labels, ns / 1e9)).collect()
}

pub(crate) struct Page<'a>(pub(super) DescriptorEncoder<'a>);

impl Page<'_> {
    pub(crate) fn counter(&mut self, name: &str, help: &str, series: Series<'_>) -> fmt::Result {
        self.metric(name, help, MetricType::Counter, &series)
    }

    pub(crate) fn gauge(&mut self, name: &str, help: &str, series: Series<'_>) -> fmt::Result {
        self.metric(name, help, MetricType::Gauge, &series)
    }

    fn metric(&mut self, name: &str, help: &str, kind: MetricType, series: &Series<'_>) -> fmt::Result {
        if series.is_empty() {
            return Ok(());
        }
        let mut metric = self.0.encode_descriptor(name, help, None, kind)?;
        let encode = |metric: &mut MetricEncoder<'_>, value: &f64| match kind {
            MetricType::Counter => metric.encode_counter::<NoLabelSet, _, f64>(value, None),
            _ => metric.encode_gauge(value),
        };
        series.iter().try_for_each(|(labels, value)| match labels.is_empty() {
            true => encode(&mut metric, value),
            false => encode(&mut metric.encode_family(labels)?, value),
        })
    }

    /// The counters that measurements add to.
    pub(crate) fn measured(&mut self, counters: &Counters) -> fmt::Result {
        let one = |counter| only(counters.get(&counter).copied());
        let labelled = |label, pick: fn(&Counter) -> Option<&str>| {
            by(label, counters.iter().filter_map(|(counter, value)| Some((pick(counter)?, *value))))
        };
        let rows =
            labelled("row", |counter| if let Counter::AccountNs(row) = counter { Some(row.key()) } else { None });
        let faults =
            labelled("region", |counter| if let Counter::Faults(region) = counter { Some(region) } else { None });
        let kinds = labelled("kind", |counter| if let Counter::Kind(kind) = counter { Some(kind.key()) } else { None });
        let kind_ns =
            labelled("kind", |counter| if let Counter::KindNs(kind) = counter { Some(kind.key()) } else { None });
        let calls = labelled("call", |counter| if let Counter::Calls(call) = counter { Some(call) } else { None });
        let stalls = labelled("kind", |counter| if let Counter::Stalls(kind) = counter { Some(kind) } else { None });
        let stall_ns = labelled("kind", |counter| if let Counter::StallNs(kind) = counter { Some(kind) } else { None });
        self.counter("account_seconds", "Where the measured time went", seconds(rows))?;
        self.counter("virtual_seconds", "Time on the virtual clock", seconds(one(Counter::VirtualNs)))?;
        self.counter("faults", "Measured page faults", faults)?;
        self.counter("fault_kinds", "Faults by their cause; huge and major overlap the others", kinds)?;
        self.counter("fault_kind_seconds", "The time in those faults", seconds(kind_ns))?;
        self.counter("major_faults", "Those that waited for I/O", one(Counter::MajorFaults))?;
        self.counter("syscalls", "Measured system calls", calls)?;
        self.counter("signals", "Signals delivered to a handler", one(Counter::Signals))?;
        self.counter("stalls", "Direct compaction and reclaim", stalls)?;
        self.counter("stall_seconds", "The time in those stalls", seconds(stall_ns))?;
        self.counter("lost_events", "Events, samples and threads that measuring dropped", one(Counter::LostEvents))?;
        self.latency(counters)
    }

    /// The probes keep counts by bucket, so the sum is an estimate: each fault at the middle of its bucket.
    fn latency(&mut self, counters: &Counters) -> fmt::Result {
        let beyond = LATENCY_POWERS.end() + 1;
        let (mut buckets, mut sum, mut count) = (Vec::new(), 0.0, 0);
        for power in LATENCY_POWERS.chain([beyond]) {
            let faults = counters.get(&Counter::Latency(power)).copied().unwrap_or(0);
            let below = f64::from(power).exp2() / 1e9;
            buckets.push((if power == beyond { f64::MAX } else { below }, faults));
            (sum, count) = (sum + 0.75 * below * faults as f64, count + faults);
        }
        if !counters.contains_key(&Counter::Latency(beyond)) {
            return Ok(());
        }
        let help = "The latency of probed page faults; the sum is an estimate";
        let mut metric = self.0.encode_descriptor("fault_latency_seconds", help, None, MetricType::Histogram)?;
        metric.encode_histogram::<NoLabelSet>(sum, count, &buckets, None)
    }
}
