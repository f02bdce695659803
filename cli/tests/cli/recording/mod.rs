//! `record`, `report` and `diff`.

mod files;
mod names;
mod programs;
mod sites;
mod viewers;

use std::io::Write;
use std::process::{Command, Stdio};

use serde_json::Value;

use crate::common::{Scratch, eventually, succeeded};
use crate::daemon::harness::Daemon;

/// The recording of version 1 that the recording crate keeps. Its names hold markup.
pub(crate) const VERSION_1: &[u8] = include_bytes!("../../../../ebpf/recording/tests/version1.rec");

/// The entry of `list` whose `key` is text that holds `part`.
#[track_caller]
fn entry<'a>(list: &'a Value, key: &str, part: &str) -> &'a Value {
    let has_part = |entry: &&Value| entry[key].as_str().is_some_and(|text| text.contains(part));
    list.as_array().unwrap().iter().find(has_part).unwrap_or_else(|| panic!("no {key} with {part} in {list:#}"))
}

/// The output of `script`, which must succeed.
#[track_caller]
pub(crate) fn shell(scratch: &Scratch, script: &str) -> String {
    succeeded(&Command::new("sh").args(["-ec", script]).current_dir(scratch.dir()).output().unwrap())
}

#[test]
fn a_report_has_all_that_stat_has_and_the_phases_functions() {
    let scratch = Scratch::new();
    scratch.ok("gen exec -n 2M -o exec.bin");
    let stat = scratch.json("record --probes fallback --backend map --hasher sip exec.bin");
    std::fs::remove_file(scratch.path("exec.bin")).unwrap();

    let report = scratch.json("report -n 0");
    for (key, value) in stat.as_object().unwrap() {
        assert_eq!(&report[key], value, "{key}");
    }
    assert_eq!(report["recording"]["options"]["hasher"], "sip");
    assert_eq!(report["faults_by_mapping"], Value::Null);
    assert_eq!(entry(&report["rules"], "rule", "faultline_replay::decode::*")["phase"], "parse");
    assert_eq!(entry(&report["rules"], "rule", "faultline_memory::table::*")["phase"], "hash");
    entry(&report["lines"], "file", "daemon/replay/src/");

    let text = scratch.ok("report -v --sort total -n 0");
    for part in [stat["load_checksum"].as_str().unwrap(), "faultline_job::", "Source lines", "Callers", "Phase rules"] {
        assert!(text.contains(part), "no {part} in {text}");
    }
}

/// The rules name the memory's functions, so this fails if one is renamed without them.
#[test]
fn tier_work_and_nothing_else_has_the_phase_tier() {
    let scratch = Scratch::new();
    scratch.ok("gen touch --size 128M --read-back -o touch.bin");
    scratch.ok("record --probes fallback --resident 4M touch.bin");
    let rules = &scratch.json("report")["rules"];
    assert!(["evict_some", "bring_back"].iter().all(|name| entry(rules, "rule", name)["phase"] == "tier"));
    scratch.ok("record --probes fallback touch.bin");
    assert!(scratch.json("report")["rules"].as_array().unwrap().iter().all(|rule| rule["phase"] != "tier"));
}

#[test]
#[ignore = "needs eBPF privilege"]
fn kernel_faults_are_kept_by_mapping_and_phase() {
    let scratch = Scratch::new();
    scratch.ok("gen touch --size 64M -o touch.bin");
    scratch.ok("record --probes ebpf --thp none -o run.rec touch.bin");
    let report = scratch.json("report run.rec");
    let guest = entry(&report["faults_by_mapping"], "mapping", "guest")["count"].as_u64().unwrap();
    let dropped = report["recording"]["dropped_events"].as_u64().unwrap();
    let counted = report["faults"]["guest"].as_u64().unwrap();
    assert!((guest..=guest + dropped).contains(&counted), "{guest} + {dropped} against {counted}");
    assert_eq!(report["faults_by_phase"][0]["phase"], "access");
    entry(&report["calls_by_mapping"], "kind", "munmap");
    assert!(report["slowest_faults"][0]["duration_ns"].as_u64() >= report["slowest_faults"][1]["duration_ns"].as_u64());
}

#[test]
fn a_job_that_is_running_in_the_daemon_can_be_recorded() {
    let scratch = Scratch::new();
    scratch.ok("gen exec -n 1M -o exec.bin");
    let _daemon = Daemon::start(&scratch, "");
    let mut submit = scratch.command("replay --socket d.sock --detach -");
    let mut submit = submit.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut trace = submit.stdin.take().unwrap();
    let job = succeeded(&submit.wait_with_output().unwrap());

    let mut record = scratch.command(&format!("record --socket d.sock --job {job} -o job.rec"));
    let record = record.stderr(Stdio::piped()).spawn().unwrap();
    eventually("the recording", || scratch.path("job.rec").exists().then_some(()));
    trace.write_all(&std::fs::read(scratch.path("exec.bin")).unwrap()).unwrap();
    drop(trace);
    succeeded(&record.wait_with_output().unwrap());

    let report = scratch.json("report job.rec -n 0");
    assert_eq!(report["load_checksum"], scratch.json("replay exec.bin")["load_checksum"]);
    entry(&report["functions"], "function", "faultline_replay::");
}

#[test]
fn the_gate_fails_on_a_slowdown_only() {
    let scratch = Scratch::new();
    scratch.write("slow.rec", VERSION_1);
    scratch.ok("record -o slower.rec -- sleep 0.3");
    let refusal = scratch.fails(1, "diff slow.rec slower.rec --fail-above 50");
    assert!(refusal.contains("above the limit of 50%") && refusal.contains("the machines differ"), "{refusal}");
    assert!(scratch.ok("diff slower.rec slow.rec --fail-above 0").contains("less time"));
    assert_eq!(scratch.json("diff slow.rec slow.rec --fail-above 0")["wall"]["verdict"], "inconclusive");
    scratch.fails(2, "diff slow.rec slow.rec --fail-above nan");

    scratch.write("cut.rec", &VERSION_1[..VERSION_1.len() / 2]);
    assert!(scratch.fails(1, "diff slow.rec cut.rec --fail-above 50").contains("whole runs"));
}
