//! Gives every run the same start in free memory.
//!
//! A hypervisor may take back free memory that lies idle, and touching it again is then several times as slow. Huge
//! pages come from other free lists than small ones, so a run's time would depend on which arm ran before it: by a
//! factor of two on a 2 GiB guest. The kernel hands out first what was freed last, so touching and freeing enough
//! memory just before a run removes that.

use faultline_host::page_size;
use faultline_mapping::{Mapper, Purpose, Thp};

use super::host;

/// Runs that need less than this find it among the pages that are in constant use.
const LEAST_BYTES: u64 = 32 << 20;

/// Touches and frees up to `bytes`, and gives how much that was.
///
/// It takes only what is free in huge blocks already, so it spares no run any compaction or reclaim.
pub(crate) fn prime(bytes: u64) -> u64 {
    let offer = host::huge_page_host();
    let free = offer.free_huge_bytes.filter(|_| offer.ban().is_none()).unwrap_or(0);
    let bytes = bytes.min(free / 4 * 3);
    if bytes < LEAST_BYTES {
        return 0;
    }
    let Ok(mut block) = Mapper::default().block(Purpose::Buffer, bytes as usize, Thp::Madvise) else { return 0 };
    block.chunks_mut(page_size()).for_each(|page| page[0] = 1);
    std::hint::black_box(&block);
    bytes
}
