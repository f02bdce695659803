//! `faultline compare`. Verdicts rest on timings, so only differences of many times are asserted.

mod advice;
mod commands;
mod servers;
mod sweeps;
mod tune;

use std::os::unix::process::CommandExt;
use std::process::Stdio;

use serde_json::{Value, json};

use crate::common::{Scratch, failed, succeeded};

/// The least that gives an interval.
const QUICK: &str = "--runs 2 --probed-runs 0";

fn with_trace() -> Scratch {
    let scratch = Scratch::new();
    scratch.ok("gen exec -n 5k -o a.bin");
    scratch
}

/// A folder with `tests/programs/NAME.c`, built with one more `flag` as `./NAME`.
fn with_c_program(name: &str, flag: &str) -> Scratch {
    let (scratch, source) = (Scratch::new(), format!("{}/tests/programs/{name}.c", env!("CARGO_MANIFEST_DIR")));
    let flags = ["-O1", "-g", "-Wall", "-Wextra", "-Werror", "-pthread", "-o", name, &source, flag];
    succeeded(&std::process::Command::new("cc").args(flags).current_dir(scratch.dir()).output().unwrap());
    scratch
}

/// The value of `key` in each element of `list`.
fn each(list: &Value, key: &str) -> Value {
    list.as_array().unwrap().iter().map(|element| element[key].clone()).collect()
}

fn reason(result: &Value) -> &str {
    result["verdict"]["reason"].as_str().unwrap()
}

/// Whether the kernel could give `arm` all the huge pages that it asked for. If not, there must be no winner.
fn host_gave_huge_pages(result: &Value, arm: &Value) -> bool {
    let fell_back = arm["runs"].as_array().unwrap().iter().any(|run| run["host_fallbacks"] != 0);
    let on_offer = ["always", "madvise"].iter().any(|mode| result["thp"]["enabled"] == *mode);
    let on_offer = on_offer && result["thp"]["disabled_for_process"] == false;
    assert!(on_offer || result["verdict"]["finding"] == "huge_pages_denied");
    on_offer && !fell_back
}

#[test]
fn by_default_thp_varies_and_the_evidence_is_kept() {
    let scratch = Scratch::new();
    scratch.ok("gen touch --size 64M -o a.bin");
    let mut command = scratch.command("compare --json --runs 2 --probed-runs 1 --probes fallback a.bin");
    let printed = succeeded(&command.env("FAULTLINE_SOCKET", scratch.path("no-daemon")).output().unwrap());
    let result: Value = serde_json::from_str(&printed).unwrap();
    assert_eq!((&result["schema"], each(&result["arms"], "name")), (&json!(1), json!(["none", "madvise"])));
    let (none, madvise) = (&result["arms"][0], &result["arms"][1]);
    assert_eq!(each(&none["runs"], "wall_ns"), none["runs_ns"]);
    assert_ne!(none["runs"][0]["position"], none["runs"][1]["position"]);
    assert_eq!((&none["huge_bytes"], &none["runs"][0]["mappings"]["guest"]["huge_bytes"]), (&json!(0), &json!(0)));
    assert!(none["fault_count"].as_u64().unwrap() >= 16_384);
    assert!(none["probed"][0]["faults"]["rusage_count"].as_u64().unwrap() >= 16_384);
    assert!(result["machine"]["kernel"].is_string());
    if none["probed"][0]["counters"]["dtlb_misses"].is_null() {
        assert_eq!([&result["simulated_tlb"]["misses_4k"], &result["simulated_tlb"]["misses_2m"]], [16_384, 32]);
    }
    if host_gave_huge_pages(&result, madvise) {
        assert!(madvise["huge_bytes"].as_u64().unwrap() >= 58 << 20);
        let roomy = result["thp"]["free_huge_bytes"].as_u64() > Some(1 << 30);
        assert!(!roomy || none["runs"][0]["primed_bytes"].as_u64().unwrap() >= 64 << 20);
        assert!(madvise["fault_count"].as_u64().unwrap() < 4096);
    }
}

#[test]
fn an_inherited_ban_on_huge_pages_replaces_the_verdict() {
    let scratch = with_trace();
    let mut command = scratch.command("compare --json --probed-runs 0 a.bin");
    let disable = || {
        // SAFETY: this request takes no pointer.
        unsafe { libc::prctl(libc::PR_SET_THP_DISABLE, 1usize, 0usize, 0usize, 0usize) };
        Ok(())
    };
    // SAFETY: the hook makes one system call, and neither allocates nor locks.
    let printed = succeeded(&unsafe { command.pre_exec(disable) }.output().unwrap());
    let result: Value = serde_json::from_str(&printed).unwrap();
    assert!(result["verdict"]["winner"].is_null() && reason(&result).contains("PR_SET_THP_DISABLE"), "{result}");
    assert_eq!((each(&result["arms"], "huge_bytes"), &result["stopped"]), (json!([0, 0]), &json!("futile")));
}

#[test]
fn options_make_a_grid_and_reach_the_replays() {
    let scratch = with_trace();
    let result = scratch.json(&format!("compare {QUICK} --thp none --vary backend=noop,map --vary prefault a.bin"));
    let arms = &result["arms"];
    assert_eq!([&arms[0]["name"], &arms[3]["name"]], ["backend=noop prefault=off", "backend=map prefault=on"]);
    assert_eq!(arms[3]["arguments"], json!(["--thp=none", "--backend=map", "--prefault"]));
    assert!(arms[0]["runs"][0]["load_checksum"].is_null());
    assert_eq!(arms[2]["runs"][0]["load_checksum"], scratch.json("replay a.bin")["load_checksum"]);
    let twice = scratch.json(&format!("compare {QUICK} --vary input=read,read,default a.bin"));
    assert_eq!(each(&twice["arms"], "name"), json!(["read", "read#2", "default"]));
}

#[test]
fn caches_are_compared_warm() {
    let scratch = Scratch::new();
    scratch.ok("gen touch --size 16M -o a.bin");
    let result = scratch.json(&format!("compare {QUICK} --thp none --vary cache=off,whale a.bin"));
    let faults = |arm: usize| result["arms"][arm]["fault_count"].as_u64().unwrap();
    assert!(faults(0) >= 4096 && faults(1) < 1024, "{} and {}", faults(0), faults(1));
}

#[test]
fn restore_modes_can_vary() {
    let scratch = Scratch::new();
    scratch.ok("gen touch --size 16M -o big.bin");
    scratch.ok("replay --save memory big.bin");
    scratch.ok("gen fib -n 10 -o a.bin");
    let result = scratch.json(&format!("compare {QUICK} --restore memory --vary restore-mode=owned,read,mmap a.bin"));
    let peak = |arm: usize| result["arms"][arm]["peak_resident_bytes"].as_u64().unwrap();
    assert!(peak(0) > peak(2) + (8 << 20));
}

#[test]
fn arms_that_compute_different_things_get_no_verdict() {
    let scratch = Scratch::new();
    scratch.write("a.log", " S 1000,8\n L 1000,8\n");
    let output = scratch.run("compare --json --vary values=mix,zero a.log");
    assert!(failed(1, &output).contains("checksum"));
    let result: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(result["verdict"]["finding"], "checksums_differ");
}

#[test]
fn a_trace_that_was_cut_off_gives_a_partial_result_and_passes_no_gate() {
    let scratch = Scratch::new();
    scratch.ok("gen exec -n 5k -o a.bin");
    scratch.ok("convert a.bin -o a.flt");
    let whole = std::fs::read(scratch.path("a.flt")).unwrap();
    scratch.write("a.flt", &whole[..whole.len() - 1]);
    let output = scratch.run(&format!("compare --json {QUICK} --vary input=read,mmap --fail-above 1e6 a.flt"));
    failed(1, &output);
    let result: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert!(result["partial"] == true && result["gate"][0]["outcome"] == "undecided", "{result}");
}

#[test]
fn spent_time_ends_the_rounds() {
    let result = with_trace().json("compare --time 1ms --probed-runs 0 --vary input=read,mmap a.bin");
    assert_eq!((&result["stopped"], result["arms"][0]["runs"].as_array().unwrap().len()), (&json!("time"), 2));
}

#[test]
fn one_comparison_gives_every_form_even_from_a_pipe() {
    let scratch = with_trace();
    let mut command =
        scratch.command(&format!("compare {QUICK} --vary input=read,mmap --csv=c --markdown=m --html h -"));
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    std::io::copy(&mut std::fs::File::open(scratch.path("a.bin")).unwrap(), &mut child.stdin.take().unwrap()).unwrap();
    assert!(succeeded(&child.wait_with_output().unwrap()).contains("2 unprobed rounds"));
    let read = |name| std::fs::read_to_string(scratch.path(name)).unwrap();
    assert!(read("c").starts_with("trace,arm,runs,median_ns,") && read("c").lines().count() == 3);
    assert!(read("m").contains("| mmap ") && read("h").contains("Every timed run"));
}

#[test]
fn mistakes_are_refused_before_anything_runs() {
    let scratch = with_trace();
    for (status, arguments, message) in [
        (2, "--vary colour=red,blue a.bin", "hasher"),
        (2, "--vary thp=none,sometimes a.bin", "sometimes"),
        (2, "--vary thp=none a.bin", "two arms"),
        (2, "--vary thp=none, a.bin", "like thp=none,madvise"),
        (2, "--vary prefault=a,b a.bin", "off,on"),
        (2, "--vary thp=none --vary thp=system a.bin", "twice"),
        (2, "--thp none a.bin", "--vary"),
        (2, "--vary buffer=1,2,3,4,5,6,7,8,9 --vary size=1,2,3,4,5,6,7,8 a.bin", "72 arms"),
        (2, "--json --csv a.bin", "only one"),
        (2, "--html a.bin a.bin", "not a web page"),
        (2, "--slurm a.bin", "--out"),
        (2, "--vary thp=none,collapse -- true", "none, system or madvise"),
        (2, "--vary n=1,2 -- true", "{n}"),
        (2, "--metric rate -- true", "needs a group"),
        (2, "--metric (.) a.bin", "--metric"),
        (2, "--load true -- true", "--ready"),
        (2, "--fail-above 5 --fail-on metric -- true", "needs compare's --metric"),
        (2, "--fail-on cpu -- true", "--fail-above"),
        (127, "-- 'sleep 1' ::: true", "no shell"),
        (127, "--vary thp=none,system -- X=1 true", "env X=1"),
        (2, "--backend map -- true", "not of a command"),
        (2, "-- true :::", "each side"),
        (1, "a.bin absent.bin", "absent.bin"),
        (1, "--rules absent.toml a.bin", "absent.toml"),
        (1, "--html absent/page.html a.bin", "absent/page.html"),
    ] {
        let error = scratch.fails(status, &format!("compare {arguments}"));
        assert!(error.contains(message), "{arguments}: {error}");
    }
}

#[test]
#[ignore = "needs eBPF privilege"]
fn kernel_probes_explain_the_arms() {
    let scratch = Scratch::new();
    scratch.ok("gen touch --size 16M -o a.bin");
    let result = scratch.json("compare --runs 1 --probed-runs 1 --probes ebpf a.bin");
    let probed = &result["arms"][0]["probed"][0];
    assert!(probed["faults"]["guest"].as_u64().unwrap() >= 4096 && probed["faults"]["p99_ns"].is_u64());
    assert!(probed["account"]["fault_guest"].as_u64().unwrap() > 0 && probed["stalls"]["compaction"].is_object());
}
