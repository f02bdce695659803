//! A read of new memory maps the zero page, so the write that follows faults again.

use faultline_account::text::count;
use faultline_account::{Blame, FaultKind};

use crate::shares::Shares;
use crate::{Cause, Evidence, Finding};

pub(super) fn find(evidence: &Evidence<'_>) -> Option<Finding> {
    let (pages, _) = evidence.faults(FaultKind::AfterRead)?;
    let ns = Shares::of(evidence).read_before_write_ns;
    let cost = evidence.cost(ns).filter(|_| super::first_touch::is_much_of_the_run(evidence, ns))?;
    let (place, at) = evidence.place(Blame::ZeroPage, "The read is");
    let summary =
        format!("{} pages fault twice, once to be read and again to be written: {cost}.{place}", count(pages));
    let cure = "Write each page before reading it, or map it with MAP_POPULATE. A compiler turns malloc and memset into \
                calloc, which writes nothing.";
    Some(cost.finding(Cause::ReadBeforeWrite, summary, cure, at))
}
