//! Memory keeps growing.

use faultline_account::footprint::{Growth, Trend};
use faultline_account::text::{bytes, duration};
use faultline_account::{Blame, FaultKind, Footprint};

use crate::{Cause, Evidence, Finding};

/// Less than this, or for less time, is a start-up or noise.
const LEAST: Trend = Trend { bytes: 4 << 20, span_ns: 1_000_000_000 };
const LEAK: &str = "If it is no cache with a limit, it is a leak.";

fn is_notable(trend: &Trend) -> bool {
    trend.bytes >= LEAST.bytes && trend.span_ns >= LEAST.span_ns
}

fn summary(trend: Trend) -> String {
    let rate = (trend.bytes as f64 * 1e9 / trend.span_ns as f64) as u64;
    format!(
        "Memory grew throughout: by an estimated {} in {}, or {} a second.",
        bytes(trend.bytes),
        duration(trend.span_ns),
        bytes(rate)
    )
}

pub(super) fn find(evidence: &Evidence<'_>) -> Option<Finding> {
    let program = evidence.program?;
    let trend = program.anonymous_over_time.trend().filter(is_notable)?;
    // A command that has done its work may have needed it all: it filled memory at full speed, or gave it back.
    let touching_ns = evidence.faults(FaultKind::FirstTouch).map_or(0, |(_, ns)| ns);
    let is_filling = super::first_touch::is_much_of_the_run(evidence, touching_ns);
    let calls = evidence.measurement.syscalls.named();
    let freed_bytes = calls.iter().filter_map(|(_, calls)| calls.freed_bytes).fold(0, u64::saturating_add);
    if !program.partial && (is_filling || trend.bytes < 4 * LEAST.bytes || freed_bytes >= trend.bytes / 2) {
        return None;
    }
    let (place, at) = evidence.place(Blame::FirstTouch, "It is touched");
    let cure = format!("{LEAK} Free what is no longer needed.");
    let of_bytes = program.peak_resident_bytes.unwrap_or(trend.bytes);
    Some(Finding { at, ..Finding::of_size(Cause::Growth, trend.bytes, of_bytes, summary(trend) + &place, cure) })
}

pub(crate) fn of(footprint: &Footprint, growth: &Growth) -> Option<Finding> {
    let trend = growth.series.trend().filter(is_notable)?;
    let (part, _) = growth.parts.named().into_iter().max_by_key(|(_, bytes)| *bytes)?;
    let chief = growth.processes.first().filter(|first| growth.processes.len() > 1 && first.bytes > growth.bytes / 2);
    let process =
        chief.map(|process| format!(", and the process {} ({})", process.pid, process.name)).unwrap_or_default();
    let cure = match growth.parts.heap_freed.is_some_and(|freed| freed > growth.bytes / 2) {
        true => "It is freed, but glibc does not reuse it. Call malloc_trim(0) from a timer.".to_owned(),
        false => format!("{LEAK} faultline record, and then report, names the code that holds it."),
    };
    let summary = format!("{} The part that grew most is \"{part}\"{process}.", summary(trend));
    Some(Finding::of_size(Cause::Growth, trend.bytes, footprint.resident_bytes, summary, cure))
}
