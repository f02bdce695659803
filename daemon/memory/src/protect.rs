//! Changing the rights of a range of pages, and unmapping one.

use std::ops::Range;

use crate::page::{ALL_PAGES, PAGE_SIZE, Page};
use crate::pages::{Pages, State};
use crate::rights::RightsMap;
use crate::{Error, Operation, Rights};

impl Pages {
    /// Gives the pages with these numbers `rights`, or with `None` marks them as unmapped.
    pub(crate) fn set_rights(&mut self, pages: Range<u64>, rights: Option<Rights>) {
        if let Some(checkpoint) = &mut self.checkpoint {
            checkpoint.rights.get_or_insert_with(|| self.rights.clone());
        }
        let losing: Vec<_> = self.rights.losing(pages.clone(), rights).collect();
        self.rights.set(pages, rights);
        self.follow_rights(losing);
    }

    /// Gives every page the rights that it has in `new`.
    pub(crate) fn replace_rights(&mut self, new: RightsMap) {
        let losing = new.runs(ALL_PAGES).flat_map(|(run, rights)| self.rights.losing(run, rights)).collect();
        self.rights = new;
        self.follow_rights(losing);
    }

    /// Makes the window and the TLB obey the rights, of which the pages in `losing` have just lost some.
    fn follow_rights(&mut self, losing: Vec<Range<u64>>) {
        for pages in losing {
            for operation in [Operation::Load, Operation::Fetch] {
                if !self.rights.allows(operation, Page(pages.start)) {
                    self.window.withdraw(operation, pages.clone());
                }
            }
            self.invalidate_range(pages);
        }
    }

    pub(crate) fn unmap(&mut self, pages: Range<u64>) -> Result<(), Error> {
        for page in self.candidates(pages.clone())? {
            if self.state(page)? == State::Unwritten {
                continue;
            }
            self.track(Operation::Store, page)?;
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
        if pages.end - pages.start <= self.usage().touched_bytes() / PAGE_SIZE as u64 {
            return Ok(pages.map(Page).collect());
        }
        let own = self.entries().map(|(page, _)| page).chain(self.zeros.iter());
        let mut found: Vec<Page> = own.filter(|page| pages.contains(&page.0)).collect();
        if let Some(snapshot) = &self.snapshot {
            found.extend(snapshot.numbers_in(pages)?);
        }
        Ok(found)
    }
}
