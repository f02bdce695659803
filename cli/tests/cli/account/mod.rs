//! The account as `stat` gives it, and `doctor`.

use std::process::{Command, Stdio};

use serde_json::Value;

use crate::common::{BINARY, MOVED_PAGES, Scratch, failed, succeeded};

/// 16 MiB of guest pages, each written once.
fn with_touch_trace() -> Scratch {
    let scratch = Scratch::new();
    scratch.ok("gen touch --size 16M -o touch.bin");
    scratch
}

/// `faultline` behind a command that changes its surroundings.
fn behind(scratch: &Scratch, wrapper: &str, arguments: &str) -> std::process::Output {
    let mut words = wrapper.split_whitespace().chain([BINARY]).chain(arguments.split_whitespace());
    let mut command = Command::new(words.next().unwrap());
    command.args(words).current_dir(scratch.dir()).env_remove("FAULTLINE_SOCKET").stdin(Stdio::null());
    command.output().unwrap()
}

fn json_behind(scratch: &Scratch, wrapper: &str, arguments: &str) -> Value {
    serde_json::from_str(&succeeded(&behind(scratch, wrapper, arguments))).unwrap()
}

const NO_PRIVILEGE: &str = "setpriv --bounding-set=-all --inh-caps=-all";

#[track_caller]
fn number(stat: &Value, pointer: &str) -> u64 {
    stat.pointer(pointer).and_then(Value::as_u64).unwrap_or_else(|| panic!("no number at {pointer} in {stat}"))
}

fn check<'a>(diagnosis: &'a Value, name: &str) -> &'a Value {
    diagnosis["checks"].as_array().unwrap().iter().find(|check| check["name"] == name).unwrap()
}

#[test]
fn the_fallback_counts_faults_and_leaves_their_times_null() {
    let stat = with_touch_trace().json("stat --probes fallback --thp none touch.bin");
    assert_eq!((&stat["probes"], &stat["virtual_clock"]), (&"fallback".into(), &"thread_cpu".into()));
    assert!(number(&stat, "/faults/rusage_count") >= 4096 && stat["account"]["parse"].is_u64());
    assert!(stat["account"]["fault_guest"].is_null() && stat["faults"]["p50_ns"].is_null(), "{stat}");
}

#[test]
fn doctor_gives_every_check_in_both_forms() {
    let scratch = Scratch::new();
    let (diagnosis, text) = (scratch.json("doctor"), scratch.ok("doctor"));
    for name in
        ["privileges", "ebpf", "faults", "fallback", "sampler", "debug_info", "counters", "tsc", "thp", "capture"]
    {
        assert!(check(&diagnosis, name)["found"].is_string() && text.contains(name), "{name}: {text}");
    }
    assert_eq!(check(&diagnosis, "fallback")["status"], "ok");
    assert_eq!(diagnosis["probes"] == "ebpf", check(&diagnosis, "ebpf")["status"] == "ok");
}

#[test]
#[ignore = "needs eBPF privilege"]
fn kernel_stat_matches_rusage_also_in_a_new_pid_namespace() {
    let scratch = with_touch_trace();
    for wrapper in ["env", "unshare --pid --fork", "unshare --pid --fork --mount-proc"] {
        let stat = json_behind(&scratch, wrapper, "stat --json --probes ebpf --thp none --threads 1 touch.bin");
        let [count, populated, rusage, guest] =
            ["count", "populated", "rusage_count", "guest"].map(|key| number(&stat, &format!("/faults/{key}")));
        assert_eq!((count + populated, guest), (rusage, 4096 + MOVED_PAGES as u64), "{wrapper}: {stat}");
        // The job reads getrusage by itself, a moment inside the probes' span.
        assert!(number(&stat, "/fault_count").abs_diff(rusage) < 30, "{wrapper}: {stat}");
        assert!(stat["account"].as_object().unwrap().values().all(Value::is_u64), "{wrapper}: {stat}");
        assert!(number(&stat, "/virtual_ns") < number(&stat, "/span_ns"));
    }
}

#[test]
#[ignore = "needs eBPF privilege"]
fn kernel_doctor_finds_each_probe_working() {
    let diagnosis = Scratch::new().json("doctor");
    for name in ["privileges", "ebpf", "faults", "system_calls", "scheduler", "events", "commands", "sampler"] {
        assert_eq!(check(&diagnosis, name)["status"], "ok", "{diagnosis}");
    }
}

#[test]
#[ignore = "needs eBPF privilege, to give it up"]
fn kernel_without_privilege_stat_and_doctor_say_what_is_missing() {
    let scratch = with_touch_trace();
    let text =
        succeeded(&behind(&scratch, NO_PRIVILEGE, "stat touch.bin")).split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(text.contains("Without the eBPF probes") && text.contains("CAP_BPF"), "{text}");
    assert!(failed(1, &behind(&scratch, NO_PRIVILEGE, "stat --probes ebpf touch.bin")).contains("no permission"));
    let diagnosis = json_behind(&scratch, NO_PRIVILEGE, "doctor --json");
    let ebpf = check(&diagnosis, "ebpf");
    assert!(
        diagnosis["probes"] == "fallback" && ebpf["status"] == "missing" && ebpf["remedy"].is_string(),
        "{diagnosis}"
    );
}
