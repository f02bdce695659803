//! The supported API.

use std::io::Write;
use std::ops::RangeBounds;
use std::path::Path;
use std::sync::Arc;

use faultline_host::private;
use faultline_mapping::registry::Range;

use crate::page::{self, PAGE_SIZE, Page, ZEROS};
use crate::pages::Pages;
use crate::snapshot::Writer;
use crate::width::Width;
use crate::{Error, Operation, Options, RestoreMode, Rights, Snapshot, SnapshotError, Usage, Word};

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

    /// A memory that starts as `snapshot`, with its rights. Writes go to copies, so many memories can share one
    /// snapshot. Pages that lie in the [window](Options::window) are copied at once.
    pub fn restore(snapshot: Arc<Snapshot>, options: Options) -> Result<Self, Error> {
        let mut pages = Pages::new(options)?;
        if snapshot.mode() == RestoreMode::Owned {
            snapshot.for_each(|page, bytes| pages.write(page.address(), bytes))?;
            snapshot.check_unchanged()?;
        } else {
            pages.snapshot = Some(snapshot.clone());
            for page in snapshot.numbers_in(pages.window.pages())? {
                pages.frame_to_write(page)?;
            }
        }
        pages.replace_rights(snapshot.rights().clone());
        Ok(Self { pages })
    }
}

/// The guest's accesses. One that its pages' [`Rights`] refuse changes nothing, even if only its last byte is refused.
impl Memory {
    /// The `u8`, `u16`, `u32` or `u64` at `address`.
    #[inline(always)]
    pub fn load<W: Word>(&mut self, address: u64) -> Result<W, Error> {
        self.read_word(Operation::Load, address)
    }

    /// Like [`Memory::load`], for an instruction: it needs [`Rights::EXECUTE`], and not [`Rights::READ`].
    #[inline(always)]
    pub fn fetch<W: Word>(&mut self, address: u64) -> Result<W, Error> {
        self.read_word(Operation::Fetch, address)
    }

    /// Writes a `u8`, `u16`, `u32` or `u64` at `address`. If it fails, no byte has changed.
    #[inline(always)]
    pub fn store<W: Word>(&mut self, address: u64, value: W) -> Result<(), Error> {
        match self.find::<W>(Operation::Store, address) {
            // SAFETY: the window and the TLB give only bytes that are writable.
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

    #[inline(always)]
    fn find<W>(&self, operation: Operation, address: u64) -> Option<*mut W> {
        let Pages { window, tlb, .. } = &self.pages;
        window.find(operation, address).or_else(|| tlb.get(operation, address).find(address))
    }

    #[inline(always)]
    fn read_word<W: Word>(&mut self, operation: Operation, address: u64) -> Result<W, Error> {
        Ok(match self.find::<W>(operation, address) {
            // SAFETY: the window and the TLB give only bytes that are readable.
            Some(word) => unsafe { word.read_unaligned() }.little_endian(),
            None => W::narrow(self.load_missing(operation, address, const { Width::of(size_of::<W>()) })?),
        })
    }

    #[inline]
    fn after_a_miss(&mut self) -> &mut Pages {
        self.pages.tlb.grow_for(self.pages.uncompressed());
        &mut self.pages
    }

    #[cold]
    #[inline(never)]
    fn load_missing(&mut self, operation: Operation, address: u64, width: Width) -> Result<u64, Error> {
        self.after_a_miss().load_slowly(operation, address, width)
    }

    #[cold]
    #[inline(never)]
    fn store_missing(&mut self, address: u64, width: Width, value: u64) -> Result<(), Error> {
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

/// The host's view, for a loader, a debugger or a commitment. Rights do not limit it.
impl Memory {
    /// Lends the page of `address`. An unwritten or unmapped one reads as zeros.
    pub fn page(&mut self, address: u64) -> Result<&[u8; PAGE_SIZE], Error> {
        let (page, pages) = (Page::of(address), &mut self.pages);
        let bytes = pages.readable(page)?;
        if let Some(snapshot) = pages.snapshot.as_ref().filter(|snapshot| snapshot.maps(bytes)) {
            let copy = pages.lent.get_or_insert_with(|| Box::new(ZEROS));
            snapshot.find(page, copy)?.ok_or(SnapshotError::Changed)?;
            return Ok(copy);
        }
        // SAFETY: the page was just found, and lies in no file. It stays as it is while `self` is borrowed.
        Ok(unsafe { &*bytes })
    }

    /// Lends the page of `address` to change it. The page counts as written and as dirty, and must be mapped.
    pub fn page_mut(&mut self, address: u64) -> Result<&mut [u8; PAGE_SIZE], Error> {
        self.rights(address).ok_or(Error::Unmapped { address, operation: Operation::Store })?;
        let page = Page::of(address);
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

    /// Writes the bytes and rights as a [`Snapshot`] file at `path`, and gives the number of pages in it.
    ///
    /// Only its owner can read the file. It appears whole or not at all, and may replace a snapshot that is in use.
    pub fn save_file(&self, path: impl AsRef<Path>) -> Result<u64, Error> {
        let draft = private::draft(&private::behind_links(path.as_ref())).map_err(SnapshotError::Write)?;
        let pages = self.save(draft.as_file())?;
        draft.commit().map_err(SnapshotError::Write)?;
        Ok(pages)
    }

    /// Like [`Memory::save_file`], front to back into a stream. Who may read that is for the caller to see to.
    pub fn save(&self, out: impl Write) -> Result<u64, Error> {
        let mut writer = Writer::new(out, &self.pages.rights)?;
        self.pages.for_each(true, |page, bytes| Ok(writer.add(page, bytes)?))?;
        Ok(writer.finish()?)
    }

    /// Fails if the mapped snapshot behind this memory was cut short or overwritten in place after it was opened.
    /// Its pages are checked only when first reached, so ask this before trusting what was read since.
    pub fn check_snapshot(&self) -> Result<(), Error> {
        self.pages.check_snapshot()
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
