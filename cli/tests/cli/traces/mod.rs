//! `gen`, `convert` and `inspect`, and traces of every format through `replay`.

mod expected;
mod guests;
mod reading;

use std::io::Write;
use std::process::{Command, Stdio};

use crate::common::{Scratch, succeeded};

const LOG: &str = "I  1000,3\n L 2000,8\n S 2ffe,4\nhello\n L 3000,1\nI  1003,1\n M 12000,8\n L 2000,2\n";

fn bytes(scratch: &Scratch, name: &str) -> Vec<u8> {
    std::fs::read(scratch.path(name)).unwrap()
}

#[test]
fn gen_pipes_into_replay_and_ends_quietly_when_the_pipe_closes() {
    let scratch = Scratch::new();
    let mut writer = scratch.command("gen touch --size 1M --read-back -o -").stdout(Stdio::piped()).spawn().unwrap();
    let replayed = scratch.command("replay --json -").stdin(writer.stdout.take().unwrap()).output().unwrap();
    assert!(succeeded(&replayed).contains(r#""accesses":512"#) && writer.wait().unwrap().success());

    let mut endless = scratch.command("gen fib -n 1000G -o -");
    let mut endless = endless.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    drop(endless.stdout.take());
    let output = endless.wait_with_output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty());
}

#[test]
fn wrong_usage_ends_with_status_2_and_writes_nothing() {
    let scratch = Scratch::new();
    scratch.write("log", LOG);
    for (arguments, cause) in [
        ("gen fib --size 1G -o out", "--size"),
        ("gen exec --stride 2 -o out", "touch"),
        ("gen touch --stride 0 -o out", "--stride"),
        ("convert log --size 0 -o out", "--size"),
        ("convert log -o out.gz", "zstd"),
        ("inspect log --format elf", "lackey"),
        ("inspect log --cache 4x4", "SETSxWAYSxBYTES"),
        ("inspect log --l1 4x4x24", "power of two"),
        ("inspect log --page-size 4K,3K", "power of two"),
        ("inspect log --segment 0", "at least one"),
        ("inspect log --export callgrind -o log", "is the input"),
    ] {
        assert!(scratch.fails(2, arguments).contains(cause), "{arguments}");
    }
    assert_eq!(std::fs::read_dir(scratch.dir()).unwrap().count(), 1);
}

#[test]
fn converted_ranges_join_up_and_replay_like_the_original() {
    let scratch = Scratch::new();
    scratch.ok("gen exec -n 20k --format lackey -o log");
    for arguments in ["-o whole", "--take 7001 -o head", "--skip 7001 -o tail", "-o whole.zst", "--zstd -o packed"] {
        scratch.ok(&format!("convert log {arguments}"));
    }
    assert!([bytes(&scratch, "head"), bytes(&scratch, "tail")].concat() == bytes(&scratch, "whole"));
    assert!(zstd::decode_all(&bytes(&scratch, "packed")[..]).unwrap() == bytes(&scratch, "whole"));
    let result = |name: &str| scratch.json(&format!("replay --digest {name}"));
    let (original, converted) = (result("log"), result("whole.zst"));
    for key in ["accesses", "load_checksum", "memory_digest"] {
        assert_eq!(original[key], converted[key]);
    }
    let short = scratch.run("convert log --skip 19990 --take 100 -o short");
    assert!(String::from_utf8_lossy(&short.stderr).contains("only 20,000 accesses, so 10 were written"));
}

#[test]
fn a_failed_conversion_leaves_the_old_file_and_a_range_may_end_before_the_flaw() {
    let scratch = Scratch::new();
    scratch.write("log", format!("{LOG} L 12zz,4\n"));
    scratch.write("out", "precious");
    assert!(scratch.fails(1, "convert log -o out").contains("log: line 9:"));
    assert_eq!(bytes(&scratch, "out"), b"precious");
    scratch.ok("convert log --take 9 -o out");
    assert_eq!(scratch.json("inspect out")["accesses"], 9);
}

#[test]
fn inspect_prints_text_and_json() {
    let scratch = Scratch::new();
    scratch.write("log", LOG);
    let output = scratch.run("inspect -v --cache 1x2x4096 --page-size 1K,64K --segment 4 log");
    assert!(String::from_utf8_lossy(&output.stderr).starts_with("faultline: log: skipped 1 line"));
    insta::assert_snapshot!(succeeded(&output));
    insta::assert_snapshot!(scratch.ok("inspect --json --cache 1x2x4096 log"));
    assert!(scratch.json("inspect log")["cache"].is_null());
    assert!(scratch.fails(1, "inspect .").contains("is a directory"));
    assert!(scratch.fails(1, "inspect missing").contains("missing: No such file"));
}

#[test]
fn an_interrupted_inspection_prints_what_it_has() {
    let scratch = Scratch::new();
    let mut child = scratch.command("inspect --json -").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut input = child.stdin.take().unwrap();
    // More than a pipe holds, so the command is at work once this returns.
    input.write_all(&b" L 10,1\n".repeat(400_000)).unwrap();
    rustix::process::kill_process(rustix::process::Pid::from_child(&child), rustix::process::Signal::INT).unwrap();
    let output = child.wait_with_output().unwrap();
    let found: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
    assert!(output.status.code() == Some(1) && found["partial"] == true && found["accesses"].as_u64() > Some(0));
}

#[test]
#[ignore = "needs valgrind"]
fn a_real_lackey_log_has_as_many_fetches_as_valgrind_counted() {
    let scratch = Scratch::new();
    let valgrind = |options: &[&str]| {
        let mut command = Command::new("valgrind");
        command.args(["--tool=lackey", "--log-file=log"]).args(options).arg("true");
        succeeded(&command.current_dir(scratch.dir()).output().unwrap());
    };
    valgrind(&["--trace-mem=yes"]);
    let log = String::from_utf8(bytes(&scratch, "log")).unwrap();
    let counted = log.split("guest instrs:").nth(1).and_then(|rest| rest.split_whitespace().next()).unwrap();
    assert_eq!(scratch.json("inspect --strict log")["records"]["fetches"].to_string(), counted.replace(',', ""));
    valgrind(&[]);
    assert!(scratch.fails(1, "replay log").contains("--trace-mem=yes"));
}
