//! Exact reuse distances of pages, in memory that grows with the pages and not with the accesses.
//!
//! The most recent pages have seats, each with its rank, which answers nearly every access with no branch. A page that
//! loses its seat takes the next free slot on a time line, and a Fenwick tree counts the taken slots after any one. When
//! the line runs out, the taken slots are packed together again.

use rustc_hash::FxHashMap;

const SEATS: usize = 32;
const HINTS: usize = 4096;
const FREE: u32 = u32::MAX;

/// Pages are numbered from 0 in the order of their first use.
pub(super) type PageId = u32;

pub(super) struct Recency {
    /// By seat: the page and its id, and how many seats have been used since.
    seats: [(u64, PageId); SEATS],
    ranks: [i8; SEATS],
    /// By the low bits of a page's number, the seat that it may have.
    hints: [u8; HINTS],
    ids: FxHashMap<u64, PageId>,
    /// For each page without a seat, its slot.
    slot_of: Vec<u32>,
    /// The page in each slot used so far, or `FREE`.
    slots: Vec<PageId>,
    tree: Vec<u32>,
}

impl Recency {
    pub(super) fn new() -> Self {
        Self {
            seats: [(u64::MAX, FREE); SEATS],
            ranks: std::array::from_fn(|seat| (seat as u8).cast_signed()),
            hints: [0; HINTS],
            ids: FxHashMap::default(),
            slot_of: Vec::new(),
            slots: Vec::new(),
            tree: Vec::new(),
        }
    }

    /// Records a use of `page`. Gives its id and, unless it is new, how many other pages came since its last use.
    #[inline(always)]
    pub(super) fn touch(&mut self, page: u64) -> (PageId, Option<u64>) {
        let seat = usize::from(self.hints[page as usize % HINTS]) % SEATS;
        if self.seats[seat].0 == page { (self.seats[seat].1, Some(self.promote(seat))) } else { self.search(page) }
    }

    /// Ranks `seat` first, and gives the rank that it had.
    #[inline(always)]
    fn promote(&mut self, seat: usize) -> u64 {
        let own = self.ranks[seat];
        for rank in &mut self.ranks {
            *rank = if *rank == own { 0 } else { rank.wrapping_add(i8::from(*rank < own)) };
        }
        own.cast_unsigned().into()
    }

    #[inline(never)]
    fn search(&mut self, page: u64) -> (PageId, Option<u64>) {
        let known = self.slot_of.len();
        let id = *self.ids.entry(page).or_insert(known as PageId);
        let slot = self.slot_of.get(id as usize).copied();
        let seated = slot.filter(|&slot| slot == FREE).and_then(|_| self.seats.iter().position(|seat| seat.1 == id));
        let seat = seated.unwrap_or_else(|| self.last_seat());
        self.hints[page as usize % HINTS] = seat as u8;
        let rank = self.promote(seat);
        if seated.is_some() {
            return (id, Some(rank));
        }
        let distance = slot.map(|slot| {
            let distance = known as u64 - self.taken_up_to(slot as usize);
            (self.slots[slot as usize], self.slot_of[id as usize]) = (FREE, FREE);
            self.add(slot as usize, -1);
            distance
        });
        if slot.is_none() {
            self.slot_of.push(FREE);
        }
        let (_, oldest) = std::mem::replace(&mut self.seats[seat], (page, id));
        if oldest != FREE {
            if self.slots.len() == self.tree.len() {
                self.pack();
            }
            self.take_slot(oldest);
        }
        (id, distance)
    }

    /// The seat that was used longest ago. Unlike a search, a sum is done with vectors.
    fn last_seat(&self) -> usize {
        let if_last = |(&rank, seat): (&i8, u8)| if usize::from(rank.cast_unsigned()) == SEATS - 1 { seat } else { 0 };
        self.ranks.iter().zip(0..SEATS as u8).map(if_last).fold(0, u8::wrapping_add).into()
    }

    fn take_slot(&mut self, id: PageId) {
        self.slot_of[id as usize] = self.slots.len() as u32;
        self.add(self.slots.len(), 1);
        self.slots.push(id);
    }

    fn pack(&mut self) {
        self.slots.retain(|&id| id != FREE);
        (0..).zip(&self.slots).for_each(|(slot, &id)| self.slot_of[id as usize] = slot);
        // A node counts the slots from `node & (node + 1)` to itself.
        let taken = self.slots.len();
        let count = |node: usize| (taken.min(node + 1) - taken.min(node & (node + 1))) as u32;
        self.tree = (0..2 * taken + SEATS).map(count).collect();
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
        let (mut recency, mut stack, mix) = (Recency::new(), Vec::new(), Value::at_position);
        for step in 0..20_000 {
            // Every fourth page has the same hint.
            let page = mix(step) % [3, 70, 300][(mix(!step) % 3) as usize] * 1024;
            let expected = stack.iter().position(|&other| other == page);
            stack.retain(|&other| other != page);
            stack.insert(0, page);
            assert_eq!(recency.touch(page).1, expected.map(|place| place as u64), "step {step}");
        }
        assert!(recency.tree.len() <= 2 * 300, "the time line grew with the accesses");
    }
}
