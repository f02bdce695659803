//! A job or a client that goes wrong takes nothing else with it.

use std::io::Write;

use faultline_job::Spec;
use faultline_server::{JobInfo, JobState, Submission};

use super::harness::{Daemon, Known, job, piped_job};
use crate::common::{Scratch, eventually};

/// Runs `trouble` while another job is half way through its trace. That job and the next must both be right.
fn fails_alone(arguments: &str, trouble: impl FnOnce(&Scratch, &Daemon, &Known)) {
    let scratch = Scratch::new();
    let (daemon, trace) = (Daemon::start(&scratch, &format!("--jobs 2 {arguments}")), Known::small(&scratch));
    let (bystander, mut writer) = piped_job();
    let bystander = daemon.client.submit(bystander).unwrap().id;
    let (first_half, second_half) = trace.bytes.split_at(trace.bytes.len() / 2);
    writer.write_all(first_half).unwrap();
    daemon.await_progress(bystander);
    trouble(&scratch, &daemon, &trace);
    writer.write_all(second_half).unwrap();
    drop(writer);
    trace.assert_job(&daemon.client.wait(bystander).unwrap());
    trace.assert_replays(&scratch, &daemon);
    assert_eq!(daemon.client.status().unwrap().memory.used_bytes, 0);
}

#[track_caller]
fn error_of(job: JobInfo) -> String {
    assert_eq!((job.state, &job.outcome), (JobState::Failed, &None));
    job.error.unwrap()
}

#[test]
fn a_bad_trace() {
    fails_alone("", |scratch, daemon, trace| {
        scratch.write("bad.bin", [&trace.bytes[..], &[9; 18]].concat());
        let ended = daemon.run(job(scratch, "bad.bin"));
        let waited = scratch.fails(1, &format!("wait {} --socket d.sock", ended.id));
        assert!(error_of(ended).contains(&trace.bytes.len().to_string()));
        assert_eq!(waited, scratch.fails(1, "replay bad.bin"));
    });
}

#[test]
fn a_trace_truncated_in_mid_replay() {
    fails_alone("", |scratch, daemon, trace| {
        // Virtual CPUs in lockstep: the file's stays near its start for as long as the pipe's waits.
        scratch.write("cut.bin", trace.bytes.repeat(100));
        let (mut submission, mut writer) = piped_job();
        submission.files.traces.append(&mut job(scratch, "cut.bin").files.traces);
        submission.spec.max_drift_ns = Some(1);
        let id = daemon.client.submit(submission).unwrap().id;
        daemon.await_progress(id);
        std::fs::File::create(scratch.path("cut.bin")).unwrap();
        let _ = writer.write_all(&trace.bytes);
        drop(writer);
        assert!(error_of(daemon.client.wait(id).unwrap()).contains("cut short"));
    });
}

#[test]
fn a_job_over_its_own_budget_or_the_daemons() {
    fails_alone("--max-memory 48M", |scratch, daemon, _| {
        scratch.ok("gen touch --size 64M -o big.bin");
        assert!(error_of(daemon.run(job(scratch, "big.bin"))).contains("the daemon's --max-memory allows 48"));
        let spec = Spec { max_memory: Some(8 << 20), ..Spec::default() };
        assert!(error_of(daemon.run(Submission { spec, ..job(scratch, "big.bin") })).contains("--max-memory allows 8"));
    });
}

#[test]
fn a_vanished_client_takes_its_job_with_it() {
    fails_alone("", |_, daemon, _| {
        let (submission, _writer) = piped_job();
        let (job, updates) = daemon.client.run(submission).unwrap();
        drop(daemon.client.follow(job.id).unwrap());
        eventually("the follower to be gone", || (daemon.client.status().unwrap().connections == 2).then_some(()));
        assert_eq!(daemon.client.job(job.id).unwrap().state, JobState::Running, "a mere follower cancels nothing");
        drop(updates);
        assert_eq!(daemon.client.wait(job.id).unwrap().state, JobState::Cancelled);
    });
}
