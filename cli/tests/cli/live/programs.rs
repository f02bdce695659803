//! Commands and processes: their output, their status and signals. None of it needs privilege.

use std::os::unix::process::CommandExt;

use rustix::process::Signal;

use super::support::{Running, last_json, number, planted_c, program};
use crate::common::{Scratch, failed, succeeded};

const STAT: &str = "stat --probes fallback";

#[test]
fn a_commands_output_makes_way_for_json() {
    let scratch = Scratch::new();
    assert!(scratch.ok(&format!("{STAT} -- echo 'from the command'")).starts_with("from the command\n"));
    let output = scratch.run(&format!("{STAT} --json -- echo 'from the command'"));
    assert_eq!(failed(0, &output), "from the command\n");
    let stat = last_json(&output);
    assert_eq!(stat["command"], serde_json::json!(["echo", "from the command"]));
    assert!(stat["exit_status"] == 0 && stat["partial"] == false && number(&stat, "wall_ns") > 0, "{stat}");
}

#[test]
fn a_commands_failure_is_reported_and_its_status_passed_on() {
    let scratch = Scratch::new();
    let output = scratch.run(&format!("{STAT} --json -- sh -c 'exit 7'"));
    assert!(failed(7, &output).contains("sh failed with status 7"));
    assert_eq!(last_json(&output)["exit_status"], 7);

    let output = scratch.run(&format!("{STAT} --json -- sh -c 'kill -KILL $$'"));
    assert!(failed(137, &output).contains("sh was ended by SIGKILL"));
    assert!(last_json(&output)["signal"] == 9 && last_json(&output)["exit_status"].is_null());

    let output = scratch.run(&format!("{STAT} -- ./missing"));
    assert!(failed(1, &output).contains("cannot run ./missing: No such file") && output.stdout.is_empty());
}

#[test]
fn a_signal_to_faultline_reaches_the_command() {
    let scratch = Scratch::new();
    let mut run = Running::start(scratch.command(&format!("{STAT} -- cat")));
    run.feed(b"started\n");
    run.line_with("started");
    run.signal(Signal::TERM);
    let output = run.rest();
    assert!(failed(143, &output).contains("cat was ended by SIGTERM"));
    assert!(String::from_utf8_lossy(&output.stdout).contains("every table"));
}

#[test]
fn a_socket_in_the_environment_does_not_stop_a_command() {
    let scratch = Scratch::new();
    succeeded(&scratch.command(&format!("{STAT} -- true")).env("FAULTLINE_SOCKET", "nobody.sock").output().unwrap());
}

#[test]
fn the_fallback_counts_the_faults_of_threads_and_children() {
    let scratch = Scratch::new();
    let planted = planted_c(&scratch);
    let stat = scratch.json(&format!("{STAT} -- {planted} touch 2000 threads 2 touch 2000 fork 2 touch 2000"));
    assert!((10_000..10_500).contains(&number(&stat, "faults.count")), "{stat}");
    assert!(stat["account"]["fault_guest"].is_null() && stat["faults"]["p50_ns"].is_null(), "{stat}");
}

#[test]
fn a_process_is_watched_until_ctrl_c_or_its_end() {
    let scratch = Scratch::new();
    let mut process = Running::start(program(&scratch, "cat"));
    let watch = |process: &Running| {
        let mut watcher = Running::start(scratch.command(&format!("{STAT} --json -I 10 -p {}", process.pid())));
        watcher.line_with("interval");
        watcher
    };
    let mut watcher = watch(&process);
    watcher.signal(Signal::INT);
    let output = watcher.rest();
    assert!(failed(0, &output).contains("is still running") && last_json(&output)["partial"] == true);
    assert!(process.is_running());

    let mut watcher = watch(&process);
    process.end_input();
    let stat = last_json(&watcher.rest());
    assert!(stat["partial"] == false && stat["pid"] == process.pid() && stat["command"][0] == "cat", "{stat}");
    assert!(scratch.fails(1, "stat -p 2147483647").contains("there is no process 2147483647"));
}

#[test]
fn a_command_starts_as_it_would_without_us() {
    let scratch = Scratch::new();
    // The shell cannot ignore SIGCHLD for us, but `env` can.
    let started = |signals: &str, by: &str| {
        let script = format!(
            "ulimit -Sn 200; exec env {signals} {by} sed -nE '/SigIgn|SigBlk|open files/w /dev/stderr' /proc/self/status /proc/self/limits absent"
        );
        let output =
            std::process::Command::new("sh").args(["-c", &script]).current_dir(scratch.dir()).output().unwrap();
        let said = failed(2, &output) + &String::from_utf8_lossy(&output.stdout);
        let state = said.lines().map(str::trim).filter(|line| line.starts_with("Sig") || line.starts_with("Max open"));
        state.map(|line| line.replace("\\t", "\t")).collect::<Vec<_>>()
    };
    for signals in ["", "--ignore-signal=INT,TERM,PIPE,XFSZ,CHLD --block-signal=USR1"] {
        let bare = started(signals, "");
        assert_eq!(bare.len(), 3);
        for by in [STAT, "compare --vary thp=none,system"] {
            assert_eq!(started(signals, &format!("'{}' {by} --", crate::common::BINARY))[..3], bare, "{by} {signals}");
        }
    }
}

#[test]
fn a_closed_standard_input_stays_closed() {
    let script = format!("exec '{}' {STAT} -- test ! -e /proc/self/fd/0 <&-", crate::common::BINARY);
    succeeded(&std::process::Command::new("sh").args(["-c", &script]).output().unwrap());
}

#[test]
#[ignore = "needs root and setcap"]
fn kernel_hides_variables_after_setcap_from_faultline_alone() {
    let scratch = Scratch::new();
    let variables = [
        ("LD_PRELOAD", "./absent.so"),
        ("LD_LIBRARY_PATH", "/a:/b"),
        ("GLIBC_TUNABLES", "glibc.malloc.hugetlb=1:glibc.malloc.arena_max=2"),
        ("TMPDIR", "/absent"),
    ];
    let mut stat = scratch.as_plain_user(&format!("{STAT} --json -- sh -c 'test ! -e /proc/self/fd/0 && exec env'"));
    succeeded(&program(&scratch, "setcap cap_perfmon+ep faultline").output().unwrap());
    // SAFETY: the hook makes one system call, on a descriptor that nothing in the child owns.
    unsafe { stat.pre_exec(|| Ok(_ = libc::close(0))) };
    let said = failed(0, &stat.envs(variables).output().unwrap());
    for (name, value) in variables {
        assert!(said.lines().any(|line| line == format!("{name}={value}")), "{said}");
    }
    // Once for `sh` and once for `env`.
    assert_eq!(said.matches("cannot be preloaded").count(), 2, "{said}");
    // Its scratch files would be in `TMPDIR`.
    succeeded(
        &scratch
            .as_plain_user("compare --runs 1 --probed-runs 0 --vary A=1,2 -- true")
            .envs([variables[3]])
            .output()
            .unwrap(),
    );
}

#[test]
fn a_ban_on_unadvised_huge_pages_is_noticed() {
    let scratch = Scratch::new();
    scratch.ok("gen touch --size 1M -o a.bin");
    let run = |arguments| {
        // SAFETY: this request takes no pointer.
        let ban = || match unsafe { libc::prctl(libc::PR_SET_THP_DISABLE, 1usize, 2usize, 0usize, 0usize) } {
            0 => Ok(()),
            _ => Err(std::io::Error::last_os_error()),
        };
        let mut command = scratch.command(arguments);
        // SAFETY: the hook makes one system call, and neither allocates nor locks.
        unsafe { command.pre_exec(ban) }.output().ok()
    };
    let Some(unadvised) = run("replay --json --thp system a.bin") else {
        return eprintln!("NOT TESTED: this kernel is older than 6.18");
    };
    assert_eq!(last_json(&unadvised)["thp_disabled"], true);
    assert_eq!(last_json(&run("replay --json --thp madvise a.bin").unwrap())["thp_disabled"], false);
}

#[test]
fn a_process_is_let_go_after_the_duration() {
    let scratch = Scratch::new();
    let mut process = Running::start(program(&scratch, "cat"));
    let output = scratch.run(&format!("{STAT} --json --duration 200ms -p {}", process.pid()));
    let stat = last_json(&output);
    assert!(failed(0, &output).is_empty() && stat["partial"] == true && process.is_running());
    assert!(number(&stat, "wall_ns") >= 200_000_000 && number(&stat, "peak_resident_bytes") > 0, "{stat}");
    assert!(scratch.fails(2, "stat --duration 1s -- true").contains("-p"));
}

#[test]
fn a_commands_peak_and_its_mappings_are_kept() {
    let scratch = Scratch::new();
    let stat = scratch.json(&format!(
        "{STAT} -- sh -c 'head -c 40M /dev/zero | dd bs=40M iflag=fullblock | (sleep 1; cat) >/dev/null'"
    ));
    assert!((40 << 20..80 << 20).contains(&number(&stat, "peak_resident_bytes")), "{stat}");
    let largest = &stat["mappings"][0];
    assert!(largest["purpose"] == "anonymous" && number(largest, "resident_bytes") >= 20 << 20, "{stat}");
}
