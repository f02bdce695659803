//! The one parser of `/proc/PID/smaps`.
//!
//! The procfs crate's keeps a hash map of strings for each area, which is too much for a process with 65,000 of them.

use std::io::{self, BufRead, BufReader};
use std::ops::Range;
use std::path::Path;

/// One mapping as the kernel sees it, with sizes in bytes. It joins like neighbours into one.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Area {
    /// Its addresses.
    pub range: Range<u64>,
    /// The device and inode of its file. The inode is 0 for private anonymous memory.
    pub file: (u64, u64),
    /// A path, a label such as `[heap]`, or nothing.
    pub name: String,
    /// `VmFlags`: two letters each, with spaces between.
    pub flags: String,
    /// `Rss`, which leaves out hugetlb pages.
    pub resident: u64,
    /// `Pss`: each resident page, divided by the number of processes that map it.
    pub proportional: u64,
    /// The resident pages that no other process maps.
    pub private: u64,
    /// What of those has been written.
    pub private_dirty: u64,
    /// The resident pages that belong to no file, such as written pages of a private mapping of one.
    pub anonymous: u64,
    /// What of those is in transparent huge pages of the full size.
    pub anonymous_huge: u64,
    /// The same for a file's pages and shared memory.
    pub file_huge: u64,
    /// What `MADV_FREE` left for the kernel to take.
    pub lazy_free: u64,
    /// Hugetlb pages that no other process maps.
    pub private_hugetlb: u64,
    /// The other hugetlb pages.
    pub shared_hugetlb: u64,
    /// What is in swap.
    pub swapped: u64,
    /// Each private page of that, divided by the number of processes that have it.
    pub proportional_swapped: u64,
    /// Whether a fault here may get a transparent huge page.
    pub may_be_huge: bool,
}

impl Area {
    /// Whether it has a flag, such as `hg` for `MADV_HUGEPAGE`.
    pub fn has(&self, flag: &str) -> bool {
        self.flags.split(' ').any(|own| own == flag)
    }

    /// Its address space.
    pub fn size(&self) -> u64 {
        self.range.end - self.range.start
    }

    /// Its pages from the hugetlb pool.
    pub fn hugetlb(&self) -> u64 {
        self.private_hugetlb + self.shared_hugetlb
    }

    /// Its transparent huge pages of the full size.
    pub fn transparent_huge(&self) -> u64 {
        self.anonymous_huge + self.file_huge
    }

    fn from_header(line: &str) -> Option<Self> {
        let hex = |digits| u64::from_str_radix(digits, 16).ok();
        let mut fields = line.splitn(6, ' ');
        let (start, end) = fields.next()?.split_once('-')?;
        let (major, minor) = fields.nth(2)?.split_once(':')?;
        let file = (hex(major)? << 32 | hex(minor)?, fields.next()?.parse().ok()?);
        let name = fields.next().unwrap_or_default().trim_start().to_owned();
        Some(Self { range: hex(start)?..hex(end)?, file, name, ..Self::default() })
    }

    fn add(&mut self, key: &str, value: &str) {
        let bytes = || value.trim_end_matches(" kB").parse().map_or(0, |kib: u64| kib << 10);
        match key {
            "Rss" => self.resident = bytes(),
            "Pss" => self.proportional = bytes(),
            "Private_Clean" => self.private += bytes(),
            "Private_Dirty" => (self.private, self.private_dirty) = (self.private + bytes(), bytes()),
            "Anonymous" => self.anonymous = bytes(),
            "AnonHugePages" => self.anonymous_huge = bytes(),
            "ShmemPmdMapped" | "FilePmdMapped" => self.file_huge += bytes(),
            "LazyFree" => self.lazy_free = bytes(),
            "Private_Hugetlb" => self.private_hugetlb = bytes(),
            "Shared_Hugetlb" => self.shared_hugetlb = bytes(),
            "Swap" => self.swapped = bytes(),
            "SwapPss" => self.proportional_swapped = bytes(),
            "THPeligible" => self.may_be_huge = value == "1",
            "VmFlags" => value.clone_into(&mut self.flags),
            _ => {}
        }
    }
}

/// The areas in an smaps file, in the order of their addresses. The kernel walks the page tables for it.
pub fn read(path: impl AsRef<Path>) -> io::Result<Vec<Area>> {
    parse(BufReader::new(std::fs::File::open(path)?))
}

/// The same, from its text.
pub fn parse(smaps: impl BufRead) -> io::Result<Vec<Area>> {
    let mut areas: Vec<Area> = Vec::new();
    for line in smaps.split(b'\n') {
        let line = line?;
        // A mapped file's name need not be UTF-8.
        let line = String::from_utf8_lossy(&line);
        if !line.starts_with(|first: char| first.is_ascii_uppercase()) {
            let Some(area) = Area::from_header(&line) else { continue };
            // An area that grows between two reads of the file comes again, with all that it has joined.
            areas.truncate(areas.partition_point(|earlier| earlier.range.end <= area.range.start));
            areas.push(area);
        } else if let Some((area, (key, value))) = areas.last_mut().zip(line.split_once(':')) {
            area.add(key, value.trim());
        }
    }
    Ok(areas)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_area_has_its_name_and_its_own_figures() {
        let smaps = b"a000-c000 r--s 00000000 08:01 7      /a: \xff b\nRss:   7 kB\nAnonHugePages: 1 kB\nShmemPmdMapped: 2 kB\n\
            FilePmdMapped: 4 kB\nShared_Hugetlb: 8 kB\nPrivate_Hugetlb: 16 kB\nVmFlags: rd sh \n\
            c000-d000 rw-p 00000000 00:00 0 \nPrivate_Clean: 1 kB\nPrivate_Dirty: 2 kB\nTHPeligible:   1\n";
        let [file, anonymous] = &parse(&smaps[..]).unwrap()[..] else { panic!() };
        assert_eq!((&file.range, file.file, &*file.name), (&(0xa000..0xc000), (8 << 32 | 1, 7), "/a: \u{fffd} b"));
        assert_eq!([file.resident, file.transparent_huge(), file.hugetlb()], [7 << 10, 7 << 10, 24 << 10]);
        assert!(file.has("sh") && !file.has("wr") && !file.may_be_huge);
        assert_eq!((&*anonymous.name, anonymous.resident, anonymous.private), ("", 0, 3 << 10));
        assert!(anonymous.may_be_huge);
    }

    #[test]
    fn an_area_that_grew_during_the_read_counts_once() {
        let area = |range, kib| format!("{range} rw-p 00000000 00:00 0\nRss: {kib} kB\n");
        let smaps = [area("1000-2000", 1), area("2000-3000", 2), area("3000-4000", 4), area("2000-5000", 8)].concat();
        assert_eq!(parse(smaps.as_bytes()).unwrap().iter().map(|area| area.resident >> 10).sum::<u64>(), 9);
    }
}
