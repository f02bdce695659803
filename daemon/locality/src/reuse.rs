//! Exact reuse distances of pages, in memory that grows with the pages and not with the accesses.
//!
//! The most recent pages are a short list, which answers nearly every access. A page that falls off its end takes
//! the next free slot on a time line, and a Fenwick tree counts the taken slots after any one. When the line runs
//! out, the taken slots are packed together again.

use rustc_hash::FxHashMap;

const RECENT: usize = 16;
const FREE: u32 = u32::MAX;

/// Pages are numbered from 0 in the order of their first use.
pub(super) type PageId = u32;

#[derive(Default)]
pub(super) struct Recency {
    /// The most recent first.
    recent: Vec<(u64, PageId)>,
    ids: FxHashMap<u64, PageId>,
    /// For each page that is not recent, its slot.
    slot_of: Vec<u32>,
    /// The page in each slot used so far, or `FREE`.
    slots: Vec<PageId>,
    tree: Vec<u32>,
}

impl Recency {
    /// Records a use of `page`. Gives its id and, unless it is new, how many other pages came since its last use.
    #[inline]
    pub(super) fn touch(&mut self, page: u64) -> (PageId, Option<u64>) {
        let Some(place) = self.recent.iter().position(|entry| entry.0 == page) else { return self.touch_old(page) };
        let entry = self.recent[place];
        for index in (0..place).rev() {
            self.recent[index + 1] = self.recent[index];
        }
        self.recent[0] = entry;
        (entry.1, Some(place as u64))
    }

    fn touch_old(&mut self, page: u64) -> (PageId, Option<u64>) {
        let known = self.slot_of.len();
        let id = *self.ids.entry(page).or_insert(known as PageId);
        let distance = self.slot_of.get(id as usize).copied().map(|slot| {
            let distance = known as u64 - self.taken_up_to(slot as usize);
            self.slots[slot as usize] = FREE;
            self.add(slot as usize, -1);
            distance
        });
        if distance.is_none() {
            self.slot_of.push(FREE);
        }
        self.recent.insert(0, (page, id));
        if self.recent.len() > RECENT
            && let Some((_, oldest)) = self.recent.pop()
        {
            if self.slots.len() == self.tree.len() {
                self.pack();
            }
            self.take_slot(oldest);
        }
        (id, distance)
    }

    fn take_slot(&mut self, id: PageId) {
        self.slot_of[id as usize] = self.slots.len() as u32;
        self.add(self.slots.len(), 1);
        self.slots.push(id);
    }

    fn pack(&mut self) {
        let taken: Vec<PageId> = self.slots.drain(..).filter(|&id| id != FREE).collect();
        self.tree.clear();
        self.tree.resize(2 * taken.len() + RECENT, 0);
        taken.into_iter().for_each(|id| self.take_slot(id));
    }

    fn add(&mut self, mut slot: usize, change: i32) {
        while let Some(count) = self.tree.get_mut(slot) {
            *count = count.wrapping_add_signed(change);
            slot |= slot + 1;
        }
    }

    /// The taken slots from the first to `slot`, inclusive.
    fn taken_up_to(&self, slot: usize) -> u64 {
        let (mut end, mut total) = (slot + 1, 0);
        while end > 0 {
            total += u64::from(self.tree[end - 1]);
            end &= end - 1;
        }
        total
    }
}

#[cfg(test)]
mod tests {
    use faultline_trace::packed::Value;

    use super::*;

    #[test]
    fn distances_match_a_plain_stack() {
        let (mut recency, mut stack, mix) = (Recency::default(), Vec::new(), Value::at_position);
        for step in 0..20_000 {
            let page = mix(step) % [3, 20, 300][(mix(!step) % 3) as usize];
            let expected = stack.iter().position(|&other| other == page);
            stack.retain(|&other| other != page);
            stack.insert(0, page);
            assert_eq!(recency.touch(page).1, expected.map(|place| place as u64), "step {step}");
        }
        assert!(recency.tree.len() <= 2 * 300, "the time line grew with the accesses");
    }
}
