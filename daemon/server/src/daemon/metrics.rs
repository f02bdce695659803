//! What a scrape of the daemon shows.

use std::fmt;

use faultline_account::Residency;
use faultline_job::JobProfiler;
use faultline_job::outcome::Tiers;
use faultline_mapping::observe::{self, Role};
use faultline_profile::Settings;

use super::Daemon;
use crate::api::{CacheCounts, Status};
use crate::metrics::{Counter, Counters, Metrics, Page, Totals, by, only};

/// Starts at zero each counter that this daemon can measure, so that a rate includes the first job. An empty job shows
/// which those are.
pub(super) fn start_counters(totals: &Totals) {
    let profiler = JobProfiler::default();
    if let Ok(attachment) = profiler.attach(&Settings::default()) {
        drop(observe::enter(profiler.observer(), Role::Replay, "empty"));
        totals.start_at_zero(&attachment.snapshot());
    }
}

/// Everything that one scrape shows.
#[derive(Debug)]
pub(super) struct Scrape {
    status: Status,
    counters: Counters,
    /// Of running jobs and of named memories.
    tiers: Vec<Tiers>,
    /// Of running jobs.
    footprints: Vec<Residency>,
}

impl Scrape {
    pub(super) fn of(daemon: &Daemon) -> Self {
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
        let footprint = |part: fn(&Residency) -> u64| only(Some(self.footprints.iter().map(part).sum()));
        page.gauge("guest_resident_bytes", "Running jobs' resident guest memory", footprint(|job| job.resident_bytes))?;
        page.gauge("guest_huge_bytes", "What of that is in huge pages", footprint(|job| job.huge_bytes))
    }
}

impl Metrics for Scrape {
    fn write(&self, page: &mut Page<'_>) -> fmt::Result {
        [Self::daemon, Self::caches, Self::guests].into_iter().try_for_each(|part| part(self, page))?;
        page.measured(&self.counters)
    }
}
