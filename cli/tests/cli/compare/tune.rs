//! `faultline tune`. Where a cure must win, the program itself sleeps unless it is applied, so that no test is timed.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::process::Command;

use serde_json::Value;

use super::{each, with_c_program};
use crate::common::{Scratch, succeeded};

const TUNE: &str = "tune --json --probes fallback";

fn candidate<'a>(result: &'a Value, name: &str) -> &'a Value {
    let found = result["candidates"].as_array().unwrap().iter().find(|candidate| candidate["name"] == name);
    found.unwrap_or_else(|| panic!("no {name} in {result}"))
}

#[test]
fn the_winner_is_confirmed_and_its_line_runs_the_same_words() {
    let scratch = with_c_program("tunable", "-static");
    let script = "case $GLIBC_TUNABLES in *hugetlb*) echo no >&2; exit 3;; *mmap_max*) ;; *) sleep 0.5;; esac
                  printf %s \"$0 $GLIBC_TUNABLES\" >given; ./tunable churn 3 && ./tunable hold 40";
    let mut tune = scratch.command(&format!("{TUNE} --time 200s --markdown=m --csv=c --html h -- sh -c '{script}'"));
    let tune = tune.arg(OsStr::from_bytes(b"\xff\n")).env("GLIBC_TUNABLES", "glibc.malloc.arena_max=3");
    let result: Value = serde_json::from_str(&succeeded(&tune.output().unwrap())).unwrap();

    let best = &result["best"];
    assert!(result["finding"] == "cure" && best["name"] == "glibc keeps freed memory", "{result}");
    let tunables = best["environment"]["GLIBC_TUNABLES"].as_str().unwrap();
    assert!(tunables.starts_with("glibc.malloc.arena_max=3:") && tunables.contains("mmap_max=0"), "{result}");
    assert!(best["interval"][0].as_f64() > Some(1.0) && best["peak_resident_bytes"].as_u64() > Some(40 << 20));
    // The figures that count are those of fresh runs.
    assert_eq!(best["runs_ns"], result["confirmation"][1]["runs_ns"]);
    assert_ne!(best["runs_ns"][0], candidate(&result, "glibc keeps freed memory")["runs_ns"][0]);
    assert_eq!(candidate(&result, "glibc keeps freed blocks of up to 32 MiB")["outcome"], "no_effect");
    if result["notes"].to_string().contains("Huge pages were not tried") {
        eprintln!("NOT CHECKED: a cure that fails, since this host has no huge pages");
    } else {
        assert_eq!(candidate(&result, "glibc asks for huge pages")["why"], "sh exited with status 3: no");
    }
    let read = |name| std::fs::read_to_string(scratch.path(name)).unwrap();
    assert!(read("c").lines().nth(2).unwrap().contains(",confirmed,") && read("h").contains("<svg"));
    let markdown = read("m");
    assert!(markdown.contains(&format!("Environment=\"GLIBC_TUNABLES={tunables}\"")), "{markdown}");
    let line = markdown.lines().find(|line| line.starts_with("    GLIBC_TUNABLES=")).unwrap();
    std::fs::remove_file(scratch.path("given")).unwrap();
    succeeded(&Command::new("sh").args(["-c", line]).current_dir(scratch.dir()).output().unwrap());
    assert_eq!(std::fs::read(scratch.path("given")).unwrap(), [b"\xff\n ", tunables.as_bytes()].concat());
}

#[test]
#[ignore = "needs jemalloc, as a shared and as a static library"]
fn no_allocator_is_preloaded_over_one_that_is_linked() {
    for (flag, is_own) in [
        ("-pie", false),
        ("-Wl,--no-as-needed,-l:libjemalloc.so.2", true),
        ("-Wl,-s,--exclude-libs,ALL,-l:libjemalloc_pic.a,-lm", true),
    ] {
        let result =
            with_c_program("tunable", flag).json(&format!("{TUNE} --time 1ms -- sh -c './tunable hold 40; true'"));
        let variables = each(&result["candidates"], "environment").to_string();
        assert!(variables.contains("MALLOC_CONF") && variables.contains("LD_PRELOAD") != is_own, "{flag}: {result}");
        assert_eq!(result["notes"].to_string().contains("has its own"), is_own, "{flag}");
    }
}

#[test]
#[ignore = "needs jemalloc"]
fn an_allocator_that_serves_nothing_cannot_win() {
    let scratch = with_c_program("tunable", "-pie");
    let script =
        "case $LD_PRELOAD/$MALLOC_CONF$GLIBC_TUNABLES$MALLOC_ARENA_MAX in *jemalloc*/) ;; /) sleep 1;; *) exit 1;; esac
                  grep -q TracerPid:.0 /proc/self/status && exec ./tunable hold 40";
    let result = scratch.json(&format!("{TUNE} -- sh -c '{script}'"));
    let jemalloc = candidate(&result, "jemalloc replaces malloc");
    assert!(result["best"].is_null() && jemalloc["why"].as_str().unwrap().contains("served only"), "{result}");
}

#[test]
fn a_search_that_ran_out_of_time_prints_the_line_that_goes_on() {
    let scratch = with_c_program("tunable", "-static");
    let first = scratch.json(&format!("{TUNE} --goal memory --time 1ms -- ./tunable hold 8"));
    assert!(first["finding"] == "inconclusive" && first["runs"] == 1, "{first}");
    let (_, arguments) = first["resume"].as_str().unwrap().split_once(" tune ").unwrap();
    let second = scratch.json(&format!("tune {arguments}"));
    assert!(second["finding"] == "nothing_helps" && second["resume"].is_null(), "{second}");
    assert_eq!(second["diagnosis"], first["diagnosis"]);
}

#[test]
#[ignore = "needs a host in THP mode madvise"]
fn only_the_dense_table_is_advised() {
    let scratch = with_c_program("tunable", "-static");
    let result = scratch.json(&format!("{TUNE} --time 6s --max-memory-growth 50 -- ./tunable table 32"));
    let (dense, all) = (
        candidate(&result, "its densely used mappings get huge pages"),
        candidate(&result, "all of its memory gets huge pages"),
    );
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
    assert!(
        result["finding"] == "nothing_helps" && result["reason"].as_str().unwrap().starts_with("Nothing helps"),
        "{result}"
    );
    assert!(result["baseline"]["ratio"] == 1.0 && result["baseline"]["peak_resident_bytes"].is_u64());
}

#[test]
fn a_command_that_fails_as_it_is_ends_the_tuning() {
    let scratch = Scratch::new();
    assert!(scratch.fails(4, "tune -- sh -c 'echo broken >&2; exit 4'").contains("status 4\n  broken"));
    assert!(scratch.fails(127, "tune -- 'sleep 1'").contains("no shell"));
    scratch.fails(2, "tune");
}
