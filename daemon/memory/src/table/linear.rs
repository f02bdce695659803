//! A hash table made for page numbers: open addressing with linear probing, key beside value.
//!
//! Every probe starts at the first slot of a cache line, and nearly always ends in it. So a look-up can be prefetched,
//! which a SwissTable's API does not allow, and compares the line's four keys without a branch.

use std::hint::select_unpredictable;

use faultline_mapping::{MapError, Mapper, Thp};

use crate::batch::BATCH;
use crate::hasher::Fold;
use crate::storage::Storage;
use crate::tlb::prefetch;

/// The key plus one, so that zeroed memory is an empty table, and the value.
type Slot = [u64; 2];

const LINE: usize = 4;
const FIRST_SLOTS: usize = 64;
/// A table of this size is not worth shrinking.
const KEPT_SLOTS: usize = 4096;
/// Clearing this many slots takes as long as removing one key.
const SLOTS_PER_REMOVAL: usize = 32;
/// A line is asked for again this many probes before its own. In a long burst of prefetches, not every one arrives.
const FETCH_AGAIN: usize = 20;

/// A map from keys below 2^64 − 1 to words that are not zero.
#[derive(Debug)]
pub(crate) struct Linear {
    storage: Storage,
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
        let storage = Storage::new(slots * size_of::<Slot>(), mapper, thp)?;
        Ok(Self { storage, shift: 64 - slots.ilog2(), len: 0, hasher, mapper: mapper.clone(), thp })
    }

    pub(crate) fn storage(&self) -> &Storage {
        &self.storage
    }

    #[inline(always)]
    fn slots(&self) -> &[Slot] {
        // SAFETY: the storage is aligned, initialised and borrowed with `self`, and any bytes are a valid `Slot`.
        unsafe { std::slice::from_raw_parts(self.storage.as_raw().cast(), self.storage.size() / size_of::<Slot>()) }
    }

    fn slots_mut(&mut self) -> &mut [Slot] {
        // SAFETY: as in `slots`, and the borrow is the only one.
        unsafe { std::slice::from_raw_parts_mut(self.storage.as_raw().cast(), self.slots().len()) }
    }

    #[inline(always)]
    fn home(&self, key: u64) -> usize {
        (self.hasher.hash(key) >> self.shift) as usize & !(LINE - 1)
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

    /// The value of `key` in the line from slot `start`, or 0, and whether the probe must go on to the next line.
    #[inline(always)]
    fn probe(&self, start: usize, key: u64) -> (u64, bool) {
        let line = &self.slots()[start..start + LINE];
        let value =
            line.iter().fold(0, |found, &[stored, value]| select_unpredictable(stored == key + 1, value, found));
        (value, (value == 0) & (line[LINE - 1][0] != 0))
    }

    #[inline(always)]
    fn next_line(&self, start: usize) -> usize {
        (start + LINE) & (self.slots().len() - 1)
    }

    #[inline(always)]
    fn get_from(&self, mut start: usize, key: u64) -> u64 {
        loop {
            match self.probe(start, key) {
                (value, false) => return value,
                (_, true) => start = self.next_line(start),
            }
        }
    }

    #[inline(always)]
    pub(crate) fn get(&self, key: u64) -> Option<u64> {
        Some(self.get_from(self.home(key), key)).filter(|&value| value != 0)
    }

    /// Replaces each of up to [`BATCH`] keys with its value, or 0. The cache misses overlap, also those of the few
    /// probes that go on to a second line.
    #[inline(always)]
    pub(crate) fn get_many(&self, keys: &mut [u64]) {
        let fetch = |start: usize| prefetch(self.slots().as_ptr().wrapping_add(start).cast());
        let starts = &mut [0; BATCH][..keys.len()];
        for (start, &key) in starts.iter_mut().zip(&*keys) {
            *start = self.home(key);
            fetch(*start);
        }
        let (mut unfinished, mut count) = ([0; BATCH], 0);
        for (index, (key, &start)) in keys.iter_mut().zip(&*starts).enumerate() {
            fetch(starts[(index + FETCH_AGAIN).min(starts.len() - 1)]);
            let (value, go_on) = self.probe(start, *key);
            *key = select_unpredictable(go_on, *key, value);
            unfinished[count % BATCH] = index;
            count += usize::from(go_on);
        }
        unfinished[..count].iter().for_each(|&index| fetch(self.next_line(starts[index])));
        for &index in &unfinished[..count] {
            keys[index] = self.get_from(self.next_line(starts[index]), keys[index]);
        }
    }

    #[inline(always)]
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    /// Makes room for one more key.
    #[inline]
    pub(crate) fn reserve(&mut self) -> Result<(), MapError> {
        self.reserve_for(1)
    }

    /// Makes room for `more` keys. The table is never more than five eighths full.
    #[inline]
    pub(crate) fn reserve_for(&mut self, more: usize) -> Result<(), MapError> {
        if self.len + more > self.slots().len() / 8 * 5 { self.resize(self.len + more) } else { Ok(()) }
    }

    /// Moves to a smaller table if this one is nearly empty, and the budget allows.
    pub(crate) fn shrink(&mut self) {
        if self.slots().len() > KEPT_SLOTS.max(16 * self.len) {
            drop(self.resize(2 * self.len));
        }
    }

    #[cold]
    fn resize(&mut self, keys: usize) -> Result<(), MapError> {
        let slots = (8 * keys).div_ceil(5).next_power_of_two().max(FIRST_SLOTS);
        let mut resized = Self::with_slots(slots, self.hasher, &self.mapper, self.thp)?;
        // Probing reads first, which would map the zero page and take every fault twice.
        resized.slots_mut().iter_mut().step_by(4096 / size_of::<Slot>()).for_each(|slot| *slot = [0; 2]);
        self.iter().for_each(|(key, value)| resized.set(key, value));
        *self = resized;
        Ok(())
    }

    /// Sets the value of `key`. A new key needs [`Linear::reserve`] first.
    pub(crate) fn set(&mut self, key: u64, value: u64) {
        let (index, former) = self.find(key);
        self.len += usize::from(former.is_none());
        debug_assert_ne!(value, 0);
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

    /// Empties the table, whose keys are `keys`, in time proportional to their number.
    pub(crate) fn remove_all(&mut self, keys: impl Iterator<Item = u64>) {
        if self.slots().len() > SLOTS_PER_REMOVAL * self.len {
            return keys.for_each(|key| self.remove(key));
        }
        self.slots_mut().fill([0; 2]);
        self.len = 0;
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
                table.set(key, key + 1);
            }
            let mask = table.slots().len() - 1;
            let steps: usize = keys.map(|key| table.find(key).0.wrapping_sub(table.home(key)) & mask).sum();
            // A random hash takes 1.6 steps past the first slot at this load.
            assert!(steps < 3 * 20_000, "stride {stride}: {steps} steps");
        }
    }
}
