//! Read-only Prometheus metrics. Every label's values come from a fixed list, and what nothing has measured is absent.

mod totals;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use axum::routing::get;
use faultline_job::Footprint;
use faultline_job::outcome::Tiers;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, MetricEncoder, NoLabelSet, text};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;
pub(super) use totals::{Contribution, Totals};
use totals::{Counter, LATENCY_POWERS};

use super::Daemon;
use super::refusal::{Refusal, Result, blocking};
use crate::api::{CacheCounts, Status};

const TEXT_FORMAT: &str = "text/plain; version=0.0.4; charset=utf-8";

pub(super) fn router(daemon: Arc<Daemon>) -> Router {
    Router::new().route("/metrics", get(scrape)).with_state(daemon)
}

async fn scrape(State(daemon): State<Arc<Daemon>>) -> Result<impl IntoResponse> {
    blocking(move || {
        let mut registry = Registry::with_prefix("faultline");
        registry.register_collector(Box::new(Scrape::of(&daemon)));
        let mut page = String::new();
        text::encode(&mut page, &registry).map_err(Refusal::failed)?;
        Ok(([(CONTENT_TYPE, TEXT_FORMAT)], classic(&page)))
    })
    .await
}

/// The library writes OpenMetrics, where a counter is declared without its `_total`. Prometheus's own text format,
/// which promtool and every scraper read, declares it with.
fn classic(page: &str) -> String {
    let counters = page.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.strip_suffix(" counter"));
    counters.fold(page.to_owned(), |page, name| page.replace(&format!(" {name} "), &format!(" {name}_total ")))
}

/// Everything that one scrape shows.
#[derive(Debug)]
struct Scrape {
    status: Status,
    counters: BTreeMap<Counter, u64>,
    /// Of running jobs and of named memories.
    tiers: Vec<Tiers>,
    /// Of running jobs.
    footprints: Vec<Footprint>,
}

impl Scrape {
    fn of(daemon: &Daemon) -> Self {
        let (mut tiers, mut footprints) = (daemon.memories.tiers_at_rest(), Vec::new());
        for live in daemon.queue.running() {
            live.contribute();
            tiers.push(live.handle.progress().tiers);
            footprints.extend(live.handle.footprint());
        }
        Self { status: daemon.status(), counters: daemon.totals.read(), tiers, footprints }
    }

    fn daemon(&self, page: &mut Page<'_>) -> fmt::Result {
        let Status { jobs, memory, .. } = &self.status;
        let active = [("queued", jobs.queued), ("running", jobs.running)];
        let ended = [
            ("done", jobs.done),
            ("failed", jobs.failed),
            ("cancelled", jobs.cancelled),
            ("interrupted", jobs.interrupted),
        ];
        page.gauge("build_info", "The daemon's release", by("version", [(env!("CARGO_PKG_VERSION"), 1)]))?;
        page.gauge("jobs", "Jobs that wait or run", by("state", active))?;
        page.gauge(
            "jobs_limit",
            "The most jobs that may wait or run",
            by("state", [("queued", jobs.max_queued), ("running", jobs.max_running)]),
        )?;
        page.counter("jobs_ended", "Jobs that have ended", by("state", ended))?;
        page.gauge("memory_used_bytes", "The part of the memory budget in use", only(Some(memory.used_bytes)))?;
        page.gauge("memory_limit_bytes", "The memory budget", only(Some(memory.limit_bytes)))?;
        page.gauge("resident_bytes", "The daemon's resident size", only(memory.resident_bytes))?;
        page.gauge("memories", "Named memories", only(Some(self.status.memories)))?;
        page.gauge("connections", "Open connections to the API", only(Some(self.status.connections)))?;
        page.gauge("descriptors", "Open descriptors", only(self.status.descriptors))?;
        page.gauge("attachments", "Jobs and streams that keep the probes attached", only(Some(self.status.attachments)))
    }

    fn caches(&self, page: &mut Page<'_>) -> fmt::Result {
        let cache = &self.status.cache;
        let each = |part: fn(&CacheCounts) -> u64| {
            by("cache", [("whale", part(&cache.whale)), ("region", part(&cache.region))])
        };
        page.counter("cache_hits", "Requests that a cache served", each(|counts| counts.hits))?;
        page.counter("cache_misses", "Requests that a cache could not serve", each(|counts| counts.misses))?;
        page.counter("cache_evictions", "Blocks that a cache let go", each(|counts| counts.evictions))?;
        page.gauge("cache_bytes", "The size of the blocks in a cache", each(|counts| counts.bytes))?;
        page.gauge("cache_limit_bytes", "The most that a cache may keep", each(|counts| counts.limit_bytes))?;
        let calls = self.status.syscalls_by_purpose.iter().flat_map(|(purpose, calls)| {
            calls.named().map(|(call, made)| (vec![("call", call), ("purpose", purpose.name())], made.count as f64))
        });
        page.counter("mapping_calls", "Mapping calls, by the daemon's own count", calls.collect())
    }

    fn guests(&self, page: &mut Page<'_>) -> fmt::Result {
        let total = |counter| only(Some(self.counters.get(&counter).copied().unwrap_or(0)));
        page.counter("accesses", "Loads and stores replayed", total(Counter::Accesses))?;
        page.counter("trace_bytes", "Bytes of traces read, as they are stored", total(Counter::TraceBytes))?;
        page.counter("tier_evictions", "Pages that left the resident tier", total(Counter::TierEvictions))?;
        page.counter("tier_returns", "Pages that came back to the resident tier", total(Counter::TierReturns))?;
        let mut sums = Tiers::default().named();
        for (sum, (_, tier)) in self.tiers.iter().flat_map(|tiers| tiers.named().into_iter().enumerate()) {
            sums[sum].1.pages += tier.pages;
            sums[sum].1.bytes += tier.bytes;
        }
        page.gauge("tier_pages", "Guest pages in each tier", by("tier", sums.map(|(name, tier)| (name, tier.pages))))?;
        page.gauge(
            "tier_bytes",
            "The bytes that hold each tier",
            by("tier", sums.map(|(name, tier)| (name, tier.bytes))),
        )?;
        let footprint = |part: fn(&Footprint) -> u64| only(Some(self.footprints.iter().map(part).sum()));
        page.gauge("guest_resident_bytes", "Running jobs' resident guest memory", footprint(|job| job.resident_bytes))?;
        page.gauge("guest_huge_bytes", "What of that is in huge pages", footprint(|job| job.huge_bytes))
    }

    fn measured(&self, page: &mut Page<'_>) -> fmt::Result {
        let one = |counter| only(self.counters.get(&counter).copied());
        let labelled = |label, pick: fn(&Counter) -> Option<&str>| {
            by(label, self.counters.iter().filter_map(|(counter, value)| Some((pick(counter)?, *value))))
        };
        let rows =
            labelled("row", |counter| if let Counter::AccountNs(row) = counter { Some(row.key()) } else { None });
        let faults =
            labelled("region", |counter| if let Counter::Faults(region) = counter { Some(region) } else { None });
        let calls = labelled("call", |counter| if let Counter::Calls(call) = counter { Some(call) } else { None });
        let stalls = labelled("kind", |counter| if let Counter::Stalls(kind) = counter { Some(kind) } else { None });
        let stall_ns = labelled("kind", |counter| if let Counter::StallNs(kind) = counter { Some(kind) } else { None });
        page.counter("account_seconds", "Where measured jobs' time went", seconds(rows))?;
        page.counter("virtual_seconds", "Time on measured jobs' virtual clocks", seconds(one(Counter::VirtualNs)))?;
        page.counter("faults", "Measured jobs' page faults", faults)?;
        page.counter("major_faults", "Those that waited for I/O", one(Counter::MajorFaults))?;
        page.counter("syscalls", "Measured jobs' system calls", calls)?;
        page.counter("stalls", "Direct compaction and reclaim in measured jobs", stalls)?;
        page.counter("stall_seconds", "The time in those stalls", seconds(stall_ns))?;
        page.counter("lost_events", "Events, samples and threads that measuring dropped", one(Counter::LostEvents))
    }

    /// The probes keep counts by bucket, so the sum is an estimate: each fault at the middle of its bucket.
    fn latency(&self, page: &mut Page<'_>) -> fmt::Result {
        let beyond = LATENCY_POWERS.end() + 1;
        let (mut buckets, mut sum, mut count) = (Vec::new(), 0.0, 0);
        for power in LATENCY_POWERS.chain([beyond]) {
            let faults = self.counters.get(&Counter::Latency(power)).copied().unwrap_or(0);
            let below = f64::from(power).exp2() / 1e9;
            buckets.push((if power == beyond { f64::MAX } else { below }, faults));
            (sum, count) = (sum + 0.75 * below * faults as f64, count + faults);
        }
        if count == 0 {
            return Ok(());
        }
        let help = "The latency of probed page faults; the sum is an estimate";
        let mut metric = page.0.encode_descriptor("fault_latency_seconds", help, None, MetricType::Histogram)?;
        metric.encode_histogram::<NoLabelSet>(sum, count, &buckets, None)
    }
}

impl Collector for Scrape {
    fn encode(&self, encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let mut page = Page(encoder);
        let parts = [Self::daemon, Self::caches, Self::guests, Self::measured, Self::latency];
        parts.into_iter().try_for_each(|part| part(self, &mut page))
    }
}

/// The values of one metric, each with its labels.
type Series<'a> = Vec<(Vec<(&'static str, &'a str)>, f64)>;

fn by<'a>(label: &'static str, values: impl IntoIterator<Item = (&'a str, u64)>) -> Series<'a> {
    values.into_iter().map(|(name, value)| (vec![(label, name)], value as f64)).collect()
}

fn only(value: Option<u64>) -> Series<'static> {
    value.into_iter().map(|value| (Vec::new(), value as f64)).collect()
}

fn seconds(series: Series<'_>) -> Series<'_> {
    series.into_iter().map(|(labels, ns)| (labels, ns / 1e9)).collect()
}

struct Page<'a>(DescriptorEncoder<'a>);

impl Page<'_> {
    fn counter(&mut self, name: &str, help: &str, series: Series<'_>) -> fmt::Result {
        self.metric(name, help, MetricType::Counter, &series)
    }

    fn gauge(&mut self, name: &str, help: &str, series: Series<'_>) -> fmt::Result {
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
}
