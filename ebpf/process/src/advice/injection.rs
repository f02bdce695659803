//! The system calls that the adviser makes a thread make.

use std::ops::Range;

use faultline_host::page_size;
use libc::{c_int, c_long};

/// One such call. All but the first are the steps of installing the seccomp filter.
#[derive(Clone)]
pub(super) enum Injection {
    Madvise(Range<u64>, c_int),
    /// The kernel reads a filter from the caller's memory. A goroutine's stack has no room to borrow for it.
    MapPage,
    Install {
        page: u64,
        is_last_try: bool,
    },
    /// Anyone but an administrator must give up gaining rights by exec before installing a filter.
    ForgoNewRights,
    UnmapPage(u64),
}

impl Injection {
    pub(super) fn call(&self) -> (c_long, [u64; 6]) {
        let page_bytes = page_size() as u64;
        match *self {
            Self::Madvise(ref range, kind) => {
                (libc::SYS_madvise, [range.start, range.end - range.start, kind as u64, 0, 0, 0])
            }
            Self::MapPage => {
                let (rights, flags) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
                (libc::SYS_mmap, [0, page_bytes, rights as u64, flags as u64, u64::MAX, 0])
            }
            Self::Install { page, .. } => {
                // Without `SPEC_ALLOW`, kernels before 5.16 turn on mitigations that slow the program's own code.
                let flags = libc::SECCOMP_FILTER_FLAG_TSYNC | libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW;
                (libc::SYS_seccomp, [libc::SECCOMP_SET_MODE_FILTER.into(), flags, page, 0, 0, 0])
            }
            Self::ForgoNewRights => (libc::SYS_prctl, [libc::PR_SET_NO_NEW_PRIVS as u64, 1, 0, 0, 0, 0]),
            Self::UnmapPage(page) => (libc::SYS_munmap, [page, page_bytes, 0, 0, 0, 0]),
        }
    }
}
