//! A made-up run with known contents goes through the recorder, and everything is read back from its bytes.

mod damage;
mod rules;
mod sites;
mod views;

use serde_json::{Value, json};

use super::{Report, Sort};
use faultline_account::machine::Machine;
use faultline_account::outcome::{Outcome, RunResult};
use faultline_account::{Accuracy, Bucket, Event, EventKind, Measurement, Method, Probes, Region, Row};
use faultline_account::{Change, Frame, MappingChange, Mode, RuleMatch, Sample, Samples, Stack};
use faultline_recording::{Ending, Provenance, Recorder, Recording, TraceIdentity};

const MS: u64 = 1_000_000;
const ORIGIN_NS: u64 = 5000 * MS;
/// Written by version 1 from [`run`], and never to be written again.
const VERSION_1: &[u8] = include_bytes!("../../../../../ebpf/recording/tests/version1.rec");

fn provenance() -> Provenance {
    Provenance {
        subject: vec!["emu.bin".into()],
        started: "2026-01-02T03:04:05Z".into(),
        started_ns: ORIGIN_NS,
        joined: false,
        traces: vec![TraceIdentity {
            name: "emu.bin".into(),
            bytes: Some(1 << 20),
            fingerprint: Some("0badcafe".into()),
        }],
        options: [("hasher".to_owned(), json!("fx"))].into_iter().collect(),
        machine: Machine { host: "test".into(), kernel: "6.1".into(), build: "0.1.0".into(), ..Machine::default() },
    }
}

/// After `ms`: half the time in `hash`, a fifth in `access`, the rest in guest faults, one to a millisecond.
fn measurement(ms: u64) -> Measurement {
    let mut measurement = Measurement {
        probes: Probes::Ebpf,
        origin_ns: ORIGIN_NS,
        span_ns: ms * MS,
        virtual_ns: Some(ms * MS / 10 * 7),
        ..Measurement::default()
    };
    for (row, tenths) in [(Row::Hash, 5), (Row::Access, 2), (Row::FaultGuest, 3)] {
        measurement.accuracy.insert(row.clone(), Accuracy { method: Method::Sampled, error_ns: ms * MS / 100 });
        measurement.account.add(row, ms * MS / 10 * tenths);
    }
    measurement.faults.count = Some(ms);
    measurement.faults.set_latencies([Bucket { from_ns: 2048, below_ns: 2304, count: ms }].into_iter().collect(), 2300);
    measurement
}

fn frame(function: &str, line: u32, inlined: bool) -> Frame {
    let file = Some("/build/emu/src/<script>.c".to_owned());
    Frame { function: function.into(), file, line: Some(line), binary: "emu".into(), inlined, ..Frame::default() }
}

/// The ten samples of the 10 ms before `ms`, shared out as in [`measurement`].
fn samples(ms: u64) -> Samples {
    let kernel = Frame { function: "clear_page".into(), binary: "[kernel]".into(), kernel: true, ..Frame::default() };
    let frames = vec![frame("main", 9, false), frame("step;</script>", 20, false), frame("find", 31, true), kernel];
    let rule = Some(RuleMatch { rule: "find (rules file)".into(), depth: 0 });
    let stacks = vec![
        Stack { frames: vec![2, 1, 0], mode: Mode::User, phase: "hash".into(), rule, site: None },
        Stack { frames: vec![1, 0], mode: Mode::User, phase: "user_other".into(), rule: None, site: None },
        Stack { frames: vec![3, 1, 0], mode: Mode::Fault, phase: "access".into(), rule: None, site: None },
    ];
    let sample = |(stack, count)| Sample { time_ns: ORIGIN_NS + (ms - 5) * MS, tid: 7, stack, count, ip: None };
    let samples = [(0, 5), (1, 2), (2, 3)].map(sample).into();
    Samples { period_ns: MS, kernel_stacks: true, frames, stacks, samples, ..Samples::default() }
}

fn fault(wall_ns: u64, address: u64, duration_ns: u64) -> Event {
    Event {
        kind: EventKind::Fault,
        pid: 7,
        tid: 7,
        wall_ns,
        virtual_ns: wall_ns / 2,
        duration_ns,
        address: Some(address),
        bytes: None,
        region: Some(Region::Guest),
        ip: None,
        guest_address: None,
        new_bytes: None,
        released_bytes: None,
        fault_kind: None,
        huge: false,
        estimated: false,
        major: false,
        failed: false,
        advice: None,
        compaction_ns: 0,
        reclaim_ns: 0,
    }
}

fn ending(ms: u64) -> Ending {
    let outcome = Outcome { wall_ns: ms * MS, accesses: ms * 1000, ..Outcome::default() };
    Ending { measurement: measurement(ms), result: Some(RunResult::Replay(Box::new(outcome))), shortfall: None }
}

/// A run of `total_ms`, with one slow fault at 25 ms. Samples arrive 20 ms late, as they do from a daemon.
fn run(total_ms: u64, provenance: Provenance) -> Vec<u8> {
    let mut recorder = Recorder::new(Vec::new(), provenance).unwrap();
    for ms in (10..=total_ms).step_by(10) {
        let mut faults: Vec<_> = (ms - 9..=ms).map(|at| fault(at * MS, 0x10_0000 + at * 4096, 2100)).collect();
        if ms == 30 {
            (faults[4].duration_ns, faults[4].compaction_ns) = (900_000, 800_000);
        }
        recorder.events(&faults, 0);
        if ms > 20 {
            recorder.samples(samples(ms - 20));
        }
        recorder.measure(&measurement(ms), Some(ms * 1000)).unwrap();
    }
    recorder.samples(samples(total_ms - 10));
    recorder.samples(samples(total_ms));
    recorder.finish(ending(total_ms)).unwrap()
}

fn report(bytes: &[u8]) -> Value {
    serde_json::to_value(Report::of(&Recording::read(bytes).unwrap().all(), Sort::Own, 10)).unwrap()
}

#[test]
fn what_was_planted_is_reported() {
    for bytes in [&run(100, provenance()), VERSION_1] {
        let report = report(bytes);
        assert_eq!((&report["wall_ns"], &report["account"]["hash"]), (&json!(100 * MS), &json!(50 * MS)));
        assert_eq!(
            (&report["recording"]["whole"], &report["recording"]["options"]["hasher"]),
            (&json!(true), &json!("fx"))
        );
        let step = &report["functions"][0];
        assert_eq!(["self_samples", "kernel_samples", "total_samples"].map(|key| &step[key]), [70, 30, 100]);
        assert_eq!(step["inlined"], json!([{"function": "find", "phase": "hash", "samples": 50}]));
        assert_eq!(step["callers"], json!([{"functions": ["main"], "samples": 100}]));
        assert_eq!((&report["lines"][0]["line"], &report["lines"][0]["samples"]), (&json!(31), &json!(50)));
        assert_eq!(report["fault_kernel_functions"], json!([{"name": "clear_page", "samples": 30}]));
        assert_eq!(report["faults_by_phase"], json!([{"phase": "access", "samples": 30, "estimated_ns": 30 * MS}]));
        assert_eq!(["count", "ns"].map(|key| &report["faults_by_mapping"][0][key]), [100, 99 * 2100 + 900_000]);
        assert_eq!(["wall_ns", "compaction_ns"].map(|key| &report["slowest_faults"][0][key]), [25 * MS, 800_000]);
        assert_eq!(
            [&report["rules"][0]["rule"], &report["rules"][1]["rule"]],
            [&json!("find (rules file)"), &Value::Null]
        );
    }
}

#[test]
fn a_time_range_cuts_every_table_alike() {
    let recording = Recording::read(&run(100, provenance())[..]).unwrap();
    let report =
        serde_json::to_value(Report::of(&recording.range(35 * MS..60 * MS).unwrap(), Sort::Total, 10)).unwrap();
    assert_eq!(["from_ns", "to_ns"].map(|key| &report["recording"][key]), [30 * MS, 60 * MS]);
    assert_eq!([&report["wall_ns"], &report["accesses"], &report["account"]["hash"]], [30 * MS, 30_000, 15 * MS]);
    assert_eq!(
        [&report["samples"]["count"], &report["faults"]["count"], &report["faults_by_mapping"][0]["count"]],
        [30; 3]
    );
    assert_eq!(report["slowest_faults"][0]["duration_ns"], 2100);
    assert_eq!(report["functions"][1]["function"], "main");
    assert!(recording.range(100 * MS..200 * MS).is_err());
}

#[test]
fn a_fault_takes_the_name_that_its_address_had_then() {
    let mut recorder = Recorder::new(Vec::new(), provenance()).unwrap();
    let change = |ms, pid, change| MappingChange { time_ns: ORIGIN_NS + ms * MS, pid, change };
    let mappings = vec![
        change(1, 7, Change::Mapped(0x1000..0x9000, "/data/a".into())),
        change(3, 8, Change::ForkedFrom(7)),
        change(4, 7, Change::Mapped(0x2000..0x3000, "/data/b".into())),
    ];
    recorder.samples(Samples { mappings, ..Samples::default() });
    let at = |ms, pid, address| Event { pid, region: Some(Region::File), ..fault(ms * MS, address, 1000) };
    recorder.events(&[at(5, 7, 0x2000), at(2, 7, 0x2000), at(6, 7, 0x8000), at(7, 8, 0x2000), at(8, 9, 0x2000)], 0);
    let report = report(&recorder.finish(ending(10)).unwrap());
    let rows = report["faults_by_mapping"]
        .as_array()
        .unwrap()
        .iter()
        .map(|row| format!("{} {}", row["mapping"], row["count"]));
    assert_eq!(rows.collect::<Vec<_>>(), [r#""/data/a" 3"#, r#""/data/b" 1"#, r#""file" 1"#]);
}

#[test]
fn an_hour_takes_about_two_thousand_slices() {
    let mut recorder = Recorder::new(Vec::new(), provenance()).unwrap();
    let mut now = Measurement::default();
    while now.span_ns < 3_600_000 * MS {
        now.span_ns += recorder.pause().as_nanos() as u64;
        recorder.measure(&now, None).unwrap();
    }
    let bytes = recorder.finish(Ending { measurement: now, ..Ending::default() }).unwrap();
    assert!((1800..2200).contains(&Recording::read(&bytes[..]).unwrap().all().slices.len()));
}

#[test]
fn a_crowded_slice_is_bounded_and_loses_no_count() {
    let mut recorder = Recorder::new(Vec::new(), provenance()).unwrap();
    let stack = |frame| Stack { frames: vec![frame], mode: Mode::User, phase: "hash".into(), rule: None, site: None };
    recorder.samples(Samples {
        frames: (0..5000).map(|line| frame("f", line, false)).collect(),
        stacks: (0..5000).map(stack).collect(),
        samples: (0..5000).map(|stack| Sample { time_ns: ORIGIN_NS, tid: stack, stack, count: 1, ip: None }).collect(),
        ..Samples::default()
    });
    let scattered = |index: u64| fault(index * 100, index.wrapping_mul(0x9e37_79b9_7f4a_7c15), index);
    recorder.events(&(0..50_000).map(scattered).collect::<Vec<_>>(), 3);
    let bytes = recorder.finish(ending(10)).unwrap();

    let recording = Recording::read(&bytes[..]).unwrap();
    let slice = &recording.all().slices[0];
    assert!(slice.samples.len() <= 2049 && slice.heat.cells.len() <= 512 && slice.slowest.len() == 20);
    assert_eq!(slice.heat.cells.iter().map(|cell| cell.3).sum::<u32>(), 50_000);
    let report = report(&bytes);
    assert_eq!([&report["samples"]["user"], &report["slowest_faults"][0]["duration_ns"]], [5000, 49_999]);
    let remarks = report["recording"]["remarks"].to_string();
    assert!(remarks.contains("3 events were dropped") && remarks.contains("[other stacks]"), "{remarks}");
}

#[test]
fn a_function_that_gets_hot_after_the_tables_are_full_keeps_its_name() {
    let mut recorder = Recorder::new(Vec::new(), provenance()).unwrap();
    let frames: Vec<_> = (0..1100).map(|line| frame("walk", line, false)).chain([frame("late", 1, false)]).collect();
    let stack = |frames| Stack { frames, mode: Mode::User, phase: "user_other".into(), rule: None, site: None };
    // Each of these has 500 calls that no other has.
    let deep = (0..1100).map(|root| stack([vec![0; 499], vec![root]].concat()));
    let stacks: Vec<_> = deep.chain([stack(vec![1100, 1, 2, 3, 4, 5])]).collect();
    let sample =
        |stack| Sample { time_ns: ORIGIN_NS, tid: 7, stack, count: if stack == 1100 { 2000 } else { 1 }, ip: None };
    recorder.samples(Samples { frames, stacks, samples: (0..=1100).map(sample).collect(), ..Samples::default() });
    let report = report(&recorder.finish(ending(10)).unwrap());
    let late = &report["functions"][0];
    assert_eq!([&late["function"], &late["self_samples"]], [&json!("late"), &json!(2000)]);
    assert_eq!(late["callers"][0]["functions"], json!(["walk", "walk", "walk"]));
    assert_eq!(report["samples"]["without_callers"], 2100);
    assert!(report["recording"]["remarks"].to_string().contains("67.7% of the samples keep only their innermost"));
}

#[test]
fn code_that_is_named_late_has_its_name_from_the_start() {
    let mut recorder = Recorder::new(Vec::new(), provenance()).unwrap();
    let mut early = samples(10);
    early.frames[1] = Frame { function: "[generated code]".into(), pending: Some(3), ..Frame::default() };
    recorder.samples(early);
    [10, 1000].into_iter().for_each(|ms| recorder.measure(&measurement(ms), None).unwrap());
    assert!(recorder.has_written());
    let named = Frame { function: "Main.run".into(), pending: Some(3), ..Frame::default() };
    recorder.samples(Samples { named_late: vec![named], ..Samples::default() });
    assert_eq!(report(&recorder.finish(ending(1000)).unwrap())["functions"][0]["function"], "Main.run");
}

#[test]
fn a_spike_of_faults_is_a_worst_moment_and_a_steady_run_has_none() {
    assert_eq!(report(&run(100, provenance()))["worst_moments"], json!([]));
    let at = |ms: u64| {
        let (mut measurement, in_spike) = (measurement(ms), ms.clamp(200, 260) - 200);
        measurement.account.add(Row::Munmap, in_spike * 2 * MS);
        measurement.faults.count = Some(ms + in_spike * 100);
        measurement
    };
    let mut recorder = Recorder::new(Vec::new(), provenance()).unwrap();
    (10..=400).step_by(10).for_each(|ms| recorder.measure(&at(ms), None).unwrap());
    let report = report(&recorder.finish(Ending { measurement: at(400), ..ending(400) }).unwrap());
    let moment = json!({"from_ns": 200 * MS, "to_ns": 260 * MS, "faults": 6060, "lost_ns": 138 * MS, "at": null});
    assert_eq!(report["worst_moments"], json!([moment]));
}

#[test]
fn getting_a_cpu_after_a_long_wait_is_no_worst_moment() {
    let at = |ms: u64| {
        let worked_ms = ms.min(400) / 10 + ms.saturating_sub(400);
        let mut measurement = Measurement { span_ns: ms * MS, ..measurement(worked_ms) };
        measurement.account.add(Row::Runqueue, (ms - worked_ms) * MS);
        measurement
    };
    let mut recorder = Recorder::new(Vec::new(), provenance()).unwrap();
    (10..=500).step_by(10).for_each(|ms| recorder.measure(&at(ms), None).unwrap());
    let report = report(&recorder.finish(Ending { measurement: at(500), ..ending(500) }).unwrap());
    assert_eq!(report["worst_moments"], json!([]));
}

#[test]
fn the_virtual_clock_never_runs_backwards_and_slices_add_up() {
    let mut recorder = Recorder::new(Vec::new(), provenance()).unwrap();
    // The estimates are revised downwards in the third slice.
    for (ms, worked_ms) in [(10, 10), (20, 30), (30, 10), (40, 20)] {
        recorder.measure(&Measurement { span_ns: ms * MS, ..measurement(worked_ms) }, None).unwrap();
    }
    let last = Measurement { span_ns: 40 * MS, ..measurement(20) };
    let recording = Recording::read(&recorder.finish(Ending { measurement: last, ..ending(40) }).unwrap()[..]).unwrap();
    let deltas = recording.all().deltas();
    let virtual_us: Vec<_> = deltas.iter().map(|delta| delta.virtual_ns.unwrap() / 1000).collect();
    assert_eq!(virtual_us, [3500, 7000, 0, 3500]);
    assert_eq!(deltas.iter().filter_map(|delta| delta.account.get(&Row::Hash)).sum::<u64>(), 10 * MS);
}
