//! Recordings of other programs. They need perf events, which the eBPF privilege includes.

use std::process::Command;

use super::entry;
use crate::common::{Scratch, succeeded};

const RULES: &str = "[[phase]]\nname = \"decode\"\nfunctions = [\"decode_*\"]\n";
const STEPS: &str = "fork 1 decode 60 threads 1 fnv 120 file 100";

fn build(flags: &str) -> Scratch {
    let scratch = Scratch::new();
    scratch.write("<script>.c", include_str!("../../programs/planted.c"));
    scratch.write("rules.toml", RULES);
    let mut compiler = Command::new("cc");
    compiler.args(["-O2", "-pthread", "-o", "planted", "<script>.c"]).args(flags.split(' ')).current_dir(scratch.dir());
    succeeded(&compiler.output().unwrap());
    scratch
}

#[test]
#[ignore = "needs eBPF privilege"]
fn kernel_recording_follows_threads_and_children_and_needs_no_binary() {
    let scratch = build("-g -fomit-frame-pointer");
    scratch.fails(3, &format!("record --probes ebpf --rules rules.toml -- ./planted {STEPS} exit 3"));
    std::fs::remove_file(scratch.path("planted")).unwrap();

    let report = scratch.json("report -n 0");
    let digest_all = entry(&report["functions"], "function", "digest_all");
    assert_eq!([&digest_all["inlined"][0]["function"], &digest_all["inlined"][0]["phase"]], ["fnv1a", "hash"]);
    assert_eq!(digest_all["callers"][0]["functions"][0], "step");
    assert_eq!(entry(&report["rules"], "rule", "decode_* (rules file)")["functions"][0]["name"], "decode_all");
    assert!(entry(&report["lines"], "inlined_into", "digest_all")["file"].as_str().unwrap().ends_with("/<script>.c"));
    assert_eq!(entry(&report["faults_by_mapping"], "mapping", "/planted.data")["count"], 100);
    assert!(report["account"]["hash"].as_u64() > report["account"]["decode"].as_u64(), "{}", report["account"]);
    assert!(report["recording"]["shortfall"].as_str().unwrap().contains('3'));
}

#[test]
#[ignore = "needs eBPF privilege"]
fn kernel_recording_says_how_to_build_what_is_missing() {
    let no_tables = "-g -fno-asynchronous-unwind-tables -fno-unwind-tables -gz";
    for (flags, expected, absent) in [
        ("-g0", "planted has no debug info", "lack their callers"),
        ("-s", "planted is stripped", "lack their callers"),
        (&format!("{no_tables} -fomit-frame-pointer"), "-fno-omit-frame-pointer", "debug info"),
        (&format!("{no_tables} -fno-omit-frame-pointer"), "← step", "lack their callers"),
    ] {
        let scratch = build(flags);
        scratch.ok(&format!("record -- ./planted {STEPS}"));
        let text = scratch.ok("report -v").split_whitespace().collect::<Vec<_>>().join(" ");
        assert!(text.contains(expected) && !text.contains(absent), "{flags}: {text}");
    }
}
