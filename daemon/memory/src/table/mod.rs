//! The page table: from a page's number to where its bytes are. Unwritten and all-zero pages have no entry, and
//! neither have those of dense regions and of the window.

mod entry;
mod linear;
mod regions;
#[cfg(feature = "hashers")]
mod swiss;

pub(crate) use entry::{Entry, Place, Slot};
use faultline_mapping::registry::Range;
use faultline_mapping::{MapError, Mapper, Thp};
pub(crate) use linear::Linear;
pub(crate) use regions::{Home, Regions};

use crate::hasher::Hasher;
use crate::page::Page;

#[derive(Debug)]
pub(crate) enum Table {
    Linear(Linear),
    #[cfg(feature = "hashers")]
    Swiss(swiss::Swiss),
}

impl Table {
    pub(crate) fn new(hasher: Hasher, mapper: &Mapper, thp: Thp) -> Result<Self, MapError> {
        match hasher {
            Hasher::Fold => Linear::new(mapper, thp).map(Self::Linear),
            #[cfg(feature = "hashers")]
            library => Ok(Self::Swiss(swiss::Swiss::new(library, mapper, thp))),
        }
    }

    #[inline(always)]
    pub(crate) fn get(&self, page: Page) -> Option<Entry> {
        match self {
            Self::Linear(table) => table.get(page.0),
            #[cfg(feature = "hashers")]
            Self::Swiss(table) => table.get(page.0),
        }
        .map(Entry)
    }

    /// Replaces each page number with the word of its entry, or 0. The cache misses overlap, if the table allows.
    #[inline(always)]
    pub(crate) fn get_many(&self, pages: &mut [u64]) {
        match self {
            Self::Linear(table) => table.get_many(pages),
            #[cfg(feature = "hashers")]
            Self::Swiss(table) => pages.iter_mut().for_each(|page| *page = table.get(*page).unwrap_or(0)),
        }
    }

    /// Makes room for `more` pages.
    #[inline]
    pub(crate) fn reserve_for(&mut self, more: usize) -> Result<(), MapError> {
        match self {
            Self::Linear(table) => table.reserve_for(more),
            #[cfg(feature = "hashers")]
            Self::Swiss(table) => table.reserve_for(more),
        }
    }

    /// Gives back the room of pages that have left, if it is most of the table.
    pub(crate) fn shrink(&mut self) {
        match self {
            Self::Linear(table) => table.shrink(),
            #[cfg(feature = "hashers")]
            Self::Swiss(_) => {}
        }
    }

    /// Sets the entry of `page`. A new page needs [`Table::reserve_for`] first.
    pub(crate) fn set(&mut self, page: Page, entry: Entry) {
        match self {
            Self::Linear(table) => table.set(page.0, entry.0),
            #[cfg(feature = "hashers")]
            Self::Swiss(table) => table.set(page.0, entry.0),
        }
    }

    pub(crate) fn remove(&mut self, page: Page) {
        match self {
            Self::Linear(table) => table.remove(page.0),
            #[cfg(feature = "hashers")]
            Self::Swiss(table) => table.remove(page.0),
        }
    }

    /// Every entry, in no particular order.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (Page, Entry)> {
        let slots: Box<dyn Iterator<Item = (u64, u64)>> = match self {
            Self::Linear(table) => Box::new(table.iter()),
            #[cfg(feature = "hashers")]
            Self::Swiss(table) => Box::new(table.iter()),
        };
        slots.map(|(page, entry)| (Page(page), Entry(entry)))
    }

    pub(crate) fn bytes(&self) -> u64 {
        match self {
            Self::Linear(table) => table.storage().size() as u64,
            #[cfg(feature = "hashers")]
            Self::Swiss(table) => table.bytes() as u64,
        }
    }

    pub(crate) fn ranges(&self) -> Vec<Range> {
        match self {
            Self::Linear(table) => table.storage().range().into_iter().collect(),
            #[cfg(feature = "hashers")]
            Self::Swiss(table) => table.ranges(),
        }
    }
}
