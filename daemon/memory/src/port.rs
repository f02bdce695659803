//! Three ways to find the page of an access. They give the same results, and differ only in speed.
//!
//! All three move a whole word and mask it, when one fits in the page. The last seven bytes of a page, and so every
//! straddle, go the way of byte ranges.

use crate::page::{self, Page, PageBytes, ZEROS};
use crate::page_cache::{Blank, LAST_WORD, Line, PageCache};
use crate::pages::Pages;
use crate::width::Width;
use crate::{Error, Memory};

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

#[inline(always)]
fn word_in(bytes: *const PageBytes, address: u64) -> *mut [u8; 8] {
    bytes.cast_mut().wrapping_byte_add(page::offset_of(address)).cast()
}

/// Looks in the page cache first. This is the way of [`Memory`]'s own methods.
pub struct Cached<'a> {
    pub(crate) cache: &'a PageCache,
    pub(crate) pages: &'a mut Pages,
    blank: Blank,
}

impl<'a> Cached<'a> {
    /// A port to `memory`. A loop that keeps one keeps the cache's address in a register.
    #[inline(always)]
    pub fn new(memory: &'a mut Memory) -> Self {
        Self { cache: memory.cache.get(), pages: &mut memory.pages, blank: Blank::NONE }
    }

    /// A copy to pass by value, so that a slow path does not force `self` out of its registers.
    #[inline(always)]
    pub(crate) fn reborrow(&mut self) -> Cached<'_> {
        Cached { cache: self.cache, pages: self.pages, blank: Blank::NONE }
    }

    /// How many look-ups the page cache could not serve.
    pub fn misses(&self) -> u64 {
        self.pages.misses
    }

    /// Whether the page of `address` reads as zeros and has no frame. A page that cannot be read does not.
    pub fn is_unwritten(&mut self, address: u64) -> bool {
        self.readable(Page::of(address)).is_ok_and(|bytes| std::ptr::eq(bytes, &ZEROS))
    }

    /// Does the store if the page cache holds its page for writing, and says whether it did.
    #[inline(always)]
    pub fn store_if_cached(&mut self, address: u64, width: Width, value: u64) -> bool {
        let word = self.cache.for_write(Page::of(address)).word(address);
        // SAFETY: the page cache's invariant.
        word.map(|word| unsafe { store_word(word, width, value) }).is_some()
    }

    #[inline(always)]
    fn readable(&mut self, page: Page) -> Result<*const PageBytes, Error> {
        if let Some(bytes) = self.cache.for_read(page).holding(page) {
            return Ok(bytes);
        }
        self.pages.misses += 1;
        self.pages.readable(page, self.cache).inspect(|&bytes| self.cache.fill_read(page, bytes))
    }

    #[inline(always)]
    fn writable(&mut self, page: Page, only_zeros: bool) -> Result<Option<*mut PageBytes>, Error> {
        if let Some(bytes) = self.cache.for_write(page).holding(page) {
            return Ok(Some(bytes));
        }
        self.pages.misses += 1;
        Ok(self.pages.writable(page, only_zeros, self.cache)?.inspect(|&bytes| self.cache.fill_write(page, bytes)))
    }

    pub(crate) fn read(mut self, address: u64, buffer: &mut [u8]) -> Result<(), Error> {
        for (page, inside, part) in page::pieces(address, buffer.len())? {
            // SAFETY: the page was just found, and nothing else touches the memory while it is borrowed.
            buffer[part].copy_from_slice(&unsafe { &*self.readable(page)? }[inside]);
        }
        Ok(())
    }

    pub(crate) fn write(mut self, address: u64, bytes: &[u8]) -> Result<(), Error> {
        for (page, inside, part) in page::pieces(address, bytes.len())? {
            let bytes = &bytes[part];
            if let Some(frame) = self.writable(page, *bytes == ZEROS[inside.clone()])? {
                // SAFETY: as in `read`, and the page is writable.
                (unsafe { &mut *frame })[inside].copy_from_slice(bytes);
            }
        }
        Ok(())
    }

    #[cold]
    #[inline(never)]
    fn load_slowly(mut self, address: u64, width: Width) -> Result<u64, Error> {
        if page::offset_of(address) <= LAST_WORD {
            // SAFETY: the page was just found, and the word lies in it.
            return Ok(unsafe { load_word(word_in(self.readable(Page::of(address))?, address), width) });
        }
        let mut word = [0; 8];
        self.read(address, &mut word[..width.bytes()])?;
        Ok(u64::from_le_bytes(word))
    }

    #[cold]
    #[inline(never)]
    fn store_slowly(mut self, address: u64, width: Width, value: u64) -> Result<(), Error> {
        if page::offset_of(address) > LAST_WORD {
            return self.write(address, &value.to_le_bytes()[..width.bytes()]);
        }
        if let Some(bytes) = self.writable(Page::of(address), width.low(value) == 0)? {
            // SAFETY: the page was just made writable, and the word lies in it.
            unsafe { store_word(word_in(bytes, address), width, value) };
        }
        Ok(())
    }
}

impl Port for Cached<'_> {
    #[inline(always)]
    fn load(&mut self, address: u64, width: Width) -> Result<u64, Error> {
        let line = self.cache.for_read(Page::of(address));
        let Some(word) = line.word(address) else { return self.reborrow().load_slowly(address, width) };
        self.blank = self.blank.or_newer(line);
        // SAFETY: the page cache's invariant.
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
        self.reborrow().store_slowly(address, width, value)
    }
}

/// Looks in the table on every access.
pub struct Uncached<'a>(Cached<'a>);

impl<'a> Uncached<'a> {
    /// A port to `memory`.
    pub fn new(memory: &'a mut Memory) -> Self {
        Self(Cached::new(memory))
    }

    /// Loads, and gives the page that it found unless it went the slow way.
    #[inline(always)]
    fn load_finding(&mut self, address: u64, width: Width) -> Result<(u64, Option<Line>), Error> {
        if page::offset_of(address) > LAST_WORD {
            return Ok((self.0.reborrow().load_slowly(address, width)?, None));
        }
        let page = Page::of(address);
        let bytes = self.0.pages.readable(page, self.0.cache)?;
        // SAFETY: the page was just found, and the word lies in it.
        Ok((unsafe { load_word(word_in(bytes, address), width) }, Some(Line::new(page, bytes))))
    }

    /// Stores, and gives the writable page that it found, if any.
    #[inline(always)]
    fn store_finding(&mut self, address: u64, width: Width, value: u64) -> Result<Option<Line>, Error> {
        if page::offset_of(address) > LAST_WORD {
            return self.0.reborrow().store_slowly(address, width, value).map(|()| None);
        }
        let page = Page::of(address);
        let Some(bytes) = self.0.pages.writable(page, width.low(value) == 0, self.0.cache)? else { return Ok(None) };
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
        if let Some(word) = self.last.and_then(|line| line.word(address)) {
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
        if let Some(word) = self.last.filter(|_| self.writable).and_then(|line| line.word(address)) {
            // SAFETY: no look-up has happened since the page was made writable.
            unsafe { store_word(word, width, value) };
            return Ok(());
        }
        self.last = None;
        (self.last, self.writable) = (self.table.store_finding(address, width, value)?, true);
        Ok(())
    }
}
