//! Sites and faulting lines, in programs without frame pointers.

use serde_json::Value;

use super::{entry, shell};
use crate::common::{Scratch, succeeded};

const C: &str = include_str!("../../programs/sites/churn.c");
const CPP: &str = include_str!("../../programs/sites/churn.cpp");
const RUST: &str = include_str!("../../programs/sites/churn.rs");
const PYTHON: &str = include_str!("../../programs/sites/churn.py");
const BUILDS: [(&str, &str, &str); 3] = [
    ("churn.c", C, "gcc -O2 -g -fomit-frame-pointer"),
    ("churn.cpp", CPP, "g++ -O2 -g -fomit-frame-pointer"),
    ("churn.rs", RUST, "rustc -O -g -C force-frame-pointers=no"),
];
const BYTES: u64 = 40 << 20;

fn build((name, source, compiler): (&str, &str, &str)) -> Scratch {
    let scratch = Scratch::new();
    scratch.write(name, source);
    shell(&scratch, &format!("{compiler} {name} -o churn"));
    scratch
}

fn line_of(source: &str, mark: &str) -> usize {
    1 + source.lines().position(|line| line.trim_end_matches(" */").ends_with(mark)).unwrap()
}

/// Huge pages would change the counts, so the command gets none.
fn report(scratch: &Scratch, command: &str) -> Value {
    scratch.ok(&format!("record --probes ebpf --thp none -- {command}"));
    scratch.json("report -n 0")
}

#[track_caller]
fn assert_near(value: &Value, expected: u64, percent: u64) {
    assert!(value.as_u64().unwrap().abs_diff(expected) <= expected * percent / 100, "{value} is not about {expected}");
}

fn pages(bytes: u64) -> u64 {
    bytes / rustix::param::page_size() as u64
}

#[test]
#[ignore = "needs eBPF privilege, g++, jemalloc and mimalloc"]
fn kernel_sites_name_the_guilty_line_in_each_language_under_each_allocator() {
    // Some versions of these would keep the memory for a while.
    let allocators = [
        "",
        "LD_PRELOAD=libjemalloc.so.2 MALLOC_CONF=dirty_decay_ms:0,muzzy_decay_ms:0",
        "LD_PRELOAD=libmimalloc.so.2 MIMALLOC_DECOMMIT_DELAY=0 MIMALLOC_PURGE_DELAY=0",
    ];
    for planted @ (name, source, _) in BUILDS {
        let scratch = build(planted);
        for allocator in allocators {
            let report = report(&scratch, &format!("env {allocator} ./churn"));
            let site = &report["sites"][0];
            let context = format!("{name} {allocator}: {:#}", report["sites"]);
            assert!(site["function"].as_str().unwrap().ends_with("new_buffer"), "{context}");
            assert!(site["file"].as_str().unwrap().ends_with(name), "{context}");
            assert_eq!(site["line"], line_of(source, "allocates"), "{context}");
            assert_eq!(site["arena"], !allocator.is_empty(), "{context}");
            assert!(site["released_by"].is_object(), "{context}");
            assert_near(&site["faults"], pages(5 * BYTES), 5);
            assert_near(&site["repeat_faults"], pages(4 * BYTES), 5);
        }
    }
}

#[test]
#[ignore = "needs eBPF privilege and go"]
fn kernel_sites_and_lines_are_in_every_view() {
    let scratch = build(BUILDS[0]);
    let report = report(&scratch, "./churn");
    let (site, kept) = (&report["sites"][0], entry(&report["sites"], "function", "keep_index"));
    assert_near(&site["mapped_bytes"], 5 * BYTES, 1);
    let release = &site["released_by"];
    assert_eq!([&release["function"], &release["call"]], ["drop_buffer", "munmap"]);
    assert_eq!(release["line"], line_of(C, "releases"));
    assert_eq!((&kept["released_by"], &kept["repeat_faults"]), (&Value::Null, &0.into()));
    // The last buffer is as large as the others, and is gone before the end.
    for (site, at_end) in [(site, 0), (kept, BYTES)] {
        assert_near(&site["held_at_peak_bytes"], BYTES, 1);
        assert_near(&site["held_at_end_bytes"], at_end, 1);
    }
    assert_eq!(scratch.json("report --sort end")["sites"][0]["function"], "keep_index");
    let line = &report["faulting_lines"][0];
    assert_eq!(line["function"], "fill_buffer");
    assert_near(&line["faults"], pages(6 * BYTES), 5);
    entry(&report["mappings"], "name", "churn.c:");

    let place = format!("churn.c:{}", line_of(C, "allocates"));
    let brief = succeeded(&scratch.command("report").env("COLUMNS", "72").output().unwrap());
    assert!(brief.contains(&place) && brief.lines().nth(2).unwrap().starts_with("1. "), "{brief}");
    assert!(brief.lines().count() <= 80 && brief.lines().all(|line| line.chars().count() <= 72), "{brief}");
    assert!(scratch.ok("report --html -").contains(&place));
    scratch.ok("report --export pprof -o run.pb");
    for (sample_type, first) in [("repeat_faults", "new_buffer"), ("held_at_end", "keep_index")] {
        let top = shell(&scratch, &format!("go tool pprof -top -sample_index={sample_type} run.pb"));
        assert!(top.lines().skip_while(|line| !line.contains("flat%")).nth(1).unwrap().ends_with(first), "{top}");
    }

    scratch.write("rules.toml", "[[skip]]\nfunctions = ['new_*']");
    assert_eq!(scratch.json("report --rules rules.toml")["sites"][0]["function"], "main");
}

#[test]
#[ignore = "needs eBPF privilege"]
fn kernel_sites_own_the_heap_that_they_grow() {
    let report = report(&build(BUILDS[0]), "./churn heap");
    let site = &report["sites"][0];
    assert_eq!(
        [&site["function"], &site["released_by"]["call"], &site["lines"][0]["function"]],
        ["new_buffer", "brk", "fill_buffer"]
    );
    assert_eq!(site["arena"], true);
}

/// Records a storm whose stacks are more than the buffer holds. Its calls alone fit, however late they are read.
fn check_storm(scratch: &Scratch, command: &str) {
    let report = report(scratch, &format!("{command} 7000"));
    let context = format!("{:#} {:#}", report["sites"], report["recording"]["remarks"]);
    let faults = |key: &str, value: Value| {
        let site = report["sites"].as_array().unwrap().iter().find(|site| site[key] == value);
        site.map_or(0, |site| site["faults"].as_u64().unwrap())
    };
    assert_eq!(faults("line", line_of(C, "used").into()), 7000, "{context}");
    assert_eq!(faults("line", line_of(C, "idle").into()) + faults("function", "[no stack]".into()), 0, "{context}");
    assert_eq!(faults("line", line_of(C, "rare").into()), pages(300 * 4096), "{context}");
    assert!(context.contains("their stacks were sampled"), "{context}");
}

#[test]
#[ignore = "needs eBPF privilege"]
fn kernel_sites_are_sampled_in_a_storm_and_a_rare_one_is_still_exact() {
    check_storm(&build(BUILDS[0]), "./churn storm");
}

#[test]
#[ignore = "needs eBPF privilege"]
fn kernel_sites_keep_room_for_a_rare_one_while_the_recorder_is_held_up() {
    let scratch = build(BUILDS[0]);
    scratch.write("held.sh", "kill -STOP $PPID; ./churn storm $1; kill -CONT $PPID");
    check_storm(&scratch, "sh held.sh");
}

/// The system's Python, and every later one that is installed.
#[test]
#[ignore = "needs eBPF privilege and Python 3.11 or later with numpy"]
fn kernel_sites_and_lines_of_python_are_the_scripts() {
    let scratch = Scratch::new();
    scratch.write("churn.py", PYTHON);
    let later = shell(
        &scratch,
        "for minor in 12 13 14 15; do python3.$minor -c 'import sys; print(sys.executable)' || :; done",
    );
    for python in std::iter::once("/usr/bin/python3").chain(later.lines()) {
        let report = report(&scratch, &format!("{python} churn.py"));
        let (site, context) = (&report["sites"][0], format!("{python}: {:#}", report["sites"]));
        for place in [site, &report["faulting_lines"][0]] {
            assert_eq!(place["function"], "Größe.churn", "{context}");
            assert_eq!(
                (&place["line"], &place["callers"][0]),
                (&line_of(PYTHON, "allocates").into(), &"<lambda>".into())
            );
            assert!(place["file"].as_str().unwrap().ends_with("churn.py"), "{context}");
        }
        assert_near(&site["faults"], pages(5 * BYTES), 1);
        assert_eq!(report["sites"][1]["line"], line_of(PYTHON, "keeps"), "{context}");
    }

    // numpy's own Python is passed over, and it lets go of the interpreter's lock while it faults.
    scratch.write("arrays.py", "import numpy\nfor _ in range(20):\n    numpy.ones(5 << 20)\n");
    let report = report(&scratch, "/usr/bin/python3 arrays.py");
    assert_eq!(entry(&report["findings"], "cause", "repeat_faults")["at"]["line"], 3, "{:#}", report["findings"]);
    for place in [&report["sites"][0], &report["faulting_lines"][0]] {
        assert_eq!([&place["line"], &place["through"]], [&Value::from(3), &"ones".into()], "{place:#}");
    }
}
