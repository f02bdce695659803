//! A toy emulator for docs/walkthrough.md. Its guest adds to random counters in a 1 MiB table.

use std::collections::HashMap;

const PAGE_BYTES: u64 = 4096;
const PAGE_WORDS: usize = PAGE_BYTES as usize / 8;
const TABLE_START: u64 = 0x7f00_0000_0000;
const TABLE_BYTES: u64 = 1 << 20;
const STEPS: u64 = 20_000_000;

type Page = [u64; PAGE_WORDS];

/// A sparse 64-bit address space of aligned words.
#[derive(Default)]
struct Memory {
    pages: HashMap<u64, Box<Page>>,
}

impl Memory {
    fn word(&mut self, address: u64) -> &mut u64 {
        let page = self.page(address / PAGE_BYTES);
        &mut page[(address % PAGE_BYTES / 8) as usize]
    }

    fn page(&mut self, number: u64) -> &mut Page {
        self.pages.entry(number).or_insert_with(new_page)
    }
}

fn new_page() -> Box<Page> {
    Box::new([0; PAGE_WORDS])
}

fn xorshift(mut state: u64) -> u64 {
    state ^= state << 13;
    state ^= state >> 7;
    state ^ (state << 17)
}

fn main() {
    let mut memory = Memory::default();
    let mut random: u64 = 1;
    let mut checksum: u64 = 0;
    for step in 0..STEPS {
        random = xorshift(random);
        let address = TABLE_START + random % TABLE_BYTES;
        let counter = *memory.word(address);
        *memory.word(address) = counter.wrapping_add(step);
        checksum = checksum.wrapping_add(counter);
    }
    println!("checksum {checksum:016x}");
}
