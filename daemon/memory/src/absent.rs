//! What stands for tiers and snapshots in a build without those features. The types have no values.

#[cfg(not(feature = "tiers"))]
pub(crate) mod tier {
    use faultline_mapping::{Block, MapError};

    use crate::page::{Page, PageBytes};
    use crate::pages::Pages;
    use crate::table::Place;
    use crate::{Error, Usage};

    #[derive(Debug)]
    pub(crate) enum Tiers {}

    impl Tiers {
        pub(crate) fn admit(&mut self, _: Page) {}

        pub(crate) fn decode(&self, _: Place, _: &mut PageBytes) -> Result<(), Error> {
            match *self {}
        }

        pub(crate) fn usage(&self) -> Usage {
            match *self {}
        }

        pub(crate) fn blocks(&self) -> &[Block] {
            match *self {}
        }
    }

    impl Pages {
        pub(crate) fn new_frame(&mut self) -> Result<*mut PageBytes, Error> {
            Ok(self.arena.allocate()?)
        }

        pub(crate) fn with_room<T>(&mut self, grow: impl Fn(&mut Self) -> Result<T, MapError>) -> Result<T, Error> {
            Ok(grow(self)?)
        }

        pub(crate) fn tidy_clock(&mut self) {}

        pub(crate) fn bring_back(&mut self, _: Page) -> Result<*mut PageBytes, Error> {
            unreachable!("only tiers encode pages")
        }

        pub(crate) fn free_encoded(&mut self, _: Place) {}
    }
}

#[cfg(not(feature = "snapshots"))]
pub(crate) mod snapshot {
    use std::ops::Range;

    use faultline_mapping::registry;

    use crate::Error;
    use crate::page::{Page, PageBytes};

    #[derive(Debug)]
    pub(crate) enum Snapshot {}

    impl Snapshot {
        pub(crate) fn has(&self, _: Page) -> Result<bool, Error> {
            match *self {}
        }

        pub(crate) fn find(&self, _: Page, _: &mut PageBytes) -> Result<Option<*const PageBytes>, Error> {
            match *self {}
        }

        pub(crate) fn numbers_in(&self, _: Range<u64>) -> Result<Vec<Page>, Error> {
            match *self {}
        }

        pub(crate) fn for_each(&self, _: impl FnMut(Page, &PageBytes) -> Result<(), Error>) -> Result<(), Error> {
            match *self {}
        }

        pub(crate) fn check_unchanged(&self) -> Result<(), Error> {
            match *self {}
        }

        pub(crate) fn page_count(&self) -> u64 {
            match *self {}
        }

        pub(crate) fn range(&self) -> registry::Range {
            match *self {}
        }
    }
}
