//! Commands as arms.

use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use super::{QUICK, each, host_gave_huge_pages};
use crate::common::{BINARY, Scratch, eventually, failed, succeeded};

#[test]
fn the_much_faster_command_wins() {
    let result = Scratch::new().json("compare --runs 8 --probed-runs 0 -- sleep 0.4 ::: true");
    assert_eq!(each(&result["arms"], "name"), json!(["sleep 0.4", "true"]));
    assert_eq!(result["verdict"]["winner"], "true");
    assert!(result["arms"][0]["median_ns"].as_u64().unwrap() >= 400_000_000);
}

#[test]
fn every_run_is_a_fresh_process_and_only_none_has_thp_disabled() {
    let scratch = Scratch::new();
    let script = "echo {thp} $(grep THP_enabled /proc/$$/status) $$ >>log; echo noise";
    let output = scratch.run(&format!("compare --json --runs 2 --probed-runs 1 --probes fallback -- sh -c '{script}'"));
    serde_json::from_str::<Value>(&succeeded(&output)).unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stderr).matches("noise").count(), 2);
    let log = std::fs::read_to_string(scratch.path("log")).unwrap();
    let allowed = std::fs::read_to_string("/proc/self/status").unwrap().contains("THP_enabled:\t1");
    assert_eq!(log.matches("none THP_enabled: 0").count(), 4);
    assert_eq!(log.matches(&format!("system THP_enabled: {}", u8::from(allowed))).count(), 4);
    assert_eq!(log.lines().collect::<std::collections::HashSet<_>>().len(), 8);
}

#[test]
fn huge_pages_are_seen_in_a_commands_children() {
    let scratch = Scratch::new();
    scratch.ok("gen touch --size 32M -o a.bin");
    // The replay holds its memory while its input stays open. The padding pushes the touches through any buffer.
    scratch.ok("gen fib -n 100k -o padding.bin");
    let script = format!("(cat a.bin padding.bin; sleep 0.6) | \"{BINARY}\" replay -");
    let result = scratch.json(&format!("compare --runs 1 --probed-runs 0 -- sh -c '{script}'"));
    let (none, system) = (&result["arms"][0], &result["arms"][1]);
    assert_eq!(none["huge_bytes"], 0);
    if host_gave_huge_pages(&result, system) {
        assert!(system["huge_bytes"].as_u64().unwrap() > 0);
    }
}

#[test]
fn a_commands_failure_is_reported_and_its_status_passed_on() {
    let scratch = Scratch::new();
    let error = scratch.fails(7, &format!("compare {QUICK} --vary n=0,7 -- sh -c 'echo last words >&2; exit {{n}}'"));
    assert!(error.contains("arm 7: sh exited with status 7\n  last words"), "{error}");
    assert!(scratch.fails(127, "compare -- ./absent").contains("cannot run ./absent"));
}

#[test]
fn an_interrupt_ends_the_child_and_reports_the_whole_rounds() {
    let scratch = Scratch::new();
    // Two warm-ups and two rounds pass; the second run of the third round hangs.
    let script = "echo >>log; [ $(wc -l <log) -lt 8 ] || { echo $$ >hung; exec sleep 600; }";
    let mut command = scratch.command(&format!("compare --json --vary n=1,2 -- sh -c '{script}' {{n}}"));
    let compare = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let hung: u32 = eventually("the hang", || std::fs::read_to_string(scratch.path("hung")).ok()?.trim().parse().ok());
    kill_process(Pid::from_child(&compare), Signal::INT).unwrap();
    let output = compare.wait_with_output().unwrap();
    failed(1, &output);
    let result: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(result["stopped"], "interrupted");
    assert!(result["arms"].as_array().unwrap().iter().all(|arm| arm["runs"].as_array().unwrap().len() == 2));
    assert!(!std::path::Path::new(&format!("/proc/{hung}")).exists());
}
