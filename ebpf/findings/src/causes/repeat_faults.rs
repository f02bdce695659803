//! Memory is given back to the kernel, and then faulted in again.

use faultline_account::text::bytes;
use faultline_account::{Blame, EventKind, FaultKind, Row};

use crate::shares::{Shares, part};
use crate::{Cause, Evidence, Finding};

/// Without the probes, faults are taken for the cause of the kernel's time if there is one for so much of it.
const MOST_KERNEL_NS_FOR_A_FAULT: u64 = 20_000;
const LEAST_ESTIMATED_REPEATS: u64 = 5000;
const KEEP: &str = "Reuse the memory, or have the allocator keep what is freed.";

pub(super) fn find(evidence: &Evidence<'_>) -> Option<Finding> {
    // Without the probes, repeats have a count and no time.
    if evidence.measurement.faults.kinds.get(&FaultKind::Repeat)?.ns.is_none() {
        return estimated(evidence);
    }
    let cost = evidence.cost(Shares::of(evidence).repeats_ns)?;
    let again = format!("Faulting in memory that was given back takes {cost}: {}.", sizes(evidence)?);
    if !evidence.is_program() {
        return Some(cost.finding(
            Cause::RepeatFaults,
            again,
            "Keep it with --cache both, or a larger --resident.",
            None,
        ));
    }
    let mechanism = mechanism(evidence);
    // What asks for the memory again is the line to change. Advice gives back what nobody asks for again.
    let blames =
        [(Blame::Regain, "It is asked for"), (Blame::Release, "It is given back"), (Blame::Repeat, "It is touched")];
    let is_asked_for = matches!(mechanism, Some((EventKind::Munmap | EventKind::Brk, _)));
    let explains = |blame| evidence.blamed_ns(blame) >= evidence.blamed_ns(Blame::Repeat) / 4;
    let fitting = blames.into_iter().skip(usize::from(!is_asked_for)).filter(|&(blame, _)| explains(blame));
    let (place, at) =
        fitting.map(|(blame, start)| evidence.place(blame, start)).find(|(_, at)| at.is_some()).unwrap_or_default();
    let how = mechanism.map(|(call, example)| format!(" Most goes back by {call}{example}.")).unwrap_or_default();
    Some(cost.finding(Cause::RepeatFaults, format!("{again}{how}{place}"), KEEP, at))
}

fn sizes(evidence: &Evidence<'_>) -> Option<String> {
    let faults = &evidence.measurement.faults;
    Some(match (faults.anonymous_bytes?, evidence.program.and_then(|program| program.peak_resident_bytes)) {
        (all, Some(held)) if all > 2 * held => format!("{} was faulted in to hold {}", bytes(all), bytes(held)),
        _ => format!("{} was faulted in again", bytes(faults.repeat_bytes?)),
    })
}

/// The call that freed enough to explain most of the repeats, and who makes such calls.
fn mechanism(evidence: &Evidence<'_>) -> Option<(EventKind, &'static str)> {
    let calls = &evidence.measurement.syscalls;
    let mechanisms = [
        (calls.brk, EventKind::Brk, ", as when malloc trims its heap"),
        (calls.munmap, EventKind::Munmap, ", as when malloc frees a large block"),
        (calls.madvise, EventKind::Madvise, ", as when an allocator purges"),
        (calls.mremap, EventKind::Mremap, ""),
        (calls.mmap, EventKind::Mmap, " over it"),
    ];
    let (freed, call, example) = mechanisms.into_iter().max_by_key(|(calls, ..)| calls.freed_bytes)?;
    (freed.freed_bytes? > evidence.measurement.faults.repeat_bytes? / 2).then_some((call, example))
}

fn estimated(evidence: &Evidence<'_>) -> Option<Finding> {
    let (faults, kernel_ns) = (&evidence.measurement.faults, evidence.row_ns(&[Row::KernelOther]));
    let (repeats, all) = (faults.repeat?, faults.rusage_count?);
    if repeats < LEAST_ESTIMATED_REPEATS || kernel_ns > all * MOST_KERNEL_NS_FOR_A_FAULT {
        return None;
    }
    let cost = evidence.cost(part(kernel_ns, repeats, all))?;
    let summary = format!(
        "An estimated {:.0}% of the faults are on memory that was given back: {}. They take up to {cost}.",
        100.0 * repeats as f64 / all as f64,
        sizes(evidence)?
    );
    Some(cost.finding(Cause::RepeatFaults, summary, KEEP, None))
}
