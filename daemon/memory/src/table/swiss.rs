//! hashbrown's SwissTable with a library's hasher, in blocks from the mapper.

use std::alloc::Layout;
use std::cell::RefCell;
use std::hash::{BuildHasher, RandomState};
use std::ptr::NonNull;

use allocator_api2::alloc::{AllocError, Allocator};
use faultline_mapping::registry::Range;
use faultline_mapping::{Block, MapError, Mapper, Purpose, Thp};
use hashbrown::HashTable;

use crate::hasher::{Hasher, seed};

const FIRST_KEYS: usize = 512;

#[derive(Debug)]
pub(crate) struct Swiss {
    table: HashTable<(u64, u64), Blocks>,
    hasher: Library,
}

impl Swiss {
    pub(crate) fn new(hasher: Hasher, mapper: &Mapper, thp: Thp) -> Self {
        let blocks = Blocks { mapper: mapper.clone(), thp, live: RefCell::default(), refusal: RefCell::default() };
        Self { table: HashTable::new_in(blocks), hasher: Library::new(hasher) }
    }

    #[inline(always)]
    pub(crate) fn get(&self, key: u64) -> Option<u64> {
        self.table.find(self.hasher.hash(key), |slot| slot.0 == key).map(|slot| slot.1)
    }

    pub(crate) fn reserve_for(&mut self, more: usize) -> Result<(), MapError> {
        let more = if self.table.capacity() == 0 { FIRST_KEYS.max(more) } else { more };
        self.table.try_reserve(more, |slot| self.hasher.hash(slot.0)).map_err(|_| {
            self.table
                .allocator()
                .refusal
                .take()
                .expect("2^52 pages cannot overflow the capacity, so a block was refused")
        })
    }

    pub(crate) fn set(&mut self, key: u64, value: u64) {
        let hash = self.hasher.hash(key);
        match self.table.find_mut(hash, |slot| slot.0 == key) {
            Some(slot) => slot.1 = value,
            None => drop(self.table.insert_unique(hash, (key, value), |slot| self.hasher.hash(slot.0))),
        }
    }

    pub(crate) fn remove(&mut self, key: u64) {
        if let Ok(found) = self.table.find_entry(self.hasher.hash(key), |slot| slot.0 == key) {
            found.remove();
        }
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (u64, u64)> {
        self.table.iter().copied()
    }

    pub(crate) fn bytes(&self) -> usize {
        self.table.allocation_size()
    }

    pub(crate) fn ranges(&self) -> Vec<Range> {
        self.table.allocator().live.borrow().iter().map(Block::range).collect()
    }
}

/// The hashers that come from libraries.
#[derive(Debug)]
enum Library {
    Fx,
    Ahash(ahash::RandomState),
    Nohash,
    Sip(RandomState),
}

impl Library {
    fn new(hasher: Hasher) -> Self {
        match hasher {
            Hasher::Fold => unreachable!("it has a table of its own"),
            Hasher::Fx => Self::Fx,
            Hasher::Ahash => Self::Ahash(ahash::RandomState::with_seeds(seed(), seed(), seed(), seed())),
            Hasher::Nohash => Self::Nohash,
            Hasher::Sip => Self::Sip(RandomState::new()),
        }
    }

    #[inline(always)]
    fn hash(&self, key: u64) -> u64 {
        match self {
            Self::Fx => rustc_hash::FxBuildHasher.hash_one(key),
            Self::Ahash(state) => state.hash_one(key),
            Self::Nohash => nohash_hasher::BuildNoHashHasher::<u64>::default().hash_one(key),
            Self::Sip(state) => state.hash_one(key),
        }
    }
}

/// An allocator that gives each allocation a block of its own.
#[derive(Debug)]
struct Blocks {
    mapper: Mapper,
    thp: Thp,
    live: RefCell<Vec<Block>>,
    /// Why the latest allocation failed, which `AllocError` cannot carry.
    refusal: RefCell<Option<MapError>>,
}

// SAFETY: a block is aligned to a huge page, does not move with its handle, and stays mapped until it is deallocated
// or the allocator is dropped.
unsafe impl Allocator for Blocks {
    fn allocate(&self, layout: Layout) -> Result<NonNull<[u8]>, AllocError> {
        let block = self.mapper.block(Purpose::Table, layout.size(), self.thp).map_err(|refusal| {
            self.refusal.replace(Some(refusal));
            AllocError
        })?;
        let start = NonNull::new(block.as_raw()).ok_or(AllocError)?;
        self.live.borrow_mut().push(block);
        Ok(NonNull::slice_from_raw_parts(start, layout.size()))
    }

    unsafe fn deallocate(&self, start: NonNull<u8>, _: Layout) {
        self.live.borrow_mut().retain(|block| block.as_raw() != start.as_ptr());
    }
}
