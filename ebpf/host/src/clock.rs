//! The kernel's clocks, in nanoseconds. All may be read in a signal handler.

/// CLOCK_MONOTONIC, the probes' clock. The vDSO works it out from the TSC with no system call.
pub fn now_ns() -> u64 {
    read(libc::CLOCK_MONOTONIC).unwrap_or(0)
}

/// The clock that `/proc` gives start times on. It runs on while the machine is suspended.
pub fn since_boot_ns() -> u64 {
    read(libc::CLOCK_BOOTTIME).unwrap_or(0)
}

/// The calling thread's CPU clock.
pub fn own_cpu_ns() -> u64 {
    read(libc::CLOCK_THREAD_CPUTIME_ID).unwrap_or(0)
}

/// The CPU clock of a thread of this process. Reading it also brings the kernel's own figure up to date.
pub fn thread_cpu_ns(tid: u32) -> Option<u64> {
    read(cpu_clock(tid, 6))
}

/// The CPU clock of any process, its ended threads included.
pub fn process_cpu_ns(pid: u32) -> Option<u64> {
    read(cpu_clock(pid, 2))
}

/// The kernel's ABI makes a CPU clock's id from a task's id and three bits for the kind.
fn cpu_clock(id: u32, kind: libc::clockid_t) -> libc::clockid_t {
    !id.cast_signed() << 3 | kind
}

fn read(clock: libc::clockid_t) -> Option<u64> {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is valid for the write, and a bad clock id only gives an error.
    let result = unsafe { libc::clock_gettime(clock, &raw mut time) };
    (result == 0).then(|| time.tv_sec.cast_unsigned() * 1_000_000_000 + time.tv_nsec.cast_unsigned())
}
