//! Page sizes, transparent huge pages and the page cache. Everything here only reads.

use std::fs::read_to_string;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};

const THP: &str = "/sys/kernel/mm/transparent_hugepage";

/// The size of the host's small pages.
pub fn page_size() -> usize {
    rustix::param::page_size()
}

/// The size of a transparent huge page, or 2 MiB where the kernel has none.
pub fn huge_page_size() -> usize {
    static SIZE: OnceLock<usize> = OnceLock::new();
    let read = || read_to_string(Path::new(THP).join("hpage_pmd_size")).ok()?.trim().parse().ok();
    *SIZE.get_or_init(|| read().unwrap_or(2 << 20))
}

/// The choice in force in a file under the THP folder of sysfs, such as `enabled` or `defrag`.
pub fn thp_setting(name: &str) -> Option<String> {
    let choices = read_to_string(Path::new(THP).join(name)).ok()?;
    Some(choices.split_once('[')?.1.split_once(']')?.0.to_owned())
}

/// The mode in force for huge pages of `bytes`, and the file that sets it. `name` is `enabled` or `shmem_enabled`.
///
/// Since Linux 6.8 each size has a mode of its own, which overrides the general one unless it is `inherit`.
pub fn thp_mode(bytes: usize, name: &str) -> Option<(String, PathBuf)> {
    let read = |file: &str| Some((thp_setting(file)?, Path::new(THP).join(file)));
    match read(&format!("hugepages-{}kB/{name}", bytes >> 10)) {
        Some((mode, _)) if mode == "inherit" => read(name),
        None if bytes == huge_page_size() => read(name),
        own => own,
    }
}

/// Whether `PR_SET_THP_DISABLE`, which children inherit, denies this process huge pages whatever it advises.
pub fn thp_disabled() -> bool {
    thp_disable_flags() == 1
}

/// Whether it was set with `PR_THP_DISABLE_EXCEPT_ADVISED`, of Linux 6.18. The mode `always` then acts as `madvise`.
pub fn thp_only_advised() -> bool {
    thp_disable_flags() == 3
}

fn thp_disable_flags() -> libc::c_int {
    // SAFETY: this request takes no pointer and changes nothing.
    unsafe { libc::prctl(libc::PR_GET_THP_DISABLE, 0usize, 0usize, 0usize, 0usize) }
}

/// The share of a regular file that is in the page cache, from evenly spaced parts of it if it is large. The kernel
/// tells only those who own the file or could write it.
///
/// It asks `mincore`. Unlike `cachestat`, that sees through overlayfs to the file that holds the pages.
pub fn cached_share(file: impl AsFd) -> Option<f64> {
    const PART_PAGES: u64 = 256;
    const MOST_PARTS: u64 = 256;
    let status = rustix::fs::fstat(&file).ok()?;
    if !rustix::fs::FileType::from_raw_mode(status.st_mode).is_file() || status.st_size <= 0 {
        return None;
    }
    let pages = status.st_size.unsigned_abs().div_ceil(page_size() as u64);
    // To those whom it will not tell, the kernel says that every page is cached, even one far past the end.
    if cached_part(&file, pages + (1 << 18), 1)? > 0 {
        return None;
    }
    let (mut cached, mut asked) = (0, 0);
    for first in (0..pages).step_by(pages.div_ceil(MOST_PARTS).max(PART_PAGES) as usize) {
        let count = PART_PAGES.min(pages - first) as usize;
        (cached, asked) = (cached + cached_part(&file, first, count)?, asked + count);
    }
    Some(cached as f64 / asked as f64)
}

fn cached_part(file: impl AsFd, first: u64, count: usize) -> Option<usize> {
    let (offset, bytes) = (first * page_size() as u64, count * page_size());
    // SAFETY: the kernel picks the address, and nothing reads the mapping.
    unsafe {
        let start = mmap(std::ptr::null_mut(), bytes, ProtFlags::empty(), MapFlags::SHARED, file, offset).ok()?;
        let cached = cached_pages(start.addr(), count);
        munmap(start, bytes).ok().and(cached)
    }
}

/// How many of the `count` mapped pages at `address` are cached. It says all, for a file that the user could not write.
pub fn cached_pages(address: usize, count: usize) -> Option<usize> {
    let (mut states, start) = (vec![0u8; count], std::ptr::without_provenance_mut(address));
    // SAFETY: the call reads no page, refuses those that are not mapped, and writes a byte for each to `states`.
    let result = unsafe { libc::mincore(start, count * page_size(), states.as_mut_ptr()) };
    (result == 0).then(|| states.iter().filter(|&state| state & 1 == 1).count())
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn a_hole_is_not_cached() {
        let mut file = std::fs::File::from(rustix::fs::memfd_create("trace", rustix::fs::MemfdFlags::CLOEXEC).unwrap());
        assert_eq!(cached_share(&file), None);
        file.write_all(&vec![7; 8 << 20]).unwrap();
        assert_eq!(cached_share(&file), Some(1.0));
        file.set_len(32 << 20).unwrap();
        assert_eq!(cached_share(&file), Some(0.25));
    }
}
