//! `faultline tune`. Where a cure must win, the program itself sleeps unless it is applied, so that no test is timed.

use serde_json::Value;

use super::with_c_program;
use crate::common::{Scratch, failed};

const TUNE: &str = "tune --json --probes fallback";

fn candidate<'a>(result: &'a Value, name: &str) -> &'a Value {
    let found = result["candidates"].as_array().unwrap().iter().find(|candidate| candidate["name"] == name);
    found.unwrap_or_else(|| panic!("no {name} in {result}"))
}

#[test]
fn the_winner_is_confirmed_and_a_cure_that_fails_or_misprints_cannot_win() {
    let scratch = with_c_program("tunable", "-static");
    let script = "case $GLIBC_TUNABLES in *hugetlb*) echo no >&2; exit 3;; *top_pad*) echo other; exit;; \
                  *mmap_max*) ;; *) sleep 0.5;; esac; ./tunable churn 3";
    let mut tune = scratch.command(&format!("{TUNE} --time 200s --markdown=m --csv=c --html h -- sh -c '{script}'"));
    let output = tune.env("GLIBC_TUNABLES", "glibc.malloc.arena_max=3").output().unwrap();
    assert!(failed(0, &output).contains("will run many times"));
    let result: Value = serde_json::from_slice(&output.stdout).unwrap();

    let best = &result["best"];
    let tunables = best["environment"]["GLIBC_TUNABLES"].as_str().unwrap_or_else(|| panic!("{result}"));
    assert!(tunables.starts_with("glibc.malloc.arena_max=3:") && tunables.contains("mmap_max=0"), "{result}");
    assert!(best["interval"][0].as_f64() > Some(1.0) && best["peak_resident_bytes"].as_u64() > Some(40 << 20));
    // The figures that count are those of fresh runs.
    assert_eq!(best["runs_ns"], result["confirmation"][1]["runs_ns"]);
    assert_ne!(best["runs_ns"][0], candidate(&result, best["name"].as_str().unwrap())["runs_ns"][0]);
    assert_eq!(candidate(&result, "glibc top pad")["outcome"], "output_differs");
    assert_eq!(candidate(&result, "glibc no trimming")["outcome"], "no_effect");
    if result["notes"].to_string().contains("Huge pages were not tried") {
        eprintln!("NOT CHECKED: a cure that fails, since this host has no huge pages");
    } else {
        assert_eq!(candidate(&result, "glibc huge pages")["why"], "sh exited with status 3: no");
    }
    let read = |name| std::fs::read_to_string(scratch.path(name)).unwrap();
    assert!(read("m").contains(&format!("    GLIBC_TUNABLES={tunables} sh -c '")));
    assert!(read("c").lines().nth(2).unwrap().contains(",confirmed,") && read("h").contains("<svg"));
}

#[test]
#[ignore = "needs jemalloc"]
fn an_allocator_counts_only_where_it_is_loaded_and_within_the_memory_allowed() {
    let scratch = with_c_program("tunable", "-pie");
    let jemalloc = |script: &str| {
        let result = scratch.json(&format!("{TUNE} --time 200s --max-memory-growth 500 -- sh -c '{script}'"));
        assert!(result["best"].is_null(), "{result}");
        candidate(&result, "jemalloc")["outcome"].clone()
    };
    assert_eq!(jemalloc("unset LD_PRELOAD; exec dd if=/dev/zero of=/dev/null bs=5M count=1000"), "no_effect");
    let swells = "[ -z \"$LD_PRELOAD\" ] || ./tunable churn 1 >/dev/null; exec sleep 0.2";
    assert_eq!(jemalloc(swells), "too_much_memory");
}

#[test]
#[ignore = "needs a host in THP mode madvise"]
fn only_the_dense_table_is_advised() {
    let scratch = with_c_program("tunable", "-static");
    let result = scratch.json(&format!("{TUNE} --time 6s --max-memory-growth 50 -- ./tunable table 32"));
    let (dense, all) = (candidate(&result, "huge pages for dense mappings"), candidate(&result, "huge pages for all"));
    let sites = dense["advise"].as_array().unwrap();
    assert!(sites.len() == 1 && sites[0]["largest_bytes"] == 32 << 20, "{dense}");
    assert!(
        sites[0]["function"] == "make_table" && sites[0]["file"].as_str().unwrap().ends_with("tunable.c"),
        "{dense}"
    );
    assert!(all["outcome"] == "not_tried" && all["why"].as_str().unwrap().contains("sparse"), "{all}");
}

#[test]
fn nothing_helps_a_program_that_only_computes() {
    let result = with_c_program("tunable", "-static").json(&format!("{TUNE} -- ./tunable compute 20000"));
    assert!(result["best"].is_null() && result["reason"].as_str().unwrap().starts_with("Nothing helps"), "{result}");
    assert!(result["baseline"]["ratio"] == 1.0 && result["baseline"]["peak_resident_bytes"].is_u64());
}

#[test]
fn a_command_that_fails_as_it_is_ends_the_tuning() {
    let scratch = Scratch::new();
    assert!(scratch.fails(4, "tune -- sh -c 'echo broken >&2; exit 4'").contains("status 4\n  broken"));
    assert!(scratch.fails(127, "tune -- 'sleep 1'").contains("no shell"));
    scratch.fails(2, "tune");
}
