//! The memory of a process and its descendants, seen from outside. This is the one reader of their smaps.
//!
//! Reading smaps makes the kernel walk the page tables, so a [`FootprintWatch`] polls the cheap totals and reads
//! smaps only near a peak.

mod cause;
mod loaded;
mod reader;
mod smaller_sizes;
mod watch;

use std::cmp::Reverse;
use std::collections::BTreeMap;

use faultline_account::{Footprint, Mapping, MappingPurpose, SmallPageCause};
use faultline_host::huge_page_size;
use procfs::process::{MMPermissions, MMapPath, MemoryMap, MemoryMaps, Status, VmFlags};

use self::cause::Causes;
pub use self::loaded::Loaded;
use self::reader::Reader;
pub use self::watch::{FootprintWatch, Peak};

/// The most mappings that are listed one by one.
const MOST_LISTED: usize = 32;
/// The largest guard below a thread's stack.
const GUARD_BYTES: u64 = 64 << 10;

/// What `pid` and its descendants hold now. `None` if they have ended or may not be looked at.
fn now(pid: u32, reader: &Reader) -> Option<Footprint> {
    look(&family(pid, reader), &mut Causes::since_now(), reader)
}

/// A process that has memory.
struct Member {
    pid: u32,
    /// One of its live threads: a main thread that has exited shows no memory.
    tid: u32,
    status: Status,
}

impl Member {
    fn resident_bytes(&self) -> u64 {
        (self.status.vmrss.unwrap_or(0) + self.status.hugetlbpages.unwrap_or(0)) << 10
    }
}

fn family(root: u32, reader: &Reader) -> Vec<Member> {
    let member = |pid, tid| {
        let status = reader.read::<Status>(pid, tid, "status").filter(|status| status.vmrss.is_some())?;
        Some(Member { pid, tid, status })
    };
    let processes = crate::tasks::family(root).into_iter();
    processes.filter_map(|(pid, tids)| tids.into_iter().find_map(|tid| member(pid, tid))).collect()
}

fn look(family: &[Member], causes: &mut Causes, reader: &Reader) -> Option<Footprint> {
    let mut mappings = Vec::new();
    causes.refresh();
    for member in family {
        let Some(areas) = reader.read::<MemoryMaps>(member.pid, member.tid, "smaps") else { continue };
        let below = std::iter::once(None).chain(areas.iter().map(Some));
        for (area, below) in areas.iter().zip(below) {
            let mut mapping = describe(area, below, member.pid, family.len() > 1);
            if mapping.resident_bytes >= huge_page_size() as u64 {
                mapping.smaller_huge_bytes = causes.smaller_sizes.then(|| smaller_sizes::estimate(&mapping)).flatten();
                mapping.why_small_pages = causes.of(&mapping, area, member.status.thp_enabled == Some(false));
            }
            mappings.push(mapping);
        }
    }
    (!mappings.is_empty()).then(|| summarize(mappings))
}

/// With `is_family`, the mapping gets only its share of the pages that other processes map too.
fn describe(area: &MemoryMap, below: Option<&MemoryMap>, pid: u32, is_family: bool) -> Mapping {
    let sum = |keys: &[&str]| keys.iter().filter_map(|key| area.extension.map.get(*key)).sum::<u64>();
    let (whole, pool) = (sum(&["Rss"]), sum(&["Private_Hugetlb", "Shared_Hugetlb"]));
    let own = if is_family { sum(&["Pss"]) } else { whole };
    let huge = sum(&["AnonHugePages", "ShmemPmdMapped", "FilePmdMapped"]);
    let own_huge = (u128::from(huge) * u128::from(own)).checked_div(whole.into()).unwrap_or(0) as u64;
    let (purpose, name) = purpose(area, below.filter(|_| whole < 2 * huge_page_size() as u64));
    let (start, end) = area.address;
    Mapping {
        purpose,
        name,
        pid: Some(pid),
        addresses: Some(start..end),
        count: 1,
        size_bytes: end - start,
        resident_bytes: own + pool,
        huge_bytes: own_huge + pool,
        ..Mapping::default()
    }
}

/// `below` is the area before this one, if this may be a thread's stack.
fn purpose(area: &MemoryMap, below: Option<&MemoryMap>) -> (MappingPurpose, Option<String>) {
    let is_guard = |guard: &MemoryMap| {
        let (start, end) = guard.address;
        end == area.address.0 && end - start <= GUARD_BYTES && guard.inode == 0 && guard.perms == MMPermissions::PRIVATE
    };
    match &area.pathname {
        _ if area.extension.vm_flags.contains(VmFlags::HT) => (MappingPurpose::Hugetlb, None),
        MMapPath::Heap => (MappingPurpose::Heap, None),
        MMapPath::Stack | MMapPath::TStack(_) => (MappingPurpose::Stack, None),
        MMapPath::Anonymous if below.is_some_and(is_guard) => (MappingPurpose::Stack, None),
        MMapPath::Anonymous => (MappingPurpose::Anonymous, None),
        MMapPath::Vsys(_) => (MappingPurpose::Shared, None),
        MMapPath::Other(label) => match label.split_once(':') {
            Some(("anon", name)) => (MappingPurpose::Anonymous, Some(name.to_owned())),
            Some(("anon_shmem", name)) => (MappingPurpose::Shared, Some(name.to_owned())),
            _ => (MappingPurpose::File, None),
        },
        MMapPath::Path(path) => {
            let path = path.to_string_lossy();
            let path = path.trim_end_matches(" (deleted)");
            match path.strip_prefix("/memfd:") {
                Some(name) => (MappingPurpose::Memfd, Some(name.to_owned())),
                None if path == "/dev/zero" && area.perms.contains(MMPermissions::SHARED) => {
                    (MappingPurpose::Shared, None)
                }
                None if path == "/dev/zero" => (MappingPurpose::Anonymous, None),
                None if path.starts_with("/dev/shm/") => (MappingPurpose::Shared, Some(path.to_owned())),
                None => (MappingPurpose::File, Some(path.to_owned())),
            }
        }
        // The vDSO and its kin.
        _ => (MappingPurpose::File, None),
    }
}

/// Keeps the largest mappings, and adds the others up by purpose.
fn summarize(mut mappings: Vec<Mapping>) -> Footprint {
    let huge = huge_page_size() as u64;
    mappings.sort_by_key(|mapping| Reverse(mapping.resident_bytes));
    let listed = mappings.partition_point(|mapping| mapping.resident_bytes >= huge).min(MOST_LISTED);
    let mut sums = BTreeMap::new();
    let mut undersized_bytes = 0;
    for small in mappings.split_off(listed) {
        let sum = sums.entry(small.purpose).or_insert(Mapping { purpose: small.purpose, ..Mapping::default() });
        sum.count += 1;
        sum.size_bytes += small.size_bytes;
        sum.resident_bytes += small.resident_bytes;
        sum.huge_bytes += small.huge_bytes;
        sum.smaller_huge_bytes =
            sum.smaller_huge_bytes.into_iter().chain(small.smaller_huge_bytes).reduce(|a, b| a + b);
        if small.purpose == MappingPurpose::Anonymous && small.size_bytes < huge {
            undersized_bytes += small.resident_bytes;
        }
    }
    if let Some(sum) = sums.get_mut(&MappingPurpose::Anonymous) {
        let is_most = undersized_bytes >= 2 * huge && undersized_bytes > sum.resident_bytes / 2;
        sum.why_small_pages = is_most.then_some(SmallPageCause::TooSmall);
    }
    mappings.extend(sums.into_values().filter(|sum| sum.resident_bytes > 0));
    mappings.sort_by_key(|mapping| Reverse(mapping.resident_bytes));
    Footprint { mappings }
}

#[cfg(test)]
mod tests;
