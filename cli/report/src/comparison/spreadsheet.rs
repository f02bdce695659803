//! Comparisons as CSV: a line for each arm, and one for each trace that failed.

use serde::Serialize;

use super::tuning::assignments;
use faultline_account::text::printable;
use faultline_results::sweep::Failure;
use faultline_results::tuning::{Outcome, Tuning};
use faultline_results::{Comparison, Flag};

#[derive(Default, Serialize)]
struct Line {
    trace: Option<String>,
    arm: Option<String>,
    runs: Option<usize>,
    median_ns: Option<u64>,
    min_ns: Option<u64>,
    max_ns: Option<u64>,
    speed: Option<f64>,
    speed_low: Option<f64>,
    speed_high: Option<f64>,
    huge_bytes: Option<u64>,
    fault_count: Option<u64>,
    peak_resident_bytes: Option<u64>,
    cold_runs: Option<usize>,
    busy_runs: Option<usize>,
    winner: Option<String>,
    reason: String,
    // Scripts count columns, so a new one goes last.
    metric: Option<f64>,
}

pub(super) fn csv(comparisons: &[Comparison], failed: &[Failure]) -> String {
    let arms = comparisons.iter().flat_map(|comparison| {
        comparison.arms.iter().map(|arm| {
            let interval = arm.speed.and_then(|speed| speed.interval);
            Line {
                trace: comparison.conditions.trace.as_deref().map(cell),
                arm: Some(cell(arm.name())),
                runs: Some(arm.runs.len()),
                median_ns: arm.median_ns,
                min_ns: arm.runs_ns.iter().min().copied(),
                max_ns: arm.runs_ns.iter().max().copied(),
                speed: arm.speed.map(|speed| speed.ratio),
                speed_low: interval.map(|[low, _]| low),
                speed_high: interval.map(|[_, high]| high),
                huge_bytes: arm.huge_bytes,
                fault_count: arm.fault_count,
                peak_resident_bytes: arm.peak_resident_bytes,
                cold_runs: Some(arm.flagged(Flag::Cold)),
                busy_runs: Some(arm.flagged(Flag::Busy)),
                winner: comparison.verdict.winner.as_deref().map(cell),
                reason: cell(&comparison.verdict.reason),
                metric: arm.metric,
            }
        })
    });
    let failures = failed.iter().map(|failure| Line {
        trace: Some(cell(&failure.trace)),
        reason: cell(&format!("Failed: {}", failure.error)),
        ..Line::default()
    });
    write(arms.chain(failures))
}

#[derive(Serialize)]
struct CandidateLine {
    name: String,
    outcome: Outcome,
    runs: usize,
    median_ns: Option<u64>,
    speed: Option<f64>,
    speed_low: Option<f64>,
    speed_high: Option<f64>,
    huge_bytes: Option<u64>,
    fault_count: Option<u64>,
    peak_resident_bytes: Option<u64>,
    environment: String,
    advise: String,
    why: Option<String>,
    metric: Option<f64>,
}

/// A line for the baseline and for each candidate. The best one has the figures of its confirmation.
pub(super) fn tuning(tuning: &Tuning) -> String {
    let others = tuning.candidates.iter().filter(|candidate| candidate.outcome != Outcome::Confirmed);
    write([&tuning.baseline].into_iter().chain(&tuning.best).chain(others).map(|candidate| CandidateLine {
        name: cell(&candidate.name),
        outcome: candidate.outcome,
        runs: candidate.runs_ns.len(),
        median_ns: candidate.median_ns,
        speed: candidate.ratio,
        speed_low: candidate.interval.map(|[low, _]| low),
        speed_high: candidate.interval.map(|[_, high]| high),
        huge_bytes: candidate.huge_bytes,
        fault_count: candidate.fault_count,
        peak_resident_bytes: candidate.peak_resident_bytes,
        environment: cell(&assignments(candidate)),
        advise: cell(&candidate.advise.iter().map(ToString::to_string).collect::<Vec<_>>().join("; ")),
        why: candidate.why.as_deref().map(cell),
        metric: candidate.metric,
    }))
}

fn write(lines: impl Iterator<Item = impl Serialize>) -> String {
    let mut bytes = Vec::new();
    let mut writer = csv::Writer::from_writer(&mut bytes);
    for line in lines {
        writer.serialize(line).expect("a flat record can be written to memory");
    }
    drop(writer);
    String::from_utf8_lossy(&bytes).into_owned()
}

/// A user's text, such that a spreadsheet does not take it for a formula.
fn cell(text: &str) -> String {
    let quote = if text.trim_start().starts_with(['=', '+', '-', '@']) { "'" } else { "" };
    format!("{quote}{}", printable(text))
}
