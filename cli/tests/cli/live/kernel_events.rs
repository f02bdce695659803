//! `trace` on a replay in its own process.

use std::process::Stdio;

use serde_json::Value;

use super::support::{Running, json_lines, number, planted_c, touch_trace};
use crate::common::{MOVED_PAGES, Scratch, eventually, failed, succeeded};

/// The events, once the summary has been checked against them.
#[track_caller]
pub(super) fn accounted_for(text: &str) -> Vec<Value> {
    let mut events = json_lines(text);
    let summary = events.pop().unwrap();
    let [produced, delivered, dropped] = ["produced", "delivered", "dropped"].map(|key| number(&summary, key));
    assert!(summary["kind"] == "summary" && delivered + dropped == produced, "{summary}");
    assert_eq!(events.len() as u64, delivered);
    events
}

pub(super) fn guest_faults(events: &[Value]) -> usize {
    events.iter().filter(|event| event["kind"] == "fault" && event["region"] == "guest").count()
}

#[test]
#[ignore = "needs eBPF privilege"]
fn every_guest_page_is_a_fault_and_filters_apply_in_the_kernel() {
    let scratch = Scratch::new();
    touch_trace(&scratch, 2000);
    let traced = |filter: &str| accounted_for(&scratch.ok(&format!("trace --json --thp none {filter} touch.bin")));
    let events = traced("");
    let faults = guest_faults(&events);
    assert_eq!(faults, 2000 + MOVED_PAGES);
    assert!(events.iter().all(|event| number(event, "duration_ns") > 0 && number(event, "address") > 0));

    // What the kernel filters out is not even produced, which `accounted_for` would notice.
    let calls = traced("--kind mmap,munmap");
    assert!(calls.iter().all(|event| event["kind"] == "mmap" || event["kind"] == "munmap"));
    assert!(calls.iter().any(|event| event["kind"] == "munmap" && event["region"] == "guest"));
    // No machine frees 2,000 pages in 20 µs.
    let slow = traced("--min-duration 20us");
    assert!(slow.iter().all(|event| number(event, "duration_ns") >= 20_000));
    assert!(slow.iter().any(|event| event["kind"] == "munmap" && event["region"] == "guest"));

    let output = scratch.run("trace --thp none -e fault touch.bin");
    let lines_with = |words: &str| succeeded(&output).lines().filter(|line| line.contains(words)).count();
    // On a busy machine a fault can be printed before its frame has got a page.
    assert!(lines_with(" guest  ") == faults && lines_with(", guest page 0x") > 1000);
    assert!(failed(0, &output).contains("delivered, 0 dropped"));
}

#[test]
#[ignore = "needs eBPF privilege"]
fn a_reader_that_does_not_read_holds_nothing_up() {
    let scratch = Scratch::new();
    let planted = planted_c(&scratch);
    let command = format!("sh -c '{planted} map 80000 >/dev/null; touch finished'");
    let mut run = Running::start(scratch.command(&format!("trace -- {command}")));
    eventually("the command's end", || scratch.path("finished").exists().then_some(()));
    let output = run.rest();
    let said = failed(0, &output).replace(',', "");
    let counts: Vec<usize> = said.split(' ').filter_map(|word| word.parse().ok()).collect();
    let [produced, delivered, dropped] = counts[..] else { panic!("{said}") };
    assert!(produced > 160_000 && dropped > 0 && delivered + dropped == produced, "{said}");
    assert_eq!(succeeded(&output).lines().count(), 1 + delivered);
}

#[test]
#[ignore = "needs eBPF privilege"]
fn a_closed_pipe_ends_the_replay_quietly() {
    let scratch = Scratch::new();
    let (reader, writer) = std::io::pipe().unwrap();
    let (trace, _never_ends) = std::io::pipe().unwrap();
    drop(reader);
    let output = scratch.command("trace -").stdin(trace).stdout(writer).stderr(Stdio::piped()).output().unwrap();
    assert_eq!(failed(0, &output), "");
}
