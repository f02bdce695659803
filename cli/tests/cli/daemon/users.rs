//! A daemon of root's, and clients of other users.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use faultline_server::{Client, ClientError, JobState, Measure, MemoryName, Submission};
use rustix::process::{Gid, Uid};
use serde_json::json;

use super::harness::{Daemon, Known, job, piped_job};
use crate::common::Scratch;

const GROUP: u32 = 54_320;
const ALICE: u32 = 54_321;
const BOB: u32 = 54_322;

/// Runs `work` on a thread that has given up root. To the kernel, credentials belong to a thread.
fn as_user<T: Send>(uid: u32, gid: u32, work: impl FnOnce() -> T + Send) -> T {
    let work = || {
        let (uid, gid) = (Uid::from_raw(uid), Gid::from_raw(gid));
        rustix::thread::set_thread_groups(&[]).unwrap();
        rustix::thread::set_thread_res_gid(gid, gid, gid).unwrap();
        rustix::thread::set_thread_res_uid(uid, uid, uid).unwrap();
        work()
    };
    std::thread::scope(|scope| scope.spawn(work).join().unwrap())
}

fn shared_scratch() -> Scratch {
    let scratch = Scratch::new();
    fs::set_permissions(scratch.dir(), Permissions::from_mode(0o755)).unwrap();
    scratch
}

#[track_caller]
fn status_of<T>(result: Result<T, ClientError>) -> u16 {
    match result {
        Err(ClientError::Refused { status, .. }) => status,
        other => panic!("not refused: {:?}", other.err()),
    }
}

#[test]
#[ignore = "needs root, to act as other users"]
fn only_the_named_group_can_connect() {
    let scratch = shared_scratch();
    let admitted = |client: &Client, gid| as_user(ALICE, gid, || client.status().is_ok());
    assert!(!admitted(&Daemon::start(&scratch, "").client, GROUP));
    let daemon = Daemon::start(&scratch, &format!("--group {GROUP}"));
    assert!(admitted(&daemon.client, GROUP) && !admitted(&daemon.client, ALICE));
}

#[test]
#[ignore = "needs root, to act as other users"]
fn another_user_passes_descriptors_and_can_name_no_path() {
    let scratch = shared_scratch();
    let (daemon, trace) = (Daemon::start(&scratch, &format!("--group {GROUP}")), Known::small(&scratch));
    let (submission, private) = (job(&scratch, "small.bin"), scratch.path("small.bin"));
    fs::set_permissions(&private, Permissions::from_mode(0o600)).unwrap();
    let target = json!({"path": scratch.path("made")});
    let requests = [
        ("POST /v1/jobs", json!({"traces": [{"path": private}]})),
        ("POST /v1/jobs", json!({"traces": [{"path": scratch.path("missing")}]})),
        ("POST /v1/jobs", json!({"restore": {"path": private}})),
        ("POST /v1/jobs", json!({"save": target})),
        ("POST /v1/jobs", json!({"spill": [{"path": scratch.dir()}]})),
        ("POST /v1/memories/m/save", target.clone()),
        ("POST /v1/memories/n/load", json!({"restore": {"path": private}})),
    ];
    as_user(ALICE, GROUP, || {
        trace.assert_job(&daemon.run(Submission { memory: Some("m".into()), ..submission }));
        for (request, body) in &requests {
            assert_eq!(daemon.http(request, &body.to_string()).0, 403, "{request} {body}");
        }
        assert_eq!(daemon.http("POST /v1/jobs", r#"{"pid": 1}"#).0, 400, "no request can name a process");
    });
    assert!(!scratch.path("made").exists());
}

#[test]
#[ignore = "needs root, to act as other users"]
fn users_cannot_see_or_touch_each_others_jobs_and_memories() {
    let scratch = shared_scratch();
    let daemon = Daemon::start(&scratch, &format!("--group {GROUP}"));
    let client = &daemon.client;
    let named = |uid| MemoryName { name: "guest".into(), uid };
    let (submission, _writer) = piped_job();
    let (id, _watch) = as_user(ALICE, GROUP, || {
        client.write_memory(&named(None), 0, b"alice").unwrap();
        let id = client.submit(submission).unwrap().id;
        (id, client.watch(id, &Measure::default(), std::time::Duration::from_secs(1)).unwrap())
    });
    as_user(BOB, GROUP, || {
        assert_eq!((client.jobs().unwrap(), client.memories().unwrap()), (vec![], vec![]));
        for route in
            ["GET ", "GET /wait", "POST /start", "POST /cancel", "POST /watch", "POST /events", "POST /samples"]
        {
            assert_eq!(daemon.http(&route.replace(' ', &format!(" /v1/jobs/{id}")), "").0, 404, "{route}");
        }
        assert_eq!(daemon.http("POST /v1/streams/1/close", "").0, 404);
        assert_eq!(status_of(client.read_memory(&named(None), 0, 5)), 404);
        assert_eq!(status_of(client.read_memory(&named(Some(ALICE)), 0, 5)), 403);
        assert_eq!(status_of(client.drop_memory(&named(Some(ALICE)))), 403);
        client.write_memory(&named(None), 0, b"bob").unwrap();
    });
    as_user(ALICE, GROUP, || {
        assert_eq!(client.read_memory(&named(None), 0, 5).unwrap(), b"alice");
        assert_eq!(client.job(id).unwrap().state, JobState::Running);
    });
    assert_eq!(client.memories().unwrap().iter().map(|memory| memory.uid).collect::<Vec<_>>(), [ALICE, BOB]);
    client.drop_memory(&named(Some(BOB))).unwrap();
    assert_eq!(client.cancel(id).unwrap().uid, ALICE);
}
