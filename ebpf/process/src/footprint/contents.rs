//! What is inside one process's anonymous memory: glibc's heaps, and the padding of huge pages.

use std::ops::Range;
use std::path::Path;

use faultline_account::footprint::Unknown;
use faultline_host::smaps::Area;
use faultline_host::{huge_page_size, page_size};

use super::glibc::{self, Heaps, Tally};
use super::memory::{Live, Memory, ResidentPages};

/// The padding in one area.
pub(super) struct AreaPadding {
    /// The area's place in its list.
    pub(super) index: usize,
    pub(super) bytes: u64,
    /// What of that lies in blocks that `malloc` has handed out.
    pub(super) in_heap_bytes: u64,
}

/// The process's glibc heaps, if it has any. `program` is its executable, which has the variables of a static glibc.
pub(super) fn heaps(memory: &Live, program: Option<&Path>) -> Result<Option<Heaps>, Unknown> {
    let is_libc = |area: &Area| {
        let file = area.name.rsplit('/').next().unwrap_or_default();
        file.starts_with("libc.so") || file.starts_with("libc-2.")
    };
    let is_static = !memory.areas.iter().any(is_libc);
    let is_program = |area: &Area| program.is_some_and(|program| program.to_string_lossy() == area.name);
    let written =
        memory.areas.iter().filter(|area| area.has("wr") && !area.has("ms") && area.anonymous + area.swapped > 0);
    let data: Vec<&Area> = written.filter(|area| if is_static { is_program(area) } else { is_libc(area) }).collect();
    let anonymous = memory.areas.iter().filter(|area| area.file.1 == 0 && area.has("wr"));
    let anonymous: Vec<Range<u64>> = anonymous.map(|area| area.range.clone()).collect();
    // Advice or locking can split one block's mapping into several.
    let runs = anonymous.chunk_by(|low, high| low.end == high.start).map(|run| run[0].start..run[run.len() - 1].end);
    let has_huge_pages = memory.areas.iter().any(|area| area.anonymous_huge > 0);
    let ranges: Vec<_> = data.iter().map(|area| area.range.clone()).collect();
    match glibc::read(memory, &ranges, &runs.collect::<Vec<_>>(), has_huge_pages)? {
        None if data.iter().any(|area| area.swapped > 0) => Err(Unknown::Swapped),
        heaps => Ok(heaps),
    }
}

/// The small pages within huge ones that hold nothing but zeros, which is the kernel's own test of what is unused.
/// Those that `heap` has as free are left to it. About `samples` pages are read, evenly spread.
pub(super) fn padding(memory: &Live, heap: &Tally, samples: u64) -> Result<Vec<AreaPadding>, Unknown> {
    let (page, huge) = (page_size() as u64, huge_page_size() as u64);
    let huge_bytes: u64 = memory.areas.iter().map(|area| area.anonymous_huge).sum();
    // An odd stride does not fall in step with a program's powers of two.
    let stride = ((huge_bytes / page).div_ceil(samples) | 1) * page;
    let (mut words, mut pages, mut found) = (vec![0; page as usize / 8], ResidentPages::of(memory), Vec::new());
    for (index, area) in memory.areas.iter().enumerate().filter(|(_, area)| area.anonymous_huge > 0) {
        let (mut rest, mut bytes, mut in_heap) =
            (area.range.start.next_multiple_of(huge)..area.range.end / huge * huge, 0.0, 0.0);
        while let Some(run) = memory.huge_run_in(rest.clone())? {
            rest.start = run.end;
            for at in (run.start.next_multiple_of(stride)..run.end).step_by(stride as usize) {
                let Some((_, share)) =
                    pages.first_in(at..at + page)?.filter(|_| !overlaps(&heap.gaps, &(at..at + page)))
                else {
                    continue;
                };
                memory.read(at, &mut words)?;
                if words.iter().all(|&word| word == 0) {
                    let stands_for = f64::from(share) * stride as f64;
                    bytes += stands_for;
                    in_heap += if overlaps(&heap.ranges, &(at..at + page)) { stands_for } else { 0.0 };
                }
            }
        }
        let bytes = area.anonymous_huge.min(bytes as u64);
        found.push(AreaPadding { index, bytes, in_heap_bytes: bytes.min(in_heap as u64) });
    }
    Ok(found)
}

/// Whether any of `ranges`, which are in order, overlaps `range`.
pub(super) fn overlaps(ranges: &[Range<u64>], range: &Range<u64>) -> bool {
    ranges.get(ranges.partition_point(|other| other.end <= range.start)).is_some_and(|next| next.start < range.end)
}
