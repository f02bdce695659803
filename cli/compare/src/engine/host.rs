//! What the whole host offers in huge pages, and what it does while a run lasts. Everything here only reads.

use std::fs::{read_dir, read_to_string};

use faultline_host::{huge_page_size, page_size, thp_disabled, thp_only_advised, thp_setting};
use faultline_results::{HugePageHost, HugeSize};
use procfs::{CpuTime, CurrentSI, KernelStats};

/// What the host offers in huge pages now.
pub fn huge_page_host() -> HugePageHost {
    let page_bytes = huge_page_size() as u64;
    let folders = read_dir("/sys/kernel/mm/transparent_hugepage").into_iter().flatten().flatten();
    let mut sizes: Vec<HugeSize> = folders
        .filter_map(|folder| {
            let name = folder.file_name().into_string().ok()?;
            let kib: u64 = name.strip_prefix("hugepages-")?.strip_suffix("kB")?.parse().ok()?;
            Some(HugeSize { bytes: kib << 10, enabled: thp_setting(&format!("{name}/enabled"))? })
        })
        .collect();
    sizes.sort_by_key(|size| size.bytes);
    // Since Linux 6.8 the full size has a mode of its own, which overrides the general one.
    let own_mode = sizes.pop_if(|size| size.bytes == page_bytes).map(|size| size.enabled);
    let enabled = own_mode.filter(|mode| mode != "inherit").or_else(|| thp_setting("enabled"));
    let is_narrowed = enabled.as_deref() == Some("always") && thp_only_advised();
    let enabled = if is_narrowed { Some("madvise".to_owned()) } else { enabled };
    let buddyinfo = read_to_string("/proc/buddyinfo").ok();
    let free = |least_bytes| free_in_blocks(buddyinfo.as_deref()?, page_size() as u64, least_bytes);
    HugePageHost {
        page_bytes: enabled.is_some().then_some(page_bytes),
        enabled,
        defrag: thp_setting("defrag"),
        smaller_sizes: sizes,
        disabled_for_process: thp_disabled(),
        only_advised_for_process: thp_only_advised(),
        free_bytes: free(0),
        free_huge_bytes: free(page_bytes),
    }
}

/// The free memory in blocks of at least `least_bytes`. Each line counts a zone's blocks of 1, 2, 4, … pages.
fn free_in_blocks(buddyinfo: &str, page_bytes: u64, least_bytes: u64) -> Option<u64> {
    let blocks = buddyinfo.lines().flat_map(|zone| zone.split_whitespace().skip(4).zip(0..32));
    let sizes = blocks.map(|(count, order)| (count, page_bytes << order)).filter(|(_, bytes)| *bytes >= least_bytes);
    sizes.map(|(count, bytes)| Some(count.parse::<u64>().ok()? * bytes)).sum()
}

/// Running totals for the whole host.
#[derive(Clone, Copy)]
pub(super) struct Totals {
    /// CPU time spent, with what the hypervisor took. It moves in steps of [`tick_ns`].
    pub(super) busy_ns: Option<u64>,
    pub(super) cpus: u64,
    pub(super) fallbacks: Option<u64>,
    pub(super) compaction_stalls: Option<u64>,
}

impl Totals {
    pub(super) fn now() -> Self {
        let (stat, vmstat) = (KernelStats::current().ok(), procfs::vmstat().unwrap_or_default());
        let counter = |name: &str| vmstat.get(name).map(|count| count.unsigned_abs());
        let busy = |time: &CpuTime| {
            time.user + time.nice + time.system + [time.irq, time.softirq, time.steal].iter().flatten().sum::<u64>()
        };
        Self {
            busy_ns: stat.as_ref().map(|stat| busy(&stat.total).wrapping_mul(tick_ns())),
            cpus: stat.map_or(0, |stat| stat.cpu_time.len() as u64),
            fallbacks: counter("thp_fault_fallback"),
            compaction_stalls: counter("compact_stall"),
        }
    }

    pub(super) fn since(self, earlier: Self) -> Self {
        let less = |now: Option<u64>, then: Option<u64>| now?.checked_sub(then?);
        Self {
            busy_ns: less(self.busy_ns, earlier.busy_ns),
            cpus: self.cpus,
            fallbacks: less(self.fallbacks, earlier.fallbacks),
            compaction_stalls: less(self.compaction_stalls, earlier.compaction_stalls),
        }
    }
}

pub(super) fn tick_ns() -> u64 {
    1_000_000_000 / rustix::param::clock_ticks_per_second()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_large_free_blocks_make_huge_pages() {
        let buddyinfo =
            "Node 0, zone    DMA32   3 0 0 0 0 0 0 0 1 2 0\nNode 1, zone   Normal   1 0 0 0 0 0 0 0 0 0 5\n";
        assert_eq!(free_in_blocks(buddyinfo, 4096, 2 << 20), Some(24 << 20));
        assert_eq!(free_in_blocks(buddyinfo, 4096, 0), Some((25 << 20) + 4 * 4096));
    }
}
