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
    pages.map(move |page| Event { region, ip: Some(0x500), ..fault(ms * MS + page, page * PAGE, 1000) })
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
fn a_sampled_call_stands_for_those_that_were_passed_over() {
    let passed_over = MemoryCall { weight: 0, stack: None, ..mapping(100..102, 0) };
    let calls = vec![changed(1, MemoryCall { weight: 5, ..mapping(100..102, 0) }), changed(3, passed_over)];
    let report = recorded(calls, touch(2, 100..102).chain(touch(4, 100..102)), &[]);
    assert_eq!(column(&report["sites"], &["function", "faults", "calls"]), json!([["first", 10, 5]]));
    assert!(report["recording"]["remarks"].to_string().contains("are estimates"));
}

#[test]
fn a_recording_without_sites_says_that_they_are_unknown() {
    let report = report(VERSION_1);
    assert_eq!([&report["sites"], &report["faulting_lines"]], [&Value::Null; 2]);
}
