//! Jobs that are given to the daemon, and jobs that it already runs.

use std::io::{PipeWriter, Write};

use faultline_server::JobState;
use rustix::process::Signal;
use serde_json::Value;

use super::kernel_events::{accounted_for, guest_faults};
use super::support::{LONG_TRACE_ACCESSES, Running, json_lines, last_json, long_trace, number, touch_trace};
use crate::common::{MOVED_PAGES, Scratch, eventually, failed, succeeded};
use crate::daemon::harness::Daemon;

/// Starts an unmeasured job that runs for as long as the writer is open.
pub(super) fn open_job(scratch: &Scratch, daemon: &Daemon, options: &str) -> (u64, PipeWriter) {
    let (reader, writer) = std::io::pipe().unwrap();
    let output =
        scratch.command(&format!("replay --socket d.sock --detach {options} -")).stdin(reader).output().unwrap();
    let id = succeeded(&output).trim().parse().unwrap();
    eventually("the job to run", || (daemon.client.job(id).unwrap().state == JobState::Running).then_some(()));
    (id, writer)
}

#[test]
fn the_daemon_gives_what_a_local_run_gives() {
    let scratch = Scratch::new();
    let _daemon = Daemon::start(&scratch, "");
    long_trace(&scratch);
    let keys = |value: &Value| value.as_object().unwrap().keys().cloned().collect::<Vec<_>>();
    for command in ["replay", "stat --probes fallback"] {
        let [local, remote] =
            ["", "--socket d.sock"].map(|place| scratch.json(&format!("{command} {place} --digest long.bin")));
        assert_eq!(keys(&local), keys(&remote));
        for key in ["accesses", "loads", "stores", "load_checksum", "memory_digest", "partial", "probes"] {
            assert_eq!(local[key], remote[key], "{key}");
        }
    }
    let mut rows = json_lines(&scratch.ok("stat --socket d.sock --probes fallback --json -I 10 long.bin"));
    assert_eq!(number(&rows.pop().unwrap(), "accesses"), rows.iter().map(|row| number(row, "accesses")).sum::<u64>());

    let trace = std::fs::read(scratch.path("long.bin")).unwrap();
    scratch.write("cut.bin", &trace[..trace.len() - 1]);
    assert_eq!(scratch.fails(1, "replay --socket d.sock cut.bin"), scratch.fails(1, "replay cut.bin"));
    let two_saved = "--save kept.snap long.bin long.bin";
    assert_eq!(
        scratch.fails(2, &format!("replay --socket d.sock {two_saved}")),
        scratch.fails(2, &format!("replay {two_saved}"))
    );
}

#[test]
fn memories_and_snapshots_carry_over() {
    let scratch = Scratch::new();
    let daemon = Daemon::start(&scratch, "");
    long_trace(&scratch);
    scratch.write("empty.bin", "");
    let digest = |arguments: &str| scratch.json(&format!("replay --digest {arguments}"))["memory_digest"].clone();
    let expected = digest("--socket d.sock --memory kept --save kept.snap long.bin");
    assert_ne!(digest("empty.bin"), expected);
    assert_eq!(digest("--socket d.sock --memory kept empty.bin"), expected);
    assert_eq!(digest("--restore kept.snap empty.bin"), expected);

    let jobs_after = |socket: &str| {
        succeeded(&scratch.command("replay empty.bin").env("FAULTLINE_SOCKET", socket).output().unwrap());
        daemon.client.jobs().unwrap().len()
    };
    assert_eq!([jobs_after("d.sock"), jobs_after("")], [3, 3]);
}

#[test]
fn ctrl_c_cancels_ones_own_job() {
    let scratch = Scratch::new();
    let daemon = Daemon::start(&scratch, "");
    let mut run = Running::start(scratch.command("stat --socket d.sock --probes fallback --json -"));
    run.feed(&long_trace(&scratch));
    run.signal(Signal::INT);
    let output = run.rest();
    assert!(failed(1, &output).contains("partial") && number(&last_json(&output), "faults.count") > 0);
    assert_eq!(daemon.client.job(1).unwrap().state, JobState::Cancelled);
}

#[test]
fn watching_a_job_leaves_it_running() {
    let scratch = Scratch::new();
    let daemon = Daemon::start(&scratch, "");
    let (id, mut writer) = open_job(&scratch, &daemon, "");
    let trace = long_trace(&scratch);
    writer.write_all(&trace).unwrap();
    let watch = || {
        let mut watcher = Running::start(scratch.command("stat --socket d.sock --probes fallback --json -I 10"));
        watcher.line_with("interval");
        watcher
    };
    let (mut leaves, mut stays) = (watch(), watch());
    leaves.signal(Signal::INT);
    let output = leaves.rest();
    assert!(failed(0, &output).contains(&format!("job {id} is still running")));
    assert!(last_json(&output)["partial"] == true && last_json(&output)["load_checksum"].is_null());

    writer.write_all(&trace).unwrap();
    drop(writer);
    let whole = json_lines(&succeeded(&stays.rest())).pop().unwrap();
    assert!(whole["partial"] == false && number(&whole, "accesses") == 2 * LONG_TRACE_ACCESSES, "{whole}");
    assert!(scratch.fails(1, &format!("stat --socket d.sock --job {id}")).contains("without being measured"));
}

#[test]
fn a_job_is_picked_only_if_it_is_the_only_one() {
    let scratch = Scratch::new();
    assert!(scratch.fails(1, "stat --socket d.sock -I 100").contains("start one with: faultline daemon"));
    let daemon = Daemon::start(&scratch, "--jobs 2");
    assert!(scratch.fails(1, "stat --socket d.sock -I 100").contains("running no job"));
    let _jobs = [open_job(&scratch, &daemon, ""), open_job(&scratch, &daemon, "")];
    assert!(scratch.fails(1, "trace --socket d.sock").contains("2 jobs are running (1, 2); choose one with --job"));
    assert!(scratch.fails(1, "stat --socket d.sock --job 99").contains("99"));
}

#[test]
#[ignore = "needs eBPF privilege"]
fn kernel_events_come_from_a_job_that_started_without_probes() {
    let scratch = Scratch::new();
    let daemon = Daemon::start(&scratch, "");
    let trace = touch_trace(&scratch, 3000);
    let options = "--thp none --cache off";
    let submitted = accounted_for(&scratch.ok(&format!("trace --json --socket d.sock {options} touch.bin")));
    let faults = guest_faults(&submitted);
    assert_eq!(faults, 3000 + MOVED_PAGES);

    let (id, mut writer) = open_job(&scratch, &daemon, options);
    let watch = || {
        let mut watcher = Running::start(scratch.command("trace --socket d.sock --kind fault"));
        watcher.line_with("wall ms");
        watcher
    };
    let (mut leaves, mut stays) = (watch(), watch());
    leaves.signal(Signal::INT);
    assert!(failed(0, &leaves.rest()).contains(&format!("job {id} is still running")));
    writer.write_all(&trace).unwrap();
    drop(writer);
    let is_in_guest = |line: &&str| line.split_whitespace().nth(7) == Some("guest");
    assert_eq!(succeeded(&stays.rest()).lines().filter(is_in_guest).count(), faults);
}
