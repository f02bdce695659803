//! Programs with planted costs, under the eBPF probes. `scripts/bench-account` checks the times.

use rustix::process::Signal;
use serde_json::Value;

use super::support::{Running, json_lines, last_json, number, planted_c, planted_rust, program};
use crate::common::{Scratch, failed, succeeded};

const STAT: &str = "stat --probes ebpf";

/// What `steps` cost on their own. The program rehearses them, so that its code and stack are paged in, and is
/// watched only from then until they are done.
fn cost_of(scratch: &Scratch, planted: &str, steps: &str) -> Value {
    let marker = "sleep 0 wait 0";
    let mut process = Running::start(program(scratch, &format!("{planted} wait 0 {steps} {marker} {steps} {marker}")));
    process.feed(b".");
    process.line_with("sleep");
    let mut watcher = Running::start(scratch.command(&format!("{STAT} --exact --json -I 100 -p {}", process.pid())));
    watcher.line_with("interval");
    process.feed(b".");
    process.line_with("sleep");
    watcher.signal(Signal::INT);
    last_json(&watcher.rest())
}

#[track_caller]
fn assert_counts(stat: &Value, expected: &[(&str, u64)]) {
    let found: Vec<(&str, u64)> = expected.iter().map(|&(key, _)| (key, number(stat, key))).collect();
    assert_eq!(found, expected, "{stat}");
}

/// Checks that the probes saw each page of each `touch` step fault once, and gives the number of such steps.
fn touches_traced(scratch: &Scratch, command: &str, pages: u64) -> usize {
    let output = scratch.run(&format!("trace --json -- {command}"));
    let events = json_lines(&succeeded(&output));
    let page = rustix::param::page_size() as u64;
    let touches =
        events.iter().enumerate().filter(|(_, event)| event["kind"] == "madvise" && event["bytes"] == pages * page);
    let check = |(index, advice): (usize, &Value)| {
        let range = number(advice, "address")..number(advice, "address") + pages * page;
        let own = events[index + 1..].iter().filter(|event| event["tid"] == advice["tid"]);
        let own: Vec<&Value> =
            own.filter(|event| range.contains(&number(event, "address"))).take(pages as usize + 1).collect();
        let (unmap, faults) = own.split_last().unwrap();
        assert!(faults.iter().all(|fault| fault["kind"] == "fault" && fault["region"] == "anonymous"));
        assert!(faults.iter().map(|fault| number(fault, "address")).eq(range.step_by(page as usize)));
        assert!(unmap["kind"] == "munmap" && unmap["bytes"] == pages * page, "{unmap}");
    };
    touches.map(check).count()
}

fn check_planted_costs(scratch: &Scratch, planted: &str) {
    let stat = cost_of(scratch, planted, "touch 3000 map 500");
    let counts = [("faults.count", 3000), ("faults.guest", 3000), ("faults.rusage_count", 3000), ("lost_events", 0)];
    assert_counts(&stat, &counts);
    assert_counts(
        &stat,
        &[("syscalls.mmap.count", 501), ("syscalls.munmap.count", 501), ("syscalls.madvise.count", 1)],
    );

    assert_eq!(touches_traced(scratch, &format!("{planted} touch 777 threads 3 touch 777"), 777), 4);

    scratch.write("rules.toml", "[[phase]]\nname = \"spin\"\nfunctions = [\"*planted_spin\"]\n");
    let stat = scratch.json(&format!("{STAT} --rules rules.toml -- {planted} hash 6000000 sleep 200 spin 100000000"));
    let row = |name: &str| number(&stat["account"], name);
    // These rows are in proportion to their samples, of which the two planted ones have some tens each.
    assert!(row("hash").min(row("spin")) > row("parse") + row("access") + row("user_other"), "{stat}");
    assert!(row("blocked") > 150_000_000, "{stat}");
}

#[test]
#[ignore = "needs eBPF privilege"]
fn costs_planted_in_c_are_found() {
    let scratch = Scratch::new();
    check_planted_costs(&scratch, planted_c(&scratch));
}

#[test]
#[ignore = "needs eBPF privilege"]
fn costs_planted_in_rust_are_found() {
    let scratch = Scratch::new();
    check_planted_costs(&scratch, planted_rust(&scratch));
}

#[test]
#[ignore = "needs eBPF privilege"]
fn children_are_followed() {
    let scratch = Scratch::new();
    let planted = planted_c(&scratch);
    assert_eq!(touches_traced(&scratch, &format!("sh -c '{planted} fork 2 touch 555; {planted} touch 555'"), 555), 3);
}

#[test]
#[ignore = "needs eBPF privilege"]
fn faults_go_by_their_mapping_unless_rules_say_otherwise() {
    let scratch = Scratch::new();
    let planted = planted_c(&scratch);
    assert_counts(&cost_of(&scratch, planted, "file 400 touch 900"), &[("faults.trace", 400), ("faults.guest", 900)]);

    scratch.write("rules.toml", "[[mapping]]\nrow = \"fault_other\"\npaths = [\"*/planted.data\"]\n");
    let stat = scratch.json(&format!("{STAT} --rules rules.toml -- {planted} file 400"));
    assert_counts(&stat, &[("faults.other", 400)]);
}

#[test]
#[ignore = "needs eBPF privilege"]
fn a_neighbour_adds_nothing() {
    let scratch = Scratch::new();
    let planted = planted_c(&scratch);
    let steps = "touch 200 map 50 sleep 2 ".repeat(20_000);
    let mut neighbour = program(&scratch, &format!("{planted} {}", steps.trim_end()));
    let mut neighbour = neighbour.stdout(std::process::Stdio::null()).spawn().unwrap();
    let stat = std::panic::catch_unwind(|| cost_of(&scratch, planted, "touch 1000 map 10"));
    let ran_throughout = neighbour.try_wait().unwrap().is_none();
    neighbour.kill().and_then(|()| neighbour.wait()).unwrap();
    assert!(ran_throughout);
    assert_counts(
        &stat.unwrap(),
        &[("faults.count", 1000), ("syscalls.mmap.count", 11), ("syscalls.munmap.count", 11)],
    );
}

#[test]
#[ignore = "needs eBPF privilege and perf"]
fn a_real_programs_faults_match_perf_stat() {
    let scratch = Scratch::new();
    scratch
        .write("numbers", (0..100_000u64).map(|number| format!("{}\n", number * 7919 % 100_003)).collect::<String>());
    // Where the kernel places a library decides how many faults page it in, so placement is fixed for both.
    let sort = "sort --parallel=1 -n -o sorted numbers";
    let fixed = |line: &str| program(&scratch, &format!("setarch -R {line}")).output().unwrap();
    succeeded(&fixed(sort));
    let perf = failed(0, &fixed(&format!("perf stat -x, -e page-faults -- {sort}")));
    let by_perf: u64 =
        perf.lines().find(|line| line.contains("page-faults")).unwrap().split(',').next().unwrap().parse().unwrap();
    let stat = last_json(&fixed(&format!("{} {STAT} --json -- {sort}", crate::common::BINARY)));
    let by_probes = number(&stat, "faults.count");
    assert!(by_perf > 1000 && by_probes.abs_diff(by_perf) <= 10, "perf {by_perf}, faultline {by_probes}");
}

#[test]
#[ignore = "needs eBPF privilege"]
fn only_what_is_already_running_has_a_limit_by_default() {
    let scratch = Scratch::new();
    let processes = [(); 2].map(|()| Running::start(program(&scratch, "cat")));
    let both = format!("--duration 50ms -p {},{}", processes[0].pid(), processes[1].pid());
    let watched = scratch.json(&format!("{STAT} {both}"));
    assert!(
        watched["bursts"]["max_overhead_percent"] == 3.0 && number(&watched, "resident.process_count") == 2,
        "{watched}"
    );
    assert!(scratch.json(&format!("{STAT} --exact {both}"))["bursts"].is_null());
    assert!(scratch.json(&format!("{STAT} -- true"))["bursts"].is_null());
    let limited = scratch.json(&format!("{STAT} --max-overhead 0.5 -- {} touch 20000", planted_c(&scratch)));
    assert!(limited["bursts"]["max_overhead_percent"] == 0.5, "{limited}");
    assert!((20_000..20_500).contains(&number(&limited, "faults.count")), "{limited}");
}
