//! Made-up calls, faults and samples, and the sites that must come of them.

use std::ops::Range;

use faultline_account::{
    CallEffect, Change, Event, EventKind, FaultKind, MappingChange, MemoryCall, Mode, Region, Sample, Samples,
    SiteMatch, Source, Stack,
};
use serde_json::{Value, json};

use super::{MS, ORIGIN_NS, VERSION_1, ending, fault, frame, measurement, provenance, report};
use faultline_recording::Recorder;

const PAGE: u64 = 4096;
/// Each has one stack, in which it calls `memset` or `malloc`.
const FUNCTIONS: [&str; 4] = ["first", "second", "writer", "copier"];

fn call(ms: u64, call: EventKind, effect: CallEffect, pages: Range<u64>, stack: u32) -> MappingChange {
    changed(ms, MemoryCall { call, effect, ..mapping(pages, stack) })
}

fn mapping(pages: Range<u64>, stack: u32) -> MemoryCall {
    let (call, effect, range) = (EventKind::Mmap, CallEffect::Map, pages.start * PAGE..pages.end * PAGE);
    MemoryCall { call, effect, range, moved_from: 0..0, populated: 0, duration_ns: 0, weight: 1, stack: Some(stack) }
}

fn changed(ms: u64, call: MemoryCall) -> MappingChange {
    MappingChange { time_ns: ORIGIN_NS + ms * MS, pid: 7, change: Change::Called(Box::new(call)) }
}

fn touch(ms: u64, pages: Range<u64>) -> impl Iterator<Item = Event> {
    let region = Some(Region::Anonymous);
    pages.map(move |page| Event {
        region,
        ip: Some(0x500),
        new_bytes: Some(PAGE),
        ..fault(ms * MS + page, page * PAGE, 1000)
    })
}

/// The faults come late, after a measurement that covers them.
fn recorded(mappings: Vec<MappingChange>, faults: impl Iterator<Item = Event>, sampled: &[(u64, u32)]) -> Value {
    let frames = FUNCTIONS.iter().chain(&["memset"]).map(|function| frame(function, 1, false)).collect();
    let site = Some(SiteMatch { depth: 1, source: Source::Allocator });
    let stack = |frame| Stack { frames: vec![4, frame], mode: Mode::Fault, phase: "alloc".into(), rule: None, site };
    let sample = |&(ms, stack)| Sample { time_ns: ORIGIN_NS + ms * MS, tid: 7, stack, count: 1, ip: Some(0x500) };
    let (stacks, samples) = ((0..4).map(stack).collect(), sampled.iter().map(sample).collect());
    let mut recorder = Recorder::new(Vec::new(), provenance()).unwrap();
    recorder.samples(Samples { frames, stacks, samples, mappings, lost_calls: Some(0), ..Samples::default() });
    recorder.measure(&measurement(50), None).unwrap();
    recorder.events(&faults.collect::<Vec<_>>(), 0);
    report(&recorder.finish(ending(100)).unwrap())
}

fn column(list: &Value, keys: &[&str]) -> Value {
    list.as_array().unwrap().iter().map(|entry| keys.iter().map(|key| entry[key].clone()).collect::<Value>()).collect()
}

#[test]
fn a_fault_goes_to_who_owned_its_address_then_and_memset_to_its_callers() {
    let calls = vec![
        changed(1, mapping(100..110, 0)),
        call(3, EventKind::Munmap, CallEffect::Unmap, 100..110, 3),
        call(4, EventKind::Brk, CallEffect::Map, 100..130, 1),
    ];
    let repeats = touch(5, 100..130).map(|fault| Event { fault_kind: Some(FaultKind::Repeat), ..fault });
    let report = recorded(calls, touch(2, 100..110).chain(repeats).chain(touch(7, 1..3)), &[(3, 2), (6, 3)]);
    let sites = &report["sites"];
    assert_eq!(
        column(sites, &["function", "faults", "repeat_faults", "fault_ns", "mapped_bytes"]),
        json!([
            ["second", 30, 30, 30_000, 30 * PAGE],
            ["first", 10, 0, 10_000, 10 * PAGE],
            ["[static data, main stack or earlier mappings]", 2, 0, 2000, 0]
        ])
    );
    assert_eq!([&sites[1]["released_by"]["function"], &sites[1]["released_by"]["call"]], ["copier", "munmap"]);
    assert_eq!([&sites[0]["released_by"], &sites[1]["lines"][0]["function"]], [&Value::Null, &json!("writer")]);
    assert_eq!(sites[2]["released_by"], Value::Null);
    let lines = column(&report["faulting_lines"], &["function", "through", "faults"]);
    assert_eq!(lines, json!([["copier", "memset", 32], ["writer", "memset", 10]]));
}

#[test]
fn memory_changes_hands_when_it_is_committed_moved_or_inherited() {
    let moved = MemoryCall { call: EventKind::Mremap, moved_from: 100 * PAGE..104 * PAGE, ..mapping(300..308, 2) };
    let calls = vec![
        call(1, EventKind::Mmap, CallEffect::Reserve, 100..200, 0),
        call(2, EventKind::Mprotect, CallEffect::Commit, 100..104, 1),
        // What is in use already stays its owner's.
        call(3, EventKind::Mprotect, CallEffect::Commit, 100..104, 3),
        changed(5, moved),
        MappingChange { time_ns: ORIGIN_NS + 6 * MS, pid: 8, change: Change::ForkedFrom(7) },
    ];
    let in_child = touch(7, 300..308).map(|fault| Event { pid: 8, tid: 8, ..fault });
    let report = recorded(calls, touch(4, 100..104).chain(in_child), &[]);
    let sites = column(&report["sites"], &["function", "faults", "mapped_bytes", "arena"]);
    assert_eq!(sites, json!([["writer", 8, 4 * PAGE, false], ["second", 4, 4 * PAGE, true]]));
    assert_eq!(column(&report["faulting_lines"], &["function", "faults"]), json!([["[not sampled]", 12]]));
}

#[test]
fn faults_after_calls_without_stacks_are_shared_as_those_of_the_drawn_calls_were() {
    let drawn = |pages, stack| changed(1, MemoryCall { weight: 5, ..mapping(pages, stack) });
    let passed_over = |pages| changed(1, MemoryCall { weight: 0, stack: None, ..mapping(pages, 0) });
    // The third touches nothing, and the fourth is so rare that it stands for itself.
    let mut calls = vec![drawn(100..104, 0), drawn(110..114, 1), drawn(120..124, 2), changed(1, mapping(130..134, 3))];
    calls.extend([200..204, 210..214, 220..224, 230..234, 300..364].map(passed_over));
    let touched = [100..103, 110..111, 130..134, 200..204, 210..214, 220..224, 300..301];
    let report = recorded(calls, touched.into_iter().flat_map(|pages| touch(2, pages)), &[]);
    assert_eq!(
        column(&report["sites"], &["function", "faults", "calls"]),
        json!([["first", 3 + 9, 5], ["copier", 4, 1], ["second", 1 + 3, 5], ["[no stack]", 1, 0]])
    );
    assert!(report["recording"]["remarks"].to_string().contains("are estimates"));
}

#[test]
fn a_site_holds_what_it_touched_and_has_not_given_back() {
    let moved = MemoryCall { call: EventKind::Mremap, moved_from: 200 * PAGE..210 * PAGE, ..mapping(300..320, 2) };
    let ended = |ms, pid| MappingChange { time_ns: ORIGIN_NS + ms * MS, pid, change: Change::Ended };
    let calls = vec![
        changed(1, mapping(100..150, 0)),
        changed(1, mapping(200..210, 1)),
        call(3, EventKind::Madvise, CallEffect::Purge, 105..150, 3),
        changed(4, moved),
        changed(4, MemoryCall { populated: 2, ..mapping(400..402, 3) }),
        MappingChange { time_ns: ORIGIN_NS + 5 * MS, pid: 8, change: Change::ForkedFrom(7) },
        ended(8, 7),
        ended(9, 8),
    ];
    let only_read = touch(2, 140..150).map(|fault| Event { new_bytes: Some(0), ..fault });
    let faults = touch(2, 100..130).chain(touch(2, 200..208)).chain(only_read).chain(touch(6, 306..312));
    let sites =
        column(&recorded(calls, faults, &[])["sites"], &["function", "held_at_peak_bytes", "held_at_end_bytes"]);
    let held = |function, peak: u64, end: u64| json!([function, peak * PAGE, end * PAGE]);
    assert_eq!(sites, json!([held("first", 30, 5), held("second", 8, 0), held("writer", 0, 12), held("copier", 0, 2)]));
}

#[test]
fn a_recording_without_sites_says_that_they_are_unknown() {
    let report = report(VERSION_1);
    assert_eq!([&report["sites"], &report["faulting_lines"]], [&Value::Null; 2]);
}
