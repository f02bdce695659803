//! The calls that map, unmap and protect memory take long in themselves.

use faultline_account::text::counted;
use faultline_account::{Blame, EventKind};

use crate::shares::Shares;
use crate::{Cause, Evidence, Finding};

/// Every process maps its libraries as it starts. That is what a process costs, and has no cure here.
const CALLS_TO_START: u64 = 200;

pub(super) fn find(evidence: &Evidence<'_>) -> Option<Finding> {
    let (Shares { calls, calls_ns, .. }, syscalls) = (Shares::of(evidence), &evidence.measurement.syscalls);
    let cost = evidence.cost(calls_ns)?;
    if calls < CALLS_TO_START * syscalls.fork.count.unwrap_or(0) {
        return None;
    }
    let caller = evidence.blamed(Blame::Call);
    let is_advice = syscalls.madvise.cpu_ns > Some(calls_ns / 2) && syscalls.madvise.freed_bytes == Some(0);
    let cure = match caller.as_ref().and_then(|caller| caller.culprit.call) {
        _ if !evidence.is_program() && is_advice => {
            "Most is advice that frees nothing, as --thp collapse gives. See with faultline compare whether that pays."
        }
        _ if !evidence.is_program() => "Keep mappings with --cache both.",
        Some(EventKind::Mprotect) => "Change protection less often or for less memory, or map the memory twice.",
        Some(EventKind::Mremap) => "Grow the mapping in larger steps.",
        _ => "Map once and reuse the memory.",
    };
    let cure = caller.as_ref().map_or(cure, |caller| caller.cure(cure));
    let chief = caller.as_ref().map(|caller| format!(" The costliest is {}{}.", caller.call(), caller.within()));
    let summary =
        format!("Changing mappings takes {cost}, in {}.{}", counted(calls, "call"), chief.unwrap_or_default());
    Some(cost.finding(Cause::MappingCalls, summary, cure, caller.and_then(|caller| caller.at)))
}
