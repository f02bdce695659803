//! A thread must compact or reclaim memory before it can have any.

use faultline_account::Blame;
use faultline_account::text::counted;

use crate::{Cause, Evidence, Finding};

pub(super) fn find(evidence: &Evidence<'_>) -> Option<Finding> {
    let stalls = evidence.measurement.stalls;
    let [compaction, reclaim] = [stalls.compaction, stalls.reclaim].map(Option::unwrap_or_default);
    let cost = evidence.cost(compaction.ns + reclaim.ns)?;
    let (what, cure) = if compaction.ns > reclaim.ns {
        ("Compacting memory to get huge pages", "Do without huge pages there, or ask for them early and keep them.")
    } else {
        ("Reclaiming memory", "The host or its cgroup is short of memory: give it more, or use less.")
    };
    let (place, at) = evidence.place(Blame::Stall, "The memory is needed");
    let summary = format!("{what} takes {cost}, in {}.{place}", counted(compaction.count + reclaim.count, "stall"));
    Some(cost.finding(Cause::Stalls, summary, cure, at))
}
