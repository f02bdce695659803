//! What the kernel really put behind a mapping. Only `/proc/self/smaps` proves that.

use std::io;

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
    // A mapped file's name need not be UTF-8.
    Ok(parse(&String::from_utf8_lossy(&std::fs::read("/proc/self/smaps")?), ranges))
}

fn parse(smaps: &str, ranges: &[Range]) -> Vec<Usage> {
    let mut ranges = ranges.to_vec();
    ranges.sort_unstable_by_key(|range| range.start);
    let mut totals = Purpose::ALL.map(|purpose| Usage { purpose, size_bytes: 0, resident_bytes: 0, huge_bytes: 0 });
    ranges.iter().for_each(|range| totals[range.purpose as usize].size_bytes += range.len as u64);
    let mut current = None;
    for line in smaps.lines() {
        if let Some((start, end)) = header(line) {
            let before = ranges[..ranges.partition_point(|range| range.start <= start)].last();
            current = before.filter(|range| end <= range.start + range.len).map(|range| range.purpose as usize);
        } else if let Some(total) = current.map(|index| &mut totals[index]) {
            let field = |name| crate::room::kib_field(line, name).unwrap_or(0);
            // `Rss` leaves hugetlb pages out.
            let hugetlb = field("Shared_Hugetlb:") + field("Private_Hugetlb:");
            total.resident_bytes += field("Rss:") + hugetlb;
            total.huge_bytes += field("AnonHugePages:") + field("ShmemPmdMapped:") + field("FilePmdMapped:") + hugetlb;
        }
    }
    totals.into_iter().filter(|total| total.size_bytes > 0).collect()
}

fn header(line: &str) -> Option<(usize, usize)> {
    let (start, end) = line.split_once(' ')?.0.split_once('-')?;
    Some((usize::from_str_radix(start, 16).ok()?, usize::from_str_radix(end, 16).ok()?))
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
        let found = parse(&smaps, &[Range { start: 0x20_0000, len: 4 << 20, purpose: Purpose::Guest }]);
        let expected =
            Usage { purpose: Purpose::Guest, size_bytes: 4 << 20, resident_bytes: 2056 << 10, huge_bytes: 2 << 20 };
        assert_eq!(found, [expected]);
    }

    #[test]
    fn every_kind_of_huge_page_counts() {
        let smaps = "0-100000 r--s 00000000 00:01 7 /a\nRss: 7 kB\nAnonHugePages: 1 kB\nShmemPmdMapped: 2 kB\n\
            FilePmdMapped: 4 kB\nShared_Hugetlb: 8 kB\nPrivate_Hugetlb: 16 kB\n";
        let found = parse(smaps, &[Range { start: 0, len: 1 << 20, purpose: Purpose::Snapshot }])[0];
        assert_eq!((found.resident_bytes, found.huge_bytes), (31 << 10, 31 << 10));
    }
}
