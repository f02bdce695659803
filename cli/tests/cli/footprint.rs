//! `faultline footprint`. The witnesses are glibc's own figures, and the kernel's.

use serde_json::Value;

use crate::common::{Scratch, eventually, failed, succeeded};
use crate::live::support::{Running, compile, last_json, number, program};

const MIB: u64 = 1 << 20;

fn with_program(flags: &str) -> Scratch {
    let scratch = Scratch::new();
    compile(&scratch, "cc", &format!("-O1 -pthread -o sized {flags}"), "sized.c");
    scratch
}

/// `./sized` after its steps.
struct Sized(Running);

impl Sized {
    fn start(scratch: &Scratch, steps: &str) -> (Self, Value) {
        let mut sized = Self(Running::start(program(scratch, &format!("./sized {steps}"))));
        let said = sized.says();
        (sized, said)
    }

    fn says(&mut self) -> Value {
        serde_json::from_str(&self.0.line_with("freed")).unwrap()
    }

    /// Its footprint, whose parts must add up.
    fn footprint(&self, scratch: &Scratch, options: &str) -> Value {
        let footprint = scratch.json(&format!("footprint -p {} {options}", self.0.pid()));
        let parts: u64 = footprint["parts"].as_object().unwrap().values().filter_map(Value::as_u64).sum();
        assert_eq!(parts, number(&footprint, "resident_bytes"), "{footprint}");
        footprint
    }
}

#[track_caller]
fn assert_near(footprint: &Value, path: &str, expected: u64, margin: u64) {
    assert!(number(footprint, path).abs_diff(expected) <= margin, "{path} is not near {expected}: {footprint}");
}

fn causes(result: &Value) -> Vec<&str> {
    result["findings"].as_array().unwrap().iter().map(|finding| finding["cause"].as_str().unwrap()).collect()
}

fn kernel_says(pid: u64, key: &str) -> u64 {
    let text = std::fs::read_to_string(format!("/proc/{pid}/smaps_rollup")).unwrap();
    let kib = text.lines().find_map(|line| line.strip_prefix(key)?.trim().strip_suffix(" kB")?.parse::<u64>().ok());
    kib.unwrap() << 10
}

#[test]
fn the_heap_is_what_glibc_says_and_trimming_returns_what_was_foretold() {
    // A thread's heap ends at 64 MiB, so its arena has two. Nothing may merge the fast chunks, so they come last.
    for (flags, steps) in
        [("-pie", "thread 70 fragment 20 pinned 20 large 40 fast 10"), ("-static", "fragment 30 fast 10")]
    {
        let scratch = with_program(flags);
        let (mut sized, glibc) = Sized::start(&scratch, steps);
        let footprint = sized.footprint(&scratch, "");
        assert_near(&footprint, "parts.heap_freed", number(&glibc, "freed"), MIB / 2);
        assert_near(&footprint, "parts.heap_in_use", number(&glibc, "in_use"), MIB / 2);
        assert_near(&footprint, "resident_bytes", kernel_says(sized.0.pid().into(), "Rss:"), MIB / 4);
        assert_eq!((causes(&footprint), &footprint["heap"]["is_estimate"]), (vec!["freed_but_held"], &false.into()));
        assert_eq!(kernel_says(sized.0.pid().into(), "Anonymous:") >> 16, number(&glibc, "anonymous") >> 16);

        sized.0.feed(b"t");
        let returned = number(&glibc, "anonymous") - number(&sized.says(), "anonymous");
        assert_near(&footprint, "returnable_bytes", returned, MIB / 2);
        assert_near(&sized.footprint(&scratch, ""), "returnable_bytes", 0, MIB / 2);
    }
}

#[test]
fn stacks_large_blocks_and_lazy_pages_are_told_apart_past_a_huge_reservation() {
    let scratch = with_program("-pie");
    let (sized, _) = Sized::start(&scratch, "large 40 reserve 100000 stack 3 lazy 8 zeros 20");
    let footprint = sized.footprint(&scratch, "");
    assert_near(&footprint, "parts.stacks", 3 * MIB, MIB / 2);
    assert_near(&footprint, "lazy_free_bytes", 8 * MIB, MIB);
    assert_near(&footprint, "parts.heap_in_use", 40 * MIB, MIB / 2);
    assert_eq!(footprint["heap"]["blocks"][0]["count"], 1);
    assert!(causes(&footprint).is_empty() && number(&footprint, "parts.huge_padding") < 4 * MIB, "{footprint}");
    assert!(number(&footprint, "page_table_bytes") > 0 && footprint["swapped_bytes"] == 0);
}

#[test]
fn padding_is_the_untouched_part_of_huge_pages() {
    let scratch = with_program("-pie");
    let (sized, kernel) = Sized::start(&scratch, "padding 64");
    let footprint = sized.footprint(&scratch, "");
    assert_near(&footprint, "parts.huge_padding", number(&kernel, "huge") / 4 * 3, MIB);
    if number(&kernel, "huge") < 48 * MIB {
        return eprintln!("NOT TESTED: this host gave few huge pages");
    }
    assert_eq!((causes(&footprint), &footprint["padding"][0]["is_advised"]), (vec!["huge_padding"], &true.into()));
    assert_eq!(footprint["mappings"][0]["padding_bytes"], footprint["parts"]["huge_padding"]);
    let arms = "--runs 1 --probed-runs 0 --vary thp=none,system -- ./sized padding 16 sleep 200";
    let result = scratch.json(&format!("compare {arms}"));
    assert_eq!(result["arms"][0]["padding_bytes"], 0);
    assert_near(&result["arms"][1], "padding_bytes", number(&result["arms"][1], "huge_bytes") / 4 * 3, MIB);
}

#[test]
fn what_workers_share_counts_once_and_stays_shared() {
    let scratch = with_program("-pie");
    let (sized, glibc) = Sized::start(&scratch, "fragment 24 workers 40");
    let footprint = sized.footprint(&scratch, "");
    let processes = footprint["processes"].as_array().unwrap();
    let proportional = processes.iter().map(|process| kernel_says(number(process, "pid"), "Pss:")).sum();
    assert_near(&footprint, "resident_bytes", proportional, MIB);
    assert_near(&footprint, "parts.shared", 40 * MIB, MIB / 2);
    assert_near(&footprint, "parts.heap_in_use", 60 * MIB, 2 * MIB);
    assert_near(&footprint, "parts.heap_freed", number(&glibc, "freed"), 2 * MIB);
    let segments = footprint["mappings"].as_array().unwrap().iter().filter(|mapping| mapping["purpose"] == "shared");
    assert_eq!(segments.map(|segment| number(segment, "count")).collect::<Vec<_>>(), [3]);
    let workers: Vec<_> = processes.iter().filter(|process| process["parent_pid"] == sized.0.pid()).collect();
    assert_eq!(workers.len(), 2);
    for worker in &workers {
        assert_near(worker, "copied_bytes", 10 * MIB, MIB / 2);
        // Reading the heap has not made a copy of it.
        assert!(kernel_says(number(worker, "pid"), "Private_Dirty:") < 11 * MIB);
    }
    let ids = format!("{},{}", workers[0]["pid"], workers[1]["pid"]);
    scratch.write("cgroup.procs", ids.replace(',', "\n"));
    for target in [format!("-p {ids}"), "--cgroup .".to_owned()] {
        assert!(scratch.ok(&format!("footprint {target}")).starts_with("sized, 2 processes: "));
    }
}

#[test]
fn a_damaged_heap_is_unknown_and_the_rest_still_adds_up() {
    let scratch = with_program("-pie");
    let (sized, _) = Sized::start(&scratch, "fragment 8 damage 1");
    let footprint = sized.footprint(&scratch, "");
    assert!(footprint["parts"]["heap_freed"].is_null() && footprint["returnable_bytes"].is_null(), "{footprint}");
    assert_eq!(footprint["why_unknown"], "damaged");
    assert!(scratch.ok(&format!("footprint -p {}", sized.0.pid())).contains("the heap is damaged"));
}

#[test]
fn a_busy_heap_gives_the_right_figure_or_none() {
    let scratch = with_program("-pie");
    let mut command = program(&scratch, "./sized fragment 40 churn 1");
    command.env("MALLOC_ARENA_MAX", "1");
    let mut sized = Sized(Running::start(command));
    let freed = number(&sized.says(), "freed");
    for footprint in (0..10).map(|_| sized.footprint(&scratch, "")) {
        match footprint["parts"]["heap_freed"] {
            Value::Null => assert!(footprint["why_unknown"].is_string()),
            _ => assert_near(&footprint, "parts.heap_freed", freed, freed / 20),
        }
    }
}

#[test]
fn a_leak_is_growth_and_a_still_process_has_none() {
    let scratch = with_program("-pie");
    let (still, _) = Sized::start(&scratch, "large 20");
    let footprint = still.footprint(&scratch, "--duration 100ms");
    assert!(causes(&footprint).is_empty() && footprint["growth"]["parts"]["heap_in_use"] == 0, "{footprint}");
    let (leaking, _) = Sized::start(&scratch, "leak 100");
    let footprint = leaking.footprint(&scratch, "--duration 2s");
    assert_eq!(causes(&footprint), ["growth"], "{footprint}");
    assert_eq!(footprint["growth"]["processes"][0]["pid"], leaking.0.pid());
    assert_near(&footprint, "growth.parts.heap_in_use", number(&footprint, "growth.bytes"), 4 * MIB);
}

#[test]
fn a_command_is_shown_at_its_peak_by_footprint_and_by_stat() {
    let scratch = with_program("-pie");
    for command in ["footprint --json", "stat --json --probes fallback"] {
        let output = scratch.run(&format!("{command} -- ./sized fragment 48 padding 64 sleep 1500"));
        let (result, glibc): (Value, Value) = (last_json(&output), serde_json::from_str(&failed(0, &output)).unwrap());
        let bytes = |cause: &str| {
            Some(result["findings"].as_array()?.iter().find(|finding| finding["cause"] == cause)?.clone())
        };
        assert_near(
            &bytes("freed_but_held").unwrap_or_else(|| panic!("{result}")),
            "bytes",
            number(&glibc, "freed"),
            MIB,
        );
        if number(&glibc, "huge") > 48 * MIB {
            assert_near(&bytes("huge_padding").unwrap(), "bytes", number(&glibc, "huge") / 4 * 3, 4 * MIB);
        }
    }
    assert!(last_json(&scratch.run("footprint --json -- sh -c 'exit 7'"))["findings"].is_array());
    scratch.fails(7, "footprint -- sh -c 'exit 7'");
}

#[test]
fn what_cannot_be_looked_at_is_named() {
    let scratch = Scratch::new();
    assert!(scratch.fails(2, "footprint").contains("-p PID"));
    scratch.fails(2, "footprint -p 1 --unit a");
    assert!(scratch.fails(1, "footprint -p 2147483647").contains("there is no process 2147483647"));
    assert!(scratch.fails(1, "footprint --cgroup absent").contains("there is no cgroup absent"));
    assert!(scratch.fails(1, "footprint -- ./absent").contains("cannot run ./absent"));
    let zombie = Running::start(program(&scratch, "true"));
    let error = eventually("its end", || {
        Some(scratch.run(&format!("footprint -p {}", zombie.pid()))).filter(|run| !run.status.success())
    });
    assert!(failed(1, &error).contains("has no memory"));
}

#[test]
#[ignore = "needs root"]
fn kernel_lets_a_plain_user_read_only_their_own_processes() {
    let scratch = with_program("-pie");
    let (roots, _) = Sized::start(&scratch, "fragment 1");
    let refused = scratch.as_plain_user(&format!("footprint -p {}", roots.0.pid())).output().unwrap();
    assert!(failed(1, &refused).contains("belongs to another user"));
    let own = scratch.as_plain_user("footprint -- ./sized fragment 40 sleep 1000").output().unwrap();
    assert!(succeeded(&own).contains("was freed and is still held by glibc"));
}
