//! The TLB's lines for whole regions: dense ones, and those of the window. A few of them cover a guest whose lines for
//! pages would fill the host's caches.
//!
//! A line only says where a region lies. Whether one of its pages may be reached is in the flags of that page's [`Home`].
//!
//! **Invariant:** a line's flags can be read for the whole region, and the frame of a page with a flag set is valid.

use std::ptr::null_mut;

use faultline_mapping::{MapError, Mapper, Thp, registry};

use crate::page::{self, PAGE_SIZE, Page, REGION_BYTES};
use crate::storage::Storage;
use crate::table::Home;

const FIRST_LINES: usize = 16;
/// The most lines for each region, so that few regions have to share one. Lines that are not used cost no cache.
const LINES_PER_REGION: u64 = 16;

#[derive(Clone, Copy)]
#[repr(C, align(32))]
struct Line {
    address: u64,
    first: Home,
}

#[derive(Debug)]
pub(crate) struct RegionLines {
    /// Takes the offset of a region's line from the bits of its address.
    mask: usize,
    storage: Storage,
}

impl RegionLines {
    pub(super) fn new(mapper: &Mapper) -> Result<Self, MapError> {
        Self::with_lines(FIRST_LINES, mapper)
    }

    fn with_lines(count: usize, mapper: &Mapper) -> Result<Self, MapError> {
        let storage = Storage::new(count * size_of::<Line>(), mapper, Thp::None)?;
        let mut this = Self { mask: (count - 1) * size_of::<Line>(), storage };
        // Zeroed lines name region 0, which leaves all of them empty but that region's own.
        this.invalidate(0);
        Ok(this)
    }

    #[inline(always)]
    fn place(&self, address: u64) -> *mut Line {
        let offset = (address / (REGION_BYTES / size_of::<Line>()) as u64) as usize & self.mask;
        self.storage.as_raw().wrapping_add(offset).cast()
    }

    #[inline(always)]
    fn get(&self, address: u64) -> Line {
        // SAFETY: the place lies within the storage, and zeros are a valid line.
        unsafe { self.place(address).read() }
    }

    /// The `T` at `address` and the home of its page, if its region has a line and all of it lies in a page with `flag`.
    #[inline(always)]
    pub(crate) fn find<T>(&self, flag: u8, address: u64) -> Option<(*mut T, Home)> {
        let line = self.get(address);
        let offset = address.wrapping_sub(line.address) as usize;
        if offset >= REGION_BYTES {
            return None;
        }
        let home = line.first.after(offset / PAGE_SIZE);
        // SAFETY: the invariant.
        let flags = unsafe { home.flags.read() };
        (flags & flag != 0 && page::offset_of(address) <= PAGE_SIZE - size_of::<T>())
            .then(|| (line.first.frame.wrapping_byte_add(offset).cast(), home))
    }

    /// Gives the region of `page`, which has this `home`, a line. If that puts another out, the lines may grow for a
    /// guest of so many `regions`.
    #[inline(always)]
    pub(crate) fn fill(&mut self, page: Page, home: Home, regions: impl FnOnce() -> u64, mapper: &Mapper) {
        let address = Page::first_of(page.region()).address();
        let before = self.get(address);
        if before.address == address {
            return;
        }
        if !before.first.flags.is_null() {
            self.grow(regions(), mapper);
        }
        let first = home.before(page.place_in_region());
        // SAFETY: the place lies within the storage, to which no reference is ever made.
        unsafe { self.place(address).write(Line { address, first }) };
    }

    /// Where the budget refuses, the lines stay as they are and only miss more.
    #[cold]
    fn grow(&mut self, regions: u64, mapper: &Mapper) {
        let count = self.storage.size() / size_of::<Line>();
        if (count as u64) < regions * LINES_PER_REGION
            && let Ok(larger) = Self::with_lines(2 * count, mapper)
        {
            *self = larger;
        }
    }

    pub(crate) fn invalidate(&mut self, region: u64) {
        let address = Page::first_of(region).address();
        // An empty line names a region that belongs elsewhere, so that nothing can hit it.
        let first = Home { frame: null_mut(), flags: null_mut() };
        // SAFETY: as in `fill`.
        unsafe { self.place(address).write(Line { address: address ^ REGION_BYTES as u64, first }) };
    }

    pub(super) fn range(&self) -> Option<registry::Range> {
        self.storage.range()
    }
}
