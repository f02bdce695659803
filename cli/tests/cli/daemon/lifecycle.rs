//! Starting, stopping and restarting, and what is remembered across that.

use std::fs;
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixDatagram;

use faultline_server::JobState;
use rustix::process::Signal;

use super::harness::{Daemon, Known, drain, job, piped_job};
use crate::common::Scratch;

const VERSION_1: &str = include_str!("job-version1.json");

fn states(daemon: &Daemon) -> Vec<(u64, JobState)> {
    daemon.client.jobs().unwrap().iter().map(|job| (job.id, job.state)).collect()
}

#[test]
fn a_crash_loses_no_result_and_leaves_the_rest_interrupted() {
    let scratch = Scratch::new();
    let (daemon, trace) = (Daemon::start(&scratch, "--state-dir state --jobs 1"), Known::small(&scratch));
    let done = daemon.run(job(&scratch, "small.bin"));
    let (running, _writer) = piped_job();
    daemon.client.submit(running).unwrap();
    daemon.client.submit(job(&scratch, "small.bin")).unwrap();
    daemon.stop(Signal::KILL);
    assert!(scratch.path("d.sock").exists(), "the next daemon is to find a stale socket");

    let daemon = Daemon::start(&scratch, "--state-dir state");
    assert_eq!(states(&daemon), [(1, JobState::Done), (2, JobState::Interrupted), (3, JobState::Interrupted)]);
    assert_eq!(daemon.client.job(1).unwrap(), done);
    trace.assert_is(&scratch.json("wait 1 --socket d.sock"));
    assert!(scratch.fails(1, "wait 2 --socket d.sock").contains("job 2 was interrupted"));
    assert_eq!(daemon.run(job(&scratch, "small.bin")).id, 4);
}

#[test]
fn sigterm_tells_waiting_clients_and_removes_the_socket() {
    let scratch = Scratch::new();
    let (daemon, trace) = (Daemon::start(&scratch, "--state-dir state --jobs 1"), Known::small(&scratch));
    let (running, mut writer) = piped_job();
    let (_, updates) = daemon.client.run(running).unwrap();
    daemon.client.submit(job(&scratch, "small.bin")).unwrap();
    writer.write_all(&trace.bytes).unwrap();
    daemon.await_progress(1);
    assert!(daemon.stop(Signal::TERM).success());
    assert!(!scratch.path("d.sock").exists());
    let last = drain(updates).pop().unwrap();
    assert!(last.state == JobState::Interrupted && last.outcome.as_ref().unwrap().partial, "{last:?}");

    let daemon = Daemon::start(&scratch, "--state-dir state");
    assert_eq!(states(&daemon), [(1, JobState::Interrupted), (2, JobState::Interrupted)]);
    assert_eq!(daemon.client.job(1).unwrap(), last);
}

#[test]
fn a_second_daemon_takes_nothing_from_the_first() {
    let scratch = Scratch::new();
    let daemon = Daemon::start(&scratch, "--state-dir state");
    assert!(scratch.fails(1, "daemon --socket d.sock").contains("already running"));
    assert!(scratch.fails(1, "daemon --socket other.sock --state-dir state").contains("already running"));
    assert!(!scratch.path("other.sock").exists());
    daemon.client.status().unwrap();
    scratch.write("notes", "mine");
    assert!(scratch.fails(1, "daemon --socket notes").contains("not a socket"));
    assert_eq!(fs::read_to_string(scratch.path("notes")).unwrap(), "mine");
    assert!(scratch.fails(1, &format!("daemon --socket {}", "x".repeat(200))).contains("107"));
}

#[test]
fn the_socket_is_its_owners_unless_a_group_is_named() {
    let scratch = Scratch::new();
    let mode = |daemon: Daemon| fs::metadata(&daemon.socket).unwrap().mode() & 0o777;
    assert_eq!(mode(Daemon::start(&scratch, "")), 0o600);
    assert_eq!(mode(Daemon::start(&scratch, &format!("--group {}", rustix::process::getegid()))), 0o660);
    assert!(scratch.fails(1, "daemon --socket g.sock --group no-such-group").contains("no group no-such-group"));
}

#[test]
fn the_service_manager_hears_when_the_daemon_is_ready() {
    let scratch = Scratch::new();
    let manager = UnixDatagram::bind(scratch.path("notify")).unwrap();
    manager.set_read_timeout(Some(std::time::Duration::from_secs(120))).unwrap();
    let mut command = scratch.command("daemon --socket d.sock");
    command.env("NOTIFY_SOCKET", scratch.path("notify"));
    let (_daemon, mut news) = (Daemon::spawn(&scratch, command), [0; 64]);
    let length = manager.recv(&mut news).unwrap();
    assert_eq!(&news[..length], b"READY=1");
}

#[test]
fn version_1_of_the_history_is_read_and_a_damaged_file_costs_one_job() {
    let scratch = Scratch::new();
    fs::create_dir_all(scratch.path("state/jobs")).unwrap();
    scratch.write("state/jobs/1.json", VERSION_1);
    scratch.write("state/jobs/7.json", &VERSION_1[..VERSION_1.len() / 2]);
    let (daemon, trace) = (Daemon::start(&scratch, "--state-dir state"), Known::small(&scratch));
    assert_eq!(states(&daemon), [(1, JobState::Done)]);
    let (waited, stored) =
        (scratch.json("wait 1 --socket d.sock"), serde_json::from_str::<serde_json::Value>(VERSION_1).unwrap());
    assert_eq!(waited["load_checksum"], stored["job"]["outcome"]["load_checksum"]);
    assert_eq!(waited["account"], stored["job"]["measurement"]["account"]);
    assert_eq!(daemon.run(job(&scratch, &trace.name)).id, 8);
    assert!(fs::read_to_string(scratch.path("daemon.log")).unwrap().contains("7.json\" is damaged"));
    drop(daemon);

    scratch.write("state/jobs/1.json", VERSION_1.replace("\"version\":1", "\"version\":2"));
    assert!(
        scratch
            .fails(1, "daemon --socket d.sock --state-dir state")
            .contains("version 2, and this faultline reads up to 1")
    );
}

#[test]
fn options_that_the_history_holds_in_two_parts_are_read_as_one() {
    let scratch = Scratch::new();
    fs::create_dir_all(scratch.path("state/jobs")).unwrap();
    let more = r#""more_spec":{"backend":"tlb","read":{"columns":"op,address"}},"measured""#;
    scratch.write("state/jobs/1.json", VERSION_1.replace(r#""backend":"fast","#, "").replace(r#""measured""#, more));
    let spec = Daemon::start(&scratch, "--state-dir state").client.job(1).unwrap().spec;
    let read = [&spec["backend"], &spec["thp"], &spec["read"]["columns"], &spec["read"]["values"]];
    assert_eq!(read, ["tlb", "madvise", "op,address", "mix"]);
}

#[test]
fn a_daemon_of_another_release_gets_no_job_and_the_restart_is_named() {
    use std::io::{BufRead, BufReader, Write};
    let scratch = Scratch::new();
    Known::small(&scratch);
    let listener = std::os::unix::net::UnixListener::bind(scratch.path("old.sock")).unwrap();
    let old = std::thread::spawn(move || {
        let mut connection = listener.accept().unwrap().0;
        let head: Vec<_> =
            BufReader::new(&connection).lines().map(Result::unwrap).take_while(|l| !l.is_empty()).collect();
        connection.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\n{}").unwrap();
        head
    });
    assert!(scratch.fails(1, "replay small.bin --socket old.sock").contains("restart it"));
    assert!(old.join().unwrap()[0].starts_with("GET "));
}

#[test]
fn the_history_is_bounded_and_ids_are_not_used_again() {
    let scratch = Scratch::new();
    let (daemon, trace) = (Daemon::start(&scratch, "--state-dir state --history 1 --jobs 2"), Known::small(&scratch));
    let (slow, writer) = piped_job();
    daemon.client.submit(slow).unwrap();
    (0..3).for_each(|_| trace.assert_replays(&scratch, &daemon));
    drop(writer);
    daemon.client.wait(1).unwrap();
    assert_eq!(states(&daemon), [(1, JobState::Done), (4, JobState::Done)]);
    crate::common::eventually("old files to go", || {
        (fs::read_dir(scratch.path("state/jobs")).unwrap().count() == 2).then_some(())
    });
    drop(daemon);
    assert_eq!(Daemon::start(&scratch, "--state-dir state").run(job(&scratch, "small.bin")).id, 5);
}

#[test]
fn a_state_directory_that_cannot_be_written_refuses_jobs_and_marks_results() {
    let scratch = Scratch::new();
    let (daemon, trace) = (Daemon::start(&scratch, "--state-dir state"), Known::small(&scratch));
    let (running, writer) = piped_job();
    daemon.client.submit(running).unwrap();
    fs::remove_dir_all(scratch.path("state")).unwrap();
    assert!(daemon.client.submit(job(&scratch, "small.bin")).unwrap_err().to_string().contains("did not accept"));
    drop(writer);
    let remarks = daemon.client.wait(1).unwrap().outcome.unwrap().remarks;
    assert!(remarks.iter().any(|remark| remark.contains("will not survive a restart")), "{remarks:?}");
    fs::create_dir_all(scratch.path("state/jobs")).unwrap();
    trace.assert_replays(&scratch, &daemon);
}
