//! A mapped file is faulted in, from the page cache or from disk.

use faultline_account::text::{bytes, count, counted};
use faultline_account::{Blame, FileFaults, Row};

use crate::{Cause, Evidence, FAULTS_TO_START, Finding};

pub(super) fn cost_ns(file: &FileFaults) -> u64 {
    file.ns + file.asleep_ns
}

pub(super) fn is_in_order(file: &FileFaults) -> bool {
    file.in_order > file.faults / 3 * 2
}

/// What to call `files`, of which the first is the costliest.
pub(super) fn name(evidence: &Evidence<'_>, files: &[&FileFaults]) -> String {
    let others = files.iter().filter(|file| cost_ns(file) > cost_ns(files[0]) / 4).count().saturating_sub(1);
    match files[0].path.as_deref().and_then(|path| path.rsplit('/').next()) {
        Some(name) if others == 0 => name.to_owned(),
        Some(name) => format!("{name} and {}", counted(others as u64, "other file")),
        None if evidence.is_program() => "mapped files".to_owned(),
        None => "the trace".to_owned(),
    }
}

pub(super) fn find(evidence: &Evidence<'_>) -> Option<Finding> {
    let processes = 1 + evidence.measurement.syscalls.fork.count.unwrap_or(0);
    let counts = |file: &&FileFaults| {
        let is_start_up = evidence.is_program() && file.read_bytes == 0 && file.faults < FAULTS_TO_START * processes;
        !file.is_swap && !is_start_up && !super::read_ahead::is_wasteful(file)
    };
    let files: Vec<_> = evidence.measurement.files.iter().filter(counts).collect();
    let cost = evidence
        .cost(files.iter().copied().map(cost_ns).sum::<u64>() + evidence.row_ns(&[Row::named("first_read")]))?;
    let file = files.first()?;
    let is_cold = file.read_bytes > 0 && (file.asleep_ns > file.ns / 2 || file.read_bytes > file.faults << 12);
    // One pass takes a fault for each page at most, and as a rule for each sixteenth.
    let is_mapped_again = file.faults > file.mapped_bytes >> if is_in_order(file) { 14 } else { 11 };
    let cure = match (evidence.is_program(), is_cold, is_in_order(file)) {
        (false, true, _) => "Run it again, now that more of it is cached.",
        (false, false, _) => "Try --input read.",
        (true, true, true) => {
            "It is not cached. Advise MADV_SEQUENTIAL or MADV_WILLNEED, or read it ahead in another thread."
        }
        (true, true, false) => "It is not cached. If it fits in memory, read it in order first, as MAP_POPULATE does.",
        (true, false, _) if is_mapped_again => {
            "Keep it mapped rather than map it again, or read it into a buffer that is reused."
        }
        (true, false, _) => "It is cached. Map it with MAP_POPULATE, or read it into a buffer that is reused.",
    };
    let order = if is_in_order(file) { "in order" } else { "out of order" };
    let read =
        if file.read_bytes > 0 { format!(", which read {} from disk", bytes(file.read_bytes)) } else { String::new() };
    let (place, at) = evidence.place(Blame::File, "It is touched");
    let summary = format!(
        "Faulting in {} takes {cost}: {} faults {order}{read}.{place}",
        name(evidence, &files),
        count(file.faults)
    );
    Some(cost.finding(Cause::FileFaults, summary, cure, at))
}
