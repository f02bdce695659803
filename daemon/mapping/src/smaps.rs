//! What the kernel really put behind a mapping. Only `/proc/self/smaps` proves that.

use std::io;

use faultline_host::smaps::{self, Area};

use crate::Purpose;
use crate::registry::Range;

/// The memory behind the mappings of one purpose.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Usage {
    /// What the mappings hold.
    pub purpose: Purpose,
    /// Their address space.
    pub size_bytes: u64,
    /// What of that is resident.
    pub resident_bytes: u64,
    /// What of that is in huge pages: transparent ones of the PMD size, and those of hugetlb.
    pub huge_bytes: u64,
}

/// The usage of `ranges`, added up by purpose. The kernel walks the page tables for it, so it is not free.
pub fn usage(ranges: &[Range]) -> io::Result<Vec<Usage>> {
    Ok(add_up(&smaps::read("/proc/self/smaps")?, ranges))
}

fn add_up(areas: &[Area], ranges: &[Range]) -> Vec<Usage> {
    let mut ranges = ranges.to_vec();
    ranges.sort_unstable_by_key(|range| range.start);
    let mut totals = Purpose::ALL.map(|purpose| Usage { purpose, size_bytes: 0, resident_bytes: 0, huge_bytes: 0 });
    ranges.iter().for_each(|range| totals[range.purpose as usize].size_bytes += range.len as u64);
    for area in areas {
        let before = ranges[..ranges.partition_point(|range| range.start as u64 <= area.range.start)].last();
        if let Some(range) = before.filter(|range| area.range.end <= (range.start + range.len) as u64) {
            let total = &mut totals[range.purpose as usize];
            total.resident_bytes += area.resident + area.hugetlb();
            total.huge_bytes += area.transparent_huge() + area.hugetlb();
        }
    }
    totals.into_iter().filter(|total| total.size_bytes > 0).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_areas_inside_the_ranges_count() {
        let area = |span: &str, rss: u64, huge: u64| {
            format!("{span} rw-p 00000000 00:00 0\nRss: {rss} kB\nAnonHugePages: {huge} kB\nVmFlags: rd wr\n")
        };
        let smaps = area("1000-2000", 4, 0) + &area("200000-400000", 2048, 2048) + &area("400000-600000", 8, 0);
        let smaps = smaps + &area("600000-601000", 4, 0);
        let found = add_up(
            &smaps::parse(smaps.as_bytes()).unwrap(),
            &[Range { start: 0x20_0000, len: 4 << 20, purpose: Purpose::Guest }],
        );
        let expected =
            Usage { purpose: Purpose::Guest, size_bytes: 4 << 20, resident_bytes: 2056 << 10, huge_bytes: 2 << 20 };
        assert_eq!(found, [expected]);
    }
}
