//! Jobs from submission to result.

use std::io::Write;

use faultline_server::{ClientError, JobState, Measure, Submission};

use super::harness::{Daemon, Known, drain, job, piped_job};
use crate::common::{Scratch, failed};

#[test]
fn wait_prints_what_the_command_itself_would_have() {
    let scratch = Scratch::new();
    let (daemon, trace) = (Daemon::start(&scratch, ""), Known::small(&scratch));
    let replay = daemon.client.submit(job(&scratch, "small.bin")).unwrap().id;
    let stat = daemon.client.submit(Submission { measure: Some(Measure::default()), ..job(&scratch, "small.bin") });
    for (id, command) in [(replay, "replay"), (stat.unwrap().id, "stat")] {
        let (waited, local) =
            (scratch.json(&format!("wait {id} --socket d.sock")), scratch.json(&format!("{command} small.bin")));
        trace.assert_is(&waited);
        assert!(waited.as_object().unwrap().keys().eq(local.as_object().unwrap().keys()), "{waited}");
        let text = scratch.ok(&format!("wait {id} --socket d.sock"));
        assert!(
            text.starts_with("small.bin") && text.contains(trace.local["load_checksum"].as_str().unwrap()),
            "{text}"
        );
        assert_eq!(text.contains("parse"), command == "stat", "{text}");
    }
    let listed = scratch.json("jobs --socket d.sock");
    assert_eq!((&listed["jobs"][0]["id"], &listed["jobs"][1]["state"]), (&1.into(), &"done".into()));
    assert!(scratch.ok("jobs --socket d.sock").contains("stat small.bin"));
    assert!(scratch.ok("status --socket d.sock").contains("2 done"));
}

#[test]
fn a_trace_that_is_cut_off_gives_a_partial_result() {
    let scratch = Scratch::new();
    scratch.ok("gen exec -n 100k --size 1M -o t.bin");
    scratch.ok("convert t.bin -o t.flt");
    scratch.write("cut.flt", std::fs::read(scratch.path("t.flt")).unwrap().split_last().unwrap().1);
    let daemon = Daemon::start(&scratch, "");
    let outcome = daemon.run(job(&scratch, "cut.flt")).outcome.unwrap();
    assert!(outcome.partial && outcome.cut_off && (1..100_000).contains(&outcome.accesses));
    assert!(scratch.fails(1, "wait 1 --socket d.sock").contains("the results are partial"));
}

#[test]
fn the_queue_is_bounded_and_keeps_its_order() {
    let scratch = Scratch::new();
    let (daemon, trace) = (Daemon::start(&scratch, "--jobs 1 --queue 2"), Known::small(&scratch));
    let (blocker, writer) = piped_job();
    assert_eq!(daemon.client.submit(blocker).unwrap().state, JobState::Running);
    let queued = [(); 2].map(|()| daemon.client.submit(job(&scratch, "small.bin")).unwrap());
    assert!(queued.iter().all(|job| job.state == JobState::Queued));
    let refusal = daemon.client.submit(job(&scratch, "small.bin")).unwrap_err();
    assert!(
        matches!(&refusal, ClientError::Refused { status: 503, message } if message.contains("queue is full")),
        "{refusal}"
    );
    drop(writer);
    let [first, second] = queued.map(|job| daemon.client.wait(job.id).unwrap());
    trace.assert_job(&second);
    assert!(first.ended_unix_ns <= second.started_unix_ns);
}

#[test]
fn cancelling_keeps_a_partial_result_and_needs_no_free_thread() {
    let scratch = Scratch::new();
    let (daemon, trace) = (Daemon::start(&scratch, "--jobs 1"), Known::small(&scratch));
    let (running, mut writer) = piped_job();
    daemon.client.submit(running).unwrap();
    daemon.client.submit(job(&scratch, "small.bin")).unwrap();
    assert!(scratch.ok("cancel 2 --socket d.sock").contains("before it started"));
    assert!(scratch.fails(1, "wait 2 --socket d.sock").contains("cancelled before it started"));

    writer.write_all(&trace.bytes).unwrap();
    daemon.await_progress(1);
    assert_eq!(scratch.json("cancel 1 --socket d.sock")["state"], "cancelled");
    let waited = scratch.run("wait 1 --json --socket d.sock");
    assert!(failed(1, &waited).contains("partial"));
    let result: serde_json::Value = serde_json::from_slice(&waited.stdout).unwrap();
    assert!(result["partial"] == true && result["accesses"].as_u64() > Some(0), "{result}");

    trace.assert_replays(&scratch, &daemon);
    assert!(scratch.ok("cancel 3 --socket d.sock").contains("already ended: done"));
    assert!(scratch.fails(1, "cancel 4 --socket d.sock").contains("no job 4"));
}

#[test]
fn a_held_job_lets_others_pass_until_it_is_started() {
    let scratch = Scratch::new();
    let (daemon, trace) = (Daemon::start(&scratch, "--jobs 1"), Known::small(&scratch));
    let (held, updates) = daemon.client.run(Submission { hold: true, ..job(&scratch, "small.bin") }).unwrap();
    trace.assert_replays(&scratch, &daemon);
    assert_eq!(daemon.client.job(held.id).unwrap().state, JobState::Queued);
    daemon.client.start(held.id).unwrap();
    trace.assert_job(drain(updates).last().unwrap());
}

#[test]
fn more_descriptors_than_one_message_holds_arrive_in_order() {
    let scratch = Scratch::new();
    let daemon = Daemon::start(&scratch, "");
    // The snapshot's descriptor comes after the trace's 600.
    scratch.write("empty", "");
    let mut submission = job(&scratch, "empty");
    let open = || std::fs::File::open(scratch.path("empty")).unwrap();
    submission.files.traces[0].files = (0..600).map(|_| open()).collect();
    let (pipe, _writer) = std::io::pipe().unwrap();
    submission.files.restore =
        Some(faultline_job::Named { name: "last".into(), file: std::os::fd::OwnedFd::from(pipe).into() });
    assert_eq!(daemon.client.submit(submission).unwrap_err().to_string(), "last is not a regular file");
}

#[test]
fn without_a_daemon_the_message_gives_the_next_step() {
    let scratch = Scratch::new();
    assert!(scratch.fails(1, "status --socket d.sock").contains("faultline daemon --socket d.sock"));
    assert!(scratch.fails(2, "jobs").contains("FAULTLINE_SOCKET"));
}

#[test]
fn columns_and_the_advice_to_give_them_cross_the_socket() {
    let scratch = Scratch::new();
    let _daemon = Daemon::start(&scratch, "");
    scratch.write("codes", "10 0 0x5a040\n25 1 0x7b080\n40 2 0x400b1c\n");
    assert!(scratch.fails(1, "replay --socket d.sock codes").contains("--columns other,op,address"));
    assert_eq!(scratch.json("replay --socket d.sock --columns cycle,op,address codes")["stores"], 1);
}
