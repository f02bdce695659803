//! Zeroed bytes for a table or a first frame. Small ones lie on the heap, since a mapping takes ten times as long to make.

use std::alloc::{self, Layout};

use faultline_mapping::registry::Range;
use faultline_mapping::{Block, Charge, MapError, Mapper, Purpose, Thp};

const MOST_ON_HEAP: usize = 8 << 10;
const CACHE_LINE: usize = 64;

/// Bytes that start as zeros, on a cache line's border, and are charged to the budget.
#[derive(Debug)]
pub(crate) struct Storage {
    start: *mut u8,
    len: usize,
    backing: Backing,
}

#[derive(Debug)]
enum Backing {
    Heap { layout: Layout, _charge: Charge },
    Mapped(Block),
}

impl Storage {
    pub(crate) fn new(len: usize, mapper: &Mapper, thp: Thp) -> Result<Self, MapError> {
        if len > MOST_ON_HEAP {
            let block = mapper.block(Purpose::Table, len, thp)?;
            return Ok(Self { start: block.as_raw(), len, backing: Backing::Mapped(block) });
        }
        let mut charge = mapper.budget().empty_charge();
        charge.grow(len as u64)?;
        let layout = Layout::from_size_align(len.max(1), CACHE_LINE).expect("a few KiB have a layout");
        // SAFETY: the layout is not empty.
        let start = unsafe { alloc::alloc_zeroed(layout) };
        if start.is_null() {
            alloc::handle_alloc_error(layout);
        }
        Ok(Self { start, len, backing: Backing::Heap { layout, _charge: charge } })
    }

    /// The first byte. It does not move.
    #[inline(always)]
    pub(crate) fn as_raw(&self) -> *mut u8 {
        self.start
    }

    #[inline(always)]
    pub(crate) fn size(&self) -> usize {
        self.len
    }

    /// The mapping that holds the bytes, if they have one.
    pub(crate) fn range(&self) -> Option<Range> {
        match &self.backing {
            Backing::Heap { .. } => None,
            Backing::Mapped(block) => Some(block.range()),
        }
    }
}

impl Drop for Storage {
    fn drop(&mut self) {
        if let Backing::Heap { layout, .. } = self.backing {
            // SAFETY: `new` allocated the bytes with this layout.
            unsafe { alloc::dealloc(self.start, layout) };
        }
    }
}
