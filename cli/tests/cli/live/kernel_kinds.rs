//! Kinds of fault through real allocators, and a process with more threads than can be followed.

use std::process::Command;

use super::support::{Running, compile, last_json, number, planted_c, program};
use crate::common::{Scratch, eventually, failed};

#[test]
#[ignore = "needs eBPF privilege, jemalloc and mimalloc"]
fn repeats_and_copies_are_counted_in_each_language_under_each_allocator() {
    let scratch = Scratch::new();
    compile(&scratch, "cc", "-O2 -o c", "kinds.c");
    compile(&scratch, "c++", "-O2 -x c++ -o c++", "kinds.c");
    compile(&scratch, "rustc", "--edition 2024 -O -o rust", "kinds.rs");
    // Left to themselves, these two would keep the memory for longer than the program runs.
    let allocators = [
        "",
        "LD_PRELOAD=libjemalloc.so.2 MALLOC_CONF=dirty_decay_ms:0,muzzy_decay_ms:0",
        "LD_PRELOAD=libmimalloc.so.2 MIMALLOC_DECOMMIT_DELAY=0 MIMALLOC_PURGE_DELAY=0",
    ];
    for (language, allocator) in ["c", "c++", "rust"].into_iter().flat_map(|name| allocators.map(|env| (name, env))) {
        let output = scratch.run(&format!("stat --probes ebpf --json -- env {allocator} ./{language}"));
        let (said, stat) = (failed(0, &output), last_json(&output));
        let own = said.split_whitespace().take(2).map(|count| count.parse::<u64>().expect(&said));
        for (key, planted) in std::iter::zip(["faults.repeat", "faults.copy_on_write"], own) {
            let found = number(&stat, key);
            assert!(found.abs_diff(planted) < planted / 20, "{language} {allocator}: {key} {found}, not {planted}");
        }
    }
}

#[test]
fn running_out_of_descriptors_is_a_failure_that_names_the_limit() {
    let scratch = Scratch::new();
    let process = Running::start(program(&scratch, &format!("{} threads 60 wait 0", planted_c(&scratch))));
    let threads = || std::fs::read_dir(format!("/proc/{}/task", process.pid())).unwrap().count();
    eventually("the threads", || (threads() > 60).then_some(()));
    let line = format!("ulimit -n 70; exec timeout 60 \"$0\" stat --probes fallback -p {}", process.pid());
    let said = failed(1, &Command::new("sh").args(["-c", &line, env!("CARGO_BIN_EXE_faultline")]).output().unwrap());
    assert!(said.contains("61 threads") && said.contains("70 open files"), "{said}");
}
