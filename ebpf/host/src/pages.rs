//! Page sizes, transparent huge pages and the page cache. Everything here only reads.

use std::fs::read_to_string;
use std::os::fd::{AsFd, AsRawFd};
use std::path::Path;
use std::sync::OnceLock;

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

/// Whether `PR_SET_THP_DISABLE`, which children inherit, denies this process huge pages whatever it advises.
pub fn thp_disabled() -> bool {
    // SAFETY: this request takes no pointer and changes nothing.
    // Since Linux 6.18 it answers 3 where huge pages are disabled only for ranges without advice.
    unsafe { libc::prctl(libc::PR_GET_THP_DISABLE, 0usize, 0usize, 0usize, 0usize) == 1 }
}

/// The share of a regular file that is in the page cache. It needs `cachestat`, from Linux 6.5, which newer kernels
/// allow only to those who own the file or could write it.
pub fn cached_share(file: impl AsFd) -> Option<f64> {
    /// The same on x86-64 and aarch64.
    const SYS_CACHESTAT: libc::c_long = 451;
    let status = rustix::fs::fstat(&file).ok()?;
    if !rustix::fs::FileType::from_raw_mode(status.st_mode).is_file() || status.st_size <= 0 {
        return None;
    }
    let (whole_file, mut counts) = ([0u64; 2], [0u64; 5]);
    // SAFETY: the arrays have the layouts of `cachestat_range` and `cachestat`, and outlive the call.
    let result =
        unsafe { libc::syscall(SYS_CACHESTAT, file.as_fd().as_raw_fd(), whole_file.as_ptr(), counts.as_mut_ptr(), 0) };
    let pages = status.st_size.unsigned_abs().div_ceil(page_size() as u64);
    (result == 0).then(|| (counts[0] as f64 / pages as f64).min(1.0))
}
