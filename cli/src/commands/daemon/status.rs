//! `faultline status`.

use std::time::Duration;

use anyhow::Result;
use faultline_account::text::{bytes, count, known, printable};
use faultline_report::Table;
use faultline_server::Status;
use faultline_server::api::CacheCounts;

use super::SocketArgs;
use crate::output;

pub(super) const EXAMPLES: &str = "\
Examples:
  faultline status --socket /run/faultline/faultline.sock
  faultline status --json | jq .cache.whale";

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    socket: SocketArgs,
}

impl Args {
    pub(super) fn run(self) -> Result<()> {
        let status = self.socket.client()?.status()?;
        if self.json { output::print_json(&status) } else { output::print(text(&status)) }
    }
}

fn text(status: &Status) -> String {
    let Status { jobs, memory, cache, .. } = status;
    let calls = status.syscalls.named().map(|(name, calls)| format!("{} {name}", count(calls.count)));
    let lines = [
        (
            "jobs",
            format!("{} of {} running, {} of {} queued", jobs.running, jobs.max_running, jobs.queued, jobs.max_queued),
        ),
        (
            "ended",
            format!(
                "{} done, {} failed, {} cancelled, {} interrupted",
                count(jobs.done),
                count(jobs.failed),
                count(jobs.cancelled),
                count(jobs.interrupted)
            ),
        ),
        (
            "budget",
            format!(
                "{} of {} in use, {} at the peak",
                bytes(memory.used_bytes),
                bytes(memory.limit_bytes),
                bytes(memory.peak_bytes)
            ),
        ),
        ("named memories", count(status.memories)),
        ("whale cache", cache_line(&cache.whale)),
        ("region cache", cache_line(&cache.region)),
        ("mapping calls", calls.join(", ")),
        (
            "process",
            format!(
                "{} resident, {} descriptors",
                known(memory.resident_bytes, bytes),
                known(status.descriptors, count)
            ),
        ),
        ("metrics", status.metrics_address.map_or("off".to_owned(), |address| format!("http://{address}/metrics"))),
    ];
    let up = humantime::format_duration(Duration::from_secs(status.uptime_ns / 1_000_000_000));
    let rows = lines.map(|(label, figures)| vec![label.to_owned(), figures]).into();
    let lines = Table { word_columns: 2, last_word_columns: 0, rows };
    format!("faultline {}  pid {}  up {up}\n\n{lines}", printable(&status.version), status.pid)
}

fn cache_line(cache: &CacheCounts) -> String {
    let rate = cache.hit_rate().map_or_else(String::new, |rate| format!(" ({:.1}%)", rate * 100.0));
    let [hits, misses, evictions] = [cache.hits, cache.misses, cache.evictions].map(count);
    format!(
        "{} of {} kept; {hits} hits{rate}, {misses} misses, {evictions} evictions",
        bytes(cache.bytes),
        bytes(cache.limit_bytes)
    )
}
