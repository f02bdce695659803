//! The memory against a model, in every arrangement, and what each tier and snapshots promise.

mod checkpoints;
mod embive_adapter;
mod emulators;
mod model;
mod regions;
mod sizes;
mod snapshots;
mod tiers;

use faultline_memory::{Budget, Memory, Options};

const PAGE: u64 = faultline_memory::PAGE_SIZE as u64;

/// Options with a budget of `limit`, with `resident` pages uncompressed, and perhaps a spill file.
fn bounded(limit: u64, resident: Option<u64>, spill: bool) -> Options {
    let mut options = Options::default();
    options.mapper = options.mapper.with_budget(Budget::new("the test's limit", limit));
    options.resident_bytes = resident.map(|pages| pages * PAGE);
    options.spill = spill.then(|| tempfile::tempfile().unwrap());
    options
}

/// `len` bytes that do not compress.
fn noise(seed: u64, len: usize) -> Vec<u8> {
    let mut state = seed.wrapping_mul(0x9E37_79B9_7F4A_7C15) | 1;
    let byte = || {
        state ^= state << 13;
        state ^= state >> 7;
        state ^= state << 17;
        (state >> 32) as u8
    };
    std::iter::repeat_with(byte).take(len).collect()
}

fn read(memory: &mut Memory, address: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0xEE; len];
    memory.read(address, &mut bytes).unwrap();
    bytes
}

fn saved(memory: &Memory) -> std::fs::File {
    let file = tempfile::tempfile().unwrap();
    memory.save(&file).unwrap();
    file
}
