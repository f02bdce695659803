//! The kernel's own totals for a thread or a process.

/// What `getrusage` and `wait4` tell.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Rusage {
    /// CPU time in user code. The kernel splits the exact total between this and `system_ns` by its ticks.
    pub user_ns: u64,
    /// CPU time in the kernel.
    pub system_ns: u64,
    /// Page faults, major ones included.
    pub faults: u64,
    /// Page faults that waited for I/O.
    pub major_faults: u64,
    /// The most memory that was ever resident in the process, or in the one that called `exec` to start it.
    pub peak_resident_bytes: u64,
    /// What was read from a disk, and not from the page cache.
    pub disk_read_bytes: u64,
}

impl Rusage {
    /// The calling thread's.
    pub fn of_thread() -> Self {
        // SAFETY: all zeros is a valid `rusage`, and the call only writes to it.
        let usage = unsafe {
            let mut usage: libc::rusage = std::mem::zeroed();
            libc::getrusage(libc::RUSAGE_THREAD, &raw mut usage);
            usage
        };
        usage.into()
    }
}

impl From<libc::rusage> for Rusage {
    fn from(usage: libc::rusage) -> Self {
        let ns = |time: libc::timeval| (time.tv_sec * 1_000_000_000 + time.tv_usec * 1000).cast_unsigned();
        Self {
            user_ns: ns(usage.ru_utime),
            system_ns: ns(usage.ru_stime),
            faults: (usage.ru_minflt + usage.ru_majflt).cast_unsigned(),
            major_faults: usage.ru_majflt.cast_unsigned(),
            peak_resident_bytes: usage.ru_maxrss.cast_unsigned() * 1024,
            disk_read_bytes: usage.ru_inblock.cast_unsigned() * 512,
        }
    }
}
