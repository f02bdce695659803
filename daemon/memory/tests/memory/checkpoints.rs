use faultline_memory::{Error, Memory, Rights};

use crate::{PAGE, bounded, noise};

#[test]
fn a_few_stores_copy_no_page_and_many_copy_it_once() {
    let mut memory = Memory::new().unwrap();
    (0..100).for_each(|page| memory.write(page * PAGE, &noise(page, 64)).unwrap());
    let before = memory.digest().unwrap();
    memory.checkpoint();
    for (stores, copies) in [(1, 0), (4, 0), (50, 16), (50, 16), (1, 16)] {
        for page in 0..16 {
            (0..stores).for_each(|word| memory.store(page * PAGE + 8 * word, word).unwrap());
        }
        assert_eq!((memory.dirty_pages().len(), memory.usage().checkpoint_pages), (16, copies));
        memory.reset().unwrap();
        assert_eq!(memory.digest().unwrap(), before);
    }
    memory.store(0, 1u8).unwrap();
    memory.checkpoint();
    assert_eq!(memory.usage().checkpoint_pages, 15);
}

#[test]
fn runs_that_wander_over_new_pages_take_no_more_memory() {
    for resident in [None, Some(8), Some(64)] {
        let options = bounded(u64::MAX, resident, false);
        let budget = options.mapper.budget().clone();
        let mut memory = Memory::with_options(options).unwrap();
        (0..6).for_each(|page| memory.store(page * PAGE, 1u8).unwrap());
        let before = memory.digest().unwrap();
        memory.checkpoint();
        for run in 0..2000 {
            (0..10).for_each(|page| memory.store((10 * run + page) * PAGE, 2u8).unwrap());
            memory.reset().unwrap();
        }
        assert_eq!((memory.digest().unwrap(), memory.usage().touched_bytes()), (before, 6 * PAGE));
        assert!(budget.peak() < 512 << 10, "{}", budget.peak());
    }
}

#[test]
fn zeros_stored_to_the_same_unwritten_page_are_noted_each_time() {
    let mut memory = Memory::new().unwrap();
    memory.checkpoint();
    memory.track_pages();
    for round in 0..4 {
        (0..9).for_each(|byte| memory.store(PAGE + byte, 0u8).unwrap());
        assert!(memory.dirty_pages().eq([PAGE]) && memory.usage().zero_pages == 1);
        if round % 2 == 0 { memory.reset().unwrap() } else { memory.checkpoint() }
    }
    for _ in 0..2 {
        memory.store(PAGE, 0u8).unwrap();
        assert!(memory.take_dirty_pages().eq([PAGE]));
    }
    memory.store(PAGE, 0u8).unwrap();
    memory.protect(PAGE..2 * PAGE, Rights::READ).unwrap();
    assert!(memory.store(PAGE, 0u8).is_err());
}

#[test]
fn copies_spill_like_other_pages() {
    let mut memory = Memory::with_options(bounded(1 << 20, None, true)).unwrap();
    (0..1000).for_each(|page| memory.write(page * PAGE, &noise(page, PAGE as usize)).unwrap());
    let before = memory.digest().unwrap();
    memory.checkpoint();
    (0..1000).for_each(|page| memory.write(page * PAGE, &noise(!page, PAGE as usize)).unwrap());
    assert!(memory.usage().spilled_pages > 1500, "{:?}", memory.usage());
    memory.reset().unwrap();
    assert_eq!(memory.digest().unwrap(), before);
}

#[test]
fn a_store_whose_copy_does_not_fit_fails_and_the_reset_still_works() {
    let mut memory = Memory::with_options(bounded(1 << 20, None, false)).unwrap();
    (0..200).for_each(|page| memory.store(page * PAGE, 1u8).unwrap());
    let before = memory.digest().unwrap();
    memory.checkpoint();
    let failure = (0..200).find_map(|page| memory.write(page * PAGE, &[2; 100]).err());
    assert!(matches!(failure, Some(Error::Map(_))), "{failure:?}");
    memory.reset().unwrap();
    assert_eq!(memory.digest().unwrap(), before);
}

#[test]
fn a_range_that_is_not_whole_pages_is_refused() {
    let mut memory = Memory::new().unwrap();
    for (start, end) in [(1, PAGE), (0, PAGE + 1), (2 * PAGE, PAGE), (PAGE.wrapping_neg(), 0)] {
        assert!(matches!(memory.unmap(start..end), Err(Error::NotWholePages { .. })));
        assert!(matches!(memory.protect(start..end, Rights::NONE), Err(Error::NotWholePages { .. })));
    }
    memory.unmap(PAGE..PAGE).unwrap();
    assert_eq!([0, PAGE, u64::MAX].map(|address| memory.rights(address)), [Some(Rights::ALL); 3]);
}
