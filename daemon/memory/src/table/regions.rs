//! The dense regions: aligned stretches of 2 MiB whose pages lie side by side in one frame, and need no entry each.

use std::ops::Range;

use faultline_mapping::{Charge, MapError, Mapper, Thp, registry};

use super::Linear;
use crate::Operation;
use crate::page::{Page, PageBytes, REGION_PAGES};

/// The fixed frame of a page that lies in a dense region or in the window, and the byte that holds its flags.
///
/// The frame holds zeros until the page is written. The flags stand for the page's entry in the table, and for its lines
/// in the TLB. A home is valid for as long as its region is dense.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Home {
    pub(crate) frame: *mut PageBytes,
    pub(crate) flags: *mut u8,
}

impl Home {
    const WRITTEN: u8 = 1;

    /// The flag of a written page that allows `operation` with no bookkeeping. Fetches have none.
    #[inline(always)]
    pub(crate) const fn open_to(operation: Operation) -> u8 {
        match operation {
            Operation::Load => 2,
            Operation::Store => 4,
            Operation::Fetch => 0,
        }
    }

    /// The flag of a page that is open to `operation` again as soon as one has been tracked.
    #[inline(always)]
    pub(crate) const fn armed_for(operation: Operation) -> u8 {
        Self::open_to(operation) << 2
    }

    /// The home of the page that lies `pages` further on in the same region or window.
    #[inline(always)]
    pub(crate) fn after(self, pages: usize) -> Self {
        Self { frame: self.frame.wrapping_add(pages), flags: self.flags.wrapping_add(pages) }
    }

    #[inline(always)]
    pub(crate) fn before(self, pages: usize) -> Self {
        Self { frame: self.frame.wrapping_sub(pages), flags: self.flags.wrapping_sub(pages) }
    }

    #[inline(always)]
    fn get(self) -> u8 {
        // SAFETY: the home is valid, and no reference to a flag is ever made.
        unsafe { self.flags.read() }
    }

    #[inline(always)]
    fn set(self, flags: u8) {
        // SAFETY: as in `get`.
        unsafe { self.flags.write(flags) }
    }

    #[inline(always)]
    pub(crate) fn is_written(self) -> bool {
        self.get() != 0
    }

    /// Either way, the page is then open to nothing.
    #[inline(always)]
    pub(crate) fn set_written(self, is_written: bool) {
        self.set(if is_written { Self::WRITTEN } else { 0 });
    }

    #[inline(always)]
    pub(crate) fn open(self, operation: Operation) {
        self.set(self.get() | Self::open_to(operation));
    }

    #[inline(always)]
    pub(crate) fn close(self, operation: Operation) {
        self.set(self.get() & !(Self::open_to(operation) | Self::armed_for(operation)));
    }

    /// If the page is open to `operation`, leaves it only armed for it.
    #[inline(always)]
    pub(crate) fn arm(self, operation: Operation) {
        let open = self.get() & Self::open_to(operation);
        self.set((self.get() ^ open) | open << 2);
    }
}

struct Region {
    frames: *mut PageBytes,
    flags: [u8; REGION_PAGES as usize],
}

#[derive(Debug)]
pub(crate) struct Regions {
    /// From a region's number to the address of its `Region`, a box that this owns. Made for the first one.
    index: Option<Linear>,
    /// The written pages in all of them.
    pub(crate) written: u64,
    charge: Charge,
    mapper: Mapper,
}

impl Regions {
    pub(crate) fn new(mapper: &Mapper) -> Self {
        Self { index: None, written: 0, charge: mapper.budget().empty_charge(), mapper: mapper.clone() }
    }

    #[inline(always)]
    pub(crate) fn len(&self) -> u64 {
        self.index.as_ref().map_or(0, |index| index.len() as u64)
    }

    /// The home of `page`, if its region is dense.
    #[inline(always)]
    pub(crate) fn home(&self, page: Page) -> Option<Home> {
        let region = as_region(self.index.as_ref()?.get(page.region())?);
        // SAFETY: the index holds only live regions.
        let first = unsafe { Home { frame: (*region).frames, flags: (&raw mut (*region).flags).cast() } };
        Some(first.after(page.place_in_region()))
    }

    /// The written pages of the region with this number, if it is dense.
    pub(crate) fn written_in(&self, region: u64) -> impl Iterator<Item = (Page, Home)> + use<> {
        let first = self.home(Page::first_of(region));
        let homes = first.into_iter().flat_map(|first| (0..).map(move |place| first.after(place)));
        Page::all_of(region).zip(homes).filter(|(_, home)| home.is_written())
    }

    /// The numbers of the dense regions that have a part in `pages`, in no particular order.
    pub(crate) fn overlapping(&self, pages: Range<u64>) -> Vec<u64> {
        let numbers = Page(pages.start).region()..pages.end.div_ceil(REGION_PAGES);
        if numbers.end - numbers.start <= self.len() {
            return numbers.filter(|&region| self.home(Page::first_of(region)).is_some()).collect();
        }
        let all = self.index.iter().flat_map(Linear::iter).map(|(region, _)| region);
        all.filter(|region| numbers.contains(region)).collect()
    }

    /// Adds a region with no written page, in the zeroed frames that `allocate` gives, and gives its first page's home.
    pub(crate) fn insert(
        &mut self,
        region: u64,
        allocate: impl FnOnce() -> Result<*mut PageBytes, MapError>,
    ) -> Result<Home, MapError> {
        let index = match &mut self.index {
            Some(index) => index,
            none => none.insert(Linear::new(&self.mapper, Thp::None)?),
        };
        index.reserve()?;
        self.charge.grow(size_of::<Region>() as u64)?;
        let frames = allocate().inspect_err(|_| self.charge.shrink(size_of::<Region>() as u64))?;
        let new = Box::into_raw(Box::new(Region { frames, flags: [0; _] }));
        index.set(region, new.expose_provenance() as u64);
        Ok(self.home(Page::first_of(region)).expect("it was just added"))
    }

    /// # Safety
    /// No home in the region is used again.
    pub(crate) unsafe fn remove(&mut self, region: u64) {
        let Some((address, index)) = self.index.as_mut().and_then(|index| Some((index.get(region)?, index))) else {
            return;
        };
        index.remove(region);
        self.charge.shrink(size_of::<Region>() as u64);
        // SAFETY: `insert` made the box, and the rest is the caller's promise.
        drop(unsafe { Box::from_raw(as_region(address)) });
    }

    pub(crate) fn bytes(&self) -> u64 {
        self.charge.bytes() + self.index.as_ref().map_or(0, |index| index.storage().size() as u64)
    }

    pub(crate) fn range(&self) -> Option<registry::Range> {
        self.index.as_ref()?.storage().range()
    }
}

#[inline(always)]
fn as_region(address: u64) -> *mut Region {
    std::ptr::with_exposed_provenance_mut(address as usize)
}

impl Drop for Regions {
    fn drop(&mut self) {
        for (_, address) in self.index.iter().flat_map(Linear::iter) {
            // SAFETY: `insert` made the box, and the memory that used its homes is going too.
            drop(unsafe { Box::from_raw(as_region(address)) });
        }
    }
}
