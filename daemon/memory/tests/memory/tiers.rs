use std::fs::File;

use faultline_memory::{Error, Hasher, MapError, Memory};

use crate::{PAGE, bounded, noise, read};

const MIB: u64 = 1 << 20;

#[test]
fn zeros_cost_about_a_bit_a_page() {
    let mut memory = Memory::with_options(bounded(MIB, None, false)).unwrap();
    (0..1 << 20).for_each(|page| memory.store(page * PAGE, 0u64).unwrap());
    let usage = memory.usage();
    assert_eq!((usage.touched_bytes(), usage.zero_pages, usage.resident_pages), (4 << 30, 1 << 20, 0));
    assert!(usage.zero_bytes * 8 <= 2 * usage.zero_pages, "{usage:?}");
}

#[test]
fn a_page_that_became_zero_leaves_as_a_bit() {
    for hasher in [Hasher::Fold, Hasher::Fx] {
        let mut options = bounded(u64::MAX, Some(16), false);
        options.hasher = hasher;
        let mut memory = Memory::with_options(options).unwrap();
        for page in 0..3000 {
            memory.store(page * PAGE, 1u8).unwrap();
            memory.store(page * PAGE, (page % 2) as u8).unwrap();
        }
        assert!((1490..=1500).contains(&memory.usage().zero_pages), "{:?}", memory.usage());
        (0..3000).for_each(|page| assert_eq!(memory.load::<u64>(page * PAGE).unwrap(), page % 2));
    }
}

#[test]
fn hot_pages_stay_while_cold_ones_stream_past() {
    let mut memory = Memory::with_options(bounded(u64::MAX, Some(256), false)).unwrap();
    for page in 1000..21_000 {
        memory.store(page * PAGE, 1u8).unwrap();
        memory.store(page % 32 * PAGE, 1u8).unwrap();
    }
    let usage = memory.usage();
    assert!(usage.evictions > 19_000 && usage.returns <= 32, "{usage:?}");
}

#[test]
fn the_pool_is_dense_and_shrinks_as_it_empties() {
    let mut memory = Memory::with_options(bounded(u64::MAX, Some(16), false)).unwrap();
    let pages = 4000;
    (0..pages).for_each(|page| memory.write(page * PAGE, &noise(page, 1000)).unwrap());
    let full = memory.usage().compressed_bytes;
    assert!((pages * 1000..pages * 1200).contains(&full), "{full}");
    // Freeing all but every tenth would leave every slab in use, if objects did not move.
    (0..pages).filter(|page| page % 10 != 0).for_each(|page| memory.write(page * PAGE, &[0; 1000]).unwrap());
    assert!(memory.usage().compressed_bytes < full / 6, "{:?}", memory.usage());
    (0..pages).step_by(10).for_each(|page| assert_eq!(read(&mut memory, page * PAGE, 1000), noise(page, 1000)));
}

/// Writes pages of noise until one fails, and checks that none before it was lost.
fn fill_until_failure(mut memory: Memory) -> Error {
    let mut reference = Memory::new().unwrap();
    for page in 0..10_000 {
        let bytes = noise(page, PAGE as usize);
        if let Err(error) = memory.write(page * PAGE, &bytes) {
            assert!(page > 50);
            assert_eq!(memory.digest().unwrap(), reference.digest().unwrap());
            return error;
        }
        reference.write(page * PAGE, &bytes).unwrap();
    }
    panic!("40 MiB fitted");
}

#[test]
fn past_the_budget_a_store_fails_and_loses_nothing() {
    for resident in [None, Some(16)] {
        let error = fill_until_failure(Memory::with_options(bounded(MIB, resident, false)).unwrap());
        assert!(matches!(error, Error::Map(MapError::OverBudget { name: "the test's limit", .. })), "{error}");
    }
}

#[test]
fn a_straddle_into_a_page_that_does_not_fit_changes_nothing() {
    let mut memory = Memory::with_options(bounded(MIB, None, false)).unwrap();
    let border = (1..).map(|page| page * PAGE).find(|&border| memory.store(border, 1u8).is_err()).unwrap();
    assert!(matches!(memory.store(border - 4, u64::MAX), Err(Error::Map(_))));
    assert_eq!(memory.load::<u64>(border - 4).unwrap(), 0);
}

#[test]
fn a_full_disk_fails_a_store_and_loses_nothing() {
    let mut options = bounded(MIB, None, false);
    options.spill = Some(File::options().write(true).open("/dev/full").unwrap());
    let error = fill_until_failure(Memory::with_options(options).unwrap());
    assert!(error.to_string().contains("spill file: No space left"), "{error}");
}

#[test]
fn the_pool_spills_to_make_room_for_a_growing_table() {
    let options = bounded(2 * MIB, None, true);
    let budget = options.mapper.budget().clone();
    let mut memory = Memory::with_options(options).unwrap();
    (0..10_000).for_each(|page| memory.write(page * PAGE, &noise(page, 700)).unwrap());
    assert!(memory.usage().spilled_pages > 8000 && budget.peak() <= 2 * MIB, "{:?}", memory.usage());
    (0..10_000).for_each(|page| assert_eq!(read(&mut memory, page * PAGE, 700), noise(page, 700)));
    drop(memory);
    assert_eq!(budget.used(), 0);
}

#[test]
fn a_damaged_spill_file_is_an_error() {
    let options = bounded(MIB, Some(16), true);
    let spill = options.spill.as_ref().unwrap().try_clone().unwrap();
    let mut memory = Memory::with_options(options).unwrap();
    (0..1000).for_each(|page| memory.write(page * PAGE, &noise(page, PAGE as usize)).unwrap());
    std::os::unix::fs::FileExt::write_all_at(&spill, b"damage", 100).unwrap();
    assert!(matches!(memory.digest(), Err(Error::Spill(_))));
}
