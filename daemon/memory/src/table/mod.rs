//! The page table: from a page's number to where its bytes are. Unwritten and all-zero pages have no entry.

mod entry;
mod linear;
mod swiss;

pub(crate) use entry::{Entry, Place, Slot};
use faultline_mapping::registry::Range;
use faultline_mapping::{MapError, Mapper, Thp};
pub(crate) use linear::Linear;
use swiss::Swiss;

use crate::hasher::{Hasher, Library};
use crate::page::Page;

#[derive(Debug)]
pub(crate) enum Table {
    Linear(Linear),
    Swiss(Swiss),
}

impl Table {
    pub(crate) fn new(hasher: Hasher, mapper: &Mapper, thp: Thp) -> Result<Self, MapError> {
        Ok(match Library::new(hasher) {
            Some(hasher) => Self::Swiss(Swiss::new(hasher, mapper, thp)),
            None => Self::Linear(Linear::new(mapper, thp)?),
        })
    }

    #[inline(always)]
    pub(crate) fn get(&self, page: Page) -> Option<Entry> {
        match self {
            Self::Linear(table) => table.get(page.0),
            Self::Swiss(table) => table.get(page.0),
        }
        .map(Entry)
    }

    /// Replaces each page number with the word of its entry, or 0. The cache misses overlap, if the table allows.
    #[inline(always)]
    pub(crate) fn get_many(&self, pages: &mut [u64]) {
        match self {
            Self::Linear(table) => table.get_many(pages),
            Self::Swiss(table) => pages.iter_mut().for_each(|page| *page = table.get(*page).unwrap_or(0)),
        }
    }

    /// Makes room for one more page.
    pub(crate) fn reserve(&mut self) -> Result<(), MapError> {
        match self {
            Self::Linear(table) => table.reserve(),
            Self::Swiss(table) => table.reserve(),
        }
    }

    /// Sets the entry of `page`. A new page needs [`Table::reserve`] first.
    pub(crate) fn set(&mut self, page: Page, entry: Entry) {
        match self {
            Self::Linear(table) => table.set(page.0, entry.0),
            Self::Swiss(table) => table.set(page.0, entry.0),
        }
    }

    pub(crate) fn remove(&mut self, page: Page) {
        match self {
            Self::Linear(table) => table.remove(page.0),
            Self::Swiss(table) => table.remove(page.0),
        }
    }

    /// Every entry, in no particular order.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (Page, Entry)> {
        let slots: Box<dyn Iterator<Item = (u64, u64)>> = match self {
            Self::Linear(table) => Box::new(table.iter()),
            Self::Swiss(table) => Box::new(table.iter()),
        };
        slots.map(|(page, entry)| (Page(page), Entry(entry)))
    }

    pub(crate) fn bytes(&self) -> u64 {
        match self {
            Self::Linear(table) => table.storage().size() as u64,
            Self::Swiss(table) => table.bytes() as u64,
        }
    }

    pub(crate) fn ranges(&self) -> Vec<Range> {
        match self {
            Self::Linear(table) => table.storage().range().into_iter().collect(),
            Self::Swiss(table) => table.ranges(),
        }
    }
}
