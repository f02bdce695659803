//! What each of the kernel's areas holds, and a short list of the largest.

use std::cmp::Reverse;
use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap};

use faultline_account::{Mapping, MappingPurpose, SmallPageCause};
use faultline_host::smaps::Area;
use faultline_host::{huge_page_size, page_size};

/// The most mappings that are listed one by one.
const MOST_LISTED: usize = 32;
/// The largest guard below a thread's stack.
const GUARD_BYTES: u64 = 64 << 10;

/// With `divides_shared`, the mapping gets only its share of the pages that other processes map too.
pub(super) fn describe(area: &Area, below: Option<&Area>, pid: u32, divides_shared: bool) -> Mapping {
    // The kernel rounds PSS down to a KiB, which over thousands of small areas would add up.
    let rounding = if area.proportional.is_multiple_of(page_size() as u64) { 0 } else { 512 };
    let own = if divides_shared { area.proportional + rounding } else { area.resident };
    let own_huge = (u128::from(area.transparent_huge()) * u128::from(own)).checked_div(area.resident.into());
    let (purpose, name) = purpose(area, below);
    Mapping {
        purpose,
        name,
        pid: Some(pid),
        addresses: Some(area.range.clone()),
        count: 1,
        size_bytes: area.size(),
        resident_bytes: own + area.hugetlb(),
        huge_bytes: own_huge.unwrap_or(0) as u64 + area.hugetlb(),
        ..Mapping::default()
    }
}

/// `below` is the area before this one.
pub(super) fn purpose(area: &Area, below: Option<&Area>) -> (MappingPurpose, Option<String>) {
    let name = area.name.trim_end_matches(" (deleted)");
    let label = |prefix| name.strip_prefix(prefix)?.strip_suffix(']');
    let (purpose, name) = match name {
        _ if area.has("ht") => (MappingPurpose::Hugetlb, None),
        "[heap]" => (MappingPurpose::Heap, None),
        "[stack]" => (MappingPurpose::Stack, None),
        "" if is_thread_stack(area, below) => (MappingPurpose::Stack, None),
        "/dev/zero" if area.has("ms") => (MappingPurpose::Shared, None),
        "" | "/dev/zero" => (MappingPurpose::Anonymous, None),
        _ if name.starts_with("[anon: glibc: pthread stack") => (MappingPurpose::Stack, None),
        _ if name.starts_with("[anon:") => (MappingPurpose::Anonymous, label("[anon:")),
        _ if name.starts_with("[anon_shmem:") => (MappingPurpose::Shared, label("[anon_shmem:")),
        _ if name.starts_with("/SYSV") => (MappingPurpose::Shared, None),
        _ if name.starts_with("/memfd:") => (MappingPurpose::Memfd, name.strip_prefix("/memfd:")),
        _ if name.starts_with("/dev/shm/") => (MappingPurpose::Shared, Some(name)),
        // The vDSO and its kin have no path.
        _ => (MappingPurpose::File, Some(name).filter(|name| name.starts_with('/'))),
    };
    (purpose, name.map(str::to_owned))
}

/// A stack has a guard below it, or since Linux 6.13 inside it. Since 6.7, `MAP_STACK` also refuses huge pages; without
/// that sign, a mapping with much in it is more likely something else.
fn is_thread_stack(area: &Area, below: Option<&Area>) -> bool {
    let is_guard = |guard: &Area| {
        guard.range.end == area.range.start && guard.size() <= GUARD_BYTES && guard.file.1 == 0 && !guard.has("rd")
    };
    let is_guarded = below.is_some_and(is_guard);
    if area.has("nh") {
        is_guarded || area.has("gu")
    } else {
        is_guarded && area.resident < 2 * huge_page_size() as u64
    }
}

/// The mappings of several processes. Those of one file or segment become one.
#[derive(Default)]
pub(super) struct MappingList {
    mappings: Vec<Mapping>,
    by_file: HashMap<((u64, u64), MappingPurpose), usize>,
}

impl MappingList {
    pub(super) fn add(&mut self, area: &Area, mapping: Mapping) {
        let is_of_file = area.file.1 != 0 && mapping.purpose != MappingPurpose::Anonymous;
        match is_of_file.then(|| self.by_file.entry((area.file, mapping.purpose))) {
            Some(Entry::Occupied(first)) => {
                let sum = &mut self.mappings[*first.get()];
                let is_same_process = sum.pid == mapping.pid;
                let size_bytes = if is_same_process {
                    sum.size_bytes + mapping.size_bytes
                } else {
                    sum.size_bytes.max(mapping.size_bytes)
                };
                add_to(sum, &mapping);
                sum.why_small_pages = sum.why_small_pages.or(mapping.why_small_pages);
                (sum.size_bytes, sum.addresses, sum.pid) = (size_bytes, None, sum.pid.filter(|_| is_same_process));
            }
            entry => {
                entry.map(|entry| entry.or_insert(self.mappings.len()));
                self.mappings.push(mapping);
            }
        }
    }

    /// Keeps the largest mappings, and adds the others up by purpose.
    pub(super) fn summarize(self) -> Vec<Mapping> {
        let (mut mappings, huge) = (self.mappings, huge_page_size() as u64);
        mappings.sort_by_key(|mapping| Reverse(mapping.resident_bytes));
        let listed = mappings.partition_point(|mapping| mapping.resident_bytes >= huge).min(MOST_LISTED);
        let mut sums = BTreeMap::new();
        let mut undersized_bytes = 0;
        for small in mappings.split_off(listed) {
            add_to(
                sums.entry(small.purpose).or_insert(Mapping { purpose: small.purpose, ..Mapping::default() }),
                &small,
            );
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
        mappings
    }
}

fn add_to(sum: &mut Mapping, more: &Mapping) {
    let known = |first: Option<u64>, second: Option<u64>| first.into_iter().chain(second).reduce(|a, b| a + b);
    sum.count += more.count;
    sum.size_bytes += more.size_bytes;
    sum.resident_bytes += more.resident_bytes;
    sum.huge_bytes += more.huge_bytes;
    sum.smaller_huge_bytes = known(sum.smaller_huge_bytes, more.smaller_huge_bytes);
    sum.padding_bytes = known(sum.padding_bytes, more.padding_bytes);
}
