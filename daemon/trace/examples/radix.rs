//! A guest memory of somebody else's design, replayed on any trace: a radix table of four levels over boxed pages.
//! It prints the checksum that `faultline replay --json` does. `radix.toml` names its phases for `faultline stat`.
//!
//!     cargo run --release -p faultline-trace --example radix TRACE

use std::error::Error;
use std::fs::File;

use faultline_trace::{Guest, Mapper, ReadOptions, Reader};

const PAGE_BYTES: usize = 4096;
/// Four levels of 13 bits cover a page's number.
const LEVEL_BITS: u32 = 13;

type Page = [u8; PAGE_BYTES];
type Level<Below> = [Option<Box<Below>>; 1 << LEVEL_BITS];

struct Radix {
    root: Box<Level<Level<Level<Level<Page>>>>>,
}

fn empty_level<Below>() -> Box<Level<Below>> {
    Box::new([const { None }; 1 << LEVEL_BITS])
}

/// The index of `address` in each level, from the root down.
fn indexes(address: u64) -> [usize; 4] {
    [3, 2, 1, 0].map(|level| (address >> (PAGE_BYTES.ilog2() + level * LEVEL_BITS)) as usize % (1 << LEVEL_BITS))
}

impl Radix {
    fn find_page(&self, address: u64) -> Option<&Page> {
        let [a, b, c, d] = indexes(address);
        self.root[a].as_ref()?[b].as_ref()?[c].as_ref()?[d].as_deref()
    }

    fn find_or_make_page(&mut self, address: u64) -> &mut Page {
        let [a, b, c, d] = indexes(address);
        let second = self.root[a].get_or_insert_with(empty_level);
        let third = second[b].get_or_insert_with(empty_level);
        let last = third[c].get_or_insert_with(empty_level);
        last[d].get_or_insert_with(|| Box::new([0; PAGE_BYTES]))
    }
}

/// Both move a whole word and mask it. In the last seven bytes of a page, they go a byte at a time.
impl Guest for Radix {
    fn load(&mut self, address: u64, width: usize) -> u64 {
        let offset = address as usize % PAGE_BYTES;
        if offset + 8 > PAGE_BYTES {
            let byte = |at: u64| self.find_page(at).map_or(0, |page| page[at as usize % PAGE_BYTES]);
            return (0..width as u64).rfold(0, |value, index| value << 8 | u64::from(byte(address + index)));
        }
        let word = self.find_page(address).and_then(|page| page[offset..].first_chunk());
        word.map_or(0, |word| u64::from_le_bytes(*word) & low_bytes(width))
    }

    fn store(&mut self, address: u64, width: usize, value: u64) {
        if let Some(word) = self.find_or_make_page(address)[address as usize % PAGE_BYTES..].first_chunk_mut() {
            *word = (u64::from_le_bytes(*word) & !low_bytes(width) | value & low_bytes(width)).to_le_bytes();
            return;
        }
        for (index, &byte) in (0..).zip(&value.to_le_bytes()[..width]) {
            self.find_or_make_page(address + index)[(address + index) as usize % PAGE_BYTES] = byte;
        }
    }
}

fn low_bytes(width: usize) -> u64 {
    u64::MAX >> (64 - 8 * width)
}

fn main() -> Result<(), Box<dyn Error>> {
    let path = std::env::args_os().nth(1).ok_or("usage: radix TRACE")?;
    let mut reader = Reader::open(File::open(path)?, &ReadOptions::default(), &Mapper::default())?;
    let done = faultline_trace::replay(&mut reader, &mut Radix { root: empty_level() })?;
    println!(r#"{{"accesses":{},"load_checksum":"{:016x}"}}"#, done.accesses, done.load_checksum);
    Ok(())
}

#[test]
fn straddles_and_both_ends_of_the_space_give_the_right_checksum() {
    use std::os::unix::fs::FileExt;

    use faultline_trace::Access;

    let mut bytes = Vec::new();
    for access in [
        Access::store((1 << 38) - 2, 4, 0x0403_0201),
        Access::load((1 << 38) - 1, 2),
        Access::store((1 << 38) + 1, 1, 0xff),
        Access::load(1 << 38, 8),
        Access::store(u64::MAX, 1, 7),
        Access::load(u64::MAX - 1, 2),
        Access::load(0, 8),
    ] {
        access.encode(&mut bytes);
    }
    let file = tempfile::tempfile().unwrap();
    file.write_all_at(&bytes, 0).unwrap();
    let mut reader = Reader::open(file, &ReadOptions::default(), &Mapper::default()).unwrap();
    let done = faultline_trace::replay(&mut reader, &mut Radix { root: empty_level() }).unwrap();
    assert_eq!((done.accesses, done.stores, done.load_checksum), (7, 3, 2 * 0x0302 + 4 * 0xff03 + 6 * 0x0700));
}
