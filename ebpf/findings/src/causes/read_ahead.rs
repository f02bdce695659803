//! A fault on a file reads its neighbours from disk too, which is waste if they are never used.

use faultline_account::text::{bytes, count};
use faultline_account::{Blame, FileFaults};

use super::file_faults::{cost_ns, is_in_order, name};
use crate::{Cause, Evidence, Finding};

const PAGE_BYTES: u64 = 4 << 10;
/// A fault that finds its page cached maps this much, whose use then goes unseen.
const MAPPED_AROUND_BYTES: u64 = 64 << 10;
const LEAST_READ_BYTES: u64 = 8 << 20;

/// The most that the program can have used of what it read.
fn most_used_bytes(file: &FileFaults) -> u64 {
    file.major * PAGE_BYTES + file.faults.saturating_sub(file.major) * MAPPED_AROUND_BYTES
}

pub(super) fn is_wasteful(file: &FileFaults) -> bool {
    !file.is_swap && !is_in_order(file) && file.read_bytes >= LEAST_READ_BYTES.max(2 * most_used_bytes(file))
}

pub(super) fn find(evidence: &Evidence<'_>) -> Option<Finding> {
    let files: Vec<_> = evidence.measurement.files.iter().filter(|file| is_wasteful(file)).collect();
    let cost = evidence.cost(files.iter().copied().map(cost_ns).sum())?;
    let file = files.first()?;
    let (place, at) = evidence.place(Blame::File, "It is touched");
    let summary = format!(
        "Reading ahead in {} takes {cost}: {} came from disk for {} scattered faults, which used {} to {}.{place}",
        name(evidence, &files),
        bytes(file.read_bytes),
        count(file.faults),
        bytes(file.faults * PAGE_BYTES),
        bytes(most_used_bytes(file))
    );
    Some(cost.finding(Cause::ReadAhead, summary, "Advise the mapping with MADV_RANDOM, or use pread.", at))
}
