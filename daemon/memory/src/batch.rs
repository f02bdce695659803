//! Many accesses at once, for traces that miss every cache: the misses of a batch overlap.
//!
//! Four passes prefetch the table's slots, find the pages, prefetch the words and do the accesses in order. The TLB
//! is left out, as it would only miss.
//!
//! A prefetch holds up the processor until its page walk ends, so walks overlap only if many prefetches fit in the
//! reorder buffer. That is why they have short loops of their own, and are not pipelined with the rest, which is twice
//! as slow.

use std::hint::select_unpredictable;
use std::ptr::null_mut;

use crate::Error;
use crate::page::{self, Page};
use crate::pages::Pages;
use crate::port::{Cached, Port, load_word, store_word};
use crate::table::Entry;
use crate::tlb::{LAST_WORD, prefetch};
use crate::width::Width;

/// The most accesses in a batch. Their lines stay in the first-level cache between passes.
pub const BATCH: usize = 256;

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
    /// The caller's own mark of its place in the trace.
    pub ordinal: u32,
}

/// The first three passes: points each of `words`, which are null, at the first byte of its access and prefetches it.
/// It stays null if the page has no frame that is ready, or no whole word fits in it there.
#[inline(always)]
fn find_words(pages: &Pages, accesses: &[Access], words: &mut [*mut [u8; 8]]) {
    let found = &mut [0; BATCH][..accesses.len()];
    found.iter_mut().zip(accesses).for_each(|(page, access)| *page = Page::of(access.address).0);
    pages.get_many(found);
    for ((word, &entry), access) in words.iter_mut().zip(&*found).zip(accesses) {
        let offset = page::offset_of(access.address);
        let Some(frame) = Entry(entry).ready().filter(|frame| !frame.is_null() && offset <= LAST_WORD) else {
            continue;
        };
        *word = frame.wrapping_byte_add(offset).cast();
        prefetch(word.cast());
    }
}

/// Gives what a load read, or 0 for a store. The kinds alternate at random in such traces, so both are done and no
/// branch asks which: a load stores to `unused`.
///
/// # Safety
/// `word` is readable and writable.
#[inline(always)]
unsafe fn load_or_store(word: *mut [u8; 8], access: &Access, unused: &mut [u8; 8]) -> u64 {
    let &Access { value, width, store, .. } = access;
    // SAFETY: the caller's promise, and `unused` is borrowed.
    unsafe {
        let loaded = load_word(word, width);
        store_word(select_unpredictable(store, word, unused), width, value);
        select_unpredictable(store, 0, loaded)
    }
}

impl Cached<'_> {
    /// Does up to [`BATCH`] accesses in order. On failure it gives the index of the one that failed.
    #[inline(always)]
    pub fn run_batch(&mut self, accesses: &mut [Access]) -> Result<(), (usize, Error)> {
        let words = &mut [null_mut(); BATCH][..accesses.len()];
        find_words(self.pages, accesses, words);
        if self.pages.is_guarded() {
            // Each access must pass the TLB, and gains only the prefetch.
            words.fill(null_mut());
        }
        let mut unused = [0; 8];
        for index in 0..accesses.len() {
            let word = words[index];
            let Access { address, value, width, store, .. } = accesses[index];
            accesses[index].value = if word.is_null() {
                let moves = self.pages.moves;
                let done =
                    if store { self.store(address, width, value).map(|()| 0) } else { self.load(address, width) };
                if self.pages.moves != moves {
                    words.fill(null_mut());
                }
                done.map_err(|error| (index, error))?
            } else {
                // SAFETY: the word lies in a frame that was found above, and no page has left its frame since.
                unsafe { load_or_store(word, &accesses[index], &mut unused) }
            };
        }
        Ok(())
    }
}
