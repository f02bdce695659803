//! glibc keeps memory that the program has freed.

use faultline_account::Footprint;
use faultline_account::text::{bytes, counted};

use crate::{Cause, Evidence, Finding, is_much_memory};

pub(super) fn find(evidence: &Evidence<'_>) -> Option<Finding> {
    of(evidence.program?.footprint.as_ref()?)
}

pub(crate) fn of(footprint: &Footprint) -> Option<Finding> {
    let heap = footprint.heap.as_ref().filter(|heap| is_much_memory(heap.freed_bytes, footprint))?;
    let bound = if footprint.parts.heap_freed.is_some() { "" } else { "At least " };
    let summary = format!(
        "{bound}{} was freed and is still held by glibc, in {}. malloc_trim would return {}.",
        bytes(heap.freed_bytes),
        counted(heap.arenas, "arena"),
        bytes(heap.returnable_bytes)
    );
    let mut cure = if heap.returnable_bytes >= heap.freed_bytes / 2 {
        "Call malloc_trim(0) after the work that frees it, or from a timer."
    } else {
        "Most of it shares pages with blocks in use, or ends a thread's heap. Keep long-lived blocks apart from \
         short-lived ones, or try jemalloc or mimalloc."
    }
    .to_owned();
    if heap.arenas > 4 * footprint.processes.len() as u64 {
        cure += " MALLOC_ARENA_MAX=2 lets threads reuse what others have freed.";
    }
    Some(Finding::of_size(Cause::FreedButHeld, heap.freed_bytes, footprint.resident_bytes, summary, cure))
}
