//! The system calls themselves: one type maps a range, advises on it and unmaps it on drop.

#[cfg(miri)]
mod simulated;

use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::ptr::{NonNull, null_mut};

use rustix::mm::{MapFlags, MprotectFlags, ProtFlags};
#[cfg(miri)]
use simulated::{self as mm, madvise};
#[cfg(not(miri))]
use {libc::madvise, rustix::mm};

use crate::calls::{self, Call};
use crate::observe::{self, Activity};
use crate::{MapError, Purpose, Thp, registry};

/// Advice that leaves the bytes of a range as they are.
#[derive(Clone, Copy)]
pub(crate) enum Advice {
    Huge = libc::MADV_HUGEPAGE as isize,
    NoHuge = libc::MADV_NOHUGEPAGE as isize,
    Random = libc::MADV_RANDOM as isize,
    Sequential = libc::MADV_SEQUENTIAL as isize,
    PopulateRead = libc::MADV_POPULATE_READ as isize,
    PopulateWrite = libc::MADV_POPULATE_WRITE as isize,
    /// `MADV_COLLAPSE`, since Linux 6.1.
    Collapse = 25,
}

/// A mapped range of the address space.
#[derive(Debug)]
pub(crate) struct Reservation {
    /// What was mapped, guard pages included.
    outer: (NonNull<u8>, usize),
    start: NonNull<u8>,
    len: usize,
    purpose: Purpose,
}

// SAFETY: a reservation is only an address range, which any thread may advise on or unmap. The types that read and
// write its bytes have their own rules.
unsafe impl Send for Reservation {}
// SAFETY: as above.
unsafe impl Sync for Reservation {}

impl Reservation {
    /// `len` zeroed bytes that start on a huge-page boundary. `len` is a multiple of the page size.
    ///
    /// The slack on both sides stays mapped without access. It keeps the kernel from merging the range with a
    /// neighbour, so smaps describes this range alone.
    pub(crate) fn anonymous(len: usize, purpose: Purpose, thp: Thp) -> Result<Self, MapError> {
        let refused = |cause| MapError::refused(purpose, len, cause);
        let (page, huge) = (faultline_host::page_size(), faultline_host::huge_page_size());
        let outer_len = len.checked_add(huge + page).ok_or(refused(rustix::io::Errno::NOMEM))?;
        calls::count(Call::Mmap, purpose, outer_len);
        let flags = MapFlags::PRIVATE | MapFlags::NORESERVE;
        // SAFETY: the kernel picks the address, so nothing that exists is replaced.
        let base = unsafe { mm::mmap_anonymous(null_mut(), outer_len, ProtFlags::empty(), flags) }.map_err(refused)?;
        let slack = (base.addr() + page).next_multiple_of(huge) - base.addr();
        let this = Self::register((base.cast(), outer_len), slack, len, purpose);
        // SAFETY: the range lies within the mapping just made, to which nothing refers yet.
        unsafe { mm::mprotect(this.start().cast(), len, MprotectFlags::READ | MprotectFlags::WRITE) }
            .map_err(refused)?;
        // A kernel built without THP refuses both kinds of advice, and smaps then shows that none was obtained.
        let _ = match thp {
            Thp::Madvise => this.advise(0..len, Advice::Huge),
            Thp::None => this.advise(0..len, Advice::NoHuge),
            Thp::System | Thp::Collapse => Ok(()),
        };
        Ok(this)
    }

    /// `len` bytes of a file from `offset`, read-only. Both are multiples of the page size.
    pub(crate) fn file(fd: BorrowedFd<'_>, offset: u64, len: usize, purpose: Purpose) -> Result<Self, MapError> {
        calls::count(Call::Mmap, purpose, len);
        // SAFETY: the kernel picks the address, so nothing that exists is replaced.
        let base = unsafe { mm::mmap(null_mut(), len, ProtFlags::READ, MapFlags::SHARED, fd, offset) }
            .map_err(|cause| MapError::refused(purpose, len, cause))?;
        Ok(Self::register((base.cast(), len), 0, len, purpose))
    }

    fn register((base, outer_len): (*mut u8, usize), slack: usize, len: usize, purpose: Purpose) -> Self {
        let pointer = |at: *mut u8| NonNull::new(at).expect("the kernel never picks address 0");
        let this = Self { outer: (pointer(base), outer_len), start: pointer(base.wrapping_add(slack)), len, purpose };
        registry::add(this.range());
        this
    }

    #[inline]
    pub(crate) fn start(&self) -> *mut u8 {
        self.start.as_ptr()
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(crate) fn range(&self) -> registry::Range {
        registry::Range { start: self.start().addr(), len: self.len, purpose: self.purpose }
    }

    /// Advises on the pages that `range` touches.
    pub(crate) fn advise(&self, range: Range<usize>, advice: Advice) -> std::io::Result<()> {
        let page = faultline_host::page_size();
        // SAFETY: no `Advice` changes a byte.
        let call = || unsafe { self.madvise(range.start / page * page..range.end, advice as i32) };
        match advice {
            Advice::PopulateRead | Advice::PopulateWrite => observe::during(Activity::Populate(self.purpose), call),
            _ => call(),
        }
    }

    /// Returns the pages of `range`, which starts and ends on page boundaries, to the kernel.
    ///
    /// # Safety
    /// An anonymous range reads as zeros afterwards, so no reference to its bytes may be live.
    pub(crate) unsafe fn discard(&self, range: Range<usize>) -> std::io::Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.madvise(range, libc::MADV_DONTNEED) }
    }

    /// # Safety
    /// If `advice` changes bytes, no reference to them may be live.
    unsafe fn madvise(&self, range: Range<usize>, advice: i32) -> std::io::Result<()> {
        assert!(range.start <= range.end && range.end <= self.len, "advice outside the mapping");
        calls::count(Call::Madvise, self.purpose, range.len());
        // SAFETY: the range was checked to lie within our own mapping; the rest is the caller's promise.
        match unsafe { madvise(self.start().add(range.start).cast(), range.len(), advice) } {
            0 => Ok(()),
            _ => Err(std::io::Error::last_os_error()),
        }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        registry::remove(self.range());
        let (base, len) = self.outer;
        calls::count(Call::Munmap, self.purpose, len);
        // SAFETY: we own the mapping, and every reference into it borrows from an owner of `self`.
        // Unmapping a whole mapping cannot fail.
        let _ = unsafe { mm::munmap(base.as_ptr().cast(), len) };
    }
}
