//! Commands as arms.

use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::process::{Command, Stdio};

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
    let output = scratch.run(&format!(
        "compare --json --runs 2 --probed-runs 1 --probes fallback --vary thp=none,system -- sh -c '{script}'"
    ));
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

/// The distinct lines that the runs appended to `log`, and how many there were in all.
fn logged(scratch: &Scratch) -> (Vec<String>, usize) {
    let log = String::from_utf8_lossy(&std::fs::read(scratch.path("log")).unwrap()).into_owned();
    std::fs::remove_file(scratch.path("log")).unwrap();
    let distinct: std::collections::BTreeSet<String> = log.lines().map(str::to_owned).collect();
    (distinct.into_iter().collect(), log.lines().count())
}

#[test]
fn every_run_gets_the_whole_input_from_a_file_or_a_pipe() {
    let scratch = Scratch::new();
    scratch.write("input", vec![b'x'; 300_000]);
    let words = "compare --runs 2 --probed-runs 1 --probes fallback --vary thp=none,system -- sh -c 'wc -c >>log'";
    succeeded(&scratch.command(words).stdin(std::fs::File::open(scratch.path("input")).unwrap()).output().unwrap());
    assert_eq!(logged(&scratch), (vec!["300000".to_owned()], 8));

    let piped = |words: &str, feed: fn(&mut std::process::ChildStdin), closes: bool| {
        let mut compare = scratch.command(words).stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap();
        let mut input = compare.stdin.take().unwrap();
        feed(&mut input);
        let _open = (!closes).then_some(input);
        assert!(eventually("compare's end", || compare.try_wait().unwrap()).success());
        logged(&scratch)
    };
    assert_eq!(piped(words, |pipe| pipe.write_all(&[b'x'; 300_000]).unwrap(), true), (vec!["300000".to_owned()], 8));
    // A pipe that never ends is read only as far as the command reads it.
    let first_line = words.replace("wc -c", "head -n 1");
    assert_eq!(piped(&first_line, |pipe| pipe.write_all(b"one\n").unwrap(), false), (vec!["one".to_owned()], 8));
}

#[test]
fn a_pipe_that_the_words_name_is_replayed_or_refused() {
    let scratch = Scratch::new();
    let compare = format!("'{BINARY}' compare --runs 2 --probed-runs 1 --probes fallback --vary thp=none,system --");
    let bash = |script: &str| Command::new("bash").args(["-c", script]).current_dir(scratch.dir()).output().unwrap();
    succeeded(&bash(&format!(
        r#"{compare} sh -c 'cat "$0" "${{1#in=}}" | wc -c >>log' <(head -c 300000 /dev/zero) in=<(echo 1)"#
    )));
    assert_eq!(logged(&scratch), (vec!["300002".to_owned()], 8));
    assert!(failed(2, &bash(&format!("mkfifo pipe; {compare} cat pipe"))).contains("named pipe"));
}

#[test]
fn only_the_warm_up_has_its_memory_read_and_the_environment_varies_in_size() {
    let scratch = Scratch::new();
    let script = "env | wc -c >>log; [ $(wc -l <log) -gt 2 ] || sleep 0.5";
    let result = scratch.json(&format!("compare --runs 3 --probed-runs 0 --vary thp=none,system -- sh -c '{script}'"));
    let arm = &result["arms"][0];
    assert!(
        arm["warm_up"]["huge_bytes"] == 0 && arm["huge_bytes"] == 0 && arm["peak_resident_bytes"].is_u64(),
        "{arm}"
    );
    assert_eq!(
        (each(&arm["runs"], "huge_bytes"), each(&arm["runs"], "mappings")),
        (json!([null, null, null]), json!([{}, {}, {}]))
    );
    assert!(logged(&scratch).0.len() >= 5);
}

#[test]
fn a_printed_figure_decides_the_verdict_and_the_gate() {
    let scratch = Scratch::new();
    let compare = "compare --json --runs 3 --probed-runs 0 --metric 'rate (.*)' --vary n=4k,1000";
    let command = "-- sh -c 'echo rate 1; echo rate {n}; exit 1'";
    assert!(scratch.fails(1, &format!("{compare} {command}")).contains("--ignore-failure"));
    let output = scratch.run(&format!("{compare} -i --higher-is-better --fail-above 10 {command}"));
    assert!(failed(1, &output).contains("+300.0% worse"));
    let result: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(
        (&result["verdict"]["winner"], each(&result["arms"], "metric")),
        (&json!("4k"), json!([4000.0, 1000.0]))
    );
    assert_eq!(scratch.json(&format!("{compare} -i {command}"))["verdict"]["winner"], "1000");
    let error = scratch.fails(1, &format!("{compare} -- echo speed {{n}}"));
    assert!(error.contains("nothing that matches") && error.contains("speed 4k"), "{error}");
}

#[test]
fn values_may_hold_commas_be_empty_or_set_variables() {
    let scratch = Scratch::new();
    let result = scratch.json(&format!(r#"compare {QUICK} --vary 'x=,a\,b' -- sh -c 'echo $# $1 >>log' sh {{x}}"#));
    assert_eq!(each(&result["arms"], "name"), json!(["(empty)", "a,b"]));
    assert_eq!(logged(&scratch).0, ["0", "1 a,b"]);

    let axes = "--vary MODE=default,,fast --vary env:lower=1";
    scratch.ok(&format!(
        "compare --runs 1 --probed-runs 1 --probes fallback {axes} -- sh -c 'echo ${{MODE-unset}}/${{MODE}}/$lower >>log'"
    ));
    assert_eq!(logged(&scratch), (["//1", "fast/fast/1", "unset//1"].map(String::from).to_vec(), 9));
}

#[test]
fn a_word_that_is_not_utf8_reaches_every_run() {
    let scratch = Scratch::new();
    let mut compare =
        scratch.command("compare --runs 1 --probed-runs 1 --probes fallback --vary n=1,2 -- sh -c 'printf %s \"$0\" | od -An -tx1 >>log'");
    succeeded(&compare.arg(std::ffi::OsStr::from_bytes(b"\xff{n}")).output().unwrap());
    assert_eq!(logged(&scratch), (vec![" ff 31".to_owned(), " ff 32".to_owned()], 6));
}

#[test]
fn a_preparation_comes_before_each_run() {
    let scratch = Scratch::new();
    let runs = "--runs 2 --probed-runs 1 --probes fallback --vary n=1,2";
    scratch.ok(&format!("compare {runs} --prepare 'echo {{n}} >ready' -- sh -c 'cat ready >>log && rm ready'"));
    assert_eq!(logged(&scratch), (vec!["1".to_owned(), "2".to_owned()], 8));
    let error = scratch.fails(3, "compare --prepare 'echo no room >&2; exit 3' -- true");
    assert!(error.contains("preparation exited with status 3\n  no room"), "{error}");
}

#[test]
fn the_gate_fails_only_on_a_measure_that_grew() {
    let scratch = Scratch::new();
    let (small, large) = ("dd if=/dev/zero of=/dev/null count=1 bs=1M", "dd if=/dev/zero of=/dev/null count=1 bs=40M");
    let gate = "compare --json --runs 6 --probed-runs 0 --fail-above 50 --fail-on memory";
    let output = scratch.run(&format!("{gate} -- {small} ::: {large}"));
    assert!(failed(1, &output).contains("above the limit of 50%"));
    let check = &serde_json::from_slice::<Value>(&output.stdout).unwrap()["gate"][0];
    assert!(check["outcome"] == "failed" && check["interval"][0].as_f64().unwrap() > 1.5, "{check}");
    assert_eq!(scratch.json(&format!("{gate} -- {large} ::: {small}"))["gate"][0]["outcome"], "passed");
    let once = gate.replace("--runs 6", "--runs 1");
    assert!(scratch.fails(3, &format!("{once} -- {large} ::: {small}")).contains("too few rounds"));
}

#[test]
fn diff_gates_on_the_same_measures_and_warns_of_a_busy_run() {
    let scratch = Scratch::new();
    let record = "record --probes fallback -o";
    scratch.ok(&format!("{record} small.rec -- dd if=/dev/zero of=/dev/null count=1 bs=1M"));
    scratch.ok(&format!("{record} large.rec -- dd if=/dev/zero of=/dev/null count=1 bs=200M"));
    let gate = "--fail-above 30 --fail-on faults,memory";
    let error = scratch.fails(1, &format!("diff small.rec large.rec {gate}"));
    assert!(error.contains("more page faults") && error.contains("more peak memory"), "{error}");
    scratch.ok(&format!("diff large.rec small.rec {gate}"));
    assert!(
        scratch.fails(3, "diff small.rec large.rec --fail-above 5 --fail-on cpu --noise 1e9").contains("undecided")
    );

    // More busy processes than CPUs.
    let crowd = "for _ in $(seq $(nproc)) 1 2; do timeout 0.4 sh -c \"while :; do :; done\" & done; wait";
    scratch.ok(&format!("{record} busy.rec -- sh -c '{crowd}'"));
    assert!(scratch.json("diff busy.rec busy.rec")["warnings"].to_string().contains("busy machine"));
}
