use std::time::{Duration, Instant};

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::calls::thread_counts;
use crate::{Block, Budget, CacheLimits, CacheMode, Caches, Mapper, Purpose, Thp, smaps};

const MIB: usize = 1 << 20;

fn mapper(mode: CacheMode, whale_bytes: usize) -> (Caches, Mapper) {
    let caches = Caches::new(CacheLimits { whale_bytes: whale_bytes as u64, ..CacheLimits::default() });
    (caches.clone(), Mapper::new(caches, mode, Budget::new("test", u64::MAX)))
}

fn guest(mapper: &Mapper, len: usize) -> Block {
    mapper.block(Purpose::Guest, len, Thp::None).unwrap()
}

#[test]
fn a_warm_request_makes_no_call() {
    let (caches, mapper) = mapper(CacheMode::Both, 64 * MIB);
    drop(guest(&mapper, 4 * MIB));
    let before = thread_counts();
    (0..100).for_each(|_| drop(guest(&mapper, 4 * MIB)));
    assert_eq!(thread_counts(), before);
    let whale = caches.stats().whale;
    assert_eq!((whale.hits, whale.misses, whale.bytes), (100, 1, 4 << 20));
}

#[test]
fn off_maps_and_unmaps_every_time() {
    let (caches, mapper) = mapper(CacheMode::Off, 64 * MIB);
    let before = thread_counts();
    (0..5).for_each(|_| drop(guest(&mapper, 4 * MIB)));
    let made = thread_counts().since(before);
    assert_eq!((made.mmap.count, made.munmap.count), (5, 5));
    assert_eq!(caches.stats(), Default::default());
}

#[test]
fn a_larger_block_serves_a_smaller_request_but_not_another_setting() {
    let (_, mapper) = mapper(CacheMode::Whale, 64 * MIB);
    let large = guest(&mapper, 8 * MIB).as_raw();
    assert_ne!(mapper.block(Purpose::Guest, 8 * MIB, Thp::Madvise).unwrap().as_raw(), large);
    assert_ne!(mapper.block(Purpose::Table, 8 * MIB, Thp::None).unwrap().as_raw(), large);
    assert_eq!(guest(&mapper, 3 * MIB).as_raw(), large);
}

#[test]
fn the_oldest_of_the_same_purpose_leaves_first() {
    let (caches, mapper) = mapper(CacheMode::Whale, 32 * MIB);
    let blocks: Vec<Block> = (0..20).map(|_| guest(&mapper, 2 * MIB)).collect();
    let addresses: Vec<_> = blocks.iter().map(Block::as_raw).collect();
    let table = mapper.block(Purpose::Table, 2 * MIB, Thp::None).unwrap().as_raw();
    drop(blocks);
    let buffer = mapper.block(Purpose::Buffer, 2 * MIB, Thp::None).unwrap().as_raw();
    assert_eq!((caches.stats().whale.bytes, caches.stats().whale.evictions), (32 << 20, 6));

    let misses = caches.stats().whale.misses;
    let again: Vec<Block> = (0..14).map(|_| guest(&mapper, 2 * MIB)).collect();
    assert!(again.iter().map(Block::as_raw).eq(addresses[6..].iter().rev().copied()));
    assert_eq!(mapper.block(Purpose::Table, 2 * MIB, Thp::None).unwrap().as_raw(), table);
    assert_eq!(mapper.block(Purpose::Buffer, 2 * MIB, Thp::None).unwrap().as_raw(), buffer);
    assert_eq!(caches.stats().whale.misses, misses);
}

#[test]
fn the_region_cache_returns_pages_in_batches() {
    let (caches, mapper) = mapper(CacheMode::Region, 0);
    let mut blocks: Vec<Block> = (0..super::BATCH_BLOCKS).map(|_| guest(&mapper, 2 * MIB)).collect();
    let last = blocks.pop();
    let before = thread_counts();
    drop(blocks);
    assert_eq!(thread_counts(), before);
    drop(last);
    let made = thread_counts().since(before);
    assert_eq!((made.madvise.count, made.munmap.count), (super::BATCH_BLOCKS as u64, 0));
    drop(guest(&mapper, 2 * MIB));
    assert_eq!(caches.stats().region.hits, 1);
}

#[test]
#[cfg_attr(miri, ignore = "needs the kernel's own mappings")]
fn idle_caches_give_back_pages_and_then_mappings() {
    let (caches, mapper) = mapper(CacheMode::Both, 64 * MIB);
    let mut block = guest(&mapper, 4 * MIB);
    block.fill(1);
    let range = [block.range()];
    drop(block);
    let resident = || smaps::usage(&range).unwrap()[0].resident_bytes;
    let start = Instant::now();
    caches.tick_at(start);
    assert_eq!(resident(), 4 << 20);
    caches.tick_at(start + Duration::from_secs(11));
    assert_eq!((resident(), caches.stats().whale.bytes, caches.stats().region.bytes), (0, 0, 4 << 20));
    caches.tick_at(start + Duration::from_secs(42));
    assert_eq!((caches.stats().region.bytes, caches.stats().region.evictions), (0, 1));
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 24, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn a_block_never_shows_its_former_bytes(
        mode in prop::sample::select(vec![CacheMode::Both, CacheMode::Whale, CacheMode::Region]),
        uses in prop::collection::vec((1..6 * MIB, 0.0..=1.0), 1..12),
    ) {
        let (caches, mapper) = mapper(mode, 16 * MIB);
        let zeros = vec![0; 6 * MIB];
        for (len, share) in uses {
            let mut block = guest(&mapper, len);
            prop_assert!(block[..] == zeros[..len]);
            let written = (len as f64 * share) as usize;
            block[..written].fill(0xA5);
            // SAFETY: only the bytes before `written` were filled.
            unsafe { block.free_with_clean_tail(written) };
            prop_assert!(caches.stats().whale.bytes <= 16 << 20);
        }
    }
}
