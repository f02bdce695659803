//! The large blocks that `malloc` gave mappings of their own. No list holds them, and the kernel joins them with their
//! neighbours, so they are found by the header at the start of a page.

use std::ops::Range;

use faultline_account::footprint::Unknown;
use faultline_host::page_size;

use super::arena::{Arena, search};
use super::{FLAGS, Failure, IS_MAPPED, Tally};
use crate::footprint::memory::{Memory, ResidentPages};

/// Adds those in `anonymous` to `tally`, whose ranges are in order.
pub(super) fn count(
    memory: &impl Memory,
    main: &Arena,
    data: &[Range<u64>],
    anonymous: &[Range<u64>],
    tally: &mut Tally,
) -> Result<(), Unknown> {
    let mut left = match total_bytes(memory, main, data) {
        Ok(bytes) => bytes,
        Err(Failure::Broken(_)) => u64::MAX,
        Err(Failure::Unknown(why)) => return Err(why),
    };
    let (page, arenas, mut pages) = (page_size() as u64, tally.ranges.clone(), ResidentPages::of(memory));
    // Runtimes reserve their own heaps low down, and the search usually ends before it comes to them.
    for range in anonymous.iter().rev() {
        let mut from = range.start;
        while left > 0
            && let Some((at, _)) = pages.first_in(from..range.end)?
        {
            let next_arena = arenas.get(arenas.partition_point(|arena| arena.end <= at));
            if let Some(arena) = next_arena.filter(|arena| arena.start < at + page) {
                from = arena.end.next_multiple_of(page);
                continue;
            }
            let mut header = [0; 2];
            memory.read(at, &mut header)?;
            let (size, room) =
                (header[1] & !FLAGS, next_arena.map_or(range.end, |arena| arena.start.min(range.end)) - at);
            from = at + page;
            if header[0] == 0
                && header[1] & FLAGS == IS_MAPPED
                && size.is_multiple_of(page)
                && (page..=room.min(left)).contains(&size)
            {
                let bytes = pages.bytes_in(at..at + size)?;
                tally.in_use += bytes;
                tally.count_block(size, bytes);
                tally.ranges.push(at..at + size);
                (from, left) = (at + size, left - size);
            }
        }
    }
    Ok(())
}

/// What glibc says that they come to. Its `malloc_par` has that, then the most that it ever was, then where the main
/// arena begins.
fn total_bytes(memory: &impl Memory, main: &Arena, data: &[Range<u64>]) -> Result<u64, Failure> {
    let state = main.state(memory)?;
    let end = main.segments(memory, &state)?.first().ok_or(Failure::Broken(0))?.end;
    let is_total = |_, words: &[u64]| {
        words[2] == end.wrapping_sub(state.system_bytes)
            && words[0] <= words[1]
            && (words[0] | words[1]).is_multiple_of(4096)
    };
    let mut most = None;
    for data in data {
        for at in search(memory, data.clone(), is_total)? {
            let mut total = [0];
            memory.read(at, &mut total)?;
            most = most.max(Some(total[0]));
        }
    }
    most.ok_or(Failure::Broken(0))
}
