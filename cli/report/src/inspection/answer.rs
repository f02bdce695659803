//! The sentences that say which data and which code miss, and what huge pages would change.

use faultline_account::names::short_name;
use faultline_account::text::{bytes, count, quantity};
use faultline_locality::{CodeLocation, Inspection, Level, Object, ObjectKind};

use super::{share, sized_name};
use crate::document::Block;

/// With fewer than one TLB miss in so many accesses, they take about a hundredth of a program's time or less.
const RARE_TLB_MISS: u64 = 10_000;
/// The same for the [weight](faultline_locality::Costs::weight) of cache misses.
const RARE_CACHE_MISS: u64 = 3_000;

pub(super) fn answer(found: &Inspection) -> Vec<Block> {
    if found.accesses == 0 {
        return Vec::new();
    }
    let total = found.total;
    let level = if total.weight(Level::L1) > total.weight(Level::LastLevel) { Level::L1 } else { Level::LastLevel };
    let caches = if total.weight(level) * RARE_CACHE_MISS < found.accesses {
        format!(
            "Cache misses are rare: one in {} accesses.",
            quantity((found.accesses / total.l1_misses.max(1)) as f64)
        )
    } else {
        blame(found, level).0
    };
    let fit = found.pages <= found.tlb.entries && total.tlb_misses_4k <= 2 * found.pages;
    let sentences = if fit {
        vec![caches, "The pages fit in the TLB, so huge pages have few of its misses to remove.".to_owned()]
    } else if total.tlb_misses_4k * RARE_TLB_MISS < found.accesses {
        let accesses = quantity((found.accesses / total.tlb_misses_4k.max(1)) as f64);
        vec![caches, format!("TLB misses are rare, one in {accesses} accesses, so huge pages have little to remove.")]
    } else {
        let (tlb, object) = blame(found, Level::Tlb);
        let tlb = format!("{tlb} {}", huge_pages(found, object));
        // Nearly every TLB miss is a first-level miss too, so that alone does not put the caches first.
        if 5 * total.weight(Level::Tlb) >= total.weight(level) { vec![tlb, caches] } else { vec![caches, tlb] }
    };
    sentences.into_iter().map(Block::Verdict).collect()
}

/// Says which object has most misses at `level`, and where in the code.
fn blame(found: &Inspection, level: Level) -> (String, &Object) {
    let object = found.objects.iter().rev().max_by_key(|object| object.costs.misses(level));
    let object = object.expect("every access is to an object");
    let (misses, all) = (object.costs.misses(level), found.total.misses(level));
    let code = object.missed_most_by[level as usize].as_ref().map_or(String::new(), |(at, its_misses)| {
        let at = CodeLocation { function: short_name(&at.function), ..at.clone() };
        match its_misses * 10 / misses {
            9.. => format!(", in {at}"),
            1.. => format!(", {} of them in {at}", share(*its_misses, misses)),
            _ => ", spread over much code".to_owned(),
        }
    });
    let name = ["first-level cache", "last-level cache", "TLB"][level as usize];
    (format!("{} of the {name} misses are on {}{code}.", share(misses, all), described(object)), object)
}

fn described(object: &Object) -> String {
    match object.kind {
        ObjectKind::Static => format!("`{}` ({}, static)", short_name(&object.name), bytes(object.bytes)),
        ObjectKind::Stack | ObjectKind::Heap | ObjectKind::Code | ObjectKind::Section => {
            format!("the {}", sized_name(object))
        }
        _ => sized_name(object),
    }
}

fn huge_pages(found: &Inspection, object: &Object) -> String {
    let Some(huge) = object.huge_pages.filter(|_| 2 * object.costs.tlb_misses_4k > found.total.tlb_misses_4k) else {
        let removed = found.total.tlb_misses_4k.saturating_sub(found.total.tlb_misses_2m);
        return format!("Huge pages for everything would remove {} of all.", share(removed, found.total.tlb_misses_4k));
    };
    let memory = if huge.extra_bytes == 0 { "no".to_owned() } else { bytes(huge.extra_bytes) };
    let removed = share(huge.tlb_misses_removed, object.costs.tlb_misses_4k);
    format!("Huge pages for it alone would remove up to {removed} of them, for {memory} more memory.")
}

/// What the counts are of, and how to get a time or a name.
pub(super) fn method(found: &Inspection) -> Block {
    let mut text = format!(
        "These are simulated counts, not times: {} first-level caches for code and for data, {} of last level, and a TLB \
         of {} entries. `faultline compare -- COMMAND` measures what huge pages gain.",
        bytes(found.caches.l1.bytes()),
        bytes(found.caches.last_level.bytes()),
        count(found.tlb.entries),
    );
    if found.objects.iter().all(|object| object.kind == ObjectKind::Unknown) && found.remarks.is_empty() {
        text += " For names, give the traced program with --elf.";
    }
    Block::Paragraph(text)
}
