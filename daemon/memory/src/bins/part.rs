//! What waits in a bin.

use bytemuck::{Pod, Zeroable};

use crate::page::{self, PageBytes, ZEROS};

/// An access, or what a straddle has in one page. It lies within a word that lies within the page.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed(4))]
pub(super) struct Part {
    /// The word's address: the guest's, and the host's once its page is found.
    pub(super) address: u64,
    /// What a store writes, or what the value of a load is multiplied by.
    pub(super) operand: u64,
    /// From the lowest bit: the bytes less one (3), the bytes of the word before them (3), whether it stores (1), and
    /// the number of accesses before it in the run.
    pub(super) tag: u32,
}

/// What a part does, as masks. The compiler turns a choice between a load and a store into a branch, which is
/// mispredicted half of the time.
#[derive(Clone, Copy)]
#[repr(align(32))]
pub(super) struct Masks {
    /// The bytes of the word that it reads, and those that it writes.
    pub(super) read: u64,
    pub(super) written: u64,
    /// All ones for a store.
    pub(super) is_store: usize,
}

/// By the low seven bits of a part's tag.
static MASKS: [Masks; 128] = {
    let mut masks = [Masks { read: 0, written: 0, is_store: 0 }; 128];
    let mut shape = 0;
    while shape < 64 {
        let bytes = u64::MAX >> (56 - 8 * (shape % 8)) << (shape / 8 * 8);
        masks[shape].read = bytes;
        masks[shape | Part::STORE as usize] = Masks { read: 0, written: bytes, is_store: usize::MAX };
        shape += 1;
    }
    masks
};

impl Part {
    pub(super) const STORE: u32 = 1 << 6;
    pub(super) const ORDINAL_SHIFT: u32 = 7;

    pub(super) fn is_store(self) -> bool {
        self.tag & Self::STORE != 0
    }

    pub(super) fn ordinal(self) -> u32 {
        self.tag >> Self::ORDINAL_SHIFT
    }

    #[inline(always)]
    pub(super) fn masks(self) -> Masks {
        MASKS[self.tag as usize % MASKS.len()]
    }

    #[inline(always)]
    pub(super) fn skipped_bits(self) -> u32 {
        self.tag & 0b111_000
    }

    /// Whether it loads, or stores only zeros.
    #[inline(always)]
    pub(super) fn writes_no_bit(self) -> bool {
        (self.operand << self.skipped_bits()) & self.masks().written == 0
    }

    #[inline(always)]
    pub(super) fn point_into(&mut self, bytes: *const PageBytes) {
        self.address = (bytes.expose_provenance() + page::offset_of(self.address)) as u64;
    }

    /// Turns it into a load that adds nothing.
    pub(super) fn cancel(&mut self) {
        (self.address, self.tag) = (ZEROS.as_ptr().expose_provenance() as u64, self.tag & !Self::STORE);
    }
}
