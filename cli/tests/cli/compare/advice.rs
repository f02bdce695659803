//! Advising a command's memory from outside. The program's own smaps is the witness.

use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use super::{QUICK, each, host_gave_huge_pages, reason, with_c_program};
use crate::common::{BINARY, Scratch, eventually, failed, succeeded};

const ADVISE: &str = "stat --probes fallback --json --thp madvise --";
const EVERY_WAY: &str = "heap mmap bss mremap populate thread signals stop clone clone3 limit";

/// A folder with `./advised`, linked statically.
fn with_program() -> Scratch {
    with_c_program("advised", "-static")
}

fn all_are(steps: &str, result: u8) -> String {
    steps.split(' ').map(|step| format!("{step}={result}\n")).collect()
}

#[test]
fn every_kind_of_memory_is_advised_for_a_plain_user_and_across_exec() {
    let scratch = with_program();
    assert_eq!(
        succeeded(&Command::new(scratch.path("advised")).args(["mmap", "bss"]).output().unwrap()),
        all_are("mmap bss", 0)
    );
    // First stopped at every call, and then under the filter.
    let script = format!("./advised {EVERY_WAY} refused; ./advised filter {EVERY_WAY}; exit 7");
    let output = scratch.as_plain_user(&format!("{ADVISE} sh -c '{script}'")).output().unwrap();
    let said = failed(7, &output);
    assert!(said.starts_with(&all_are(&format!("{EVERY_WAY} refused filter {EVERY_WAY}"), 1)), "{said}");
    assert!(String::from_utf8_lossy(&output.stdout).contains("To advise its memory, faultline stopped the program"));
}

#[test]
fn every_arm_pays_for_the_mechanism_and_only_madvise_is_advised() {
    let scratch = with_program();
    let arms = "--runs 1 --probed-runs 1 --probes fallback --vary thp=none,system,madvise";
    let result = scratch.json(&format!("compare {arms} -- sh -c './advised heap mmap bss hold >>{{thp}}'"));
    for (arm, advised) in [("none", 0), ("system", 0), ("madvise", 1)] {
        let expected = all_are("heap mmap bss", advised) + "hold=1\n";
        assert_eq!(std::fs::read_to_string(scratch.path(arm)).unwrap(), expected.repeat(3), "{arm}");
    }
    let stops = |arm: usize| result["arms"][arm]["runs"][0]["advice"]["stopped_calls"].as_u64().unwrap();
    // Advice joins mappings, which shortens the smaps that the program reads.
    assert!(stops(0) > 100 && stops(0) == stops(1) && stops(1).abs_diff(stops(2)) < 20);
    assert!(result["notes"].to_string().contains("seccomp and ptrace"));
    let madvise = &result["arms"][2];
    assert_eq!(result["arms"][0]["huge_bytes"], 0);
    if host_gave_huge_pages(&result, madvise) {
        // The mapping, and the heap although it grew in small steps.
        let huge = |purpose: &str| madvise["warm_up"]["mappings"][purpose]["huge_bytes"].as_u64().unwrap();
        assert!(huge("anonymous") >= 60 << 20 && huge("heap") >= 6 << 20, "{madvise}");
    }
}

#[test]
fn a_descendant_that_outlives_faultline_can_still_map_memory() {
    let scratch = with_program();
    let script = "(for _ in $(seq 1200); do [ -e go ] && break; sleep 0.1; done; ./advised filter mmap) >late 2>&1 &";
    scratch.ok(&format!("{ADVISE} sh -c '{script}'"));
    scratch.write("go", "");
    let late = eventually("the descendant", || {
        std::fs::read_to_string(scratch.path("late"))
            .ok()
            .filter(|text| text.lines().count() == 2 && text.ends_with('\n'))
    });
    assert_eq!(late, "filter=1\nmmap=1\n");
}

#[test]
fn a_signal_ends_an_advised_command_as_any_other() {
    assert!(Scratch::new().fails(139, &format!("{ADVISE} sh -c 'kill -SEGV $$'")).contains("SIGSEGV"));
}

#[test]
fn a_daemon_that_closes_an_inherited_lock_gives_it_up() {
    let scratch = Scratch::new();
    // The daemon waits for a writer to the named pipe, and the adviser stays with it.
    let script = format!(
        "mkfifo end; (flock 9; '{BINARY}' {ADVISE} sh -c 'exec 9>&-; cat end >/dev/null 2>&1 &') 9>lock >/dev/null
        flock --nonblock lock echo free; echo >end"
    );
    assert_eq!(
        succeeded(&Command::new("sh").args(["-c", &script]).current_dir(scratch.dir()).output().unwrap()),
        "free\n"
    );
}

#[test]
fn random_mapping_calls_give_the_same_results_with_advice() {
    let scratch = with_c_program("mappings", "-static");
    let seeds = "for seed in 1 2 3 4 5 6; do ./mappings $seed; done";
    let alone = succeeded(&Command::new("sh").args(["-c", seeds]).current_dir(scratch.dir()).output().unwrap());
    let advised = failed(0, &scratch.run(&format!("{ADVISE} sh -c '{seeds}'")));
    assert_eq!(alone.lines().count(), advised.lines().count());
    for (alone, advised) in alone.lines().zip(advised.lines()) {
        let counts = |line: &str| -> Option<(u32, u32)> {
            let (all, with_advice) = line.strip_prefix("mappings ")?.split_once(' ')?;
            all.parse().ok().zip(with_advice.parse().ok())
        };
        match counts(alone).zip(counts(advised)) {
            Some(((before, 0), (after, 1..))) => assert!(before.abs_diff(after) <= 3, "{alone} against {advised}"),
            _ => assert!(alone == advised && counts(alone).is_none(), "{alone} against {advised}"),
        }
    }
    assert!(["mremap 0", "mremap 14"].iter().all(|result| alone.matches(result).count() > 20), "{alone}");
}

#[test]
fn a_program_with_a_sandbox_is_left_alone_and_so_are_its_descendants() {
    let scratch = with_program();
    for before in ["mmap", "filter mmap"] {
        let output = scratch.run(&format!("{ADVISE} ./advised {before} sandbox"));
        assert_eq!(failed(0, &output), all_are(before, 1) + "sandbox=0\n");
        assert!(String::from_utf8_lossy(&output.stdout).contains("a seccomp filter of its own"));
    }
}

#[test]
fn a_process_is_let_go_for_what_a_tracer_would_break_or_else_the_advice_takes_the_blame() {
    let scratch = with_program();
    for (step, remark, harm) in
        [("strict", "a seccomp filter", "strict seccomp"), ("ptrace", "a debugger", "uses ptrace")]
    {
        let output = scratch.run(&format!("{ADVISE} ./advised {step} mmap"));
        assert_eq!(failed(0, &output), all_are(&format!("{step} mmap"), 1));
        assert!(String::from_utf8_lossy(&output.stdout).contains(remark));
        let error = scratch.fails(99, &format!("{ADVISE} ./advised filter {step}"));
        assert!(error.contains("under faultline's advice") && error.contains(harm), "{error}");
    }
}

#[test]
#[ignore = "needs root"]
fn kernel_gives_a_set_user_id_helper_its_rights() {
    let scratch = with_program();
    succeeded(&Command::new("cp").args(["advised", "helper"]).current_dir(scratch.dir()).output().unwrap());
    std::os::unix::fs::chown(scratch.path("helper"), Some(65533), None).unwrap();
    std::fs::set_permissions(scratch.path("helper"), std::fs::Permissions::from_mode(0o4755)).unwrap();
    let output = scratch.as_plain_user(&format!("{ADVISE} ./advised helper mmap")).output().unwrap();
    assert_eq!(failed(0, &output), all_are("rights helper mmap", 1));
    assert!(String::from_utf8_lossy(&output.stdout).contains("ran a set-user-ID"));
    // Too late to let it go, so the comparison does without advice.
    let output =
        scratch.as_plain_user(&format!("compare {QUICK} --vary thp=none,madvise -- ./advised filter helper")).output();
    assert!(failed(1, &output.unwrap()).contains("cannot advise the program's memory: it runs a set-user-ID"));
}

#[test]
fn where_advice_cannot_work_the_error_offers_what_remains() {
    let scratch = with_program();
    let error = scratch.fails(1, &format!("compare {QUICK} --vary thp=none,madvise -- ./advised filter ptrace"));
    assert!(error.contains("uses ptrace itself") && error.contains("glibc.malloc.hugetlb=1"), "{error}");
    // Under a tracer that cannot let go, the kernel refuses ours.
    let inner = format!("'{BINARY}' compare {QUICK} --vary thp=none,madvise -- true");
    let error = scratch.fails(1, &format!("{ADVISE} ./advised filter -- {inner}"));
    assert!(error.contains("ptrace: Operation not permitted") && error.contains("thp=none,system"), "{error}");

    let result = scratch.json(&format!("compare {QUICK} -- ./advised filter ptrace"));
    assert_eq!(each(&result["arms"], "name"), json!(["none", "system"]));
    assert_eq!(result["notes"].to_string().contains("uses ptrace itself"), result["thp"]["enabled"] == "madvise");
}

#[test]
fn huge_pages_behind_a_memfd_are_seen_or_get_their_own_cause() {
    let scratch = with_program();
    let compare = |step: &str| {
        let output = scratch.run(&format!("compare --json --runs 1 --probed-runs 0 -- ./advised {step}"));
        let was_huge = failed(0, &output).contains("=1");
        (serde_json::from_slice::<Value>(&output.stdout).unwrap(), was_huge)
    };
    for step in ["collapse", "memfd"] {
        let (result, was_huge) = compare(step);
        let memfd = &result["arms"][1]["warm_up"]["mappings"]["memfd"];
        assert_eq!(memfd["huge_bytes"], if was_huge { 16 << 20 } else { 0 }, "{result}");
        if step == "memfd" && memfd["why_small_pages"] == "shared_memory_mode" {
            assert!((result["notes"].to_string() + reason(&result)).contains("shmem_enabled"), "{result}");
        }
    }
}

#[test]
fn stat_can_deny_a_command_huge_pages() {
    let scratch = Scratch::new();
    assert!(
        scratch.ok("stat --probes fallback --thp none -- grep THP_ /proc/self/status").starts_with("THP_enabled:\t0")
    );
    assert!(scratch.fails(2, "stat --thp collapse -- true").contains("madvise, none or system"));
    scratch.fails(2, &format!("stat --thp none -p {}", std::process::id()));
}

#[test]
#[ignore = "needs go"]
fn a_go_program_is_advised_on_all_its_threads() {
    let scratch = Scratch::new();
    scratch.write(
        "main.go",
        r#"package main
import ("fmt"; "os"; "runtime"; "strings")
func main() {
    done := make(chan []byte)
    for i := 0; i < 8; i++ { go func() { runtime.GC(); done <- make([]byte, 16<<20) }() }
    for i := 0; i < 8; i++ { (<-done)[0] = 1 }
    smaps, _ := os.ReadFile("/proc/self/smaps")
    fmt.Println(strings.Contains(string(smaps), " hg"))
}"#,
    );
    let mut build = Command::new("go");
    succeeded(&build.args(["build", "main.go"]).current_dir(scratch.dir()).stdin(Stdio::null()).output().unwrap());
    assert_eq!(failed(0, &scratch.run(&format!("{ADVISE} ./main"))), "true\n");
}
