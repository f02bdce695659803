//! Threads wait for the address-space lock.

use faultline_account::{Blame, EventKind, Row};

use crate::{Cause, Evidence, Finding};

/// Less of the waiting than this is blamed on the program's own threads if something else holds the lock.
const LEAST_EXPLAINED: f64 = 0.25;

pub(super) fn find(evidence: &Evidence<'_>) -> Option<Finding> {
    let waits = evidence.measurement.lock_waits?;
    let cost = evidence.cost(evidence.row_ns(&[Row::LockWait]))?;
    let place = if waits.in_faults_ns > waits.ns / 2 { "Page faults" } else { "Threads" };
    let waited = format!("{place} wait for the address-space lock for {cost}.");
    if !evidence.is_program() {
        return Some(cost.finding(Cause::LockWaits, waited, "Try fewer threads, or --prefault.", None));
    }
    if (evidence.blamed_ns(Blame::Lock) as f64) < LEAST_EXPLAINED * waits.ns as f64 {
        let summary = format!("{waited} Its holder is not known: the program's own threads explain little of that.");
        let cure = "Look for a monitor that reads its maps or smaps in /proc, and for khugepaged.";
        return Some(cost.finding(Cause::LockWaits, summary, cure, None));
    }
    let Some(holder) = evidence.blamed(Blame::Lock) else {
        return Some(cost.finding(Cause::LockWaits, format!("{waited} It is held in many places."), REUSE, None));
    };
    let cure = match holder.culprit.call {
        Some(EventKind::Fork) => "Start children with posix_spawn, which does not copy the address space.",
        Some(EventKind::Fault) | None => REUSE,
        Some(_) if holder.culprit.bytes < 4 << 20 => REUSE,
        Some(_) => "Change smaller ranges or fewer, or reuse mappings in the threads that wait.",
    };
    let summary = format!("{waited} It is held by {}{}.", holder.call(), holder.within());
    Some(cost.finding(Cause::LockWaits, summary, holder.cure(cure), holder.at))
}

const REUSE: &str = "Keep mappings and reuse them, so that threads seldom need the lock.";
