//! The software TLB: a direct-mapped cache of pages in front of the table.
//!
//! Loads, stores and fetches have separate lines, and a line is filled only once its page allows that operation with
//! no bookkeeping. So a hit checks no right and marks nothing dirty. It costs one subtraction and one comparison, which
//! check the tag and the page border together.
//!
//! Loads and stores try the [lines for whole regions](regions) first, and fetches the span of the latest code.
//!
//! **Invariant:** a line's pointer is valid for a whole page, and writable if it is a store's line. Whoever moves or
//! frees a page, or takes a right from it, calls [`Tlb::invalidate`].

mod regions;

use std::ops::Range;
use std::ptr::null_mut;

use faultline_mapping::{MapError, Mapper, Thp, registry};

use self::regions::RegionLines;
use crate::Operation;
use crate::page::{PAGE_SIZE, Page, PageBytes, ZEROS};
use crate::storage::Storage;

/// The lines for loads, and as many for stores: in a new memory, once it has been used a little, and at most.
const FIRST_LINES: usize = 64;
pub(crate) const USUAL_LINES: usize = 4096;
const MOST_LINES: usize = 1 << 20;
/// Code is small, so these never grow.
const FETCH_LINES: usize = 256;
/// The TLB grows once there has been a miss for this many of the lines that it would have.
const LINES_PER_MISS: usize = 16;

/// The last offset at which a whole word fits in a page.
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

    /// An empty line for the place of `page`. It names a page that belongs elsewhere, so that nothing can hit it.
    fn empty(page: Page) -> Self {
        Self::new(Page(page.0 ^ 1), null_mut())
    }

    /// The `T` at `address`, if all of it lies in this line's page.
    #[inline(always)]
    pub(crate) fn find<T>(self, address: u64) -> Option<*mut T> {
        let offset = address.wrapping_sub(self.address);
        (offset <= (PAGE_SIZE - size_of::<T>()) as u64).then(|| self.bytes.wrapping_byte_add(offset as usize).cast())
    }

    #[inline(always)]
    pub(crate) fn span(self) -> Span {
        Span::new(Page::of(self.address).0..Page::of(self.address).0 + 1, self.bytes)
    }

    #[inline(always)]
    pub(crate) fn holding(self, page: Page) -> Option<*mut PageBytes> {
        (self.address == page.address()).then_some(self.bytes)
    }
}

/// Guest addresses at which a whole word lies in one stretch of the host's memory. A hit takes one comparison.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Span {
    start: u64,
    len: u64,
    /// Where guest address 0 would be.
    origin: *mut u8,
}

impl Span {
    pub(crate) const EMPTY: Self = Self { start: 0, len: 0, origin: null_mut() };

    /// Of the pages with these numbers, which are at least one, and lie side by side from `first` on.
    #[inline(always)]
    pub(crate) fn new(pages: Range<u64>, first: *mut PageBytes) -> Self {
        let (start, bytes) = (Page(pages.start).address(), Page(pages.end - pages.start).address());
        Self { start, len: bytes - 7, origin: first.cast::<u8>().wrapping_sub(start as usize) }
    }

    #[inline]
    pub(crate) fn pages(self) -> Range<u64> {
        Page::of(self.start).0..Page::of(self.start).0 + self.len.div_ceil(PAGE_SIZE as u64)
    }

    pub(crate) fn is_longer_than(self, other: Self) -> bool {
        self.len > other.len
    }

    /// The `T` at `address`, which is no longer than a word.
    #[inline(always)]
    pub(crate) fn find<T>(self, address: u64) -> Option<*mut T> {
        (address.wrapping_sub(self.start) < self.len).then(|| self.origin.wrapping_add(address as usize).cast())
    }
}

/// The latest page that a load found unwritten, if any.
///
/// Most loads of most traces are instruction fetches from such a page. Kept in a register, it spares them the TLB.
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

/// Where a [`Tlb`]'s lines are: those for fetches, and then each load's line beside a store's. A loop keeps a copy in
/// its registers, which is valid until the TLB is resized or dropped.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Lines {
    start: *mut Line,
    /// Takes the offset of a page's pair of lines from the bits of its address.
    mask: usize,
}

impl Lines {
    const PAIR: usize = size_of::<[Line; 2]>();

    #[inline(always)]
    fn place(self, operation: Operation, address: u64) -> *mut Line {
        let pair = (address / (PAGE_SIZE / Self::PAIR) as u64) as usize & self.mask;
        match operation {
            Operation::Fetch => self.start.wrapping_add(Page::of(address).0 as usize % FETCH_LINES),
            Operation::Load => self.start.wrapping_byte_add(pair).wrapping_add(FETCH_LINES),
            Operation::Store => self.start.wrapping_byte_add(pair).wrapping_add(FETCH_LINES + 1),
        }
    }

    /// The line that would hold the page of `address`.
    ///
    /// # Safety
    /// The TLB has been neither resized nor dropped since it gave `self`.
    #[inline(always)]
    pub(crate) unsafe fn get(self, operation: Operation, address: u64) -> Line {
        // SAFETY: the place lies within the TLB's storage, which the caller says is live. Zeros are a valid line.
        unsafe { self.place(operation, address).read() }
    }
}

#[derive(Debug)]
pub(crate) struct Tlb {
    /// Where the latest fetch hit: a page, or a stretch of the window. It goes whenever a fetch's line may.
    pub(crate) code: Span,
    /// The latest page that took zeros without getting a frame, as under a `memset`. It goes whenever a store's line may.
    zeroed: Span,
    pub(crate) regions: RegionLines,
    lines: Lines,
    storage: Storage,
    /// Look-ups that it could not serve: in all, and as of its last resizing.
    pub(crate) misses: u64,
    misses_at_resize: u64,
    mapper: Mapper,
    thp: Thp,
}

impl Tlb {
    pub(crate) fn new(mapper: &Mapper, thp: Thp) -> Result<Self, MapError> {
        let ((lines, storage), regions) = (Self::allocate(FIRST_LINES, mapper, thp)?, RegionLines::new(mapper)?);
        let mapper = mapper.clone();
        let mut this = Self {
            code: Span::EMPTY,
            zeroed: Span::EMPTY,
            regions,
            lines,
            storage,
            misses: 0,
            misses_at_resize: 0,
            mapper,
            thp,
        };
        this.after_zeroing();
        Ok(this)
    }

    fn allocate(count: usize, mapper: &Mapper, thp: Thp) -> Result<(Lines, Storage), MapError> {
        let storage = Storage::new(FETCH_LINES * size_of::<Line>() + count * Lines::PAIR, mapper, thp)?;
        Ok((Lines { start: storage.as_raw().cast(), mask: (count - 1) * Lines::PAIR }, storage))
    }

    /// Zeroed lines name page 0, which leaves all of them empty but page 0's own.
    fn after_zeroing(&mut self) {
        self.invalidate(Page(0));
    }

    fn len(&self) -> usize {
        self.lines.mask / Lines::PAIR + 1
    }

    /// Moves to `wanted` lines, or to as many as a quarter of the budget's room holds. Where that fails, the TLB stays
    /// as it is and only misses more.
    #[cold]
    pub(crate) fn resize(&mut self, wanted: usize) {
        let affordable = (self.mapper.budget().available() / 4 / Lines::PAIR as u64).max(self.len() as u64);
        let count = 1 << affordable.min(wanted as u64).ilog2();
        self.misses_at_resize = self.misses;
        if count != self.len()
            && let Ok(resized) = Self::allocate(count, &self.mapper, self.thp)
        {
            (self.lines, self.storage) = resized;
            self.after_zeroing();
        }
    }

    /// Whether it has the [`USUAL_LINES`].
    #[inline]
    pub(crate) fn is_usual(&self) -> bool {
        self.len() == USUAL_LINES
    }

    /// Moves to a line for each of the `pages` that no region's line covers, if it has been missing.
    #[inline]
    pub(crate) fn fit(&mut self, pages: u64) {
        let wanted = (pages as usize).clamp(USUAL_LINES, MOST_LINES).next_power_of_two();
        let is_off = wanted > self.len() || wanted < self.len() / 4;
        if is_off && self.misses - self.misses_at_resize >= (wanted / LINES_PER_MISS) as u64 {
            self.resize(wanted);
        }
    }

    #[inline(always)]
    pub(crate) fn lines(&self) -> Lines {
        self.lines
    }

    #[inline(always)]
    pub(crate) fn get(&self, operation: Operation, address: u64) -> Line {
        // SAFETY: the lines are the present ones.
        unsafe { self.lines.get(operation, address) }
    }

    #[inline(always)]
    fn set(&mut self, operation: Operation, page: Page, line: Line) {
        // SAFETY: the place lies within the storage, to which no reference is ever made.
        unsafe { self.lines.place(operation, page.address()).write(line) };
    }

    #[inline(always)]
    pub(crate) fn fill(&mut self, operation: Operation, page: Page, bytes: *const PageBytes) {
        self.set(operation, page, Line::new(page, bytes));
    }

    /// Notes that further stores of zeros to `page` need nothing done.
    #[inline]
    pub(crate) fn fill_zeroed(&mut self, page: Page) {
        self.zeroed = Span::new(page.0..page.0 + 1, null_mut());
    }

    /// Whether storing the word `bits` at `address` is known to need nothing done.
    #[inline(always)]
    pub(crate) fn absorbs(&self, address: u64, bits: u64) -> bool {
        bits == 0 && self.zeroed.find::<u8>(address).is_some()
    }

    #[inline]
    pub(crate) fn invalidate_for(&mut self, operation: Operation, page: Page) {
        match operation {
            Operation::Fetch => self.code = Span::EMPTY,
            Operation::Store => self.zeroed = Span::EMPTY,
            Operation::Load => {}
        }
        if self.get(operation, page.address()).holding(page).is_some() {
            self.set(operation, page, Line::empty(page));
        }
    }

    #[inline]
    pub(crate) fn invalidate(&mut self, page: Page) {
        for operation in [Operation::Load, Operation::Store, Operation::Fetch] {
            self.invalidate_for(operation, page);
        }
    }

    /// Invalidates the pages with these numbers, or all pages if that is less work.
    pub(crate) fn invalidate_range(&mut self, pages: Range<u64>) {
        if pages.end - pages.start <= self.len() as u64 {
            return pages.for_each(|page| self.invalidate(Page(page)));
        }
        self.empty();
    }

    /// Invalidates `pages` for `operations`, or all pages for all if that is less work.
    pub(crate) fn invalidate_each(&mut self, operations: &[Operation], pages: &[Page]) {
        if pages.len() > self.len() {
            return self.empty();
        }
        operations.iter().for_each(|&operation| pages.iter().for_each(|&page| self.invalidate_for(operation, page)));
    }

    fn empty(&mut self) {
        // SAFETY: the bytes are the storage's own, and zeros are valid lines.
        unsafe { self.storage.as_raw().write_bytes(0, self.storage.size()) };
        self.after_zeroing();
    }

    pub(crate) fn ranges(&self) -> impl Iterator<Item = registry::Range> {
        self.storage.range().into_iter().chain(self.regions.range())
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
