//! New memory is faulted in and cleared.

use faultline_account::text::{bytes, counted};
use faultline_account::{Blame, FaultKind};

use crate::shares::Shares;
use crate::{Cause, Evidence, Finding};

/// Every program pays this once for the memory that it needs, so it takes more than other causes to be a finding.
const LEAST_SHARE: f64 = 0.25;
const LEAST_BYTES: u64 = 32 << 20;

pub(super) fn is_much_of_the_run(evidence: &Evidence<'_>, ns: u64) -> bool {
    evidence.share_of_run(ns) >= LEAST_SHARE
}

fn is_denied_huge_pages(evidence: &Evidence<'_>) -> bool {
    !evidence.offers_huge_pages || evidence.outcome.is_some_and(|outcome| outcome.thp_disabled)
}

/// How new memory comes, if that is most of what memory costs and this host has no cheaper way.
pub(crate) fn cheapest_way(evidence: &Evidence<'_>) -> Option<&'static str> {
    let (faults, (count, ns)) = (&evidence.measurement.faults, evidence.faults(FaultKind::FirstTouch)?);
    if ns <= evidence.memory_ns() / 2 {
        None
    } else if evidence.faults(FaultKind::Huge)?.1 > ns / 2 {
        Some("in huge pages")
    } else {
        (is_denied_huge_pages(evidence) && faults.populated? > count / 2).then_some("populated in bulk")
    }
}

pub(super) fn find(evidence: &Evidence<'_>) -> Option<Finding> {
    let (faults, ns) = (&evidence.measurement.faults, Shares::of(evidence).first_touch_ns);
    let cost = evidence.cost(ns).filter(|_| is_much_of_the_run(evidence, ns))?;
    let (count, new_bytes) = (faults.first_touch?, faults.anonymous_bytes?.saturating_sub(faults.repeat_bytes?));
    if faults.zero_page.unwrap_or(0).saturating_sub(faults.after_read.unwrap_or(0)) > count / 2 {
        let (place, at) = evidence.place(Blame::ZeroPage, "It is read");
        let summary =
            format!("Reading memory that was never written takes {cost}, in {}.{place}", counted(count, "fault"));
        let cure = "Skip what is known to be zero, or map it in one call with MADV_POPULATE_READ.";
        return Some(cost.finding(Cause::FirstTouch, summary, cure, at));
    }
    // Many small processes have much new memory together, and no range that huge pages could serve.
    let processes = 1 + evidence.measurement.syscalls.fork.count.unwrap_or(0);
    let peak_bytes = evidence.program.and_then(|program| program.peak_resident_bytes).unwrap_or(new_bytes);
    if new_bytes.min(peak_bytes) < LEAST_BYTES || new_bytes / processes < LEAST_BYTES / 8 {
        return None;
    }
    let cure = match (evidence.is_program(), is_denied_huge_pages(evidence)) {
        _ if cheapest_way(evidence).is_some() => return None,
        (true, false) => "Use huge pages for it, with MADV_HUGEPAGE, or touch less memory.",
        (true, true) => "This host gives no huge pages. Map it with MAP_POPULATE, or touch less memory.",
        (false, false) => "Use huge pages, with --thp madvise.",
        (false, true) => "Huge pages are denied here; faultline doctor says why. Try --prefault.",
    };
    let (place, at) = evidence.place(Blame::FirstTouch, "It is touched");
    let summary = format!("Faulting in {} of new memory takes {cost}.{place}", bytes(new_bytes));
    Some(cost.finding(Cause::FirstTouch, summary, cure, at))
}
