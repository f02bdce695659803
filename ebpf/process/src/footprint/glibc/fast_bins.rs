//! The chunks in fast bins. They are free, but their headers say that they are in use, so only the lists tell.

use std::collections::BTreeMap;

use faultline_host::page_size;

use super::arena::{Arena, Segment, State};
use super::{ALIGNMENT, FLAGS, Failure, HEADER, SMALLEST_CHUNK};
use crate::footprint::memory::Memory;

/// No fast bin holds a larger chunk.
pub(super) const LARGEST_FAST_CHUNK: u64 = 176;
/// One bitmap has a bit for each place where a chunk can begin in this many bytes.
const BITMAP_SPAN: u64 = 1 << 18;
const BITMAP_WORDS: usize = (BITMAP_SPAN / SMALLEST_CHUNK / 64) as usize;
/// A busy program changes the front of a list, so a list that breaks this early is followed again, so many times.
const FRONT_CHUNKS: usize = 4096;
const MOST_RESTARTS: u32 = 64;
const CACHED_PAGES: usize = 1024;

/// A set of chunks.
#[derive(Default)]
pub(super) struct FastChunks {
    bitmaps: BTreeMap<u64, Box<[u64; BITMAP_WORDS]>>,
    pub(super) count: u64,
}

struct List {
    size: u64,
    next: u64,
    front: Vec<u64>,
}

impl FastChunks {
    pub(super) fn of(
        memory: &impl Memory,
        arena: &Arena,
        state: &State,
        segments: &[Segment],
    ) -> Result<Self, Failure> {
        // From glibc 2.32 on, a link is mixed with its own address. Read the wrong way, no list has an end.
        Self::follow(memory, arena, state, segments, true)
            .or_else(|_| Self::follow(memory, arena, state, segments, false))
    }

    fn follow(
        memory: &impl Memory,
        arena: &Arena,
        state: &State,
        segments: &[Segment],
        is_mixed: bool,
    ) -> Result<Self, Failure> {
        let mut segments = segments.to_vec();
        segments.sort_by_key(|segment| segment.end);
        let is_chunk = |at: u64| {
            let segment = segments.get(segments.partition_point(|segment| segment.end <= at));
            at.is_multiple_of(ALIGNMENT)
                && segment.is_some_and(|segment| (segment.first_chunk..segment.last_chunk).contains(&at))
        };
        let sizes = (SMALLEST_CHUNK..).step_by(ALIGNMENT as usize);
        let mut lists: Vec<List> =
            sizes.zip(&state.fast_bins).map(|(size, &next)| List { size, next, front: Vec::new() }).collect();
        let (mut chunks, mut pages, mut restarts) = (Self::default(), PageCache::new(), 0);
        // Blocks are often freed in the order of their addresses. Then this reads each page once for all the lists.
        while let Some(list) = lists.iter_mut().filter(|list| list.next != 0).max_by_key(|list| list.next) {
            let at = list.next;
            if is_chunk(at) && pages.word(memory, at + 8)? & !FLAGS == list.size && chunks.flip(at) {
                list.next = pages.word(memory, at + HEADER)? ^ if is_mixed { (at + HEADER) >> 12 } else { 0 };
                list.front.extend((list.front.len() < FRONT_CHUNKS).then_some(at));
                continue;
            }
            restarts += 1;
            Failure::unless(restarts <= MOST_RESTARTS && list.front.len() < FRONT_CHUNKS, at)?;
            for chunk in list.front.drain(..).filter(|&chunk| chunk != at) {
                chunks.flip(chunk);
            }
            list.next = arena.state(memory)?.fast_bins[((list.size - SMALLEST_CHUNK) / ALIGNMENT) as usize];
            pages = PageCache::new();
        }
        Ok(chunks)
    }

    pub(super) fn contains(&self, at: u64) -> bool {
        let (word, bit) = Self::place(at);
        self.count > 0 && self.bitmaps.get(&(at / BITMAP_SPAN)).is_some_and(|bitmap| bitmap[word] & bit != 0)
    }

    /// Adds the chunk and gives true, or removes it if it was there.
    fn flip(&mut self, at: u64) -> bool {
        let (word, bit) = Self::place(at);
        let word = &mut self.bitmaps.entry(at / BITMAP_SPAN).or_insert_with(|| Box::new([0; BITMAP_WORDS]))[word];
        *word ^= bit;
        let is_new = *word & bit != 0;
        self.count = if is_new { self.count + 1 } else { self.count - 1 };
        is_new
    }

    fn place(at: u64) -> (usize, u64) {
        let index = at % BITMAP_SPAN / SMALLEST_CHUNK;
        (index as usize / 64, 1 << (index % 64))
    }
}

/// Pages that were read lately, each in the slot that its number picks.
struct PageCache(Vec<(u64, Vec<u64>)>);

impl PageCache {
    fn new() -> Self {
        Self(vec![(u64::MAX, Vec::new()); CACHED_PAGES])
    }

    fn word(&mut self, memory: &impl Memory, at: u64) -> Result<u64, Failure> {
        let page = page_size() as u64;
        let start = at - at % page;
        let (cached, words) = &mut self.0[(at / page) as usize % CACHED_PAGES];
        if *cached != start {
            words.resize(page as usize / 8, 0);
            memory.read(start, words)?;
            *cached = start;
        }
        Ok(words[(at - start) as usize / 8])
    }
}
