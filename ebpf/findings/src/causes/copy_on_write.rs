//! A write to a page that is shared with a parent, a child or a file copies it.

use faultline_account::text::count;
use faultline_account::{Blame, FaultKind};

use crate::{Cause, Evidence, FAULTS_TO_START, Finding};

pub(super) fn find(evidence: &Evidence<'_>) -> Option<Finding> {
    let (copies, ns) = evidence.faults(FaultKind::CopyOnWrite)?;
    let cost = evidence.cost(ns)?;
    if copies < FAULTS_TO_START * (1 + evidence.measurement.syscalls.fork.count.unwrap_or(0)) {
        return None;
    }
    let (blame, sharer, cure) = if !evidence.is_program() {
        (Blame::FileCopy, "the snapshot", "Try --restore-mode read, which copies it all at once.")
    } else if evidence.blamed_ns(Blame::FileCopy) > evidence.blamed_ns(Blame::Copy) {
        (
            Blame::FileCopy,
            "a file that is mapped privately",
            "Read what is to be changed into memory, or map the file shared.",
        )
    } else {
        let cure = "Keep what is written apart from what is only read, or share it with MAP_SHARED. In Python, \
                    gc.freeze() before the fork helps. Huge pages do not.";
        (Blame::Copy, "another process since a fork", cure)
    };
    let (place, at) = evidence.place(blame, "They are written");
    let summary = format!("Copying {} pages that are shared with {sharer} takes {cost}.{place}", count(copies));
    Some(cost.finding(Cause::CopyOnWrite, summary, cure, at))
}
