//! The mapping calls for Miri, which has only plain anonymous memory. Nothing is protected, advice other than
//! discarding does nothing, and a mapped file is a copy. Each function has the contract of the call that it replaces.

use std::ffi::{c_int, c_void};
use std::fs::File;
use std::os::fd::BorrowedFd;
use std::os::unix::fs::FileExt;

use rustix::io::Result;
pub(super) use rustix::mm::munmap;
use rustix::mm::{MapFlags, MprotectFlags, ProtFlags};

pub(super) unsafe fn mmap_anonymous(at: *mut c_void, len: usize, _: ProtFlags, _: MapFlags) -> Result<*mut c_void> {
    // SAFETY: the caller's promise.
    unsafe { rustix::mm::mmap_anonymous(at, len, ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE) }
}

pub(super) unsafe fn mmap(
    at: *mut c_void,
    len: usize,
    protection: ProtFlags,
    flags: MapFlags,
    fd: BorrowedFd<'_>,
    offset: u64,
) -> Result<*mut c_void> {
    // SAFETY: the caller's promise.
    let base = unsafe { mmap_anonymous(at, len, protection, flags) }?;
    // SAFETY: the mapping was just made, so it is zeroed and nothing refers to it.
    let bytes = unsafe { std::slice::from_raw_parts_mut(base.cast(), len) };
    let file = File::from(fd.try_clone_to_owned().expect("a free descriptor"));
    let present = file.metadata().expect("a file").len().saturating_sub(offset).min(len as u64);
    file.read_exact_at(&mut bytes[..present as usize], offset).expect("a readable file");
    Ok(base)
}

pub(super) unsafe fn mprotect(_: *mut c_void, _: usize, _: MprotectFlags) -> Result<()> {
    Ok(())
}

pub(super) unsafe fn madvise(start: *mut c_void, len: usize, advice: c_int) -> c_int {
    if advice == libc::MADV_DONTNEED {
        // SAFETY: the caller's promise.
        unsafe { start.cast::<u8>().write_bytes(0, len) };
    }
    0
}
