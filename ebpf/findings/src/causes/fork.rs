//! A fork copies the parent's page tables, the child frees them, and the parent faults on each page that it then writes.

use faultline_account::text::{bytes, counted};
use faultline_account::{Blame, FaultKind};

use crate::{Cause, Evidence, Finding};

/// In a smaller parent, most of a fork is what starting any process costs.
const LEAST_PARENT_BYTES: u64 = 16 << 20;

pub(super) fn find(evidence: &Evidence<'_>) -> Option<Finding> {
    let (measurement, forks) = (evidence.measurement, evidence.measurement.syscalls.fork);
    let forker = evidence.blamed(Blame::Fork);
    let mean_bytes = forks.bytes?.checked_div(forks.count?)?;
    let parent_bytes = mean_bytes.max(forker.as_ref().map_or(0, |forker| forker.culprit.bytes));
    if parent_bytes < LEAST_PARENT_BYTES {
        return None;
    }
    let [remap_ns, shared_ns] =
        [FaultKind::Remap, FaultKind::Shared].map(|kind| evidence.faults(kind).unwrap_or_default().1);
    let swap_ns: u64 = measurement.files.iter().filter(|file| file.is_swap).map(|file| file.ns).sum();
    let cost = evidence.cost(forks.cpu_ns? + remap_ns.saturating_sub(shared_ns + swap_ns))?;
    let (place, at) = evidence.place(Blame::Fork, "It forks");
    let summary = format!(
        "Copying and freeing page tables takes {cost}: {} of a parent with {}.{place}",
        counted(forks.bytes? / parent_bytes, "fork"),
        bytes(parent_bytes)
    );
    let cure = "Start programs with posix_spawn or vfork. If the child must be a copy, fork before memory grows, or mark \
                what it does not need with MADV_DONTFORK.";
    Some(cost.finding(Cause::Fork, summary, cure, at))
}
