//! Zeroed anonymous memory: [`Mapper`] hands it out, and a [`Block`] owns it until it goes back to the caches.

use std::ops::{Deref, DerefMut, Range};
use std::sync::Arc;

use crate::cache::{Kind, Spare};
use crate::reservation::{Advice, Reservation};
use crate::{Budget, CacheMode, Caches, Charge, MapError, Purpose, Thp, registry};

/// A source of [`Block`]s: caches to try first, and a budget to charge. Clones share both.
///
/// The default keeps no freed block, and has the budget that fits the machine.
#[derive(Clone, Debug)]
pub struct Mapper {
    caches: Caches,
    mode: CacheMode,
    budget: Budget,
}

impl Default for Mapper {
    fn default() -> Self {
        Self::new(Caches::default(), CacheMode::Off, Budget::default())
    }
}

impl Mapper {
    /// A mapper that uses those of `caches` that `mode` names.
    pub fn new(caches: Caches, mode: CacheMode, budget: Budget) -> Self {
        Self { caches, mode, budget }
    }

    /// The same caches, with another budget.
    pub fn with_budget(&self, budget: Budget) -> Self {
        Self { budget, ..self.clone() }
    }

    /// The same budget, with no cache: a freed block's pages go back to the kernel at once.
    pub fn uncached(&self) -> Self {
        Self { mode: CacheMode::Off, ..self.clone() }
    }

    /// The budget that blocks are charged to.
    pub fn budget(&self) -> &Budget {
        &self.budget
    }

    /// `len` zeroed bytes, charged to the budget. They start on a huge-page boundary.
    pub fn block(&self, purpose: Purpose, len: usize, thp: Thp) -> Result<Block, MapError> {
        let mut charge = self.budget.empty_charge();
        charge.grow(len as u64)?;
        let mut block = self.reserve(purpose, len, thp)?;
        block.charge = Some(charge);
        Ok(block)
    }

    /// Like [`Mapper::block`], for a caller that charges the bytes itself as it comes to use them.
    pub fn reserve(&self, purpose: Purpose, len: usize, thp: Thp) -> Result<Block, MapError> {
        // A huge page under a shorter block would be resident beyond what was charged.
        let thp = if len < faultline_host::huge_page_size() { Thp::None } else { thp };
        let kind = Kind::new(purpose, thp, len).ok_or(MapError::refused(purpose, len, rustix::io::Errno::NOMEM))?;
        let spare = match self.caches.take(kind, self.mode) {
            Some(spare) => spare,
            None => Spare { kind, memory: Arc::new(Reservation::anonymous(kind.capacity(), purpose, thp)?), dirty: 0 },
        };
        let mut block = Block {
            start: spare.memory.start().expose_provenance(),
            spare,
            len,
            written: len,
            home: (self.caches.clone(), self.mode),
            charge: None,
        };
        let stale = block.spare.dirty.min(len);
        block[..stale].fill(0);
        Ok(block)
    }
}

/// Anonymous memory that read as zeros when it was handed out. It dereferences to its bytes.
#[derive(Debug)]
pub struct Block {
    spare: Spare,
    /// The mapping's address, where a hot loop reaches it in one load.
    start: usize,
    len: usize,
    /// Bytes from here to `len` are still zero.
    written: usize,
    home: (Caches, CacheMode),
    charge: Option<Charge>,
}

impl Block {
    /// The first byte, for callers that keep pointers into the block. It does not move.
    #[inline]
    pub fn as_raw(&self) -> *mut u8 {
        std::ptr::with_exposed_provenance_mut(self.start)
    }

    /// The length in bytes. Unlike the slice's, it makes no reference to them.
    #[inline]
    pub fn size(&self) -> usize {
        self.len
    }

    /// The mapping that holds the block.
    pub fn range(&self) -> registry::Range {
        self.spare.memory.range()
    }

    /// Frees the block. Only the part before `written` is zeroed for the next user.
    ///
    /// # Safety
    /// Every byte from `written` on is zero. The next user may read the block as a table of pointers.
    pub unsafe fn free_with_clean_tail(mut self, written: usize) {
        self.written = written.min(self.len);
    }

    /// Takes the faults of `range` in one call. It needs Linux 5.14; where it fails, they come on first use.
    pub fn populate(&self, range: Range<usize>) -> std::io::Result<()> {
        // Zeroing a reused block has made its dirty part resident already.
        let range = range.start.max(self.spare.dirty)..range.end;
        if range.is_empty() { Ok(()) } else { self.spare.memory.advise(range, Advice::PopulateWrite) }
    }

    /// Asks for huge pages in `range` from now on, and says whether the host gives such. It is for an
    /// [uncached](Mapper::uncached) block, since advice stays with a mapping.
    pub fn ask_for_huge_pages(&self, range: Range<usize>) -> bool {
        let mode = faultline_host::thp_mode(faultline_host::huge_page_size(), "enabled");
        self.spare.memory.advise(range, Advice::Huge).is_ok() && mode.is_some_and(|(mode, _)| mode != "never")
    }

    /// Asks the kernel to make `range` huge pages now. At least one page of each must have been written.
    pub fn collapse(&self, range: Range<usize>) -> std::io::Result<()> {
        self.spare.memory.advise(range, Advice::Collapse)
    }

    /// Zeroes `range`, and returns the whole pages in it to the kernel.
    pub fn discard(&mut self, range: Range<usize>) {
        assert!(range.start <= range.end && range.end <= self.len, "discarding outside the block");
        let page = faultline_host::page_size();
        let inner = range.start.next_multiple_of(page)..range.end / page * page;
        // SAFETY: `&mut self` rules out references to the bytes.
        let returned = !inner.is_empty() && unsafe { self.spare.memory.discard(inner.clone()) }.is_ok();
        let rest = if returned { [range.start..inner.start, inner.end..range.end] } else { [range, 0..0] };
        for part in rest {
            // SAFETY: within the block, as asserted, and no reference is live.
            unsafe { self.as_raw().add(part.start).write_bytes(0, part.len()) };
        }
    }
}

impl Deref for Block {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        // SAFETY: the mapping is readable, at least `len` long and ours alone.
        unsafe { std::slice::from_raw_parts(self.as_raw(), self.len) }
    }
}

impl DerefMut for Block {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `deref`, and the mapping is writable.
        unsafe { std::slice::from_raw_parts_mut(self.as_raw(), self.len) }
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        // A former, longer use may have left bytes beyond this block's length.
        let dirty = if self.spare.dirty > self.len { self.spare.dirty } else { self.written };
        let (caches, mode) = &self.home;
        caches.put(Spare { dirty, ..self.spare.clone() }, *mode);
    }
}
