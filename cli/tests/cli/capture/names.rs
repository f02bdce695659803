//! `inspect` names the code and the data of a captured program.

use std::process::Command;

use serde_json::Value;

use super::{capture, with_program};
use crate::common::{Scratch, succeeded};

const C: &str = include_str!("../../programs/columns.c");
const RUST: &str = include_str!("../../programs/columns.rs");
const COSTS: [&str; 6] =
    ["accesses", "first_touches", "l1_misses", "last_level_misses", "tlb_misses_4k", "tlb_misses_2m"];

/// The number of the line that ends with the comment `mark`.
fn line(source: &str, mark: &str) -> usize {
    1 + source.lines().position(|line| line.ends_with(&format!("// {mark}"))).unwrap()
}

fn captured(scratch: &Scratch, argument: &str) -> (String, Value) {
    let printed = succeeded(&capture(scratch, &format!("-o t.flt -- ./planted {argument}")).output().unwrap());
    (printed, scratch.json("inspect t.flt"))
}

fn sum(rows: &Value, key: &str) -> u64 {
    rows.as_array().unwrap().iter().map(|row| row[key].as_u64().unwrap()).sum()
}

#[track_caller]
fn assert_walk_comes_first(found: &Value, source: &str, object: &str) {
    assert!(found["functions"][0]["function"].as_str().unwrap().ends_with("by_columns"), "{}", found["functions"][0]);
    assert_eq!(found["lines"][0]["line"], line(source, "the walk"));
    assert_eq!(found["objects"][0]["name"], object);
    assert!(found["objects"][0]["tlb_misses_4k"].as_u64() >= Some(48 * 2047), "{}", found["objects"][0]);
    for key in COSTS {
        assert_eq!(sum(&found["functions"], key), sum(&found["objects"], key), "{key}");
    }
    assert_eq!(found["accesses"], sum(&found["objects"], "accesses"));
}

#[test]
#[ignore = "needs valgrind"]
fn a_bad_loop_is_named_first_with_its_data_wherever_that_lies() {
    let scratch = with_program(C);
    for (place, noun) in [("calloc", "heap"), ("realloc", "heap"), ("aligned", "heap"), ("mmap", "mapping")] {
        let (map, found) = captured(&scratch, place);
        if place == "mmap" {
            std::fs::remove_file(map).unwrap();
            assert!(found["functions"].as_array().unwrap().iter().any(|row| row["function"] == "made_at_run_time"));
        }
        assert_walk_comes_first(&found, C, &format!("{noun} from main at planted.c:{}", line(C, place)));
        assert!(found["objects"].as_array().unwrap().iter().all(|object| object["kind"] != "unknown"), "{place}");
    }
}

#[test]
#[ignore = "needs valgrind"]
fn the_answer_comes_first_and_a_changed_binary_gives_no_names() {
    let scratch = with_program(C);
    assert_walk_comes_first(&captured(&scratch, "static").1, C, "grid");
    let text = scratch.ok("inspect t.flt");
    let answer =
        format!("TLB misses are on `grid` (8.12 MiB, static), in by_columns at planted.c:{}.", line(C, "the walk"));
    assert!(text.lines().nth(2).unwrap().contains(&answer) && text.lines().count() <= 36, "{text}");

    scratch.ok("inspect t.flt --export callgrind -o t.out");
    let annotated = Command::new("callgrind_annotate").args(["--auto=no", "t.out"]).current_dir(scratch.dir()).output();
    let annotated = succeeded(&annotated.unwrap());
    assert!(annotated.lines().find(|row| row.contains("[planted]")).unwrap().contains("by_columns"), "{annotated}");

    std::fs::copy(with_program(&format!("int more = 1;{C}")).path("planted"), scratch.path("planted")).unwrap();
    let output = scratch.run("inspect t.flt");
    assert!(String::from_utf8_lossy(&output.stderr).contains("planted has changed since the capture"));
    assert!(!succeeded(&output).contains("by_columns") && !succeeded(&output).contains("grid"));
}

#[test]
#[ignore = "needs valgrind"]
fn in_rust_the_lines_are_the_programs_and_not_the_standard_librarys() {
    let scratch = Scratch::new();
    scratch.write("planted.rs", RUST);
    succeeded(&Command::new("rustc").args(["-O", "-g", "planted.rs"]).current_dir(scratch.dir()).output().unwrap());
    let object = format!("heap from planted::main at planted.rs:{}", line(RUST, "vec"));
    assert_walk_comes_first(&captured(&scratch, "").1, RUST, &object);
}

#[test]
#[ignore = "needs valgrind"]
fn misses_agree_with_cachegrinds() {
    let scratch = with_program(C);
    let found = captured(&scratch, "static").1;
    let options = "--tool=cachegrind --cache-sim=yes --I1=32768,8,64 --D1=32768,8,64 --LL=8388608,16,64 \
                   --cachegrind-out-file=theirs ./planted static";
    succeeded(&Command::new("valgrind").args(options.split_whitespace()).current_dir(scratch.dir()).output().unwrap());
    let theirs = std::fs::read_to_string(scratch.path("theirs")).unwrap();
    let summary = theirs.lines().find_map(|line| line.strip_prefix("summary: ")).unwrap();
    let events: Vec<f64> = summary.split_whitespace().map(|figure| figure.parse().unwrap()).collect();
    for (key, expected) in [("data_l1", events[4] + events[7]), ("last_level", events[2] + events[5] + events[8])] {
        let ratio = found["misses"][key].as_f64().unwrap() / expected;
        assert!((0.98..1.02).contains(&ratio), "{key}: {ratio}");
    }
}
