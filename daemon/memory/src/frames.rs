//! Accesses from several threads at once, each to its own pages.
//!
//! Only pages that already have a frame are reached, so nothing changes but the bytes of those frames.

use std::ptr::null_mut;

use crate::batch::{Access, BATCH, find_words, load_or_store};
use crate::page::{self, PAGE_SIZE};
use crate::page_cache::LAST_WORD;
use crate::port::Cached;
use crate::table::Table;
use crate::width::Width;

/// A view of a memory's frames that any thread may use.
#[derive(Clone, Copy, Debug)]
pub struct Frames(*const Table);

// SAFETY: its only use is `Frames::run_batch`, which does nothing to the table but read its slots and its hasher.
unsafe impl Send for Frames {}

impl Cached<'_> {
    /// `None` if pages move between tiers, since every access then bears on which page leaves next.
    pub fn frames(&self) -> Option<Frames> {
        self.pages.tiers.is_none().then_some(Frames(&raw const self.pages.table))
    }
}

impl Frames {
    /// Does up to [`BATCH`] accesses in order, in the passes of [`Cached::run_batch`], and shows `loaded` each with
    /// what it read, or with 0 for a store. An access to a page without a frame is added to `left` instead.
    ///
    /// # Safety
    /// No access straddles. From [`Cached::frames`] until this returns, the memory is used only through this function,
    /// and no other thread gives it an access to any of these pages.
    #[inline(always)]
    pub unsafe fn run_batch(self, accesses: &[Access], left: &mut Vec<Access>, mut loaded: impl FnMut(&Access, u64)) {
        let words = &mut [null_mut(); BATCH][..accesses.len()];
        // SAFETY: the memory is alive, in its place and unchanged, by the caller's promise.
        find_words(unsafe { &*self.0 }, accesses, PAGE_SIZE - 1, words);
        let mut unused = [0; 8];
        for (&word, access) in words.iter().zip(accesses) {
            let &Access { address, value, width, store, .. } = access;
            if word.is_null() {
                left.push(*access);
            } else if page::offset_of(address) > LAST_WORD {
                // SAFETY: the bytes lie in a frame that only this thread uses.
                loaded(access, unsafe { near_the_border(word.cast(), width, store.then_some(value)) });
            } else {
                // SAFETY: so does the whole word.
                loaded(access, unsafe { load_or_store(word, access, &mut unused) });
            }
        }
    }
}

/// Moves only the bytes of the access. Gives what a load read, or 0.
///
/// # Safety
/// `width` bytes at `first` are this thread's to read and write.
#[cold]
unsafe fn near_the_border(first: *mut u8, width: Width, stored: Option<u64>) -> u64 {
    // SAFETY: the caller's promise.
    let bytes = unsafe { std::slice::from_raw_parts_mut(first, width.bytes()) };
    let mut word = [0; 8];
    match stored {
        Some(value) => bytes.copy_from_slice(&value.to_le_bytes()[..width.bytes()]),
        None => word[..width.bytes()].copy_from_slice(bytes),
    }
    u64::from_le_bytes(word)
}
