//! Each process's resident memory.

use std::collections::BTreeMap;

use faultline_account::{Resident, ResidentProcess};
use faultline_process::tasks;
use procfs::process::StatM;

/// Of the processes of these living threads, each with its process's id, its own and its name.
pub(super) fn of(threads: impl Iterator<Item = (u32, u32, String)>) -> Option<Resident> {
    // The first thread names a process. Any will do to read its memory by.
    let mut processes = BTreeMap::new();
    for (pid, tid, name) in threads {
        if pid == tid || !processes.contains_key(&pid) {
            processes.insert(pid, (tid, name));
        }
    }
    let page_bytes = faultline_host::page_size() as u64;
    let read = |(pid, (tid, name))| {
        let pages = tasks::read_of_thread::<StatM>(pid, tid, "statm").filter(|pages| pages.size > 0)?;
        let anonymous_bytes = pages.resident.saturating_sub(pages.shared) * page_bytes;
        Some(ResidentProcess { pid, name, resident_bytes: pages.resident * page_bytes, anonymous_bytes })
    };
    Resident::of(processes.into_iter().filter_map(read).collect())
}
