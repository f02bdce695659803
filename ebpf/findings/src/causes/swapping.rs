//! Pages that the kernel swapped out must be read back.

use faultline_account::Blame;
use faultline_account::text::count;

use crate::{Cause, Evidence, Finding};

pub(super) fn find(evidence: &Evidence<'_>) -> Option<Finding> {
    let swap = evidence.measurement.files.iter().find(|file| file.is_swap)?;
    let cost = evidence.cost(super::file_faults::cost_ns(swap))?;
    let (place, at) = evidence.place(Blame::File, "They are touched");
    let summary = format!("Reading pages back from swap takes {cost}, in {} faults.{place}", count(swap.faults));
    Some(cost.finding(Cause::Swapping, summary, "Give it more memory, or have it use less at a time.", at))
}
