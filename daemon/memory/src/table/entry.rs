//! What the page table holds for a page: a tagged handle in one word.

use crate::page::PageBytes;

/// Where a page's bytes are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Place {
    /// In a frame of the arena.
    Frame(*mut PageBytes),
    /// In the snapshot, and their checksum has been checked.
    Snapshot(*const PageBytes),
    /// In the pool.
    Compressed(Slot),
    /// In the spill file.
    Spilled(Slot),
}

/// A place for an encoded page: its size class, and its index in the pool or its offset in the spill file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Slot {
    pub(crate) class: u8,
    pub(crate) position: u64,
}

/// A [`Place`] in one word. Frames and snapshot pages are aligned, so the low bits are free for the tag.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Entry(pub(crate) u64);

const TAG: u64 = 0b111;
/// The tag of a frame that is ready for use is 0, so its entry is its address.
const FRAME: u64 = 0;
/// A frame that has not been used since the clock marked it.
const COLD_FRAME: u64 = 1;
const SNAPSHOT: u64 = 2;
const COMPRESSED: u64 = 3;
const SPILLED: u64 = 4;

impl Entry {
    pub(crate) fn new(place: Place) -> Self {
        let slot = |slot: Slot| slot.position << 11 | u64::from(slot.class) << 3;
        Self(match place {
            Place::Frame(frame) => frame.expose_provenance() as u64 | FRAME,
            Place::Snapshot(bytes) => bytes.expose_provenance() as u64 | SNAPSHOT,
            Place::Compressed(at) => slot(at) | COMPRESSED,
            Place::Spilled(at) => slot(at) | SPILLED,
        })
    }

    /// The entry of a frame whose next use must be noticed.
    pub(crate) fn cold(frame: *mut PageBytes) -> Self {
        Self(Self::new(Place::Frame(frame)).0 | COLD_FRAME)
    }

    /// The frame, if it can be used without any bookkeeping.
    #[inline(always)]
    pub(crate) fn ready(self) -> Option<*mut PageBytes> {
        (self.0 & TAG == FRAME).then_some(std::ptr::with_exposed_provenance_mut(self.0 as usize))
    }

    pub(crate) fn is_in_snapshot(self) -> bool {
        self.0 & TAG == SNAPSHOT
    }

    pub(crate) fn place(self) -> Place {
        let pointer = std::ptr::with_exposed_provenance_mut((self.0 & !TAG) as usize);
        let slot = Slot { class: (self.0 >> 3) as u8, position: self.0 >> 11 };
        match self.0 & TAG {
            FRAME | COLD_FRAME => Place::Frame(pointer),
            SNAPSHOT => Place::Snapshot(pointer),
            COMPRESSED => Place::Compressed(slot),
            _ => Place::Spilled(slot),
        }
    }
}
