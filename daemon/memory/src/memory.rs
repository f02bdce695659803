//! The supported API.

use std::ops::RangeBounds;

use faultline_mapping::registry::Range;

use crate::page::{self, PAGE_SIZE, Page, ZEROS};
use crate::pages::Pages;
use crate::port::{load_word, store_exactly};
use crate::table::Home;
use crate::width::Width;
use crate::{Error, Operation, Options, RawWindow, Rights, Usage, Word};

/// 2^64 bytes that read as zero until they are written.
///
/// A memory can move between threads but not be shared: even a load fills the software TLB, so it takes `&mut self`.
#[derive(Debug)]
pub struct Memory {
    pub(crate) pages: Pages,
}

// SAFETY: every pointer in a memory leads into a block or an allocation that it owns, or into a snapshot that it keeps
// alive and only reads. Nothing in it belongs to a thread.
unsafe impl Send for Memory {}

/// Making one.
impl Memory {
    /// An empty memory with the default [`Options`].
    pub fn new() -> Result<Self, Error> {
        Self::with_options(Options::default())
    }

    /// An empty memory.
    pub fn with_options(options: Options) -> Result<Self, Error> {
        Ok(Self { pages: Pages::new(options)? })
    }
}

/// The guest's accesses. One that its pages' [`Rights`] refuse changes nothing, even if only its last byte is refused.
impl Memory {
    /// The `u8`, `u16`, `u32` or `u64` at `address`.
    #[inline(always)]
    pub fn load<W: Word>(&mut self, address: u64) -> Result<W, Error> {
        let found = self.pages.window.loads.find(address).or_else(|| self.find(Operation::Load, address));
        self.read_word(Operation::Load, address, found)
    }

    /// Like [`Memory::load`], for an instruction: it needs [`Rights::EXECUTE`], and not [`Rights::READ`].
    #[inline(always)]
    pub fn fetch<W: Word>(&mut self, address: u64) -> Result<W, Error> {
        let found = self.pages.tlb.code.find(address).or_else(|| {
            std::hint::cold_path();
            self.find_other_code(address)
        });
        self.read_word(Operation::Fetch, address, found)
    }

    /// Writes a `u8`, `u16`, `u32` or `u64` at `address`. If it fails, no byte has changed.
    #[inline(always)]
    pub fn store<W: Word>(&mut self, address: u64, value: W) -> Result<(), Error> {
        match self.find::<W>(Operation::Store, address) {
            // SAFETY: the TLB gives only bytes that are writable.
            Some(word) => unsafe { word.write_unaligned(value.little_endian()) },
            None => self.store_missing(address, const { Width::of(size_of::<W>()) }, value.into())?,
        }
        Ok(())
    }

    /// Fills `buffer` with the bytes from `address` on.
    pub fn read(&mut self, address: u64, buffer: &mut [u8]) -> Result<(), Error> {
        self.after_a_miss().read(Operation::Load, address, buffer)
    }

    /// Writes `bytes` from `address` on. If there is no room for a page, those before it stay written.
    pub fn write(&mut self, address: u64, bytes: &[u8]) -> Result<(), Error> {
        self.after_a_miss().write(address, bytes)
    }

    /// Sets the `len` bytes from `address` on to `byte`, as [`Memory::write`] would. Zeros take no frame for an
    /// unwritten page.
    pub fn fill(&mut self, address: u64, len: usize, byte: u8) -> Result<(), Error> {
        self.after_a_miss().fill(address, len, byte)
    }

    #[inline(always)]
    fn find<W>(&self, operation: Operation, address: u64) -> Option<*mut W> {
        let tlb = &self.pages.tlb;
        let in_region = tlb.regions.find(Home::open_to(operation), address).map(|(word, _)| word);
        in_region.or_else(|| tlb.get(operation, address).find(address))
    }

    /// Like [`Memory::find`] for a fetch that has left the latest code. What it finds is then the latest.
    #[inline(never)]
    fn find_other_code<W>(&mut self, address: u64) -> Option<*mut W> {
        let Pages { window, tlb, .. } = &mut self.pages;
        let line = tlb.get(Operation::Fetch, address);
        let in_window = window.fetches.find(address).map(|word| (word, window.fetches));
        let (word, span) = in_window.or_else(|| Some((line.find(address)?, line.span())))?;
        tlb.code = span;
        Some(word)
    }

    /// Reads the word that was `found`, or else takes the slow way.
    #[inline(always)]
    fn read_word<W: Word>(&mut self, operation: Operation, address: u64, found: Option<*mut W>) -> Result<W, Error> {
        Ok(match found {
            // SAFETY: the window and the TLB give only bytes that are readable.
            Some(word) => unsafe { word.read_unaligned() }.little_endian(),
            None => W::narrow(self.load_missing(operation, address, const { Width::of(size_of::<W>()) })?),
        })
    }

    #[inline]
    fn after_a_miss(&mut self) -> &mut Pages {
        self.pages.tlb.fit(self.pages.needing_lines());
        &mut self.pages
    }

    #[cold]
    #[inline(never)]
    fn load_missing(&mut self, operation: Operation, address: u64, width: Width) -> Result<u64, Error> {
        match self.pages.find_armed(operation, address) {
            // SAFETY: an armed page is readable.
            Some(word) => Ok(unsafe { load_word(word, width) }),
            None => self.load_slowly(operation, address, width),
        }
    }

    #[inline(never)]
    fn load_slowly(&mut self, operation: Operation, address: u64, width: Width) -> Result<u64, Error> {
        self.after_a_miss().load_slowly(operation, address, width)
    }

    #[cold]
    #[inline(never)]
    fn store_missing(&mut self, address: u64, width: Width, value: u64) -> Result<(), Error> {
        let Some(word) = self.pages.find_armed(Operation::Store, address) else {
            return self.store_slowly(address, width, value);
        };
        // SAFETY: a page that is armed for stores is writable.
        unsafe { store_exactly(word, width, value) };
        Ok(())
    }

    #[inline(never)]
    fn store_slowly(&mut self, address: u64, width: Width, value: u64) -> Result<(), Error> {
        self.after_a_miss().store_slowly(address, width, value)
    }
}

/// Rights. A new memory is mapped everywhere, with all of them: `unmap(..)` starts it from nothing instead.
///
/// ```
/// use faultline_memory::{Error, Memory, Rights};
///
/// let mut memory = Memory::new()?;
/// memory.unmap(..)?;
/// memory.protect(0x1000..0x2000, Rights::READ | Rights::WRITE)?;
/// assert!(matches!(memory.store(0x1ffc, u64::MAX), Err(Error::Unmapped { address: 0x2000, .. })));
/// assert!(matches!(memory.fetch::<u32>(0x1000), Err(Error::Forbidden { address: 0x1000, .. })));
/// assert_eq!(memory.load::<u32>(0x1ffc)?, 0);
/// # Ok::<(), Error>(())
/// ```
impl Memory {
    /// Gives the whole pages of `addresses` these rights, and maps those that were unmapped. No byte changes.
    pub fn protect(&mut self, addresses: impl RangeBounds<u64>, rights: Rights) -> Result<(), Error> {
        self.pages.set_rights(page::numbers_of(addresses)?, Some(rights));
        Ok(())
    }

    /// Unmaps the whole pages of `addresses` and drops their bytes: mapped again, they read as zeros.
    ///
    /// After a checkpoint or over a snapshot this needs memory. If there is none, some of the pages may have been
    /// zeroed, and all are still mapped.
    pub fn unmap(&mut self, addresses: impl RangeBounds<u64>) -> Result<(), Error> {
        self.pages.unmap(page::numbers_of(addresses)?)
    }

    /// The rights of the page of `address`, or `None` if it is unmapped.
    pub fn rights(&self, address: u64) -> Option<Rights> {
        self.pages.rights.get(Page::of(address))
    }
}

/// Checkpoints. Each of these takes time in proportion to the dirty pages, whatever the size of the memory.
///
/// ```
/// let mut memory = faultline_memory::Memory::new()?;
/// memory.store(0x1000, 1u8)?;
/// memory.checkpoint();
/// memory.store(0x1000, 2u8)?;
/// assert!(memory.dirty_pages().eq([0x1000]));
/// memory.reset()?;
/// assert_eq!(memory.load::<u8>(0x1000)?, 1);
/// # Ok::<(), faultline_memory::Error>(())
/// ```
impl Memory {
    /// Makes the present bytes and rights those to which [`Memory::reset`] returns, in place of any earlier ones.
    /// The first call also empties the software TLB.
    pub fn checkpoint(&mut self) {
        self.pages.set_checkpoint();
    }

    /// Returns to the bytes and rights of the checkpoint, which stays for the next reset.
    ///
    /// With tiers, it can fail to bring a page back. The pages then stay dirty, and some are undone; call it again.
    pub fn reset(&mut self) -> Result<(), Error> {
        self.pages.reset()
    }

    /// The first address of each page that was stored to, or lost its bytes to [`Memory::unmap`], since the last
    /// checkpoint or reset, in ascending order. There is none before the first checkpoint.
    pub fn dirty_pages(&self) -> impl ExactSizeIterator<Item = u64> + use<> {
        let pages = self.pages.checkpoint.iter().flat_map(|checkpoint| checkpoint.dirty_pages());
        let mut addresses: Vec<u64> = pages.map(Page::address).collect();
        addresses.sort_unstable();
        addresses.into_iter()
    }
}

/// Tracking, for a prover that commits to the pages of each segment. It copies no page.
///
/// ```
/// let mut memory = faultline_memory::Memory::new()?;
/// memory.track_pages();
/// memory.store(0x5ffe, 7u32)?;
/// memory.load::<u8>(0x9000)?;
/// assert!(memory.take_dirty_pages().eq([0x5000, 0x6000]));
/// assert!(memory.take_read_pages().eq([0x9000]));
/// assert_eq!(memory.take_dirty_pages().len(), 0);
/// # Ok::<(), faultline_memory::Error>(())
/// ```
impl Memory {
    /// Starts to note the pages that are changed and those that are read. A second call does nothing.
    pub fn track_pages(&mut self) {
        self.pages.start_tracking();
    }

    /// The first address of each page that may have changed since the last call, or since [`Memory::track_pages`], in
    /// ascending order: by a store, [`Memory::page_mut`], [`Memory::unmap`] or [`Memory::reset`].
    pub fn take_dirty_pages(&mut self) -> impl ExactSizeIterator<Item = u64> + use<> {
        self.pages.take_tracked(&[Operation::Store]).into_iter()
    }

    /// Likewise for the pages that a load, a fetch or [`Memory::read`] reached, written or not.
    pub fn take_read_pages(&mut self) -> impl ExactSizeIterator<Item = u64> + use<> {
        self.pages.take_tracked(&[Operation::Load, Operation::Fetch]).into_iter()
    }
}

/// The host's view, for a loader, a debugger or a commitment. Rights do not limit it.
impl Memory {
    /// Lends the page of `address`. An unwritten or unmapped one reads as zeros.
    pub fn page(&mut self, address: u64) -> Result<&[u8; PAGE_SIZE], Error> {
        let bytes = self.pages.readable(Page::of(address))?;
        #[cfg(feature = "snapshots")]
        if let Some(copy) = self.pages.copy_if_mapped(Page::of(address), bytes)? {
            return Ok(copy);
        }
        // SAFETY: the page was just found, and lies in no file. It stays as it is while `self` is borrowed.
        Ok(unsafe { &*bytes })
    }

    /// Lends the page of `address` to change it. The page counts as written and as dirty, and must be mapped.
    pub fn page_mut(&mut self, address: u64) -> Result<&mut [u8; PAGE_SIZE], Error> {
        self.rights(address).ok_or(Error::Unmapped { address, operation: Operation::Store })?;
        let page = Page::of(address);
        self.pages.track(Operation::Store, page)?;
        if self.pages.checkpoint.is_some() {
            self.pages.note_store(page, 0..PAGE_SIZE)?;
        }
        // SAFETY: the page was just made writable, and stays where it is while `self` is borrowed.
        Ok(unsafe { &mut *self.pages.frame_to_write(page)? })
    }

    /// Shows `visit` the first address and the bytes of each page that is not all zeros, in ascending order. So
    /// memories that read the same show the same pages. No page moves between tiers.
    pub fn for_each_page(&self, mut visit: impl FnMut(u64, &[u8; PAGE_SIZE])) -> Result<(), Error> {
        self.pages.for_each(true, |page, bytes| {
            if *bytes != ZEROS {
                visit(page.address(), bytes);
            }
            Ok(())
        })
    }

    /// The sum, wrapping, over every aligned 8-byte word that is not zero, of `mix(mix(address) ^ word)`, where `mix`
    /// is one step of SplitMix64. Memories that read the same have the same digest.
    pub fn digest(&self) -> Result<u64, Error> {
        let mut sum = 0u64;
        self.pages.for_each(false, |page, bytes| {
            sum = sum.wrapping_add(page.digest(bytes));
            Ok(())
        })?;
        Ok(sum)
    }

    /// The host's pointers to the [window](Options::window), if there is one. They stay the same until the memory is
    /// dropped, also if it moves.
    ///
    /// # Safety
    /// - Use them only while no method of the memory runs and no page is lent.
    /// - Any byte may be read, and is the guest's. Such a read obeys no right and is not tracked.
    /// - Write only to a page whose flags have [`RawWindow::MAY_STORE`]. Otherwise call [`Memory::store`], which sets
    ///   the flag once no more is to be noted. Rights, checkpoints and tracking then hold for such writes too.
    /// - Any call of a method may clear flags. Never write to them.
    pub unsafe fn raw_window(&mut self) -> Option<RawWindow> {
        self.pages.window.as_raw()
    }

    /// Where the pages are now.
    pub fn usage(&self) -> Usage {
        self.pages.usage()
    }

    /// How many pages are dirty, or `None` before the first checkpoint.
    #[doc(hidden)]
    pub fn dirty_count(&self) -> Option<u64> {
        self.pages.checkpoint.as_ref().map(|checkpoint| checkpoint.dirty_pages().len() as u64)
    }

    /// Lets a helper thread take the faults of guest pages ahead. It lives as long as the memory.
    #[doc(hidden)]
    pub fn allow_faults_ahead(&mut self) {
        self.pages.arena.allow_faults_ahead();
    }

    /// The host mappings that hold the memory.
    #[doc(hidden)]
    pub fn ranges(&self) -> Vec<Range> {
        self.pages.ranges()
    }
}
