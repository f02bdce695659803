use faultline_mapping::{calls, smaps};
use faultline_memory::{Error, Memory};

use crate::{PAGE, bounded};

#[test]
fn a_memory_of_one_word_maps_nothing_and_one_of_a_few_pages_stays_small() {
    let options = bounded(u64::MAX, None, false);
    let (budget, before) = (options.mapper.budget().clone(), calls::thread_counts());
    let mut memory = Memory::with_options(options).unwrap();
    memory.store(1 << 40, 7u64).unwrap();
    assert_eq!(calls::thread_counts().since(before).mmap.count, 0);
    (0..4).for_each(|page| memory.store(page * PAGE, 7u64).unwrap());
    assert!(budget.used() < 100 << 10, "{}", budget.used());
    let resident: u64 = smaps::usage(&memory.ranges()).unwrap().iter().map(|usage| usage.resident_bytes).sum();
    assert!((1..=64 << 10).contains(&resident), "{resident}");
}

#[test]
fn a_guest_reads_the_same_while_the_tlb_grows_with_it() {
    let mut memory = Memory::new().unwrap();
    for page in 0..10_000 {
        memory.store(page * PAGE, page + 1).unwrap();
        assert_eq!(memory.load::<u64>(page / 2 * PAGE).unwrap(), page / 2 + 1);
    }
    memory.unmap(5000 * PAGE..).unwrap();
    assert!((0..10_000).all(|page| memory.load::<u64>(page * PAGE).ok() == (page < 5000).then_some(page + 1)));
}

#[test]
#[ignore = "needs transparent huge pages"]
fn a_memory_that_grows_gets_huge_pages_and_so_does_a_window() {
    for window in [0..0, 0..16 << 20] {
        let mut options = bounded(u64::MAX, None, false);
        options.window = window;
        let mut memory = Memory::with_options(options).unwrap();
        (0..4096).for_each(|page| memory.store(page * PAGE, 1u8).unwrap());
        let huge: u64 = smaps::usage(&memory.ranges()).unwrap().iter().map(|usage| usage.huge_bytes).sum();
        assert!(huge >= 8 << 20, "only {huge} bytes are in huge pages; does this host have them to give?");
    }
}

#[test]
fn a_tiny_guest_with_a_window_takes_one_mapping_and_no_huge_page() {
    let (mut options, before) = (bounded(u64::MAX, None, false), calls::thread_counts());
    options.window = 0..1 << 30;
    let mut memory = Memory::with_options(options).unwrap();
    memory.unmap(PAGE..1 << 29).unwrap();
    [0, (1 << 30) - 8].into_iter().for_each(|address| memory.store(address, 7u64).unwrap());
    assert_eq!(calls::thread_counts().since(before).mmap.count, 1);
    let resident: u64 = smaps::usage(&memory.ranges()).unwrap().iter().map(|usage| usage.resident_bytes).sum();
    assert!(resident <= 8 * faultline_host::page_size() as u64, "{resident}");
}

#[test]
fn a_window_is_charged_at_once() {
    let with_window = |bytes| {
        let mut options = bounded(4 << 20, None, false);
        options.window = PAGE..PAGE + bytes;
        Memory::with_options(options)
    };
    assert!(matches!(with_window(8 << 20), Err(Error::Map(_))));
    assert!(matches!(with_window(100), Err(Error::NotWholePages { .. })));
    let mut memory = with_window(3 << 20).unwrap();
    memory.write(PAGE, &vec![1; 3 << 20]).unwrap();
    assert_eq!((memory.usage().window_pages, memory.usage().resident_pages), (768, 0));
}
