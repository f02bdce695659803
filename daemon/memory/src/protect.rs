//! Changing the rights of a range of pages, and unmapping one.

use std::ops::Range;

use crate::page::{PAGE_SIZE, Page};
use crate::pages::{Pages, State};
use crate::{Error, Rights};

impl Pages {
    /// Gives the pages with these numbers `rights`, or with `None` marks them as unmapped.
    pub(crate) fn set_rights(&mut self, pages: Range<u64>, rights: Option<Rights>) {
        if let Some(checkpoint) = &mut self.checkpoint {
            checkpoint.note_rights(&self.rights, pages.clone());
        }
        self.rights.set(pages.clone(), rights);
        self.follow_rights(pages);
    }

    /// Makes the window and the TLB obey the rights, which have changed within `pages`.
    pub(crate) fn follow_rights(&mut self, pages: Range<u64>) {
        self.window.follow(&self.rights);
        self.invalidate_range(pages);
    }

    pub(crate) fn unmap(&mut self, pages: Range<u64>) -> Result<(), Error> {
        for page in self.candidates(pages.clone())? {
            if self.state(page)? == State::Unwritten {
                continue;
            }
            if self.checkpoint.is_some() {
                self.note_store(page, 0..PAGE_SIZE)?;
            }
            self.erase(page)?;
        }
        self.set_rights(pages, None);
        Ok(())
    }

    /// Pages of the range that include all the written ones, found by way of the range or of the tables, whichever
    /// is shorter. One may come twice.
    fn candidates(&self, pages: Range<u64>) -> Result<Vec<Page>, Error> {
        let usage = self.usage();
        if pages.end - pages.start <= usage.touched_bytes() / PAGE_SIZE as u64 {
            return Ok(pages.map(Page).collect());
        }
        let own = self.table.iter().map(|(page, _)| page).chain(self.zeros.iter());
        let mut found: Vec<Page> = own.filter(|page| pages.contains(&page.0)).collect();
        if let Some(snapshot) = &self.snapshot {
            found.extend(snapshot.numbers_in(pages)?);
        }
        Ok(found)
    }
}
