//! Many accesses at once, for traces that miss every cache: the misses of a batch overlap.
//!
//! One pass prefetches table slots, a second finds each page and prefetches its word, and a third does the accesses
//! in order. The page cache is left out, as it would only miss.

use std::hint::select_unpredictable;
use std::ptr::null_mut;

use crate::Error;
use crate::page::{self, Page};
use crate::page_cache::{LAST_WORD, prefetch};
use crate::port::{Cached, Port, load_word, store_word};
use crate::table::Entry;
use crate::width::Width;

/// The most accesses in a batch.
pub const BATCH: usize = 128;

/// One load or store.
#[derive(Clone, Copy, Debug)]
pub struct Access {
    /// The first byte.
    pub address: u64,
    /// What a store writes. The batch replaces it with what a load read, or with 0 for a store.
    pub value: u64,
    /// How many bytes.
    pub width: Width,
    /// Whether it writes.
    pub store: bool,
}

impl Cached<'_> {
    /// Starts fetching what a batch will need to find the page of `address`.
    #[inline(always)]
    pub fn announce(&self, address: u64) {
        self.pages.table.prefetch(Page::of(address));
    }

    /// Does up to [`BATCH`] accesses in order. On failure it gives the index of the one that failed.
    #[inline(always)]
    pub fn run_batch(&mut self, accesses: &mut [Access]) -> Result<(), (usize, Error)> {
        assert!(accesses.len() <= BATCH, "a batch is too long");
        let mut words = [null_mut::<[u8; 8]>(); BATCH];
        for (access, word) in accesses.iter().zip(&mut words) {
            let offset = page::offset_of(access.address);
            let frame = self.pages.table.get(Page::of(access.address)).and_then(Entry::ready);
            if let Some(frame) = frame.filter(|_| offset <= LAST_WORD) {
                *word = frame.wrapping_byte_add(offset).cast();
                prefetch(word.cast());
            }
        }
        let mut unused = [0; 8];
        for (index, access) in accesses.iter_mut().enumerate() {
            let Access { address, value, width, store } = *access;
            let word = words[index];
            if word.is_null() {
                let evictions = self.pages.evictions();
                let done =
                    if store { self.store(address, width, value).map(|()| 0) } else { self.load(address, width) };
                access.value = done.map_err(|error| (index, error))?;
                if self.pages.evictions() != evictions {
                    words.fill(null_mut());
                }
            } else {
                // Loads and stores alternate at random in such traces, so both are done, and no branch asks which.
                // SAFETY: the word lies in a frame that was found above, and no page has left its frame since.
                unsafe {
                    access.value = select_unpredictable(store, 0, load_word(word, width));
                    store_word(select_unpredictable(store, word, &raw mut unused), width, value);
                }
            }
        }
        Ok(())
    }
}
