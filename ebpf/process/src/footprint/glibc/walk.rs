//! One walk over the chunks of an arena, from header to header.

use std::ops::Range;

use faultline_host::page_size;

use super::arena::{Arena, Segment, State};
use super::fast_bins::{FastChunks, LARGEST_FAST_CHUNK};
use super::{ALIGNMENT, FLAGS, Failure, HEADER, IS_MAPPED, PREVIOUS_IN_USE, SMALLEST_CHUNK, Tally, link_hash};
use crate::footprint::memory::{Memory, ResidentPages};

/// The most that is read at once.
const PIECE_BYTES: u64 = 128 << 10;
/// `malloc_trim` keeps this much at the start of a free chunk, for its header and links.
const KEPT_BYTES: u64 = 48;
/// How many chunks back the walk can start again when it meets a change.
const ANCHORS: usize = 64;
const MOST_RESTARTS: u32 = 1000;

pub(super) struct Walked {
    pub(super) tally: Tally,
    /// Zero if the free chunks that were met are exactly those on the arena's lists.
    pub(super) imbalance: u64,
    /// Whether the arena was the same at the end as at the start.
    pub(super) was_still: bool,
}

pub(super) fn walk(memory: &impl Memory, arena: &Arena, state: &State, lists_gaps: bool) -> Result<Walked, Failure> {
    let segments = arena.segments(memory, state)?;
    let mut walk = Walk {
        piece: Piece { memory, start: 0, words: Vec::new() },
        pages: ResidentPages::of(memory),
        fast: FastChunks::of(memory, arena, state, &segments)?,
        lists_gaps,
        tally: Tally::default(),
        counted_to: 0,
        free_from: None,
        link_sum: state.link_sum,
        fast_chunks_met: 0,
        restarts: 0,
    };
    let mut later = state.clone();
    for segment in &segments {
        let result = walk.chunks(segment);
        if segment.last_chunk != state.top {
            result?;
            walk.end_gap(true)?;
            continue;
        }
        later = arena.state(memory)?;
        // The chunks next to the top change most. If that has moved, a few of them need not be told apart.
        let is_near_top = segment.last_chunk - walk.counted_to <= state.system_bytes / 100;
        if !(matches!(result, Err(Failure::Broken(_))) && is_near_top && later != *state) {
            result?;
        }
        let top = if (segment.first_chunk..segment.end).contains(&later.top) { later.top } else { segment.end };
        walk.count_in_use(walk.counted_to..top)?;
        walk.count_free(top..segment.end);
        // `malloc_trim` leaves the top of a thread's arena as it is.
        walk.end_gap(arena.is_main)?;
    }
    walk.tally.ranges = segments.iter().map(|segment| segment.first_chunk..segment.end).collect();
    let imbalance = walk.link_sum.wrapping_add(walk.fast.count).wrapping_sub(walk.fast_chunks_met);
    Ok(Walked { tally: walk.tally, imbalance, was_still: later == *state })
}

struct Walk<'a, M> {
    piece: Piece<'a, M>,
    pages: ResidentPages<'a, M>,
    fast: FastChunks,
    lists_gaps: bool,
    tally: Tally,
    /// No byte below this is counted again, even if the walk goes back.
    counted_to: u64,
    /// The start of the *gap* that ends there: free chunks in a row, which `malloc_trim` would join.
    free_from: Option<u64>,
    link_sum: u64,
    fast_chunks_met: u64,
    restarts: u32,
}

impl<M: Memory> Walk<'_, M> {
    fn chunks(&mut self, segment: &Segment) -> Result<(), Failure> {
        let (mut anchors, mut anchored) = ([segment.first_chunk; ANCHORS], 0usize);
        let (mut at, mut back, mut stuck_at) = (segment.first_chunk, 1, 0);
        self.counted_to = at;
        while at != segment.last_chunk {
            match self.chunk(at, segment) {
                Ok((next, is_in_use)) => {
                    if is_in_use && next == self.counted_to && next != stuck_at {
                        anchored += 1;
                        anchors[anchored % ANCHORS] = at;
                    }
                    at = next;
                }
                // Perhaps the chunk changed between two reads. Read again from one that was in use, further back
                // each time.
                Err(Failure::Broken(_)) => {
                    back =
                        if std::mem::replace(&mut stuck_at, self.counted_to) == self.counted_to { 2 * back } else { 1 };
                    self.restarts += 1;
                    Failure::unless(back <= ANCHORS && self.restarts <= MOST_RESTARTS, self.counted_to)?;
                    at = anchors[anchored.wrapping_sub(back - 1) % ANCHORS];
                    self.piece.words.clear();
                }
                Err(failure) => return Err(failure),
            }
        }
        Ok(())
    }

    /// Checks and counts the chunk at `at`. Gives the next one, and whether this one is in use.
    #[inline]
    fn chunk(&mut self, at: u64, segment: &Segment) -> Result<(u64, bool), Failure> {
        let [_, size_and_flags, forward, backward] = self.piece.chunk(at, segment.end)?;
        let (size, room) = (size_and_flags & !FLAGS, segment.last_chunk - at);
        // A bare header may stand before the one that closes a heap.
        let fits = (SMALLEST_CHUNK.min(room)..=room).contains(&size) && size.is_multiple_of(ALIGNMENT);
        Failure::unless(fits && size_and_flags & IS_MAPPED == 0, at)?;
        let next = at + size;
        let [previous_size, next_flags, ..] = self.piece.chunk(next, segment.end)?;
        Failure::unless(next_flags != 0, at)?;
        let is_new = u64::from(at >= self.counted_to);
        if next_flags & PREVIOUS_IN_USE == 0 {
            let has_links = forward != 0 && backward != 0 && (forward | backward).is_multiple_of(8);
            Failure::unless(previous_size == size && size_and_flags & PREVIOUS_IN_USE != 0 && has_links, at)?;
            let links = link_hash(at, forward).wrapping_sub(link_hash(backward, at));
            self.link_sum = self.link_sum.wrapping_add(links * is_new);
        } else if size <= LARGEST_FAST_CHUNK && self.fast.contains(at) {
            self.fast_chunks_met += is_new;
        } else {
            let bytes = self.count_in_use(at..next)?;
            if is_new == 1 && size >= SMALLEST_CHUNK {
                self.tally.count_block(size, bytes);
            }
            return Ok((next, true));
        }
        self.count_free(at..next);
        Ok((next, false))
    }

    #[inline]
    fn count_in_use(&mut self, range: Range<u64>) -> Result<f64, Failure> {
        if range.end <= self.counted_to {
            return Ok(0.0);
        }
        self.end_gap(true)?;
        let bytes = self.pages.bytes_in(self.counted_to..range.end)?;
        self.tally.in_use += bytes;
        self.counted_to = range.end;
        Ok(bytes)
    }

    fn count_free(&mut self, range: Range<u64>) {
        if range.end > self.counted_to {
            self.free_from.get_or_insert(self.counted_to);
            self.counted_to = range.end;
        }
    }

    #[inline]
    fn end_gap(&mut self, is_returnable: bool) -> Result<(), Failure> {
        let Some(start) = self.free_from.take() else { return Ok(()) };
        let (end, mask) = (self.counted_to, page_size() as u64 - 1);
        let whole_pages = (start + KEPT_BYTES + mask) & !mask..end & !mask;
        if whole_pages.is_empty() {
            self.tally.freed += self.pages.bytes_in(start..end)?;
            return Ok(());
        }
        let before = self.pages.bytes_in(start..whole_pages.start)?;
        let within = self.pages.bytes_in(whole_pages.clone())?;
        self.tally.freed += before + within + self.pages.bytes_in(whole_pages.end..end)?;
        self.tally.returnable += if is_returnable { within } else { 0.0 };
        self.tally.gaps.extend(self.lists_gaps.then_some(whole_pages));
        Ok(())
    }
}

/// What was read last. Pieces grow while headers lie close together, and the inside of a large chunk is skipped.
struct Piece<'a, M> {
    memory: &'a M,
    start: u64,
    words: Vec<u64>,
}

impl<M: Memory> Piece<'_, M> {
    /// The first four words of the chunk at `at`, with zeros from `end` on.
    #[inline]
    fn chunk(&mut self, at: u64, end: u64) -> Result<[u64; 4], Failure> {
        let index = (at.wrapping_sub(self.start) / 8) as usize;
        match self.words.get(index..).and_then(<[u64]>::first_chunk) {
            Some(words) => Ok(*words),
            None => self.read(at, end),
        }
    }

    #[cold]
    fn read(&mut self, at: u64, end: u64) -> Result<[u64; 4], Failure> {
        let (page, last_bytes) = (page_size() as u64, 8 * self.words.len() as u64);
        let is_near = at.wrapping_sub(self.start) < last_bytes + page;
        let wanted = if is_near { PIECE_BYTES.min(2 * last_bytes) } else { 0 };
        let words = (end.min((at + SMALLEST_CHUNK + wanted).next_multiple_of(page)) - at) as usize / 8;
        self.start = at;
        self.words.resize(words, 0);
        self.memory.read(at, &mut self.words)?;
        if at + HEADER == end {
            self.words.resize(4, 0);
        }
        Ok([self.words[0], self.words[1], self.words[2], self.words[3]])
    }
}
