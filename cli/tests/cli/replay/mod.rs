//! `replay` with its options, and `snapshot`.

mod snapshots;

use std::io::Write;
use std::process::Stdio;

use serde_json::{Value, json};

use crate::common::{Scratch, eventually};

fn results(outcome: &Value) -> [&Value; 4] {
    ["accesses", "stores", "load_checksum", "memory_digest"].map(|key| &outcome[key])
}

#[test]
fn a_small_trace_gives_the_results_worked_out_by_hand() {
    let scratch = Scratch::new();
    let store = [&[1, 4][..], &0xffe_u64.to_le_bytes(), &[0x44, 0x33, 0x22, 0x11]].concat();
    let load = |width: u8, address: u64| [&[2, width][..], &address.to_le_bytes()].concat();
    scratch.write("t", [store, load(2, 0xfff), load(1, 0x1001), load(8, u64::MAX - 7)].concat());
    let outcome = scratch.json("replay t");
    let checksum = format!("{:016x}", 0x2233 * 2 + 0x11 * 3);
    assert_eq!(results(&outcome), [&json!(4), &json!(1), &json!(checksum), &Value::Null]);
    assert_eq!((&outcome["schema"], &outcome["loads"], &outcome["partial"]), (&json!(1), &json!(3), &json!(false)));
    assert!(scratch.ok("replay t").contains(&checksum));
}

#[test]
fn no_option_changes_the_results() {
    let scratch = Scratch::new();
    scratch.ok("gen edges -n 30k -o t");
    let expected = scratch.json("replay --digest t");
    for options in [
        "--backend map --hasher sip",
        "--backend last-page --hasher nohash",
        "--hasher fx --input read --buffer 1000",
        "--hasher ahash --threads 1",
        "--hasher fold --thp system --prefault",
        "--thp collapse",
        "--thp none --repeat 3 --cache region",
        "--resident 64K",
        "--max-memory 1M --spill .",
    ] {
        assert_eq!(results(&scratch.json(&format!("replay --digest {options} t"))), results(&expected), "{options}");
    }
    assert_eq!(std::fs::read_dir(scratch.dir()).unwrap().count(), 1, "the spill file was left behind");
}

#[test]
fn a_trace_of_several_windows_reads_the_same_every_way() {
    let scratch = Scratch::new();
    scratch.ok("gen exec -n 11M --size 1M -o t");
    let [read, ahead, alone] = ["--input read", "", "--threads 1"].map(|way| scratch.json(&format!("replay {way} t")));
    assert_eq!(read["accesses"], 11_000_000);
    assert_eq!((results(&ahead), results(&alone)), (results(&read), results(&read)));
}

#[test]
fn helpers_change_nothing_in_a_large_guest() {
    let scratch = Scratch::new();
    scratch.ok("gen scatter -n 1500k --size 320M -o t");
    let [helped, alone] = ["", "--threads 1"].map(|way| scratch.json(&format!("replay {way} t")));
    assert_eq!((results(&helped), &helped["tiers"]), (results(&alone), &alone["tiers"]));
    assert!(helped["tiers"]["touched_bytes"].as_u64().unwrap() > 300 << 20);
}

#[test]
fn small_pages_are_never_huge_and_prefault_takes_no_more_than_it_may() {
    let scratch = Scratch::new();
    scratch.ok("gen touch --size 20M -o t");
    let small = scratch.json("replay --thp none t");
    assert_eq!(small["huge_bytes"], 0);
    // The first region's single pages stay as spare frames once it has become one frame.
    assert!((20 << 20..22 << 20).contains(&small["resident_bytes"].as_u64().unwrap()), "{small}");
    let ahead = scratch.json("replay --thp none --prefault --max-memory 24M t");
    assert!((20 << 20..=24 << 20).contains(&ahead["resident_bytes"].as_u64().unwrap()));
}

#[test]
fn past_max_memory_the_error_names_the_place_and_the_cure() {
    let scratch = Scratch::new();
    scratch.ok("gen touch --size 64M -o t");
    let error = scratch.fails(1, "replay --max-memory 16M t");
    assert!(error.contains("t: access ") && error.contains("--max-memory allows 16.0 MiB"), "{error}");
    assert!(error.contains("--resident") && error.contains("--spill"), "{error}");
    let outcome = scratch.json("replay --max-memory 16M --resident 4M t");
    assert_eq!(outcome["tiers"]["touched_bytes"], 64 << 20);
    assert!(outcome["tiers"]["compression_ratio"].as_f64().unwrap() > 50.0);
    assert!(scratch.fails(1, "replay --spill missing t").contains("spill file in missing"));
}

#[test]
fn a_ratio_of_made_up_values_says_so() {
    let scratch = Scratch::new();
    scratch.ok("gen touch --size 4M -o raw");
    scratch.ok("gen touch --size 4M --format lackey -o text");
    let [raw, text] = ["raw", "text"].map(|name| scratch.ok(&format!("replay --resident 64K {name}")));
    assert!(raw.contains("compression") && !raw.contains("made up"), "{raw}");
    assert!(text.contains("made up"), "{text}");
}

#[test]
fn several_traces_share_one_budget_and_keep_their_own_results() {
    let scratch = Scratch::new();
    scratch.ok("gen scatter -n 20k --size 12M -o a");
    scratch.ok("gen scatter -n 30k --size 12M --seed 2 -o b");
    let alone = ["a", "b"].map(|name| scratch.json(&format!("replay --digest --max-memory 20M {name}")));
    let together = scratch.json("replay --digest --max-drift 1ms a b");
    assert_eq!([0, 1].map(|cpu| results(&together["cpus"][cpu])), alone.each_ref().map(results));
    assert!(together["largest_drift_ns"].is_u64() && alone[0]["largest_drift_ns"].is_null());
    assert!(scratch.fails(1, "replay --max-memory 10M --max-drift 0 a b").contains("--max-memory"));
    let spilled = scratch.json("replay --digest --max-memory 2M --spill . a b");
    assert_eq!(results(&spilled), results(&together));
}

#[test]
fn options_that_cannot_go_together_are_wrong_usage() {
    let scratch = Scratch::new();
    scratch.write("t", "");
    for options in ["--save s t", "--backend noop --save s", "--repeat 0", "--max-memory lots", "--thp yes", "- -"] {
        scratch.fails(2, &format!("replay {options} t"));
    }
    assert!(!scratch.path("s").exists());
}

#[test]
fn an_interrupt_gives_a_partial_result_and_saves_nothing() {
    let scratch = Scratch::new();
    scratch.ok("gen exec -n 1M -o t");
    scratch.write("old", "precious");
    let mut command = scratch.command("replay --json --save old -");
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    // The pipe holds far less than the trace, so the replay is under way when this returns.
    let mut pipe = child.stdin.take().unwrap();
    pipe.write_all(&std::fs::read(scratch.path("t")).unwrap()).unwrap();
    rustix::process::kill_process(rustix::process::Pid::from_child(&child), rustix::process::Signal::INT).unwrap();
    eventually("the end", || child.try_wait().unwrap());
    let output = child.wait_with_output().unwrap();
    let outcome: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert!(!output.status.success() && outcome["partial"] == true && outcome["accesses"].as_u64() > Some(0));
    assert_eq!(std::fs::read(scratch.path("old")).unwrap(), b"precious");
}
