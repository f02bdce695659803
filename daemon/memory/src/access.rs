//! What an access does when the window and the TLB miss: it checks the rights, finds the page, tells the tracking
//! and the checkpoint, and fills the TLB.

use std::ops::Range;

use crate::page::{self, Page, PageBytes, REGION_BYTES, ZEROS};
use crate::pages::Pages;
use crate::port::{load_word, store_exactly, word_in};
use crate::table::Home;
use crate::tlb::LAST_WORD;
use crate::width::Width;
use crate::{Error, Operation};

impl Pages {
    /// Whether an access needs more than its page's frame: a right, or a note of it.
    #[inline(always)]
    pub(crate) fn is_guarded(&self) -> bool {
        !self.rights.allows_everything() || self.checkpoint.is_some() || self.tracking.is_some()
    }

    /// The bytes of `page`, which allows `operation`.
    #[inline(always)]
    fn page_to_read(&mut self, operation: Operation, page: Page) -> Result<*const PageBytes, Error> {
        if let Some(bytes) = self.tlb.get(operation, page.address()).holding(page) {
            return Ok(bytes);
        }
        self.tlb.misses += 1;
        let home = self.written_home(page);
        let bytes = home.map_or_else(|| self.readable(page), |home| Ok(home.frame))?;
        if self.tracking.is_some() {
            // Making room for the note moves no page that has a frame.
            self.track(operation, page)?;
        } else {
            self.window.offer(operation, page, &self.rights);
        }
        self.open(operation, page, bytes, home);
        Ok(bytes)
    }

    #[inline(always)]
    fn written_home(&self, page: Page) -> Option<Home> {
        self.home(page).filter(|home| home.is_written())
    }

    /// Lets `operation` hit `page`, which has these `bytes` and perhaps a `home`.
    #[inline(always)]
    fn open(&mut self, operation: Operation, page: Page, bytes: *const PageBytes, home: Option<Home>) {
        self.tlb.fill(operation, page, bytes);
        if let Some(home) = home {
            home.open(operation);
            let regions = || self.regions.len() + self.window.len().div_ceil(REGION_BYTES) as u64;
            self.tlb.regions.fill(page, home, regions, &self.mapper);
        }
    }

    /// The frame of `page`, which allows stores, to write the bytes `inside` it. See [`Pages::writable`] for `None`.
    #[inline(always)]
    fn page_to_write(
        &mut self,
        page: Page,
        inside: Range<usize>,
        only_zeros: bool,
    ) -> Result<Option<*mut PageBytes>, Error> {
        if let Some(bytes) = self.tlb.get(Operation::Store, page.address()).holding(page) {
            return Ok(Some(bytes));
        }
        self.tlb.misses += 1;
        self.track(Operation::Store, page)?;
        if self.checkpoint.is_some()
            && let Some(frame) = self.note_store(page, inside)?
        {
            return Ok(Some(frame));
        }
        if let Some(home) = self.written_home(page) {
            self.open(Operation::Store, page, home.frame, Some(home));
            return Ok(Some(home.frame));
        }
        let frame = self.writable(page, only_zeros)?;
        match frame {
            Some(frame) => self.open(Operation::Store, page, frame, self.written_home(page)),
            None => self.tlb.fill_zeroed(page),
        }
        Ok(frame)
    }

    pub(crate) fn read(&mut self, operation: Operation, address: u64, buffer: &mut [u8]) -> Result<(), Error> {
        self.rights.check(operation, address, buffer.len())?;
        for (page, inside, part) in page::pieces(address, buffer.len()) {
            let bytes = self.page_to_read(operation, page)?.cast::<u8>();
            // SAFETY: the page was just found, and the piece lies in it. It may be a file's, so no reference is made.
            unsafe { bytes.add(inside.start).copy_to_nonoverlapping(buffer[part].as_mut_ptr(), inside.len()) };
        }
        Ok(())
    }

    pub(crate) fn write(&mut self, address: u64, bytes: &[u8]) -> Result<(), Error> {
        self.rights.check(Operation::Store, address, bytes.len())?;
        for (page, inside, part) in page::pieces(address, bytes.len()) {
            let bytes = &bytes[part];
            if let Some(frame) = self.page_to_write(page, inside.clone(), *bytes == ZEROS[inside.clone()])? {
                // SAFETY: the page was just made writable, and nothing else touches a borrowed memory.
                (unsafe { &mut *frame })[inside].copy_from_slice(bytes);
            }
        }
        Ok(())
    }

    pub(crate) fn fill(&mut self, address: u64, len: usize, byte: u8) -> Result<(), Error> {
        self.rights.check(Operation::Store, address, len)?;
        for (page, inside, _) in page::pieces(address, len) {
            if let Some(frame) = self.page_to_write(page, inside.clone(), byte == 0)? {
                // SAFETY: as in `write`.
                (unsafe { &mut *frame })[inside].fill(byte);
            }
        }
        Ok(())
    }

    #[cold]
    #[inline(never)]
    pub(crate) fn load_slowly(&mut self, operation: Operation, address: u64, width: Width) -> Result<u64, Error> {
        if page::offset_of(address) > LAST_WORD {
            let mut word = [0; 8];
            self.read(operation, address, &mut word[..width.bytes()])?;
            return Ok(u64::from_le_bytes(word));
        }
        self.rights.check(operation, address, 1)?;
        // SAFETY: the page was just found, and the word lies in it.
        Ok(unsafe { load_word(word_in(self.page_to_read(operation, Page::of(address))?, address), width) })
    }

    #[cold]
    #[inline(never)]
    pub(crate) fn store_slowly(&mut self, address: u64, width: Width, value: u64) -> Result<(), Error> {
        if self.tlb.absorbs(address, width.low(value)) {
            return Ok(());
        }
        let offset = page::offset_of(address);
        if offset > LAST_WORD {
            return self.store_at_border(address, &value.to_le_bytes()[..width.bytes()]);
        }
        self.rights.check(Operation::Store, address, 1)?;
        if let Some(bytes) = self.page_to_write(Page::of(address), offset..offset + 8, width.low(value) == 0)? {
            // SAFETY: the page was just made writable, and the word lies in it.
            unsafe { store_exactly(word_in(bytes, address), width, value) };
        }
        Ok(())
    }

    /// Writes all of a word's `bytes` or none, even if they straddle and the second page cannot be had.
    fn store_at_border(&mut self, address: u64, bytes: &[u8]) -> Result<(), Error> {
        let (page, offset) = (Page::of(address), page::offset_of(address));
        if offset + bytes.len() <= page::PAGE_SIZE {
            return self.write(address, bytes);
        }
        self.rights.check(Operation::Store, address, bytes.len())?;
        // SAFETY: the page was just found, and its last word lies in it.
        let last_word = unsafe { word_in(self.readable(page)?, LAST_WORD as u64).read() };
        // If the first part was written, its page has a frame or has just freed one, so this cannot fail in turn.
        self.write(address, bytes).inspect_err(|_| drop(self.write(address, &last_word[offset - LAST_WORD..])))
    }
}
