//! Made-up heaps for tests and the fuzzer: a main arena and a thread's, whose freed bytes are known.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ops::Range;

use faultline_account::footprint::Unknown;

use super::arena::{BINS, HEAP_ALIGNMENTS, NEXT, SYSTEM_BYTES, TOP_INDEXES, WORDS_FROM_TOP};
use super::{Heaps, PREVIOUS_IN_USE};
use crate::footprint::memory::{Memory, WINDOW_PAGES};

const DATA: Range<u64> = 0x7f00_0000_0000..0x7f00_0000_2000;
const MAIN_ARENA: u64 = DATA.start + 0x100;
const MAIN_HEAP: u64 = 0x5500_0000_0000;
const THREAD_HEAP: u64 = 0x7e00_0000_0000;
const THREAD_ARENA: u64 = THREAD_HEAP + 48;
const TOP: usize = TOP_INDEXES[0];
/// A walk that reads more often than this does not end.
const MOST_READS: u32 = 1_000_000;

#[derive(Default)]
struct Model {
    words: BTreeMap<u64, u64>,
    /// The words that the walk can check against others: sizes, and the links of chunks that are not in fast bins.
    checked: Vec<u64>,
    freed: u64,
    reads: Cell<u32>,
}

impl Memory for Model {
    fn read(&self, address: u64, words: &mut [u64]) -> Result<(), Unknown> {
        assert!(self.reads.replace(self.reads.get() + 1) < MOST_READS && words.len() <= 1 << 16);
        words.fill(0);
        for (at, word) in self.words.range(address..address + 8 * words.len() as u64) {
            words[(at - address) as usize / 8] = *word;
        }
        Ok(())
    }

    fn shares(&self, address: u64, shares: &mut [f32; WINDOW_PAGES]) -> Result<(), Unknown> {
        shares.fill(f32::from(self.skip_absent(address..u64::MAX) == address));
        Ok(())
    }

    fn skip_absent(&self, range: Range<u64>) -> u64 {
        let heaps = [MAIN_HEAP, THREAD_HEAP].map(|start| start..start + HEAP_ALIGNMENTS[0]);
        let next = heaps.iter().find(|heap| heap.end > range.start);
        next.map_or(range.end, |heap| heap.start.clamp(range.start, range.end))
    }
}

impl Model {
    /// Each byte of `plan` gives a chunk's size and whether it is free.
    fn of(plan: &[u8], mixes_links: bool) -> Self {
        let mut model = Self::default();
        let (main, thread) = plan.split_at(plan.len() / 2);
        model.add_arena(MAIN_ARENA, THREAD_ARENA, MAIN_HEAP, MAIN_HEAP, main, mixes_links);
        let first_chunk = (THREAD_ARENA + 8 * (TOP + WORDS_FROM_TOP) as u64).next_multiple_of(16);
        let size = model.add_arena(THREAD_ARENA, MAIN_ARENA, THREAD_HEAP, first_chunk, thread, mixes_links);
        model.words.extend([(THREAD_HEAP, THREAD_ARENA), (THREAD_HEAP + 8, 0), (THREAD_HEAP + 16, size)]);
        model
    }

    fn add_arena(&mut self, arena: u64, next: u64, heap: u64, mut at: u64, plan: &[u8], mixes_links: bool) -> u64 {
        let field = |index: usize| arena + 8 * (TOP + index) as u64;
        self.words.extend(BINS.map(|word| (field(word), field(word - word % 2) - 16)));
        let (mut list, mut flag) = (vec![field(BINS.start) - 16], PREVIOUS_IN_USE);
        for &byte in plan.iter().chain(&[0]) {
            let size = (32 + 16 * u64::from(byte >> 2 & 15)) << (3 * (byte >> 6));
            self.words.insert(at + 8, size | flag);
            self.checked.push(at + 8);
            let may_be_free = std::mem::replace(&mut flag, PREVIOUS_IN_USE) != 0;
            if byte % 4 == 1 && may_be_free {
                self.words.insert(at + size, size);
                self.checked.extend([at + 16, at + 24, at + size]);
                list.push(at);
                (self.freed, flag) = (self.freed + size, 0);
            } else if byte % 4 == 2 && size <= 128 {
                let first = self.words.insert(arena + size / 2, at).unwrap_or(0);
                self.words.insert(at + 16, first ^ if mixes_links { (at + 16) >> 12 } else { 0 });
                self.freed += size;
            }
            at += size;
        }
        for (&from, &to) in list.iter().zip(list.iter().cycle().skip(1)) {
            self.words.extend([(from + 16, to), (to + 24, from)]);
        }
        let end = (at + 32).next_multiple_of(4096);
        self.freed += end - at;
        self.words.extend([(at + 8, (end - at) | PREVIOUS_IN_USE), (field(0), at), (field(NEXT), next)]);
        self.words.insert(field(SYSTEM_BYTES), end - heap);
        end - heap
    }

    fn heaps(&self) -> Option<Heaps> {
        super::read(self, &[DATA], &[], true).unwrap()
    }
}

/// Builds a heap from the first half of `bytes`, and damages it by the second.
///
/// # Panics
///
/// If the walk panics, does not end, or gives a wrong figure where it could have known better.
#[cfg_attr(not(feature = "fuzz"), allow(unreachable_pub))]
pub fn check_walk(bytes: &[u8]) {
    let (plan, damage) = bytes.split_at((bytes.len() / 2).min(400));
    let mut model = Model::of(plan, bytes.len().is_multiple_of(2));
    let sound = model.heaps().unwrap();
    assert_eq!((sound.arenas, sound.is_estimate, sound.tally.freed), (2, false, model.freed as f64));
    let all: Vec<u64> = model.words.keys().copied().collect();
    for (index, edit) in damage.as_chunks::<5>().0.iter().take(8).enumerate() {
        // The first edit is one that can be noticed. The others go anywhere.
        let places = if index == 0 { &model.checked } else { &all };
        let pick = |low, high| usize::from(u16::from_le_bytes([low, high]));
        let at = places[pick(edit[0], edit[1]) % places.len()];
        let (old, other) = (model.words[&at], all[pick(edit[3], edit[4]) % all.len()]);
        let values = [
            0,
            u64::MAX,
            old ^ (1 << (edit[3] % 64)),
            old.wrapping_add(16 * u64::from(edit[3])),
            other & !15,
            model.words[&other],
        ];
        model.words.insert(at, values[usize::from(edit[2]) % values.len()]);
        if let Some(heaps) = model.heaps().filter(|heaps| index == 0 && heaps.unknown.is_empty()) {
            assert_eq!(heaps.tally.freed, model.freed as f64);
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng};

    use super::*;

    #[test]
    fn a_damaged_heap_gives_the_right_figure_or_none() {
        let mut random = rand::rngs::SmallRng::seed_from_u64(1);
        for _ in 0..60 {
            let bytes: Vec<u8> = (0..random.random_range(0..200)).map(|_| random.random()).collect();
            check_walk(&bytes);
        }
    }

    #[test]
    fn a_size_that_skips_a_free_chunk_is_damage_although_every_header_is_sound() {
        let mut model = Model::of(&[0, 1, 0, 0, 0, 0, 0, 0], true);
        model.words.insert(MAIN_HEAP + 8, 96 | PREVIOUS_IN_USE);
        let heaps = model.heaps().unwrap();
        assert_eq!((heaps.arenas, &heaps.unknown[..]), (1, &[(4096, Unknown::Damaged)][..]));
    }
}
