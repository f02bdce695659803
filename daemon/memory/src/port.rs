//! Four ways to find the page of an access. They give the same results, and differ only in speed.
//!
//! All but [`InOrder`] move a whole word and mask it, when one fits in the page. The last seven bytes of a page, and so
//! every straddle, take the slow path.

use crate::page::{self, Page, PageBytes, ZEROS};
use crate::pages::Pages;
use crate::tlb::{Blank, LAST_WORD, Line, Lines, USUAL_LINES};
use crate::width::Width;
use crate::{Error, Memory, Operation};

/// Loads and stores whose width is known only when running.
pub trait Port {
    /// The `width` bytes at `address`.
    fn load(&mut self, address: u64, width: Width) -> Result<u64, Error>;
    /// Writes the low `width` bytes of `value` at `address`.
    fn store(&mut self, address: u64, width: Width, value: u64) -> Result<(), Error>;
    /// A page from which loads give zero until the next call of `store`, if the port knows one.
    #[inline(always)]
    fn blank(&self) -> Option<Blank> {
        None
    }
}

/// # Safety
/// `word` is readable.
#[inline(always)]
pub(crate) unsafe fn load_word(word: *const [u8; 8], width: Width) -> u64 {
    // SAFETY: the caller's promise. A byte array needs no alignment.
    width.low(u64::from_le_bytes(unsafe { word.read() }))
}

/// # Safety
/// `word` is readable and writable.
#[inline(always)]
pub(crate) unsafe fn store_word(word: *mut [u8; 8], width: Width, value: u64) {
    // SAFETY: the caller's promise. A byte array needs no alignment.
    unsafe { word.write(width.merge(u64::from_le_bytes(word.read()), value).to_le_bytes()) }
}

/// Like [`store_word`], but with a branch on the width in place of a read, which would wait for a cache miss.
///
/// # Safety
/// `word` is writable.
#[inline(always)]
pub(crate) unsafe fn store_exactly(word: *mut [u8; 8], width: Width, value: u64) {
    // SAFETY: the caller's promise. A byte array needs no alignment.
    unsafe {
        match width.bytes() {
            8 => word.write(value.to_le_bytes()),
            4 => word.cast::<[u8; 4]>().write((value as u32).to_le_bytes()),
            2 => word.cast::<[u8; 2]>().write((value as u16).to_le_bytes()),
            _ => word.cast::<u8>().write(value as u8),
        }
    }
}

#[inline(always)]
pub(crate) fn word_in(bytes: *const PageBytes, address: u64) -> *mut [u8; 8] {
    bytes.cast_mut().wrapping_byte_add(page::offset_of(address)).cast()
}

/// Calls [`Memory::load`] and [`Memory::store`], as an emulator does.
pub struct InOrder<'a>(&'a mut Memory);

impl<'a> InOrder<'a> {
    /// A port to `memory`.
    pub fn new(memory: &'a mut Memory) -> Self {
        Self(memory)
    }
}

impl Port for InOrder<'_> {
    #[inline(always)]
    fn load(&mut self, address: u64, width: Width) -> Result<u64, Error> {
        match width.bytes() {
            1 => self.0.load::<u8>(address).map(u64::from),
            2 => self.0.load::<u16>(address).map(u64::from),
            4 => self.0.load::<u32>(address).map(u64::from),
            _ => self.0.load(address),
        }
    }

    #[inline(always)]
    fn store(&mut self, address: u64, width: Width, value: u64) -> Result<(), Error> {
        match width.bytes() {
            1 => self.0.store(address, value as u8),
            2 => self.0.store(address, value as u16),
            4 => self.0.store(address, value as u32),
            _ => self.0.store(address, value),
        }
    }
}

/// Looks in the TLB first, with no branch on the width, and remembers the latest unwritten page.
pub struct Cached<'a> {
    /// Valid for as long as the port lives, since nothing that it calls resizes the TLB.
    lines: Lines,
    pub(crate) pages: &'a mut Pages,
    blank: Blank,
}

impl<'a> Cached<'a> {
    /// A port to `memory`. A loop that keeps one keeps the TLB's address in a register.
    ///
    /// The TLB gets its usual size, whatever the guest's. Its misses then tell when the host's caches miss too.
    #[inline(always)]
    pub fn new(memory: &'a mut Memory) -> Self {
        let pages = &mut memory.pages;
        if !pages.tlb.is_usual() {
            pages.tlb.resize(USUAL_LINES);
        }
        Self { lines: pages.tlb.lines(), pages, blank: Blank::NONE }
    }

    /// How many look-ups the TLB could not serve.
    pub fn misses(&self) -> u64 {
        self.pages.tlb.misses
    }

    /// Whether the page of `address` reads as zeros and has no frame. A page that cannot be read does not.
    pub fn is_unwritten(&mut self, address: u64) -> bool {
        self.pages.rights.check(Operation::Load, address, 1).is_ok()
            && self.pages.readable(Page::of(address)).is_ok_and(|bytes| std::ptr::eq(bytes, &ZEROS))
    }

    /// Does the load if the TLB holds its page.
    #[inline(always)]
    pub fn load_if_cached(&self, address: u64, width: Width) -> Option<u64> {
        // SAFETY: the TLB's invariant.
        self.line(Operation::Load, address).find(address).map(|word| unsafe { load_word(word, width) })
    }

    /// Does the store if the TLB holds its page for writing or it changes nothing, and says whether it did.
    #[inline(always)]
    pub fn store_if_cached(&mut self, address: u64, width: Width, value: u64) -> bool {
        let Some(word) = self.line(Operation::Store, address).find(address) else {
            std::hint::cold_path();
            return self.pages.tlb.absorbs(address, width.low(value));
        };
        // SAFETY: the TLB's invariant.
        unsafe { store_word(word, width, value) };
        true
    }

    #[inline(always)]
    fn line(&self, operation: Operation, address: u64) -> Line {
        // SAFETY: see `lines`.
        unsafe { self.lines.get(operation, address) }
    }
}

impl Port for Cached<'_> {
    #[inline(always)]
    fn load(&mut self, address: u64, width: Width) -> Result<u64, Error> {
        let line = self.line(Operation::Load, address);
        let Some(word) = line.find(address) else { return self.pages.load_slowly(Operation::Load, address, width) };
        self.blank = self.blank.or_newer(line);
        // SAFETY: the TLB's invariant.
        Ok(unsafe { load_word(word, width) })
    }

    #[inline(always)]
    fn blank(&self) -> Option<Blank> {
        self.blank.known()
    }

    #[inline(always)]
    fn store(&mut self, address: u64, width: Width, value: u64) -> Result<(), Error> {
        if self.store_if_cached(address, width, value) {
            return Ok(());
        }
        // A page's first store always comes this way.
        self.blank = Blank::NONE;
        self.pages.store_slowly(address, width, value)
    }
}

/// Looks in the table on every access.
pub struct Uncached<'a> {
    pages: &'a mut Pages,
    /// Accesses from this offset in a page on take the slow path. In a guarded memory, that is all of them.
    slow_from: usize,
}

impl<'a> Uncached<'a> {
    /// A port to `memory`.
    pub fn new(memory: &'a mut Memory) -> Self {
        let slow_from = if memory.pages.is_guarded() { 0 } else { LAST_WORD + 1 };
        Self { pages: &mut memory.pages, slow_from }
    }

    /// Loads, and gives the page that it found unless it went the slow way.
    #[inline(always)]
    fn load_finding(&mut self, address: u64, width: Width) -> Result<(u64, Option<Line>), Error> {
        if page::offset_of(address) >= self.slow_from {
            return Ok((self.pages.load_slowly(Operation::Load, address, width)?, None));
        }
        let page = Page::of(address);
        let bytes = self.pages.readable(page)?;
        // SAFETY: the page was just found, and the word lies in it.
        Ok((unsafe { load_word(word_in(bytes, address), width) }, Some(Line::new(page, bytes))))
    }

    /// Stores, and gives the writable page that it found, if any.
    #[inline(always)]
    fn store_finding(&mut self, address: u64, width: Width, value: u64) -> Result<Option<Line>, Error> {
        if page::offset_of(address) >= self.slow_from {
            return self.pages.store_slowly(address, width, value).map(|()| None);
        }
        let page = Page::of(address);
        let Some(bytes) = self.pages.writable(page, width.low(value) == 0)? else { return Ok(None) };
        // SAFETY: the page was just made writable, and the word lies in it.
        unsafe { store_word(word_in(bytes, address), width, value) };
        Ok(Some(Line::new(page, bytes)))
    }
}

impl Port for Uncached<'_> {
    #[inline(always)]
    fn load(&mut self, address: u64, width: Width) -> Result<u64, Error> {
        self.load_finding(address, width).map(|(value, _)| value)
    }

    #[inline(always)]
    fn store(&mut self, address: u64, width: Width, value: u64) -> Result<(), Error> {
        self.store_finding(address, width, value).map(drop)
    }
}

/// Remembers the page of the latest access, and looks in the table for any other.
pub struct LastPage<'a> {
    table: Uncached<'a>,
    /// Forgotten before each look-up, since that may move the page.
    last: Option<Line>,
    writable: bool,
}

impl<'a> LastPage<'a> {
    /// A port to `memory`.
    pub fn new(memory: &'a mut Memory) -> Self {
        Self { table: Uncached::new(memory), last: None, writable: false }
    }
}

impl Port for LastPage<'_> {
    #[inline(always)]
    fn load(&mut self, address: u64, width: Width) -> Result<u64, Error> {
        if let Some(word) = self.last.and_then(|line| line.find(address)) {
            // SAFETY: no look-up has happened since the page was found.
            return Ok(unsafe { load_word(word, width) });
        }
        self.last = None;
        let (value, line) = self.table.load_finding(address, width)?;
        (self.last, self.writable) = (line, false);
        Ok(value)
    }

    #[inline(always)]
    fn store(&mut self, address: u64, width: Width, value: u64) -> Result<(), Error> {
        if let Some(word) = self.last.filter(|_| self.writable).and_then(|line| line.find(address)) {
            // SAFETY: no look-up has happened since the page was made writable.
            unsafe { store_word(word, width, value) };
            return Ok(());
        }
        self.last = None;
        (self.last, self.writable) = (self.table.store_finding(address, width, value)?, true);
        Ok(())
    }
}
