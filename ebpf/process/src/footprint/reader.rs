//! Reads what `/proc` says of another's memory, and notices when that cost the reader the other's exit.
//!
//! For the length of such a read, the kernel counts the reader among the users of the memory, and the last user frees
//! it. So a process that ends or execs just then is spared its teardown: neither its clocks nor the probes on it show
//! that time. No way of reading avoids this.

use std::fs;
use std::sync::atomic::{AtomicU64, Ordering};

use procfs::process::Status;

use faultline_host::own_cpu_ns;

use crate::tasks::{read_of_thread, task_folder};

#[derive(Default)]
pub(super) struct Reader {
    spared_ns: AtomicU64,
}

impl Reader {
    pub(super) fn status(&self, pid: u32, tid: u32) -> Option<Status> {
        self.during(pid, tid, || read_of_thread(pid, tid, "status"))
    }

    /// Runs `read`, which reads the memory of thread `tid`.
    pub(super) fn during<T>(&self, pid: u32, tid: u32, read: impl FnOnce() -> T) -> T {
        // This link goes with the memory, and reading it holds nothing.
        let program = || fs::read_link(task_folder(pid, tid).join("exe")).ok();
        let (before, began_ns) = (program(), own_cpu_ns());
        let result = read();
        let cost_ns = own_cpu_ns() - began_ns;
        if before.is_some() && program() != before {
            self.spared_ns.fetch_add(cost_ns, Ordering::Relaxed);
        }
        result
    }

    /// The CPU time of the reads during which the memory went. It bounds what its owners were spared.
    pub(super) fn spared_ns(&self) -> u64 {
        self.spared_ns.load(Ordering::Relaxed)
    }
}
