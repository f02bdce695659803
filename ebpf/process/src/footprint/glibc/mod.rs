//! glibc's heaps, read from outside while the program runs.
//!
//! Each chunk's header gives the next one, and says whether the one before is free. Every header is checked, and a
//! sum over the links of the free chunks proves that the walk met exactly those that the arena has on its lists.
//! Where the program is busy no walk can prove that, and two that agree stand for it. Anything else is unknown.
//!
//! Chunks in a thread's cache count as in use, as they do for `mallinfo2`. Only 64-bit programs are understood.

mod arena;
mod fast_bins;
mod mapped;
#[cfg(any(test, feature = "fuzz"))]
pub(super) mod model;
mod walk;

use std::ops::Range;

use faultline_account::footprint::{Blocks, Unknown};

use self::arena::{Arena, State};
use super::memory::Memory;

const ALIGNMENT: u64 = 16;
/// The size of the chunk before, if that is free, and the chunk's own size with these flags.
const HEADER: u64 = 16;
const PREVIOUS_IN_USE: u64 = 1;
const IS_MAPPED: u64 = 2;
const FLAGS: u64 = 7;
const SMALLEST_CHUNK: u64 = 32;
/// Up to this size each size of block is a class of its own. Above it, each power of two has four.
const LARGEST_EXACT_CLASS: u64 = 1024;

/// What a process's arenas hold.
#[derive(Default)]
pub(super) struct Heaps {
    /// Of the arenas that are known, and of the blocks that have mappings of their own.
    pub(super) tally: Tally,
    pub(super) arenas: u64,
    pub(super) is_estimate: bool,
    /// The other arenas: the most that each holds, and why it is not known.
    pub(super) unknown: Vec<(u64, Unknown)>,
    /// Why blocks with mappings of their own may be missing.
    pub(super) mapped_unknown: Option<Unknown>,
}

/// Resident bytes. A page that is shared counts in part, so they need not be whole numbers.
#[derive(Default)]
pub(super) struct Tally {
    pub(super) in_use: f64,
    pub(super) freed: f64,
    pub(super) returnable: f64,
    /// The blocks in use, by class of size.
    pub(super) blocks: Vec<Blocks>,
    /// All that was counted.
    pub(super) ranges: Vec<Range<u64>>,
    /// The whole pages in it that are free, if they were asked for.
    pub(super) gaps: Vec<Range<u64>>,
}

impl Tally {
    #[inline]
    fn count_block(&mut self, size: u64, resident_bytes: f64) {
        let class = match size.ilog2() {
            _ if size <= LARGEST_EXACT_CLASS => size / ALIGNMENT,
            log => LARGEST_EXACT_CLASS / ALIGNMENT + 4 * u64::from(log - 9) + (size >> (log - 2)) % 4,
        };
        let resident_bytes = (resident_bytes + 0.5) as u64;
        self.add_blocks(class as usize, Blocks { smallest_bytes: size, largest_bytes: size, count: 1, resident_bytes });
    }

    #[inline]
    fn add_blocks(&mut self, class: usize, more: Blocks) {
        if self.blocks.len() <= class {
            self.blocks.resize(class + 1, Blocks { smallest_bytes: u64::MAX, ..Blocks::default() });
        }
        let blocks = &mut self.blocks[class];
        blocks.smallest_bytes = blocks.smallest_bytes.min(more.smallest_bytes);
        blocks.largest_bytes = blocks.largest_bytes.max(more.largest_bytes);
        blocks.count += more.count;
        blocks.resident_bytes += more.resident_bytes;
    }

    pub(super) fn add(&mut self, other: Self) {
        self.in_use += other.in_use;
        self.freed += other.freed;
        self.returnable += other.returnable;
        other.blocks.into_iter().enumerate().for_each(|(class, blocks)| self.add_blocks(class, blocks));
        self.ranges.extend(other.ranges);
        self.gaps.extend(other.gaps);
    }
}

/// Why a walk ended early.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Failure {
    /// What is at this address makes no sense, at least just now.
    Broken(u64),
    Unknown(Unknown),
}

impl Failure {
    #[inline]
    fn unless(is_sound: bool, address: u64) -> Result<(), Self> {
        if is_sound { Ok(()) } else { Err(Self::Broken(address)) }
    }
}

impl From<Unknown> for Failure {
    fn from(why: Unknown) -> Self {
        Self::Unknown(why)
    }
}

/// Stands for a link between two chunks. On a sound list, each link is seen once from each of its ends.
#[inline]
fn link_hash(from: u64, to: u64) -> u64 {
    let mix = |value: u64| (value ^ (value >> 32)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    mix(mix(mix(from).wrapping_add(to)))
}

/// Reads the heaps of the glibc whose variables are in `data`. `None` if no arena is there, as before the first
/// `malloc` or under another allocator. Large blocks are looked for in `anonymous`.
pub(super) fn read(
    memory: &impl Memory,
    data: &[Range<u64>],
    anonymous: &[Range<u64>],
    lists_gaps: bool,
) -> Result<Option<Heaps>, Unknown> {
    let mut arenas = Vec::new();
    for data in data {
        arenas.extend(Arena::find(memory, data.clone())?);
    }
    let mut heaps = Heaps::default();
    for arena in &arenas {
        let mut system_bytes = u64::MAX;
        match settle(memory, arena, lists_gaps, &mut system_bytes) {
            Ok((tally, is_exact)) => {
                heaps.tally.add(tally);
                heaps.arenas += 1;
                heaps.is_estimate |= !is_exact;
            }
            Err(why) => heaps.unknown.push((system_bytes, why)),
        }
    }
    let Some(main) = arenas.first() else { return Ok(None) };
    heaps.tally.ranges.sort_by_key(|range| range.start);
    heaps.mapped_unknown = mapped::count(memory, main, data, anonymous, &mut heaps.tally).err();
    heaps.tally.ranges.sort_by_key(|range| range.start);
    heaps.tally.gaps.sort_by_key(|range| range.start);
    Ok(Some(heaps))
}

/// Walks an arena until there is an answer, and says whether that is exact.
fn settle(
    memory: &impl Memory,
    arena: &Arena,
    lists_gaps: bool,
    system_bytes: &mut u64,
) -> Result<(Tally, bool), Unknown> {
    let mut last_sign: Option<(Result<State, Failure>, u64)> = None;
    let (mut last_freed, mut walks) = (None::<f64>, 0);
    loop {
        let state = arena.state(memory);
        *system_bytes = state.as_ref().map_or(*system_bytes, |state| state.system_bytes);
        // The same fault in the same arena twice over is no accident of timing.
        let fault = match state.clone().and_then(|state| walk::walk(memory, arena, &state, lists_gaps)) {
            Ok(walked) if walked.imbalance == 0 && walked.was_still => return Ok((walked.tally, true)),
            Ok(walked) => {
                let freed = walked.tally.freed;
                let margin = freed / 50.0 + *system_bytes as f64 / 500.0;
                let agrees = last_freed.replace(freed).is_some_and(|last| (last - freed).abs() <= margin);
                let is_lasting =
                    walked.imbalance != 0 && last_sign.as_ref().is_some_and(|(_, fault)| *fault == walked.imbalance);
                if agrees && !is_lasting {
                    return Ok((walked.tally, false));
                }
                walked.imbalance
            }
            Err(Failure::Broken(address)) => address,
            Err(Failure::Unknown(why)) => return Err(why),
        };
        let sign = Some((state, fault));
        walks += 1;
        let most_walks = if *system_bytes < 16 << 20 { 12 } else { 4 };
        if walks >= most_walks {
            return Err(if sign == last_sign { Unknown::Damaged } else { Unknown::Changing });
        }
        last_sign = sign;
        memory.let_run();
    }
}
