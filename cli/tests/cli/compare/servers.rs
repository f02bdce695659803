//! Commands that are servers. The server here is a shell, which is ready once it has made a file.

use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use super::each;
use crate::common::{Scratch, eventually, failed};

const COMPARE: &str = "compare --json --runs 2 --probed-runs 0 --ready 'rm ready' --vary RATE=100,400";
/// It takes 40 MiB, and has a child in a session of its own.
const SERVER: &str = "dd if=/dev/zero of=/dev/null bs=40M count=1; echo $RATE >rate; \
                      setsid sleep 600 & echo $$ $! >>pids; : >ready; wait";

#[track_caller]
fn assert_all_are_gone(scratch: &Scratch, count: usize) {
    let pids = std::fs::read_to_string(scratch.path("pids")).unwrap();
    std::fs::remove_file(scratch.path("pids")).unwrap();
    assert_eq!(pids.split_whitespace().count(), count);
    assert!(pids.split_whitespace().all(|pid| !std::path::Path::new("/proc").join(pid).exists()), "{pids}");
}

#[test]
fn the_server_gets_the_setting_and_gives_the_memory_and_the_load_gives_the_figure() {
    let scratch = Scratch::new();
    let load = r#"--load 'echo rate $(cat rate)$RATE' --metric 'rate (\d+)' --higher-is-better"#;
    // The second puts itself in the background.
    for (server, probed) in [(format!("sh -c '{SERVER}'"), 1), (format!("setsid --fork sh -c '{SERVER}'"), 0)] {
        let compare = COMPARE.replace("--probed-runs 0", &format!("--probed-runs {probed} --probes fallback"));
        let result = scratch.json(&format!("{compare} {load} -- {server}"));
        assert_eq!(
            (each(&result["arms"], "metric"), &result["verdict"]["winner"]),
            (json!([100.0, 400.0]), &json!("400"))
        );
        let arm = &result["arms"][0];
        assert!(
            arm["fault_count"].as_u64() > Some(20) && arm["probed"].as_array().unwrap().len() == probed,
            "{result}"
        );
        assert!(arm["peak_resident_bytes"].as_u64() > Some(40 << 20), "{arm}");
        assert_all_are_gone(&scratch, 12 + 4 * probed);
    }
}

#[test]
fn a_failure_names_who_failed_and_leaves_nothing_running() {
    let scratch = Scratch::new();
    let error = scratch.fails(5, &format!("{COMPARE} --load 'echo refused; exit 5' -- sh -c '{SERVER}'"));
    assert!(error.contains("the load exited with status 5\n  refused"), "{error}");
    assert_all_are_gone(&scratch, 2);
    let error = scratch
        .fails(4, &format!("{COMPARE} --load true -- sh -c 'sleep 600 & echo $! >pids; echo port in use; exit 4'"));
    assert!(error.contains("status 4 before it was ready\n  port in use"), "{error}");
    assert_all_are_gone(&scratch, 1);
    assert!(scratch.fails(1, &format!("{COMPARE} --load true --ready-timeout 0.1 -- sleep 600")).contains("not ready"));
}

#[test]
fn an_interrupt_stops_the_server_and_the_load() {
    let scratch = Scratch::new();
    let load = "sleep 600 & echo $$ $! >>pids; : >loading; wait";
    let mut command = scratch.command(&format!("{COMPARE} --load '{load}' -- sh -c '{SERVER}'"));
    let compare = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    eventually("the load", || scratch.path("loading").exists().then_some(()));
    kill_process(Pid::from_child(&compare), Signal::INT).unwrap();
    failed(1, &compare.wait_with_output().unwrap());
    assert_all_are_gone(&scratch, 4);
}
