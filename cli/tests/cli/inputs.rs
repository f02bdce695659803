//! No output replaces an input.

use std::fs::{self, File};

use crate::common::{Scratch, failed};

fn scratch() -> Scratch {
    let scratch = Scratch::new();
    scratch.ok("gen edges -n 2000 -o t");
    fs::hard_link(scratch.path("t"), scratch.path("hard")).unwrap();
    std::os::unix::fs::symlink("t", scratch.path("soft")).unwrap();
    scratch
}

#[test]
fn every_command_refuses_to_write_over_what_it_reads() {
    let scratch = scratch();
    fs::create_dir(scratch.path("folder")).unwrap();
    fs::hard_link(scratch.path("t"), scratch.path("folder/a.1.trace")).unwrap();
    let before = fs::read(scratch.path("t")).unwrap();
    for arguments in [
        "replay t --save t",
        "replay t --save hard",
        "replay soft --save ./t",
        "replay t --restore t --save t",
        "stat t --save soft",
        "convert t --take 10 -o t",
        "convert folder -o hard",
        "record -o t t",
        "record -o t -- ./t",
        "record -o t -- cat soft",
        "record -o t -- dd if=t",
        "compare --csv=t t",
        "compare --json=hard --vary thp=none,system -- cat t",
    ] {
        let error = scratch.fails(2, arguments);
        assert!(error.contains("is the input"), "{arguments}: {error}");
        assert!(fs::read(scratch.path("t")).unwrap() == before && scratch.path("soft").is_symlink(), "{arguments}");
    }
}

#[test]
fn redirections_and_the_search_path_count() {
    let scratch = scratch();
    let mut piped = scratch.command("convert - -o t");
    assert!(
        failed(2, &piped.stdin(File::open(scratch.path("t")).unwrap()).output().unwrap()).contains("standard input")
    );
    let appended = File::options().append(true).open(scratch.path("t")).unwrap();
    assert!(
        failed(2, &scratch.command("convert t -o -").stdout(appended).output().unwrap()).contains("standard output")
    );
    fs::create_dir(scratch.path("bin")).unwrap();
    scratch.write("bin/prog", "#!/bin/sh\n");
    let mut searched = scratch.command("record -o bin/prog -- prog");
    assert!(failed(2, &searched.env("PATH", scratch.path("bin")).output().unwrap()).contains("is the input"));
}

#[test]
fn a_page_replaces_only_a_page() {
    let scratch = scratch();
    scratch.ok("gen edges -n 1000 -o u");
    assert!(scratch.fails(2, "compare --html t u").contains("t, which is not a web page"));
    scratch.ok("record -o run.rec --probes fallback u");
    assert!(scratch.fails(2, "report run.rec --html t").contains("not a web page"));
    scratch.ok("report run.rec --html page");
    scratch.ok("report run.rec --html page");
    assert_eq!(scratch.json("replay t")["accesses"], 2000);
}

#[test]
fn earlier_outputs_and_the_restored_snapshot_may_be_replaced() {
    let scratch = scratch();
    for _ in 0..2 {
        scratch.ok("gen fib -n 10 -o fib");
        scratch.ok("replay t --save s");
    }
    scratch.ok("replay t --restore s --save s");
    scratch.ok("replay t --restore ./s --save s");
}
