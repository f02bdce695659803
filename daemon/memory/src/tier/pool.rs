//! The compressed pool. Each size class is a dense array: removing an object moves the last one into its place, so
//! the pool never fragments, and gives a slab back to the kernel as soon as it is empty.

use faultline_mapping::{Block, Charge, MapError, Mapper, Purpose, Thp};

use super::codec::{self, CLASSES, LARGEST};
use crate::page::Page;
use crate::table::Slot;

const SLAB: usize = 64 << 10;
const BLOCK: usize = 32 << 20;

#[derive(Debug, Default)]
struct Class {
    /// Each slab's offset in the blocks.
    slabs: Vec<usize>,
    len: usize,
}

#[derive(Debug)]
pub(super) struct Pool {
    classes: [Class; CLASSES.len()],
    blocks: Vec<Block>,
    /// Slabs without pages.
    unused: Vec<usize>,
    /// One empty slab that keeps its pages, so that a class at the border of a slab makes no calls.
    spare: Option<usize>,
    charge: Charge,
    mapper: Mapper,
}

impl Pool {
    pub(super) fn new(mapper: &Mapper) -> Self {
        Self {
            classes: std::array::from_fn(|_| Class::default()),
            blocks: Vec::new(),
            unused: Vec::new(),
            spare: None,
            charge: mapper.budget().empty_charge(),
            // A cached block would arrive with pages that nothing is charged for.
            mapper: mapper.uncached(),
        }
    }

    /// The block and the bytes in it of `slot`.
    fn locate(&self, slot: Slot) -> (usize, std::ops::Range<usize>) {
        let (size, index) = (CLASSES[usize::from(slot.class)], slot.position as usize);
        let per_slab = SLAB / size;
        let offset = self.classes[usize::from(slot.class)].slabs[index / per_slab] + index % per_slab * size;
        (offset / BLOCK, offset % BLOCK..offset % BLOCK + size)
    }

    pub(super) fn get(&self, slot: Slot) -> &[u8] {
        let (block, range) = self.locate(slot);
        &self.blocks[block][range]
    }

    fn put(&mut self, slot: Slot, object: &[u8]) {
        let (block, range) = self.locate(slot);
        self.blocks[block][range].copy_from_slice(object);
    }

    pub(super) fn insert(&mut self, class: u8, object: &[u8]) -> Result<Slot, MapError> {
        let index = usize::from(class);
        if self.classes[index].len.is_multiple_of(SLAB / object.len()) {
            let slab = self.new_slab()?;
            self.classes[index].slabs.push(slab);
        }
        let slot = Slot { class, position: self.classes[index].len as u64 };
        self.classes[index].len += 1;
        self.put(slot, object);
        Ok(slot)
    }

    fn new_slab(&mut self) -> Result<usize, MapError> {
        if let Some(slab) = self.spare.take() {
            return Ok(slab);
        }
        if self.unused.is_empty() {
            let start = self.blocks.len() * BLOCK;
            self.blocks.push(self.mapper.reserve(Purpose::Pool, BLOCK, Thp::None)?);
            self.unused.extend((start..start + BLOCK).step_by(SLAB).rev());
        }
        self.charge.grow(SLAB as u64)?;
        Ok(self.unused.pop().expect("a block has slabs"))
    }

    /// Removes the object in `slot`. If another took its place, this gives that one's page.
    pub(super) fn remove(&mut self, slot: Slot) -> Option<Page> {
        let (index, size) = (usize::from(slot.class), CLASSES[usize::from(slot.class)]);
        let last = Slot { position: self.classes[index].len as u64 - 1, ..slot };
        let moved = (last != slot).then(|| {
            let object = &mut [0; LARGEST][..size];
            object.copy_from_slice(self.get(last));
            self.put(slot, object);
            codec::page_of(object)
        });
        let class = &mut self.classes[index];
        class.len -= 1;
        if class.len.is_multiple_of(SLAB / size) {
            let emptied = class.slabs.pop();
            self.release_spare();
            self.spare = emptied;
        }
        moved
    }

    pub(super) fn release_spare(&mut self) {
        if let Some(slab) = self.spare.take() {
            self.blocks[slab / BLOCK].discard(slab % BLOCK..slab % BLOCK + SLAB);
            self.charge.shrink(SLAB as u64);
            self.unused.push(slab);
        }
    }

    /// The last object of the largest class that has any: removing it frees the most and moves nothing.
    pub(super) fn largest(&self) -> Option<Slot> {
        let class = self.classes.iter().rposition(|class| class.len > 0)?;
        Some(Slot { class: class as u8, position: self.classes[class].len as u64 - 1 })
    }

    pub(super) fn pages(&self) -> u64 {
        self.classes.iter().map(|class| class.len as u64).sum()
    }

    pub(super) fn bytes(&self) -> u64 {
        self.charge.bytes()
    }

    pub(super) fn blocks(&self) -> &[Block] {
        &self.blocks
    }
}
