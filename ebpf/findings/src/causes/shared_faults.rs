//! Each process has page tables of its own for shared memory, and fills them one fault at a time.

use faultline_account::text::count;
use faultline_account::{Blame, FaultKind, Row};

use crate::shares::part;
use crate::{Cause, Evidence, Finding};

pub(super) fn find(evidence: &Evidence<'_>) -> Option<Finding> {
    let (faults, ns) = evidence.faults(FaultKind::Shared)?;
    // Each process also takes those page tables apart at its exit.
    let calls = &evidence.measurement.syscalls;
    let others_ns: u64 =
        [calls.munmap.cpu_ns, calls.brk.cpu_ns, calls.fork.cpu_ns.map(|ns| ns / 2)].into_iter().flatten().sum();
    let exits_ns = evidence.row_ns(&[Row::Munmap]).saturating_sub(others_ns);
    let cost = evidence
        .cost(ns + part(exits_ns, ns, evidence.row_ns(&[Row::FaultTrace, Row::FaultGuest, Row::FaultOther])))?;
    let (place, at) = evidence.place(Blame::Shared, "It is touched");
    let summary =
        format!("Mapping shared memory that is already there takes {cost}, in {} faults.{place}", count(faults));
    let cure = "Put it in hugetlb pages (MAP_HUGETLB; PostgreSQL's huge_pages), or keep the processes and their mappings \
                for longer, as a pool does.";
    Some(cost.finding(Cause::SharedFaults, summary, cure, at))
}
