//! When regions become dense and go back, and what that does to the memory's size.

use faultline_memory::{Budget, Memory, Options, Rights};

use crate::{PAGE, bounded};

const MIB: u64 = 1 << 20;
const REGION: u64 = 2 * MIB;

fn with_budget(options: Options) -> (Memory, Budget) {
    let budget = options.mapper.budget().clone();
    (Memory::with_options(options).unwrap(), budget)
}

/// The first `pages` of each of `regions`, which take turns, as they do under random stores.
fn in_turn(regions: std::ops::Range<u64>, pages: u64) -> impl Iterator<Item = u64> + Clone {
    (0..pages).flat_map(move |page| regions.clone().map(move |region| region * REGION + page * PAGE))
}

fn mark(memory: &mut Memory, addresses: impl Iterator<Item = u64>) {
    addresses.for_each(|address| memory.store(address, !address).unwrap());
}

#[track_caller]
fn assert_marked(memory: &mut Memory, addresses: impl Iterator<Item = u64>) {
    addresses.for_each(|address| assert_eq!(memory.load::<u64>(address).unwrap(), !address));
}

/// The most that a guest of these pages is charged, and its dense regions in the end.
fn peak(addresses: impl Iterator<Item = u64> + Clone, dense_regions: bool) -> (u64, u64) {
    let mut options = bounded(u64::MAX, None, false);
    options.dense_regions = dense_regions;
    let (mut memory, budget) = with_budget(options);
    mark(&mut memory, addresses.clone());
    assert_marked(&mut memory, addresses);
    (budget.peak(), memory.usage().dense_regions)
}

#[test]
fn lone_pages_and_regions_up_to_half_full_take_nothing_more() {
    for stride in [2, 3, 16, 512] {
        let pages = (0..4000).map(move |index| (15 + index * stride) * PAGE);
        assert_eq!(peak(pages.clone(), true), peak(pages, false), "every {stride}th page");
    }
}

#[test]
fn regions_just_over_half_full_take_under_twice_as_much() {
    let [(dense, regions), (paged, _)] = [true, false].map(|is_on| peak(in_turn(0..32, 272), is_on));
    assert!(regions == 32 && dense < 2 * paged + 4 * MIB, "{regions} regions, {dense} and {paged} bytes");
}

#[test]
fn a_guest_too_small_to_move_its_pages_is_dense_only_where_it_is_written_in_order() {
    let regions = |addresses: Vec<u64>, moves_from_bytes| {
        let mut options = bounded(u64::MAX, None, false);
        options.moves_from_bytes = moves_from_bytes;
        let mut memory = Memory::with_options(options).unwrap();
        mark(&mut memory, addresses.iter().copied());
        assert_marked(&mut memory, addresses.into_iter());
        memory.usage().dense_regions
    };
    let shuffled = || (0..6 * 512).map(|index| index * 1237 % (6 * 512) * PAGE).collect();
    assert_eq!([16 * MIB, 4 * MIB].map(|least| regions(shuffled(), least)), [0, 6]);
    assert_eq!(regions((0..6 * 512).map(|page| page * PAGE).collect(), 16 * MIB), 6);
}

#[test]
fn a_full_guest_reuses_the_frames_that_its_pages_left() {
    let in_order = (0..32 * 512).map(|page| page * PAGE);
    for (bytes, regions) in [peak(in_turn(0..32, 512), true), peak(in_order, true)] {
        assert!(regions == 32 && bytes < 72 * MIB, "{regions} regions in {bytes} bytes");
    }
}

#[test]
fn a_guest_that_fits_its_budget_in_single_pages_still_fits() {
    let pages_that_fit = |dense_regions| {
        let mut options = bounded(48 * MIB, None, false);
        options.dense_regions = dense_regions;
        let (mut memory, mut most_dense) = (Memory::with_options(options).unwrap(), 0);
        let addresses = (0..).flat_map(|region| in_turn(region..region + 1, 300));
        let fits = |&address: &u64| {
            most_dense = most_dense.max(memory.usage().dense_regions);
            memory.store(address, !address).is_ok()
        };
        let count = addresses.clone().take_while(fits).count();
        assert_marked(&mut memory, addresses.take(count));
        assert_eq!(most_dense > 0, dense_regions);
        count
    };
    assert_eq!(pages_that_fit(true), pages_that_fit(false));
}

#[test]
fn runs_that_fill_other_regions_each_time_take_no_more_memory() {
    let (mut memory, budget) = with_budget(bounded(u64::MAX, None, false));
    memory.checkpoint();
    for run in 0..50 {
        mark(&mut memory, in_turn(2 * run..2 * run + 1, 300));
        assert!(memory.usage().dense_regions > 0);
        memory.reset().unwrap();
    }
    assert!(memory.digest().unwrap() == 0 && budget.peak() < 12 * MIB, "{}", budget.peak());
}

/// Short enough for Miri: see `scripts/sanitize`.
#[test]
fn a_short_tour_of_regions_that_change_form() {
    let mut memory = Memory::new().unwrap();
    let (some, lone) = (|| in_turn(0..5, 272).step_by(97), (0..8).map(|index| (9 + index) << 30));
    mark(&mut memory, lone.clone());
    memory.protect(PAGE..2 * PAGE, Rights::WRITE).unwrap();
    memory.track_pages();
    // The fifth region's frame is gathered from those that the others' pages left.
    mark(&mut memory, in_turn(0..5, 272));
    assert_eq!((memory.usage().dense_regions, memory.take_dirty_pages().len()), (5, 5 * 272));
    assert_marked(&mut memory, some().chain(some()).chain(lone.clone()));
    assert!(memory.load::<u8>(PAGE).is_err());
    assert_eq!(memory.fetch::<u64>(REGION).unwrap(), !REGION);

    for _ in 0..2 {
        mark(&mut memory, some());
        assert_marked(&mut memory, some());
        let mut expected = Vec::from_iter(some());
        expected.sort_unstable();
        assert!(memory.take_dirty_pages().eq(expected) && memory.take_read_pages().len() >= some().count());
    }

    memory.checkpoint();
    (0..9).for_each(|_| memory.store(PAGE - 4, u64::MAX).unwrap());
    memory.reset().unwrap();
    assert!(memory.take_dirty_pages().eq([0, PAGE]));

    memory.unmap(4 * REGION + 2 * PAGE..5 * REGION).unwrap();
    let more = (0..).map(|index| (99 + index) << 30);
    more.take_while(|&address| memory.store(address, 1u8).is_ok() && memory.usage().dense_regions == 5).for_each(drop);
    assert_eq!(memory.usage().dense_regions, 4);
    assert_marked(&mut memory, in_turn(4..5, 2).chain(lone));
}
