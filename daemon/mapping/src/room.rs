//! How much memory the machine and the process's cgroup have left to map.

use std::fs::read_to_string;
use std::path::Path;
use std::sync::Mutex;

/// How long one reading of the limits serves new budgets.
const RECENT_NS: u64 = 100_000_000;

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

/// [`default_memory_limit`] as of a moment ago. Reading it takes several times as long as a tiny guest lives.
pub(crate) fn recent_memory_limit() -> u64 {
    static LAST: Mutex<Option<(u64, u64)>> = Mutex::new(None);
    let (mut last, now_ns) = (faultline_host::lock(&LAST), faultline_host::now_ns());
    last.take_if(|(read_ns, _)| now_ns - *read_ns > RECENT_NS);
    last.get_or_insert_with(|| (now_ns, default_memory_limit())).1
}

/// The least room under any memory limit from the process's cgroup up to the root, in either cgroup version.
/// The page cache does not count as used, since the kernel reclaims it, but shared memory does. Above
/// `memory.high` the kernel slows a process to a crawl, so that is a limit too.
fn cgroup_room(own: &str, root: &Path) -> Option<u64> {
    let rooms = own.lines().filter_map(|line| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        let (base, limits, used) = match controllers {
            "" => (root.to_owned(), &["memory.max", "memory.high"][..], ["anon ", "shmem "]),
            "memory" => (root.join("memory"), &["memory.limit_in_bytes"][..], ["total_rss ", "total_shmem "]),
            _ => return None,
        };
        let room = |group: &Path| {
            let folder = base.join(group);
            // Version 1 writes "no limit" as a number near 2^63.
            let limit =
                limits.iter().filter_map(|limit| number(&folder.join(limit))).min().filter(|&limit| limit < 1 << 62)?;
            let stat = read_to_string(folder.join("memory.stat")).unwrap_or_default();
            let bytes = |name: &&str| stat.lines().find_map(|line| line.strip_prefix(name)?.parse::<u64>().ok());
            Some(limit.saturating_sub(used.iter().filter_map(bytes).sum()))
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

/// The bytes in a line like `MemAvailable:  12 kB`, if it starts with `name`.
fn kib_field(line: &str, name: &str) -> Option<u64> {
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
        write("a/memory.stat", "anon 300\nfile 600\nshmem 100\nshmem_thp 50\n");
        assert_eq!(cgroup_room("0::/a/b\n", root.path()), Some(600));
        write("a/b/memory.high", "400\n");
        assert_eq!(cgroup_room("0::/a/b\n", root.path()), Some(400));
        assert_eq!(cgroup_room("0::/elsewhere\n", root.path()), None);
    }
}
