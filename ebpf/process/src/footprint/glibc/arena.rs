//! Finds glibc's arenas with no symbols, and the memory that each one has.
//!
//! An arena's last bin is never used, so its two links point at the bin itself for ever. That marks the main arena in
//! libc's data, and the others follow from its ring of `next` pointers.

use std::collections::HashSet;
use std::ops::Range;

use faultline_account::footprint::Unknown;

use super::{ALIGNMENT, FLAGS, Failure, HEADER, SMALLEST_CHUNK, link_hash};
use crate::footprint::memory::Memory;

/// Where `top` may be in a `malloc_state`, in words: after the fast bins, or in a glibc that has none.
pub(super) const TOP_INDEXES: [usize; 2] = [12, 1];
/// The other fields, in words after `top`.
pub(super) const BINS: Range<usize> = 2..256;
pub(super) const NEXT: usize = 258;
pub(super) const SYSTEM_BYTES: usize = 261;
pub(super) const WORDS_FROM_TOP: usize = 263;
/// A thread's heap is aligned to its largest size: the usual one, or four huge pages under `hugetlb=2`.
pub(super) const HEAP_ALIGNMENTS: [u64; 2] = [64 << 20, 8 << 20];
/// No machine has this much memory, so a larger size is damage.
const MOST_BYTES: u64 = 1 << 46;
const MOST_ARENAS: usize = 1 << 16;
const PIECE_WORDS: usize = 32 << 10;

/// Where an arena's `malloc_state` is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Arena {
    pub(super) address: u64,
    pub(super) is_main: bool,
    top_index: usize,
}

/// What it said at one time.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct State {
    /// The first chunk of each fast bin.
    pub(super) fast_bins: Vec<u64>,
    /// The bins' part of the sum over all links of free chunks.
    pub(super) link_sum: u64,
    pub(super) top: u64,
    pub(super) system_bytes: u64,
    next: u64,
}

/// A stretch of chunks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Segment {
    pub(super) first_chunk: u64,
    /// The top chunk, or in a thread's older heap the header that closes it.
    pub(super) last_chunk: u64,
    pub(super) end: u64,
}

impl Arena {
    /// The arenas whose main one lies in `data`. It comes first.
    pub(super) fn find(memory: &impl Memory, data: Range<u64>) -> Result<Vec<Self>, Unknown> {
        let is_empty_bin = |at: u64, words: &[u64]| words[1..] == [at.wrapping_sub(8); 2];
        let rings = search(memory, data, is_empty_bin)?.into_iter().rev().flat_map(|before_bin| {
            TOP_INDEXES.map(|top_index| {
                let address = (before_bin + 8).wrapping_sub(8 * (top_index + BINS.end - 2) as u64);
                Self { address, is_main: true, top_index }.ring(memory)
            })
        });
        rings.filter_map(Result::transpose).next().unwrap_or(Ok(Vec::new()))
    }

    /// This arena and those that follow it, if they lead back to it.
    fn ring(self, memory: &impl Memory) -> Result<Option<Vec<Self>>, Unknown> {
        let (mut ring, mut seen, mut arena) = (Vec::new(), HashSet::new(), self);
        while seen.insert(arena.address) && ring.len() < MOST_ARENAS {
            match arena.state(memory) {
                Ok(State { next, .. }) => {
                    ring.push(std::mem::replace(&mut arena, Self { address: next, is_main: false, ..self }))
                }
                Err(Failure::Broken(_)) => return Ok(None),
                Err(Failure::Unknown(why)) => return Err(why),
            }
        }
        Ok((arena.address == self.address).then_some(ring))
    }

    pub(super) fn state(&self, memory: &impl Memory) -> Result<State, Failure> {
        let mut words = vec![0; self.top_index + WORDS_FROM_TOP];
        Failure::unless(self.address.is_multiple_of(8) && self.address < 1 << 57, self.address)?;
        memory.read(self.address, &mut words)?;
        let (before, fields) = words.split_at(self.top_index);
        // A bin is treated as a chunk whose links are the bin's two words.
        let head = |word: usize| self.address + 8 * (self.top_index + word) as u64 - HEADER;
        Failure::unless(fields[BINS.end - 2..BINS.end] == [head(BINS.end - 2); 2], self.address)?;
        let links = |word| link_hash(head(word), fields[word]).wrapping_sub(link_hash(fields[word + 1], head(word)));
        Ok(State {
            fast_bins: before.get(2..).unwrap_or_default().to_vec(),
            link_sum: BINS.step_by(2).map(links).fold(0, u64::wrapping_add),
            top: fields[0],
            system_bytes: fields[SYSTEM_BYTES],
            next: fields[NEXT],
        })
    }

    /// Where its chunks are. The segment with the top chunk comes last.
    pub(super) fn segments(&self, memory: &impl Memory, state: &State) -> Result<Vec<Segment>, Failure> {
        let &State { top, system_bytes, .. } = state;
        if system_bytes == 0 {
            return Ok(Vec::new());
        }
        Failure::unless(top.is_multiple_of(ALIGNMENT) && top < 1 << 57 && system_bytes < MOST_BYTES, top)?;
        let mut header = [0; 2];
        memory.read(top, &mut header)?;
        let top_bytes = header[1] & !FLAGS;
        Failure::unless((SMALLEST_CHUNK..=system_bytes).contains(&top_bytes), top)?;
        let end = top + top_bytes;
        if self.is_main {
            let first_chunk = end.saturating_sub(system_bytes).next_multiple_of(ALIGNMENT);
            Failure::unless(end.is_multiple_of(4096) && first_chunk <= top, top)?;
            return Ok(vec![Segment { first_chunk, last_chunk: top, end }]);
        }
        let mut segments = Err(Failure::Broken(top));
        for alignment in HEAP_ALIGNMENTS {
            segments = segments.or_else(|_| self.heaps(memory, alignment, top..end, system_bytes));
        }
        segments
    }

    /// A thread's arena has a chain of heaps, each with a `heap_info` in front. The arena itself is in the first.
    fn heaps(
        &self,
        memory: &impl Memory,
        alignment: u64,
        top: Range<u64>,
        mut left: u64,
    ) -> Result<Vec<Segment>, Failure> {
        let info_bytes = self.address % alignment;
        let (mut segments, mut seen, mut heap) = (Vec::new(), HashSet::new(), top.start - top.start % alignment);
        while heap != 0 {
            Failure::unless(heap.is_multiple_of(alignment) && heap < 1 << 57 && seen.insert(heap), heap)?;
            let mut info = [0; 3];
            memory.read(heap, &mut info)?;
            let [arena, previous, size] = info;
            Failure::unless(arena == self.address && (4096..=alignment.min(left)).contains(&size), heap)?;
            let own_bytes = if previous == 0 { 8 * (self.top_index + WORDS_FROM_TOP) as u64 } else { 0 };
            let (first_chunk, end) = ((heap + info_bytes + own_bytes).next_multiple_of(ALIGNMENT), heap + size);
            let last_chunk = if segments.is_empty() { top.start } else { end - HEADER };
            let fits =
                size.is_multiple_of(4096) && first_chunk <= last_chunk && (!segments.is_empty() || end == top.end);
            Failure::unless(fits, heap)?;
            segments.push(Segment { first_chunk, last_chunk, end });
            (heap, left) = (previous, left - size);
        }
        segments.reverse();
        Failure::unless(left == 0 && !segments.is_empty(), top.start).map(|()| segments)
    }
}

/// The addresses in `data` at which three words are `wanted`.
pub(super) fn search(
    memory: &impl Memory,
    data: Range<u64>,
    wanted: impl Fn(u64, &[u64]) -> bool,
) -> Result<Vec<u64>, Unknown> {
    let mut found = Vec::new();
    for start in data.clone().step_by(8 * (PIECE_WORDS - 2)) {
        let mut words = vec![0; PIECE_WORDS.min((data.end - start) as usize / 8)];
        memory.read(start, &mut words)?;
        let places = (start..).step_by(8).zip(words.windows(3));
        found.extend(places.filter(|(at, words)| wanted(*at, words)).map(|(at, _)| at));
    }
    Ok(found)
}
