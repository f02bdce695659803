//! What a guest may do with each page.

use std::fmt;
use std::ops::{BitOr, Range};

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

/// From this page up to the next border, pages have these rights, or are unmapped.
pub(crate) type Border = (Page, Option<Rights>);

/// The rights of every page, as the ascending borders at which they change. Pages before the first have all rights,
/// so a memory that never sets any has no border.
#[derive(Clone, Debug, Default)]
pub(crate) struct RightsMap(pub(crate) Vec<Border>);

impl RightsMap {
    #[inline]
    pub(crate) fn allows_everything(&self) -> bool {
        self.0.is_empty()
    }

    /// The rights that hold up to the border with this index.
    fn before(&self, index: usize) -> Option<Rights> {
        index.checked_sub(1).map_or(Some(Rights::ALL), |index| self.0[index].1)
    }

    /// The index of the first border after the page with this number.
    fn index_after(&self, page: u64) -> usize {
        self.0.partition_point(|(border, _)| border.0 <= page)
    }

    pub(crate) fn get(&self, page: Page) -> Option<Rights> {
        self.before(self.index_after(page.0))
    }

    pub(crate) fn set(&mut self, pages: Range<u64>, rights: Option<Rights>) {
        if pages.is_empty() {
            return;
        }
        let (first, end) = (self.0.partition_point(|(border, _)| border.0 < pages.start), self.index_after(pages.end));
        let (below, above) = (self.before(first), self.before(end));
        let opening = (rights != below).then_some((Page(pages.start), rights));
        let closing = (rights != above && pages.end < ALL_PAGES.end).then_some((Page(pages.end), above));
        self.0.splice(first..end, opening.into_iter().chain(closing));
    }

    /// Cuts `pages` into runs of equal rights.
    pub(crate) fn runs(&self, pages: Range<u64>) -> impl Iterator<Item = (Range<u64>, Option<Rights>)> {
        let (mut start, mut index) = (pages.start, self.index_after(pages.start));
        std::iter::from_fn(move || {
            let end = self.0.get(index).map_or(pages.end, |(border, _)| border.0.min(pages.end));
            let run = (start < end).then(|| (start..end, self.before(index)));
            (start, index) = (end, index + 1);
            run
        })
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
        self.runs(Page::of(first).0..Page::of(last).0 + 1).try_for_each(|(run, rights)| {
            let address = Page(run.start).address().max(first);
            match rights {
                Some(rights) if rights.contains(operation.needs()) => Ok(()),
                Some(rights) => Err(Error::Forbidden { address, operation, rights }),
                None => Err(Error::Unmapped { address, operation }),
            }
        })
    }

    /// The longest stretch of `pages` that allows `operation`.
    pub(crate) fn longest_allowing(&self, operation: Operation, pages: Range<u64>) -> Range<u64> {
        let (mut longest, mut start) = (0..0, pages.start);
        for (run, rights) in self.runs(pages) {
            if !rights.is_some_and(|rights| rights.contains(operation.needs())) {
                start = run.end;
            } else if run.end - start > longest.end - longest.start {
                longest = start..run.end;
            }
        }
        longest
    }
}
