//! The direct-mapped page cache in front of the table.
//!
//! Reads and writes have separate lines, so that an unwritten page or a snapshot's page can be cached for reading.
//! A hit costs one subtraction and one comparison, which check the tag and the page border together.
//!
//! **Invariant:** a line's pointer is valid for a whole page, and writable if it is a write line. Whoever moves or
//! frees a page calls [`PageCache::invalidate`].

use std::cell::Cell;
use std::ptr::null_mut;

use faultline_mapping::{Block, MapError, Mapper, Purpose, Thp};

use crate::page::{PAGE_SIZE, Page, PageBytes, ZEROS};

const LINES: usize = 4096;

/// The last offset at which a whole word fits in a page. Later accesses take the slow path, whatever their width.
pub(crate) const LAST_WORD: usize = PAGE_SIZE - 8;

/// One cached page.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub(crate) struct Line {
    address: u64,
    bytes: *mut PageBytes,
}

impl Line {
    #[inline(always)]
    pub(crate) fn new(page: Page, bytes: *const PageBytes) -> Self {
        Self { address: page.address(), bytes: bytes.cast_mut() }
    }

    /// The word at `address`, if all of it lies in this line's page.
    #[inline(always)]
    pub(crate) fn word(self, address: u64) -> Option<*mut [u8; 8]> {
        let offset = address.wrapping_sub(self.address);
        (offset <= LAST_WORD as u64).then(|| self.bytes.wrapping_byte_add(offset as usize).cast())
    }

    #[inline(always)]
    pub(crate) fn holding(self, page: Page) -> Option<*mut PageBytes> {
        (self.address == page.address()).then_some(self.bytes)
    }
}

/// The latest page that a load found unwritten, if any.
///
/// Most loads of most traces are instruction fetches from such a page. Kept in a register, it spares them the cache.
#[derive(Clone, Copy, Debug)]
pub struct Blank(u64);

impl Blank {
    /// No page starts at this address.
    pub(crate) const NONE: Self = Self(1);

    /// The page of `line` if that reads as zeros, and otherwise `self`.
    #[inline(always)]
    pub(crate) fn or_newer(self, line: Line) -> Self {
        std::hint::select_unpredictable(std::ptr::eq(line.bytes, &ZEROS), Self(line.address), self)
    }

    #[inline(always)]
    pub(crate) fn known(self) -> Option<Self> {
        (self.0 != Self::NONE.0).then_some(self)
    }

    /// Whether `address` lies in the first `bytes` of the page.
    #[inline(always)]
    pub fn starts_with(self, address: u64, bytes: u16) -> bool {
        address.wrapping_sub(self.0) < u64::from(bytes)
    }
}

#[repr(C)]
pub(crate) struct PageCache {
    read: [Cell<Line>; LINES],
    write: [Cell<Line>; LINES],
}

impl PageCache {
    #[inline(always)]
    fn index(page: Page) -> usize {
        page.0 as usize % LINES
    }

    #[inline(always)]
    pub(crate) fn for_read(&self, page: Page) -> Line {
        self.read[Self::index(page)].get()
    }

    #[inline(always)]
    pub(crate) fn for_write(&self, page: Page) -> Line {
        self.write[Self::index(page)].get()
    }

    #[inline]
    pub(crate) fn fill_read(&self, page: Page, bytes: *const PageBytes) {
        self.read[Self::index(page)].set(Line::new(page, bytes));
    }

    #[inline]
    pub(crate) fn fill_write(&self, page: Page, bytes: *mut PageBytes) {
        self.write[Self::index(page)].set(Line::new(page, bytes));
    }

    pub(crate) fn invalidate(&self, page: Page) {
        // An empty line names a page that belongs to another line, so that nothing can hit it.
        let empty = Line::new(Page(page.0 ^ 1), null_mut());
        for line in [&self.read[Self::index(page)], &self.write[Self::index(page)]] {
            if line.get().holding(page).is_some() {
                line.set(empty);
            }
        }
    }
}

/// The memory of a [`PageCache`].
#[derive(Debug)]
pub(crate) struct PageCacheBlock(Block);

impl PageCacheBlock {
    pub(crate) fn new(mapper: &Mapper) -> Result<Self, MapError> {
        let this = Self(mapper.block(Purpose::Table, size_of::<PageCache>(), Thp::None)?);
        // Zeroed lines name page 0, which leaves all of them empty but page 0's own.
        this.get().invalidate(Page(0));
        Ok(this)
    }

    #[inline(always)]
    pub(crate) fn get(&self) -> &PageCache {
        // SAFETY: the block is aligned and large enough, zeros are a valid `PageCache`, and it is reached only through
        // this reference's cells. `Memory`, its owner, is not `Sync`.
        unsafe { &*self.0.as_raw().cast() }
    }

    pub(crate) fn block(&self) -> &Block {
        &self.0
    }
}

/// Asks the processor to fetch the cache line at `address`, which need not be valid.
#[inline(always)]
pub fn prefetch(address: *const u8) {
    #[cfg(all(target_arch = "x86_64", not(miri)))]
    // SAFETY: a prefetch never faults, and every x86-64 processor has it.
    unsafe {
        std::arch::x86_64::_mm_prefetch(address.cast(), std::arch::x86_64::_MM_HINT_T0);
    }
    #[cfg(all(target_arch = "aarch64", not(miri)))]
    // SAFETY: a prefetch never faults and changes no register.
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
    let _ = address;
}
