//! The exports, in the programs that they are for.

use std::process::Command;

use super::VERSION_1;
use crate::common::{Scratch, succeeded};

#[test]
#[ignore = "needs go"]
fn pprof_reads_functions_lines_inlining_and_labels() {
    let scratch = Scratch::new();
    scratch.write("run.rec", VERSION_1);
    scratch.ok("report run.rec --export pprof -o run.pb");
    let pprof = |flags: &[&str]| {
        let output = Command::new("go").args(["tool", "pprof"]).args(flags).arg(scratch.path("run.pb")).output();
        succeeded(&output.expect("go is installed")).split_whitespace().collect::<Vec<_>>().join(" ")
    };
    let top = pprof(&["-top", "-lines"]);
    assert!(top.contains("Total samples = 100ms") && top.contains("File: emu"), "{top}");
    assert!(top.contains("50ms 50.00% find /build/emu/src/<script>.c:31 (inline)"), "{top}");
    assert!(pprof(&["-top", "-tagfocus=mode=fault"]).contains("accounting for 30ms"));
}

#[test]
#[ignore = "needs go"]
fn pprof_reads_an_inspection() {
    let scratch = Scratch::new();
    scratch.write("t.flt", include_bytes!("../../../../daemon/trace/tests/fixtures/notes-version2.flt"));
    succeeded(&scratch.run("inspect t.flt --export pprof -o t.pb"));
    let mut pprof = Command::new("go");
    let top = succeeded(
        &pprof.args(["tool", "pprof", "-top", "-sample_index=accesses"]).arg(scratch.path("t.pb")).output().unwrap(),
    );
    assert!(top.lines().any(|row| row.trim().starts_with("8188 ") && row.ends_with("early")), "{top}");
}
