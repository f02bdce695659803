//! Nanoseconds per load and store through the supported API. `scripts/bench` runs it.

use std::hint::black_box;

use divan::Bencher;
use divan::counter::ItemsCount;
use faultline_memory::{Memory, PAGE_SIZE};

/// A million, so that the milliseconds of a sample are the nanoseconds of an access.
const ACCESSES: u64 = 1_000_000;
/// Within the processor's first cache, within the page cache, and far beyond both.
const PAGES: [u64; 3] = [4, 1024, 65_536];

/// A memory with `pages` written pages, and random aligned addresses in them.
fn setting(pages: u64) -> (Memory, Vec<u64>) {
    let mut memory = Memory::new().expect("a memory");
    (0..pages).for_each(|page| memory.store(page * PAGE_SIZE as u64, 1u8).expect("a page"));
    let random =
        |index: u64| (index.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 20).wrapping_mul(0xBF58_476D_1CE4_E5B9) >> 30;
    (memory, (0..ACCESSES).map(|index| (random(index) % (pages * PAGE_SIZE as u64)) & !7).collect())
}

#[divan::bench(args = PAGES, sample_count = 15)]
fn load(bencher: Bencher, pages: u64) {
    let (mut memory, addresses) = setting(pages);
    bencher
        .counter(ItemsCount::new(ACCESSES))
        .bench_local(|| addresses.iter().fold(0, |sum, &address| sum ^ memory.load::<u64>(address).expect("a load")));
}

#[divan::bench(args = PAGES, sample_count = 15)]
fn store(bencher: Bencher, pages: u64) {
    let (mut memory, addresses) = setting(pages);
    bencher.counter(ItemsCount::new(ACCESSES)).bench_local(|| {
        addresses.iter().for_each(|&address| memory.store(address, address).expect("a store"));
        black_box(&mut memory);
    });
}

fn main() {
    divan::main();
}
