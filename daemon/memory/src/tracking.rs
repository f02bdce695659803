//! Which pages were stored to and which were read, with nothing kept to undo.
//!
//! A page that is not listed yet has no line in the TLB for that operation. So its first access is noticed, and the
//! later ones cost nothing.
//!
//! The TLB's slow path would hold up the cache misses that a large guest has under way. So a page with a home, once it
//! was open, stays armed: its first access in a later segment only logs it and opens it again.

use crate::page::{ALL_PAGES, Page};
use crate::page_set::PageSet;
use crate::pages::Pages;
use crate::table::Home;
use crate::{Error, Operation};

#[derive(Debug)]
struct List {
    set: PageSet,
    /// The armed pages that were met. It grows only between segments.
    log: Vec<Page>,
}

#[derive(Debug)]
pub(crate) struct Tracking {
    dirty: List,
    read: List,
}

impl Tracking {
    #[inline(always)]
    fn list(&mut self, operation: Operation) -> &mut List {
        if operation == Operation::Store { &mut self.dirty } else { &mut self.read }
    }
}

impl Pages {
    pub(crate) fn start_tracking(&mut self) {
        if self.tracking.is_none() {
            let [dirty, read] = [(); 2].map(|()| List { set: PageSet::new(&self.mapper), log: Vec::new() });
            self.tracking = Some(Box::new(Tracking { dirty, read }));
            for operation in [Operation::Load, Operation::Fetch] {
                self.window.withdraw(operation, ALL_PAGES);
            }
            self.invalidate_range(ALL_PAGES);
        }
    }

    /// Lists `page` as having met `operation`, if pages are tracked.
    #[inline(always)]
    pub(crate) fn track(&mut self, operation: Operation, page: Page) -> Result<(), Error> {
        if self.tracking.is_none() {
            return Ok(());
        }
        self.with_room(|pages| pages.tracking.as_mut().map_or(Ok(()), |noted| noted.list(operation).set.insert(page)))
    }

    /// The word at `address`, if it lies in a page that is armed for `operation`. That is then listed and open.
    #[inline(always)]
    pub(crate) fn find_armed(&mut self, operation: Operation, address: u64) -> Option<*mut [u8; 8]> {
        let log = &mut self.tracking.as_mut()?.list(operation).log;
        let (word, home) = self.tlb.regions.find(Home::armed_for(operation), address)?;
        if log.len() == log.capacity() {
            return None;
        }
        log.push(Page::of(address));
        home.close(operation);
        home.open(operation);
        Some(word)
    }

    /// Empties the list that `operations` share, and gives the addresses of its pages in ascending order.
    pub(crate) fn take_tracked(&mut self, operations: &[Operation]) -> Vec<u64> {
        let Some(List { set, log }) = self.tracking.as_mut().map(|noted| noted.list(operations[0])) else {
            return Vec::new();
        };
        // The set sorts them in less time. Those for which it has no room are sorted the usual way.
        log.retain(|&page| set.insert(page).is_err());
        let mut pages = set.take();
        if !log.is_empty() {
            pages.append(log);
            pages.sort_unstable();
            pages.dedup();
        }
        log.reserve(2 * pages.len());
        self.tlb.invalidate_each(operations, &pages);
        for home in pages.iter().filter_map(|&page| self.home(page)) {
            home.arm(operations[0]);
        }
        pages.into_iter().map(Page::address).collect()
    }
}
