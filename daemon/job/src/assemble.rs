//! Puts together what the virtual CPUs did.

use std::collections::BTreeMap;
use std::time::Instant;

use crate::outcome::{Cpu, Hex, MappingCalls, Outcome, PurposeUsage, Tier, Tiers};
use faultline_account::Residency;
use faultline_mapping::{Thp, smaps};
use faultline_memory::{PAGE_SIZE, Usage};

use crate::cpu::Done;
use crate::spending::Spent;
use crate::{Files, Spec};

pub(crate) fn gather(spec: &Spec, files: &Files, cpus: &[Done], spent: Spent) -> Outcome {
    let sum = |part: fn(&Done) -> u64| cpus.iter().map(part).fold(0, u64::wrapping_add);
    let (accesses, stores) = (sum(|done| done.totals.accesses), sum(|done| done.totals.stores));
    let usage = cpus.iter().map(|done| done.mappings.as_deref()).collect::<Option<Vec<_>>>().map(|all| all.concat());
    let footprint = usage.as_deref().map(crate::handle::guest_residency);
    let spans = || cpus.iter().filter_map(|done| done.span);
    let named = || files.traces.iter().map(|trace| &trace.name).zip(cpus);
    let remarks = named().flat_map(|(name, done)| done.remarks.iter().map(move |remark| format!("{name}: {remark}")));
    Outcome {
        partial: cpus.iter().any(|done| done.partial),
        cut_off: cpus.iter().any(|done| done.cut_off) && cpus.iter().all(|done| done.cut_off == done.partial),
        accesses,
        loads: accesses - stores,
        stores,
        load_checksum: Hex(sum(|done| done.totals.load_checksum)),
        memory_digest: cpus.iter().try_fold(0u64, |sum, done| Some(sum.wrapping_add(done.digest?))).map(Hex),
        wall_ns: length_ns(spans().map(|span| span.0).min().zip(spans().map(|span| span.1).max())),
        cpu_ns: spent.cpu_ns,
        huge_bytes: footprint.map(|footprint| footprint.huge_bytes),
        resident_bytes: footprint.map(|footprint| footprint.resident_bytes),
        fault_count: Some(spent.faults),
        major_fault_count: Some(spent.major_faults),
        thp_disabled: faultline_host::thp_disabled() || (spec.thp == Thp::System && faultline_host::thp_only_advised()),
        values_made_up: cpus.iter().any(|done| done.values_made_up),
        mappings: by_purpose(&usage.unwrap_or_default()),
        mapping_calls: MappingCalls {
            mmap: spent.calls.mmap.count,
            munmap: spent.calls.munmap.count,
            madvise: spent.calls.madvise.count,
        },
        tiers: tiers(cpus.iter().map(|done| done.usage)),
        cpus: named().map(|(name, done)| cpu(name, done)).collect(),
        saved_pages: cpus.iter().find_map(|done| done.saved_pages),
        remarks: remarks.chain(footprint.and_then(|footprint| denied_huge_pages(spec.thp, footprint))).collect(),
        ..Outcome::default()
    }
}

fn length_ns(span: Option<(Instant, Instant)>) -> u64 {
    span.map_or(0, |(start, end)| (end - start).as_nanos() as u64)
}

fn cpu(name: &str, done: &Done) -> Cpu {
    Cpu {
        trace: name.to_owned(),
        format: done.format.map(str::to_owned),
        accesses: done.totals.accesses,
        loads: done.totals.accesses - done.totals.stores,
        stores: done.totals.stores,
        load_checksum: Hex(done.totals.load_checksum),
        memory_digest: done.digest.map(Hex),
        wall_ns: length_ns(done.span),
        virtual_ns: done.virtual_ns,
    }
}

fn by_purpose(usage: &[smaps::Usage]) -> Vec<PurposeUsage> {
    let mut mappings = BTreeMap::new();
    for usage in usage {
        let empty = || PurposeUsage { purpose: usage.purpose.name().to_owned(), ..PurposeUsage::default() };
        let mapping = mappings.entry(usage.purpose).or_insert_with(empty);
        mapping.size_bytes += usage.size_bytes;
        mapping.resident_bytes += usage.resident_bytes;
        mapping.huge_bytes += usage.huge_bytes;
    }
    mappings.into_values().collect()
}

/// Why a guest that asked for huge pages, and was large enough to gain by them, got none.
fn denied_huge_pages(thp: Thp, footprint: Residency) -> Option<String> {
    let asked = matches!(thp, Thp::Madvise | Thp::Collapse);
    if !asked || footprint.huge_bytes > 0 || footprint.resident_bytes < 4 * faultline_host::huge_page_size() as u64 {
        return None;
    }
    let mode = faultline_host::thp_mode(faultline_host::huge_page_size(), "enabled");
    let cause = if faultline_host::thp_disabled() {
        "this process inherited PR_SET_THP_DISABLE"
    } else if thp == Thp::Madvise && mode.is_none_or(|(mode, _)| mode == "never") {
        "this host has transparent huge pages turned off"
    } else {
        "the kernel granted none"
    };
    Some(format!("the guest got no huge pages: {cause}; see `faultline doctor`"))
}

/// The tiers of some memories together.
pub fn tiers(memories: impl IntoIterator<Item = Usage>) -> Tiers {
    let mut tiers = Tiers::default();
    let page = PAGE_SIZE as u64;
    for usage in memories {
        let add = |tier: &mut Tier, pages, bytes| *tier = Tier { pages: tier.pages + pages, bytes: tier.bytes + bytes };
        add(&mut tiers.resident, usage.resident_pages, usage.resident_pages * page);
        add(&mut tiers.zero, usage.zero_pages, usage.zero_bytes);
        add(&mut tiers.compressed, usage.compressed_pages, usage.compressed_bytes);
        add(&mut tiers.spilled, usage.spilled_pages, usage.spilled_bytes);
        add(&mut tiers.snapshot, usage.snapshot_pages, usage.snapshot_pages * page);
        tiers.touched_bytes += usage.touched_bytes();
        tiers.table_bytes += usage.table_bytes;
        tiers.evictions += usage.evictions;
        tiers.returns += usage.returns;
    }
    let (pages, bytes) = (tiers.compressed.pages + tiers.spilled.pages, tiers.compressed.bytes + tiers.spilled.bytes);
    tiers.compression_ratio = (pages > 0).then(|| (pages * page) as f64 / bytes as f64);
    tiers
}

/// The share of all the traces' bytes that is in the page cache, if it is known for each.
pub(crate) fn cached_share(files: &Files) -> Option<f64> {
    let (mut cached, mut total) = (0.0, 0.0);
    for file in files.traces.iter().flat_map(|trace| &trace.files) {
        let len = file.metadata().ok()?.len() as f64;
        (cached, total) = (cached + faultline_host::cached_share(file)? * len, total + len);
    }
    (total > 0.0).then(|| cached / total)
}
