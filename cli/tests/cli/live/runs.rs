//! Replays in the command's own process: signals, intervals and wrong usage. None of it needs privilege.

use rustix::process::Signal;

use super::support::{LONG_TRACE_ACCESSES, Running, json_lines, last_json, long_trace, number};
use crate::common::{Scratch, failed, succeeded};

#[test]
fn a_signal_prints_what_was_measured_and_marks_it_partial() {
    let scratch = Scratch::new();
    let trace = long_trace(&scratch);
    let interrupted = |arguments: &str, signal| {
        let mut run = Running::start(scratch.command(arguments));
        run.feed(&trace);
        run.signal(signal);
        let output = run.rest();
        assert!(failed(1, &output).contains("partial"));
        output
    };
    let replay = last_json(&interrupted("replay --json --digest --save kept.snap -", Signal::TERM));
    assert!(replay["partial"] == true && replay["memory_digest"].is_null(), "{replay}");
    assert!((1..=LONG_TRACE_ACCESSES).contains(&number(&replay, "accesses")));
    assert!(!scratch.path("kept.snap").exists());

    let stat = last_json(&interrupted("stat --json --probes fallback -", Signal::INT));
    assert!(stat["partial"] == true && number(&stat, "faults.count") > 0, "{stat}");
    assert!(String::from_utf8_lossy(&interrupted("stat --probes fallback -", Signal::INT).stdout).contains("PARTIAL"));
}

#[test]
fn a_writer_that_ends_with_the_same_ctrl_c_does_not_make_the_replay_whole() {
    let scratch = Scratch::new();
    let mut run = Running::start(scratch.command("replay --json --digest --save kept.snap -"));
    run.feed(&long_trace(&scratch));
    run.signal(Signal::INT);
    run.end_input();
    let replay = last_json(&run.rest());
    assert!(replay["partial"] == true && replay["memory_digest"].is_null() && !scratch.path("kept.snap").exists());
}

#[test]
fn intervals_follow_one_another_and_add_up_to_the_whole() {
    let scratch = Scratch::new();
    let trace = long_trace(&scratch);
    let mut run = Running::start(scratch.command("stat -I 10 --json --probes fallback -"));
    let mut text = run.line_with("interval") + "\n";
    run.feed(&trace);
    text += &(run.line_with("interval") + "\n");
    run.end_input();
    text += &succeeded(&run.rest());

    let mut rows = json_lines(&text);
    let whole = rows.pop().unwrap();
    assert_eq!(number(&whole, "accesses"), LONG_TRACE_ACCESSES);
    assert_eq!(whole["load_checksum"], scratch.json("replay long.bin")["load_checksum"]);
    for key in ["accesses", "faults.count", "span_ns"] {
        assert_eq!(rows.iter().map(|row| number(row, key)).sum::<u64>(), number(&whole, key), "{key}");
    }
    assert!(rows.windows(2).all(|pair| pair[0]["interval"]["end_ns"] == pair[1]["interval"]["start_ns"]));
}

#[test]
fn rows_come_before_the_account() {
    let scratch = Scratch::new();
    long_trace(&scratch);
    let text = scratch.ok("stat -I 1000 --probes fallback long.bin");
    let (rows, account) = text.split_once("\n\n").unwrap();
    assert!(rows.trim_start().starts_with("time accesses/s parse") && rows.lines().count() >= 2, "{text}");
    assert!(account.starts_with("long.bin  200 k accesses"), "{text}");
}

#[test]
fn wrong_usage_is_named() {
    let scratch = Scratch::new();
    scratch.write("empty.bin", "");
    for (arguments, message) in [
        ("replay", "name a TRACE"),
        ("stat", "name what to measure"),
        ("stat -I 0 empty.bin", "from 10 ms"),
        ("stat -p 0", "0 is not in"),
        ("stat empty.bin -- true", "cannot be used with"),
        ("stat --prefault -- true", "would do nothing to a program"),
        ("stat --socket d.sock -- true", "leave out --socket"),
        ("stat -p 1 --unit db", "cannot be used with"),
        ("stat --cgroup db empty.bin", "cannot be used with"),
        ("stat -p 1 --exact --max-overhead 3", "cannot be used with"),
        ("stat -p 1 --max-overhead 0", "from 0.1 to 100"),
        ("stat --job 1", "--job needs a daemon"),
        ("replay --detach empty.bin", "--detach needs a daemon"),
        ("replay --memory m empty.bin", "--memory needs a daemon"),
        ("trace --probes fallback empty.bin", "need the eBPF probes"),
        ("trace --kind faults empty.bin", "possible values: fault,"),
        ("trace --min-duration 5 empty.bin", "give a unit"),
        ("top empty.bin", "needs a terminal"),
    ] {
        let said = scratch.fails(2, arguments);
        assert!(said.contains(message), "{arguments}: {said}");
    }
}

#[test]
fn bad_rules_are_refused_before_anything_runs() {
    let scratch = Scratch::new();
    scratch.write("typo.toml", "[[phase]]\nname = \"jit\"\nfunctoins = [\"jit_*\"]\n");
    scratch.write("binary.toml", [0xff, 0xfe, 0]);
    for (file, message) in [
        ("typo.toml", "typo.toml: line 3"),
        ("binary.toml", "must be UTF-8"),
        ("/dev/zero", "may take up to"),
        ("missing.toml", "cannot open missing.toml"),
    ] {
        let said = scratch.fails(1, &format!("stat --rules {file} -- touch ran"));
        assert!(said.contains(message), "{said}");
    }
    assert!(!scratch.path("ran").exists());
}
