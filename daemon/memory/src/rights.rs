//! What a guest may do with each page.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::{BitOr, Range, RangeBounds};

use crate::Error;
use crate::page::{ALL_PAGES, Page};

/// What an access does. Each needs one of the [`Rights`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    /// It reads data, and needs [`Rights::READ`].
    Load,
    /// It writes, and needs [`Rights::WRITE`].
    Store,
    /// It reads an instruction, and needs [`Rights::EXECUTE`].
    Fetch,
}

impl Operation {
    fn needs(self) -> Rights {
        match self {
            Self::Load => Rights::READ,
            Self::Store => Rights::WRITE,
            Self::Fetch => Rights::EXECUTE,
        }
    }
}

impl fmt::Display for Operation {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::Load => "read",
            Self::Store => "write",
            Self::Fetch => "execute",
        })
    }
}

/// What a mapped page allows. Combine rights with `|`; none implies another. They print like `r-x`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Rights(u8);

impl Rights {
    /// No access: the page is mapped and keeps its bytes.
    pub const NONE: Self = Self(0);
    /// Loads.
    pub const READ: Self = Self(1);
    /// Stores.
    pub const WRITE: Self = Self(2);
    /// Fetches.
    pub const EXECUTE: Self = Self(4);
    /// All three, which every page of a new memory has.
    pub const ALL: Self = Self(7);

    /// Whether these include all of `other`.
    pub fn contains(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }

    pub(crate) fn bits(self) -> u32 {
        self.0.into()
    }

    pub(crate) fn from_bits(bits: u32) -> Option<Self> {
        (bits <= Self::ALL.bits()).then_some(Self(bits as u8))
    }
}

impl BitOr for Rights {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl fmt::Display for Rights {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let letters = [(Self::READ, 'r'), (Self::WRITE, 'w'), (Self::EXECUTE, 'x')];
        letters
            .iter()
            .try_for_each(|&(right, letter)| write!(out, "{}", if self.contains(right) { letter } else { '-' }))
    }
}

impl fmt::Debug for Rights {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, out)
    }
}

/// The rights of every page, by the borders at which they change. Pages before the first have all rights, so a memory
/// that never sets any has no border.
#[derive(Clone, Debug, Default)]
pub(crate) struct RightsMap(pub(crate) BTreeMap<Page, Option<Rights>>);

impl RightsMap {
    #[inline]
    pub(crate) fn allows_everything(&self) -> bool {
        self.0.is_empty()
    }

    /// The rights from the last border in `pages` on.
    fn after(&self, pages: impl RangeBounds<Page>) -> Option<Rights> {
        self.0.range(pages).next_back().map_or(Some(Rights::ALL), |(_, &rights)| rights)
    }

    pub(crate) fn get(&self, page: Page) -> Option<Rights> {
        self.after(..=page)
    }

    pub(crate) fn allows(&self, operation: Operation, page: Page) -> bool {
        self.get(page).is_some_and(|rights| rights.contains(operation.needs()))
    }

    pub(crate) fn set(&mut self, pages: Range<u64>, rights: Option<Rights>) {
        if pages.is_empty() {
            return;
        }
        let (start, end) = (Page(pages.start), Page(pages.end));
        let (below, above) = (self.after(..start), self.get(end));
        self.0.extract_if(start..=end, |_, _| true).for_each(drop);
        self.0.extend((rights != below).then_some((start, rights)));
        self.0.extend((rights != above && pages.end < ALL_PAGES.end).then_some((end, above)));
    }

    /// Cuts `pages` into runs of equal rights.
    pub(crate) fn runs(&self, pages: Range<u64>) -> impl Iterator<Item = (Range<u64>, Option<Rights>)> {
        let (mut start, mut rights) = (pages.start, self.get(Page(pages.start)));
        let mut borders = self.0.range(Page(pages.start + 1)..);
        std::iter::from_fn(move || {
            let next = borders.next();
            let end = next.map_or(pages.end, |(border, _)| border.0.min(pages.end));
            let run = (start < end).then_some((start..end, rights));
            (start, rights) = (end, next.and_then(|(_, &rights)| rights));
            run
        })
    }

    /// The run of equal rights in which `page` lies.
    pub(crate) fn run_around(&self, page: Page) -> Range<u64> {
        let start = self.0.range(..=page).next_back().map_or(0, |(border, _)| border.0);
        start..self.0.range(Page(page.0 + 1)..).next().map_or(ALL_PAGES.end, |(border, _)| border.0)
    }

    /// The runs of `pages` that would lose a right if they were given `new` ones.
    pub(crate) fn losing(&self, pages: Range<u64>, new: Option<Rights>) -> impl Iterator<Item = Range<u64>> {
        let loses = move |old: Rights| !new.unwrap_or(Rights::NONE).contains(old);
        self.runs(pages).filter_map(move |(run, old)| old.is_some_and(loses).then_some(run))
    }

    /// Fails unless all of the `len` bytes from `address` exist and allow `operation`.
    #[inline]
    pub(crate) fn check(&self, operation: Operation, address: u64, len: usize) -> Result<(), Error> {
        let Some(rest) = (len as u64).checked_sub(1) else { return Ok(()) };
        let Some(last) = address.checked_add(rest) else { return Err(Error::PastEnd { address, len: len as u64 }) };
        if self.allows_everything() { Ok(()) } else { self.check_runs(operation, address, last) }
    }

    fn check_runs(&self, operation: Operation, first: u64, last: u64) -> Result<(), Error> {
        if Page::of(first) == Page::of(last) && self.allows(operation, Page::of(first)) {
            return Ok(());
        }
        self.runs(Page::of(first).0..Page::of(last).0 + 1).try_for_each(|(run, rights)| {
            let address = Page(run.start).address().max(first);
            match rights {
                Some(rights) if rights.contains(operation.needs()) => Ok(()),
                Some(rights) => Err(Error::Forbidden { address, operation, rights }),
                None => Err(Error::Unmapped { address, operation }),
            }
        })
    }
}
