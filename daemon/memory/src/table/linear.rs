//! A hash table made for page numbers: open addressing with linear probing, key beside value.
//!
//! A look-up touches one cache line, whose address follows from the key alone. So it can be prefetched, which a
//! SwissTable's API does not allow.

use faultline_mapping::{Block, MapError, Mapper, Purpose, Thp};

use crate::hasher::Fold;
use crate::page_cache::prefetch;

/// The key plus one, so that zeroed memory is an empty table, and the value.
type Slot = [u64; 2];

const FIRST_SLOTS: usize = 1024;

/// A map from keys below 2^64 − 1 to words.
#[derive(Debug)]
pub(crate) struct Linear {
    block: Block,
    /// Takes a hash to its upper bits, the first slot to probe.
    shift: u32,
    len: usize,
    hasher: Fold,
    mapper: Mapper,
    thp: Thp,
}

impl Linear {
    pub(crate) fn new(mapper: &Mapper, thp: Thp) -> Result<Self, MapError> {
        Self::with_slots(FIRST_SLOTS, Fold::new(), mapper, thp)
    }

    fn with_slots(slots: usize, hasher: Fold, mapper: &Mapper, thp: Thp) -> Result<Self, MapError> {
        let block = mapper.block(Purpose::Table, slots * size_of::<Slot>(), thp)?;
        Ok(Self { block, shift: 64 - slots.ilog2(), len: 0, hasher, mapper: mapper.clone(), thp })
    }

    pub(crate) fn block(&self) -> &Block {
        &self.block
    }

    #[inline(always)]
    fn slots(&self) -> &[Slot] {
        // SAFETY: the block is aligned, initialised and borrowed with `self`, and any bytes are a valid `Slot`.
        unsafe { std::slice::from_raw_parts(self.block.as_raw().cast(), self.block.size() / size_of::<Slot>()) }
    }

    fn slots_mut(&mut self) -> &mut [Slot] {
        bytemuck::cast_slice_mut(&mut self.block)
    }

    #[inline(always)]
    fn home(&self, key: u64) -> usize {
        (self.hasher.hash(key) >> self.shift) as usize
    }

    /// The slot that holds `key` and its value, or the empty slot where it would go.
    #[inline(always)]
    fn find(&self, key: u64) -> (usize, Option<u64>) {
        let slots = self.slots();
        let mut index = self.home(key);
        loop {
            match slots[index] {
                [found, value] if found == key + 1 => return (index, Some(value)),
                [0, _] => return (index, None),
                _ => index = (index + 1) & (slots.len() - 1),
            }
        }
    }

    #[inline(always)]
    pub(crate) fn get(&self, key: u64) -> Option<u64> {
        self.find(key).1
    }

    /// Starts fetching the line in which a look-up of `key` begins.
    #[inline(always)]
    pub(crate) fn prefetch(&self, key: u64) {
        prefetch(self.slots().as_ptr().wrapping_add(self.home(key)).cast());
    }

    /// Makes room for one more key. The table is never more than five eighths full.
    pub(crate) fn reserve(&mut self) -> Result<(), MapError> {
        let slots = self.slots().len();
        if self.len >= slots / 8 * 5 {
            let mut larger = Self::with_slots(2 * slots, self.hasher, &self.mapper, self.thp)?;
            // Probing reads first, which would map the zero page and take every fault twice.
            larger.slots_mut().iter_mut().step_by(4096 / size_of::<Slot>()).for_each(|slot| *slot = [0; 2]);
            self.iter().for_each(|(key, value)| larger.set(key, value));
            *self = larger;
        }
        Ok(())
    }

    /// Sets the value of `key`. A new key needs [`Linear::reserve`] first.
    pub(crate) fn set(&mut self, key: u64, value: u64) {
        let (index, former) = self.find(key);
        self.len += usize::from(former.is_none());
        self.slots_mut()[index] = [key + 1, value];
    }

    /// Removes `key`, and moves later keys back so that no probe ends early at the hole.
    pub(crate) fn remove(&mut self, key: u64) {
        let (mut hole, Some(_)) = self.find(key) else { return };
        let mask = self.slots().len() - 1;
        let mut index = (hole + 1) & mask;
        while let slot @ [stored @ (1..), _] = self.slots()[index] {
            if index.wrapping_sub(self.home(stored - 1)) & mask >= index.wrapping_sub(hole) & mask {
                self.slots_mut()[hole] = slot;
                hole = index;
            }
            index = (index + 1) & mask;
        }
        self.slots_mut()[hole] = [0; 2];
        self.len -= 1;
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (u64, u64)> {
        self.slots().iter().filter_map(|&[stored, value]| Some((stored.checked_sub(1)?, value)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_stride_makes_probes_long() {
        let mapper = Mapper::default();
        for stride in (0..=37).map(|bits| 1u64 << bits).chain([3, 4097, 0xf_ffff]) {
            let mut table = Linear::new(&mapper, Thp::None).unwrap();
            let keys = (0..20_000).map(|index| index * stride);
            for key in keys.clone() {
                table.reserve().unwrap();
                table.set(key, key);
            }
            let mask = table.slots().len() - 1;
            let steps: usize = keys.map(|key| table.find(key).0.wrapping_sub(table.home(key)) & mask).sum();
            // A random hash takes 0.8 steps past the first slot at this load.
            assert!(steps < 2 * 20_000, "stride {stride}: {steps} steps");
        }
    }
}
