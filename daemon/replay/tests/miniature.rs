//! Every loop, table and tier on traces that are short enough for Miri. `scripts/sanitize` runs these under it; the
//! job crate's model test does the same work at full size.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use faultline_memory::{Budget, Hasher, Mapper, Memory, Options, RestoreMode, Snapshot};
use faultline_replay::{Backend, Replay, ReplayError};
use faultline_trace::{Access, Format, ReadOptions, Reader};

/// Pages this far apart share a line of the TLB.
const RIVALS: u64 = 1 << 24;

fn accesses() -> Vec<Access> {
    let mut state = 1u64;
    let mut access = |index: u64, address: u64| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        let width = 1 << (state >> 62);
        let address = address.min(u64::MAX - u64::from(width - 1));
        if index.is_multiple_of(3) { Access::store(address, width, state) } else { Access::load(address, width) }
    };
    let mut all = Vec::new();
    // Around a page border and at the end of the space; then a run on an unwritten page; then misses, for batches.
    all.extend((0..60).map(|index| access(index, 4088 + index % 13)));
    all.extend((0..20).map(|index| access(index, u64::MAX - index % 9)));
    all.extend((0..100).map(|index| Access::load((7 << 12) + index * 8, 8)));
    all.extend((0..240).map(|index| access(index, index % 7 * RIVALS + 4084 + index % 11)));
    all
}

/// The load checksum, worked out a byte at a time. `bytes` is the memory.
fn model(accesses: &[Access], bytes: &mut BTreeMap<u64, u8>) -> u64 {
    let mut checksum = 0u64;
    for (position, access) in (1u64..).zip(accesses) {
        for (index, at) in (access.address..=access.address + u64::from(access.width - 1)).enumerate() {
            if let Some(value) = access.value {
                bytes.insert(at, value.to_le_bytes()[index]);
            } else {
                let loaded = u64::from(*bytes.get(&at).unwrap_or(&0)) << (8 * index);
                checksum = checksum.wrapping_add(loaded.wrapping_mul(position));
            }
        }
    }
    checksum
}

fn encoded(accesses: &[Access]) -> Vec<u8> {
    let mut bytes = Vec::new();
    accesses.iter().for_each(|access| access.encode(&mut bytes));
    bytes
}

/// With `buffer` the trace is read in several steps.
fn replay(trace: &[u8], backend: Backend, buffer: Option<u64>, memory: &mut Memory) -> Result<u64, ReplayError> {
    let file: File = tempfile::tempfile().unwrap();
    file.write_all_at(trace, 0).unwrap();
    let options = ReadOptions { format: Some(Format::RAW), buffer, threads: Some(1), ..ReadOptions::default() };
    let (mut reader, mut replay) = (Reader::open(file, &options, &Mapper::default())?, Replay::new(backend));
    while replay.step(&mut reader, memory)? {}
    Ok(replay.totals().load_checksum)
}

fn memory(change: impl FnOnce(&mut Options)) -> Memory {
    let mut options = Options::default();
    change(&mut options);
    Memory::with_options(options).unwrap()
}

#[test]
fn each_loop_and_table_gives_the_models_checksum() {
    let (trace, expected) = (encoded(&accesses()), model(&accesses(), &mut BTreeMap::new()));
    for (backend, hasher, buffer) in [
        (Backend::Fast, Hasher::Fold, None),
        (Backend::Fast, Hasher::Fold, Some(701)),
        (Backend::Fast, Hasher::Fx, Some(701)),
        (Backend::Tlb, Hasher::Fold, None),
        (Backend::Map, Hasher::Fx, None),
        (Backend::LastPage, Hasher::Fold, Some(701)),
    ] {
        let found = replay(&trace, backend, buffer, &mut memory(|options| options.hasher = hasher));
        assert_eq!(found.unwrap(), expected, "{backend:?} {hasher:?} {buffer:?}");
    }
}

#[test]
fn a_trace_that_ends_anywhere_in_a_record_is_not_read_past_its_end() {
    let whole = [Access::store(8, 8, 1), Access::load(8, 8), Access::store(9, 1, 2), Access::store(8, 8, 3)];
    let (trace, mut memory) = (encoded(&whole), memory(|_| ()));
    let ends: Vec<usize> = (1..=whole.len()).map(|count| encoded(&whole[..count]).len()).collect();
    for end in ends[1]..=trace.len() {
        assert_eq!(replay(&trace[..end], Backend::Fast, None, &mut memory).is_ok(), ends.contains(&end), "{end}");
    }
}

#[test]
fn pages_come_back_from_each_tier() {
    // Pages that hardly compress, and one of zeros, under a budget that soon sends them to the spill file.
    let noise: Vec<u8> = (1..=512u64).flat_map(|n| n.wrapping_mul(0x9E37_79B9_7F4A_7C15).to_le_bytes()).collect();
    let mut spilling = memory(|options| {
        options.mapper = options.mapper.with_budget(Budget::new("the test's limit", 320 << 10));
        (options.resident_bytes, options.spill) = (Some(8192), Some(tempfile::tempfile().unwrap()));
    });
    spilling.store(0, 0u8).unwrap();
    let mut pages = 0;
    while spilling.usage().spilled_pages == 0 {
        pages += 1;
        spilling.write(pages << 12, &noise).unwrap();
    }
    for page in [0, 1, pages - 3, pages] {
        let mut found = vec![1; noise.len()];
        spilling.read(page << 12, &mut found).unwrap();
        assert!(found == if page == 0 { vec![0; noise.len()] } else { noise.clone() }, "page {page}");
    }

    let mut compressing = memory(|options| options.resident_bytes = Some(3 * 4096));
    let accesses = &accesses()[40..220];
    let found = replay(&encoded(accesses), Backend::Fast, Some(301), &mut compressing).unwrap();
    assert_eq!(found, model(accesses, &mut BTreeMap::new()));
    assert!(compressing.usage().compressed_pages > 0);
}

#[test]
fn a_replay_goes_on_from_a_snapshot_in_each_mode() {
    let (all, mut bytes, mut first) = (accesses(), BTreeMap::new(), memory(|_| ()));
    let (before, after) = (&all[..80], &all[1..300]);
    assert_eq!(replay(&encoded(before), Backend::Fast, None, &mut first).unwrap(), model(before, &mut bytes));
    let file = tempfile::tempfile().unwrap();
    first.save(&file).unwrap();
    let expected = model(after, &mut bytes);
    for mode in [RestoreMode::Mmap, RestoreMode::Read, RestoreMode::Owned] {
        let snapshot = Snapshot::open_as(file.try_clone().unwrap(), mode, &Mapper::default()).unwrap();
        let mut restored = Memory::restore(Arc::new(snapshot), Options::default()).unwrap();
        assert_eq!(replay(&encoded(after), Backend::Fast, Some(701), &mut restored).unwrap(), expected, "{mode:?}");
    }
}
