//! Each process has page tables of its own for shared memory, and fills them one fault at a time.

use faultline_account::text::count;
use faultline_account::{Blame, FaultKind};

use crate::{Cause, Evidence, Finding};

pub(super) fn find(evidence: &Evidence<'_>) -> Option<Finding> {
    let (faults, ns) = evidence.faults(FaultKind::Shared)?;
    let cost = evidence.cost(ns)?;
    let (place, at) = evidence.place(Blame::Shared, "It is touched");
    let summary =
        format!("Mapping shared memory that is already there takes {cost}, in {} faults.{place}", count(faults));
    let cure = "Put it in hugetlb pages (MAP_HUGETLB; PostgreSQL's huge_pages), or keep the processes and their mappings \
                for longer, as a pool does.";
    Some(cost.finding(Cause::SharedFaults, summary, cure, at))
}
