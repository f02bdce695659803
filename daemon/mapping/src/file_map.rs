//! Part of a file, mapped read-only.

use std::io;
use std::ops::Range;
use std::os::fd::AsFd;

use crate::reservation::{Advice, Reservation};
use crate::sigbus::{self, Guard};
use crate::{MapError, Purpose, registry};

/// Part of a file, mapped read-only.
///
/// No process can stop another from writing to a file, so safe code gets only a pointer to the bytes.
///
/// If the file shrinks, the missing pages read as zeros and [`FileMap::is_cut_short`] says so. The page in which the
/// file now ends reads as zeros past that end without any sign: only the file's size tells of that.
#[derive(Debug)]
pub struct FileMap {
    // Dropped before `memory`.
    guard: Guard,
    memory: Reservation,
    /// The wanted bytes within the mapping, which starts on a page boundary.
    wanted: Range<usize>,
}

impl FileMap {
    /// Maps `len` bytes of `file` from `offset`, which need not be aligned.
    pub fn new(file: impl AsFd, offset: u64, len: usize, purpose: Purpose) -> Result<Self, MapError> {
        let page = faultline_host::page_size();
        let lead = (offset % page as u64) as usize;
        let mapped = lead.checked_add(len.max(1)).and_then(|end| end.checked_next_multiple_of(page));
        let mapped = mapped.ok_or(MapError::refused(purpose, len, rustix::io::Errno::NOMEM))?;
        let memory = Reservation::file(file.as_fd(), offset - lead as u64, mapped, purpose)?;
        let guard = Guard::new(memory.start().addr(), mapped).ok_or_else(|| {
            MapError::refused(purpose, len, io::Error::other(format!("{} files are mapped already", sigbus::SLOTS)))
        })?;
        Ok(Self { guard, memory, wanted: lead..lead + len })
    }

    /// The mapped bytes. They are readable while `self` lives, even if the file shrinks, and change if it does.
    #[inline]
    pub fn as_raw(&self) -> *const [u8] {
        std::ptr::slice_from_raw_parts(self.memory.start().wrapping_add(self.wanted.start), self.wanted.len())
    }

    /// The mapped bytes, as a slice.
    ///
    /// # Safety
    /// Nobody writes to that part of the file or cuts it off while the slice is borrowed.
    #[inline]
    pub unsafe fn bytes(&self) -> &[u8] {
        // SAFETY: the bytes are readable while `self` is borrowed, and the rest is the caller's promise.
        unsafe { &*self.as_raw() }
    }

    /// Whether a read met a page that the file no longer has, or that the disk could not deliver.
    pub fn is_cut_short(&self) -> bool {
        self.guard.was_hit()
    }

    /// Whether its last page is known to be outside the page cache.
    pub fn ends_uncached(&self) -> bool {
        let page = faultline_host::page_size();
        let last = self.wanted.end.saturating_sub(1) / page * page;
        faultline_host::cached_pages(self.memory.start().addr() + last, 1) == Some(0)
    }

    /// The mapping itself.
    pub fn range(&self) -> registry::Range {
        self.memory.range()
    }

    /// Takes the faults of `range` of [`FileMap::bytes`] in one call. Where it fails, they come on first use.
    pub fn populate(&self, range: Range<usize>) -> io::Result<()> {
        self.memory.advise(self.wanted.start + range.start..self.wanted.start + range.end, Advice::PopulateRead)
    }

    /// Tells the kernel to read far ahead. It is a hint, so a refusal is ignored.
    pub fn expect_sequential(&self) {
        let _ = self.memory.advise(0..self.memory.len(), Advice::Sequential);
    }

    /// Tells the kernel to read no more than the pages that are touched. It is a hint, so a refusal is ignored.
    pub fn expect_random(&self) {
        let _ = self.memory.advise(0..self.memory.len(), Advice::Random);
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn a_file_that_shrinks_reads_as_zeros_and_says_so() {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(&vec![7; 1 << 20]).unwrap();
        let map = FileMap::new(&file, 100, (1 << 20) - 100, Purpose::Trace).unwrap();
        assert!(registry::ranges().contains(&map.range()));
        // SAFETY: the offsets lie in the mapping.
        let byte = |offset| unsafe { map.as_raw().cast::<u8>().add(offset).read_volatile() };
        assert_eq!((byte(0), map.is_cut_short()), (7, false));
        file.set_len(1 << 16).unwrap();
        assert_eq!(byte(1 << 19), 0);
        assert_eq!((byte(0), map.is_cut_short()), (7, true));
    }
}
