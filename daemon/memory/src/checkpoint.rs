//! Checkpoints: what has changed since one, and how to undo it.
//!
//! A clean page has no line for stores in the TLB, so its first store is noticed. Its first few stores each save the
//! word that they overwrite, and leave the TLB as it is. If more come, the page is copied and its line is filled.
//!
//! A copy is a page of its own, numbered beyond the address space, so the budget and the tiers treat it like any other.
//! It stays after a reset, since a fuzzer's next run mostly writes the same pages. So a page is copied once for each
//! checkpoint at most, and a clean page that has a copy equals it.

use std::ops::Range;

use faultline_mapping::{Charge, MapError, Mapper, Thp};

use crate::page::{ALL_PAGES, Page, PageBytes};
use crate::pages::{Pages, State};
use crate::rights::RightsMap;
use crate::table::Linear;
use crate::tlb::LAST_WORD;
use crate::{Error, Operation};

/// The stores to a page that are undone one by one. This many cost about as much as copying the page.
const MOST_WORDS: usize = 4;

/// A dirty page.
#[derive(Clone, Copy, Debug)]
struct Change {
    page: Page,
    before: State,
    /// Whether stores need no more notes: the page has a copy, or held nothing.
    is_covered: bool,
    words: u8,
    offsets: [u16; MOST_WORDS],
    overwritten: [[u8; 8]; MOST_WORDS],
}

impl Change {
    fn undo_words(&self, bytes: &mut PageBytes) {
        for (&offset, word) in self.offsets.iter().zip(&self.overwritten).take(self.words.into()).rev() {
            bytes[offset.into()..][..8].copy_from_slice(word);
        }
    }
}

#[derive(Debug)]
pub(crate) struct Checkpoint {
    changes: Vec<Change>,
    /// From a dirty page to one more than its place in `changes`. Made when the first page is dirtied.
    places: Option<Linear>,
    /// The rights as they were, once they have changed.
    pub(crate) rights: Option<RightsMap>,
    pub(crate) copies: u64,
    charge: Charge,
}

impl Checkpoint {
    pub(crate) fn dirty_pages(&self) -> impl ExactSizeIterator<Item = Page> {
        self.changes.iter().map(|change| change.page)
    }

    /// Makes room for one more change.
    #[inline]
    fn reserve(&mut self, mapper: &Mapper) -> Result<(), MapError> {
        if self.changes.len() == self.changes.capacity() {
            let more = (self.changes.len() / 2).max(16);
            self.charge.grow((more * size_of::<Change>()) as u64)?;
            self.changes.reserve_exact(more);
        }
        match &mut self.places {
            Some(places) => places,
            none => none.insert(Linear::new(mapper, Thp::None)?),
        }
        .reserve()
    }

    fn push(&mut self, change: Change) {
        self.changes.push(change);
        self.places.as_mut().expect("room was reserved").set(change.page.0, self.changes.len() as u64);
    }

    /// Where `page` is in `changes`.
    #[inline]
    fn place_of(&self, page: Page) -> Option<usize> {
        match self.changes.last() {
            Some(last) if last.page != page => self.places.as_ref()?.get(page.0).map(|place| place as usize - 1),
            _ => self.changes.len().checked_sub(1),
        }
    }

    fn forget_changes(&mut self) {
        if let Some(places) = &mut self.places {
            places.remove_all(self.changes.drain(..).map(|change| change.page.0));
        }
    }
}

impl Pages {
    #[inline]
    fn noted(&mut self) -> &mut Checkpoint {
        self.checkpoint.as_mut().expect("changes are noted only after a checkpoint")
    }

    pub(crate) fn set_checkpoint(&mut self) {
        if self.checkpoint.is_none() {
            let charge = self.mapper.budget().empty_charge();
            self.checkpoint = Some(Checkpoint { changes: Vec::new(), places: None, rights: None, copies: 0, charge });
            self.invalidate_range(ALL_PAGES);
        }
        self.noted().rights = None;
        for place in 0..self.noted().changes.len() {
            let page = self.noted().changes[place].page;
            self.close(Operation::Store, page);
            if self.has_copy(page) {
                self.discard(page.copy());
                self.noted().copies -= 1;
            }
        }
        self.noted().forget_changes();
    }

    pub(crate) fn reset(&mut self) -> Result<(), Error> {
        if let Some(rights) = self.checkpoint.as_mut().ok_or(Error::NoCheckpoint)?.rights.take() {
            self.replace_rights(rights);
        }
        // Undoing a change twice does no harm, so after a failure all stay listed.
        for place in 0..self.noted().changes.len() {
            let change = self.noted().changes[place];
            self.undo(&change)?;
        }
        self.noted().forget_changes();
        Ok(())
    }

    #[inline]
    fn undo(&mut self, change: &Change) -> Result<(), Error> {
        self.track(Operation::Store, change.page)?;
        if change.before != State::Held {
            return self.revert(change.page, change.before);
        }
        // SAFETY: the page was just made writable, and reading its copy moves no page.
        let bytes = unsafe { &mut *self.frame_to_write(change.page)? };
        if !change.is_covered {
            change.undo_words(bytes);
            return Ok(());
        }
        self.close(Operation::Store, change.page);
        self.copy_out(change.page.copy(), bytes)
    }

    #[inline]
    fn has_copy(&mut self, page: Page) -> bool {
        self.noted().copies > 0 && (self.table.get(page.copy()).is_some() || self.zeros.contains(page.copy()))
    }

    /// Lists `page` as dirty, and gives its place in the list.
    #[inline]
    fn note_dirty(&mut self, page: Page) -> Result<usize, Error> {
        if let Some(place) = self.noted().place_of(page) {
            return Ok(place);
        }
        let before = self.state(page)?;
        let is_covered = before != State::Held || self.has_copy(page);
        self.with_room(|pages| pages.checkpoint.as_mut().map_or(Ok(()), |noted| noted.reserve(&pages.mapper)))?;
        let (offsets, overwritten) = Default::default();
        self.noted().push(Change { page, before, is_covered, words: 0, offsets, overwritten });
        Ok(self.noted().changes.len() - 1)
    }

    /// Prepares to undo a store to the bytes `inside` `page`. If only that store can be undone, this gives the frame,
    /// which must stay out of the TLB. Otherwise any store to the page can.
    pub(crate) fn note_store(&mut self, page: Page, inside: Range<usize>) -> Result<Option<*mut PageBytes>, Error> {
        let place = self.note_dirty(page)?;
        let Change { is_covered, words, .. } = self.noted().changes[place];
        if is_covered {
            return Ok(None);
        }
        if inside.len() > 8 || usize::from(words) == MOST_WORDS {
            return self.keep_copy(place).map(|()| None);
        }
        let (frame, offset) = (self.frame_to_write(page)?, inside.start.min(LAST_WORD));
        let change = &mut self.noted().changes[place];
        change.offsets[usize::from(words)] = offset as u16;
        // SAFETY: the page was just made writable, and the word lies in it.
        change.overwritten[usize::from(words)] = unsafe { frame.byte_add(offset).cast::<[u8; 8]>().read() };
        change.words += 1;
        Ok(Some(frame))
    }

    #[inline(never)]
    fn keep_copy(&mut self, place: usize) -> Result<(), Error> {
        let change = self.noted().changes[place];
        // Making the copy's frame may take the page's own, so the bytes wait on the stack.
        // SAFETY: the page was just found.
        let mut bytes = unsafe { *self.readable(change.page)? };
        change.undo_words(&mut bytes);
        // SAFETY: the copy was just made writable.
        unsafe { *self.frame_to_write(change.page.copy())? = bytes };
        self.noted().copies += 1;
        self.noted().changes[place].is_covered = true;
        Ok(())
    }
}
