//! What this machine offers: page sizes, transparent huge pages and memory. Everything here only reads.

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
    *SIZE.get_or_init(|| number(&Path::new(THP).join("hpage_pmd_size")).map_or(2 << 20, |size| size as usize))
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

/// The memory that a replay may take by default: seven eighths of what is available now, to the machine and to the
/// process's cgroup. Unlimited where neither can be read.
pub fn default_memory_limit() -> u64 {
    if cfg!(miri) {
        return u64::MAX;
    }
    let machine = field("/proc/meminfo", "MemAvailable:");
    let cgroup = read_to_string("/proc/self/cgroup").ok().and_then(|own| cgroup_room(&own, "/sys/fs/cgroup".as_ref()));
    machine.into_iter().chain(cgroup).min().map_or(u64::MAX, |room| room / 8 * 7)
}

/// The most memory that was ever resident in this process.
pub fn peak_resident_bytes() -> Option<u64> {
    field("/proc/self/status", "VmHWM:")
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

/// The least room under any memory limit from the process's cgroup up to the root, in either cgroup version.
/// The page cache does not count as used, since the kernel reclaims it.
fn cgroup_room(own: &str, root: &Path) -> Option<u64> {
    let rooms = own.lines().filter_map(|line| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        let (base, limit, used) = match controllers {
            "" => (root.to_owned(), "memory.max", "anon "),
            "memory" => (root.join("memory"), "memory.limit_in_bytes", "total_rss "),
            _ => return None,
        };
        let room = |group: &Path| {
            let folder = base.join(group);
            // Version 1 writes "no limit" as a number near 2^63.
            let limit = number(&folder.join(limit)).filter(|&limit| limit < 1 << 62)?;
            let stat = read_to_string(folder.join("memory.stat")).unwrap_or_default();
            let used = stat.lines().find_map(|line| line.strip_prefix(used)?.parse().ok());
            Some(limit.saturating_sub(used.unwrap_or(0)))
        };
        Path::new(group.trim_start_matches('/')).ancestors().filter_map(room).min()
    });
    rooms.min()
}

fn number(path: &Path) -> Option<u64> {
    read_to_string(path).ok()?.trim().parse().ok()
}

fn field(path: &str, name: &str) -> Option<u64> {
    read_to_string(path).ok()?.lines().find_map(|line| kib_field(line, name))
}

/// The bytes in a line like `Rss:  12 kB`, if it starts with `name`.
pub(crate) fn kib_field(line: &str, name: &str) -> Option<u64> {
    Some(line.strip_prefix(name)?.trim().strip_suffix(" kB")?.parse::<u64>().ok()? * 1024)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tightest_cgroup_on_the_way_up_decides() {
        let root = tempfile::tempdir().unwrap();
        let write = |path: &str, text: &str| {
            let path = root.path().join(path);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        };
        write("a/b/memory.max", "max\n");
        write("a/memory.max", "1000\n");
        write("a/memory.stat", "anon 300\nfile 600\n");
        write("memory/c/memory.limit_in_bytes", "500\n");
        assert_eq!(cgroup_room("0::/a/b\n", root.path()), Some(700));
        assert_eq!(cgroup_room("4:memory:/c\n1:cpu:/\n0::/\n", root.path()), Some(500));
        assert_eq!(cgroup_room("0::/elsewhere\n", root.path()), None);
    }
}
