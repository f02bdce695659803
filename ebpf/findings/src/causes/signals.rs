//! The kernel delivers signals, as it does for each access to a protected page.

use faultline_account::Blame;
use faultline_account::text::count;

use crate::{Cause, Evidence, Finding};

pub(super) fn find(evidence: &Evidence<'_>) -> Option<Finding> {
    let signals = evidence.measurement.signals;
    let cost = evidence.cost(signals.ns?)?;
    let (source, start, cure) = if signals.from_faults? > signals.count? / 2 {
        (" for accesses to protected pages", "The access is", "Check in the code instead, or protect pages less often.")
    } else {
        ("", "They arrive", "Send fewer, or use a flag or an eventfd.")
    };
    let (place, at) = evidence.place(Blame::Signal, start);
    let summary = format!("Delivering {} signals{source} takes {cost}.{place}", count(signals.count?));
    Some(cost.finding(Cause::Signals, summary, cure, at))
}
