//! Scripted threads, whose whole is known.

use faultline_account::{FaultKind, Row};

use super::*;

const MS: u64 = 1_000_000;
const CLOCK: Clock = Clock { period_ns: 2 * MS, sample_ns: 0, switch_ns: 0 };

/// A burst of 10 ms with 100 faults and 20 calls of munmap, and then a gap that is nine times all that.
fn cycle(repeats: u64) -> Reading {
    let mut reading = Reading {
        tid: 7,
        span_ns: 10 * MS,
        cpu_ns: 10 * MS,
        own_ns: 6 * MS,
        rows: [(Row::FaultGuest, 4 * MS)].into_iter().collect(),
        faults: [0, 100, 0],
        rusage_faults: 100,
        gaps: Gaps {
            span_ns: 100 * MS,
            cpu_ns: 90 * MS,
            runqueue_ns: 3 * MS,
            faults: 900,
            kernel_samples: [(Row::FaultOther, 18)].into_iter().collect(),
            user_samples: 27,
            ..Gaps::default()
        },
        ..Reading::default()
    };
    reading.kinds[FaultKind::Repeat as usize].count = repeats;
    reading.kinds[FaultKind::FirstTouch as usize].count = 100 - repeats;
    reading.syscalls.munmap.count = Some(20);
    reading
}

fn filled(cycles: impl IntoIterator<Item = Reading>) -> (Reading, Estimate) {
    let (mut readings, mut extrapolator) = (Readings::default(), Extrapolator::new(CLOCK));
    for cycle in cycles {
        readings.add(cycle);
        extrapolator.cut(&readings.total());
    }
    fill(&mut readings, &extrapolator);
    for reading in readings.iter() {
        assert_eq!(reading.rows.total_ns() + reading.own_ns, reading.span_ns);
    }
    (readings.total(), readings.estimate.unwrap())
}

fn repeats(total: &Reading) -> u64 {
    total.kinds[FaultKind::Repeat as usize].count
}

#[test]
fn a_steady_program_is_made_whole() {
    let (total, estimate) = filled((0..100).map(|_| cycle(30)));
    assert_eq!((total.faults, total.rusage_faults, repeats(&total)), ([0, 100_000, 0], 100_000, 30_000));
    assert_eq!((total.cpu_ns, total.own_ns, total.syscalls.munmap.count), (10_000 * MS, 6000 * MS, Some(20_000)));
    let rows = [Row::FaultGuest, Row::FaultOther, Row::Runqueue, Row::Blocked].map(|row| total.rows.get(&row));
    assert_eq!(rows, [4000, 0, 300, 700].map(|ms| Some(ms * MS)));
    assert!(estimate.count_errors["faults.repeat"] < 300 && !estimate.count_errors.contains_key("syscalls.fork.count"));
}

#[test]
fn bursts_that_differ_widen_the_error() {
    let (total, estimate) = filled((0..100).map(|index| cycle(if index % 5 == 0 { 100 } else { 0 })));
    let error = estimate.count_errors["faults.repeat"];
    assert!(repeats(&total).abs_diff(20_000) < error && (4000..12_000).contains(&error), "{error}");
}

#[test]
fn the_first_burst_stands_for_the_gaps_only_until_there_is_another() {
    assert_eq!(repeats(&filled([cycle(10)]).0), 100);
    assert_eq!(repeats(&filled([cycle(10), cycle(100)]).0), 10 + 100 + 2 * 900);
}

#[test]
fn a_change_of_ways_leaves_old_gaps_as_they_were() {
    let repeats_after = |cycles| repeats(&filled((0..cycles).map(|index| cycle(if index < 200 { 0 } else { 100 }))).0);
    assert_eq!(repeats_after(310) - repeats_after(300), 10_000);
}

#[test]
fn a_storm_that_no_burst_saw_is_counted_and_its_kind_is_in_doubt() {
    let mut storm = cycle(0);
    storm.gaps.faults = 1_000_000;
    let (total, estimate) = filled((0..10).map(|_| cycle(0)).chain([storm, cycle(0)]));
    assert_eq!((total.rusage_faults, total.faults.iter().sum::<u64>()), (1_011_100, 1_011_100));
    assert!(estimate.count_errors["faults.repeat"] > 900_000, "{:?}", estimate.count_errors);
}

#[test]
fn short_lived_threads_share_their_samples() {
    let thread = |tid: u32| {
        let kernel_samples = [(Row::Munmap, tid.is_multiple_of(40).into())].into_iter().collect();
        let user_samples = (tid % 40 == 1).into();
        let gaps = Gaps { span_ns: MS, cpu_ns: MS / 10, kernel_samples, user_samples, ..Gaps::default() };
        Reading { tid, gaps, ..Reading::default() }
    };
    let (total, _) = filled((1..=400).map(thread));
    assert_eq!((total.rows.get(&Row::Munmap), total.own_ns), (Some(20 * MS), 20 * MS));
}

#[test]
fn parts_add_up() {
    assert_eq!((apportion(10, [1, 1, 1]), apportion(10, [0, 0])), ([3, 3, 4], [0, 0]));
}
