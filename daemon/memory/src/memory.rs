//! The supported API.

use std::io::Write;
use std::sync::Arc;

use faultline_mapping::registry::Range;

use crate::page_cache::PageCacheBlock;
use crate::pages::Pages;
use crate::port::{Cached, Port};
use crate::snapshot::Writer;
use crate::width::Width;
use crate::{Error, Options, RestoreMode, Snapshot, Usage, Word};

/// 2^64 bytes that read as zero until they are written.
///
/// A memory can move between threads but not be shared: even a load fills the page cache, so it takes `&mut self`.
#[derive(Debug)]
pub struct Memory {
    pub(crate) cache: PageCacheBlock,
    pub(crate) pages: Pages,
}

// SAFETY: every pointer in a memory leads into a block that it owns, or into a snapshot that it keeps alive and only
// reads. Nothing in it belongs to a thread.
unsafe impl Send for Memory {}

impl Memory {
    /// An empty memory with the default [`Options`].
    pub fn new() -> Result<Self, Error> {
        Self::with_options(Options::default())
    }

    /// An empty memory.
    pub fn with_options(options: Options) -> Result<Self, Error> {
        Ok(Self { cache: PageCacheBlock::new(&options.mapper)?, pages: Pages::new(options)? })
    }

    /// A memory that starts as `snapshot`. Writes go to copies, so many memories can share one snapshot.
    pub fn restore(snapshot: Arc<Snapshot>, options: Options) -> Result<Self, Error> {
        let mut memory = Self::with_options(options)?;
        if snapshot.mode() == RestoreMode::Owned {
            for found in snapshot.pages() {
                let (page, bytes) = found?;
                memory.write(page.address(), bytes)?;
            }
            snapshot.check_unchanged()?;
        } else {
            memory.pages.snapshot = Some(snapshot);
        }
        Ok(memory)
    }

    /// The `u8`, `u16`, `u32` or `u64` at `address`.
    #[inline(always)]
    pub fn load<W: Word>(&mut self, address: u64) -> Result<W, Error> {
        Cached::new(self).load(address, const { Width::of(size_of::<W>()) }).map(W::narrow)
    }

    /// Writes a `u8`, `u16`, `u32` or `u64` at `address`.
    #[inline(always)]
    pub fn store<W: Word>(&mut self, address: u64, value: W) -> Result<(), Error> {
        Cached::new(self).store(address, const { Width::of(size_of::<W>()) }, value.into())
    }

    /// Fills `buffer` with the bytes from `address` on.
    pub fn read(&mut self, address: u64, buffer: &mut [u8]) -> Result<(), Error> {
        Cached::new(self).read(address, buffer)
    }

    /// Writes `bytes` from `address` on. If a page cannot be had, those before it stay written.
    pub fn write(&mut self, address: u64, bytes: &[u8]) -> Result<(), Error> {
        Cached::new(self).write(address, bytes)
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

    /// Writes the memory as a [`Snapshot`] file, front to back, and gives the number of pages in it.
    ///
    /// To replace a snapshot that is in use, write a new file and rename it over the old one.
    pub fn save(&self, out: impl Write) -> Result<u64, Error> {
        let mut writer = Writer::new(out)?;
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

    /// Lets a helper thread take the faults of guest pages ahead. It lives as long as the memory.
    #[doc(hidden)]
    pub fn allow_faults_ahead(&mut self) {
        self.pages.arena.allow_faults_ahead();
    }

    /// The host mappings that hold the memory.
    #[doc(hidden)]
    pub fn ranges(&self) -> Vec<Range> {
        let mut ranges = self.pages.ranges();
        ranges.push(self.cache.block().range());
        ranges
    }
}
