//! A thread that takes pages away interrupts every CPU that runs its process, and waits for them.

use faultline_account::Blame;
use faultline_account::text::count;

use crate::shares::sending_ns;
use crate::{Cause, Evidence, Finding};

pub(super) fn find(evidence: &Evidence<'_>) -> Option<Finding> {
    let shootdowns = evidence.measurement.shootdowns?;
    let cost = evidence.cost(shootdowns.received * shootdowns.receiver_ns? + sending_ns(shootdowns))?;
    let sender = evidence.blamed(Blame::Shootdown);
    let sent = sender.as_ref().map(|sender| format!(" They are sent by {}{}.", sender.call(), sender.within()));
    let summary = format!(
        "Threads interrupt each other {} times to flush TLBs, for an estimated {cost}.{}",
        count(shootdowns.received),
        sent.unwrap_or_default()
    );
    let cure = "Keep the pages, or give back or protect many at a time.";
    let cure = sender.as_ref().map_or(cure, |sender| sender.cure(cure));
    Some(cost.finding(Cause::Shootdowns, summary, cure, sender.and_then(|sender| sender.at)))
}
