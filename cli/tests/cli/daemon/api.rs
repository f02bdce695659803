//! The API as curl would use it, and requests that are wrong.

use std::os::unix::net::UnixStream;

use serde_json::json;

use super::harness::{Daemon, Known};
use crate::common::{Scratch, eventually};

#[test]
fn the_daemons_own_user_may_name_paths() {
    let scratch = Scratch::new();
    let (daemon, trace) = (Daemon::start(&scratch, ""), Known::small(&scratch));
    let request = json!({
        "traces": [{"path": scratch.path("small.bin")}],
        "spec": {"digest": true},
        "save": {"path": scratch.path("end.snap")},
        "spill": [{"path": scratch.dir()}],
    });
    let (status, job) = daemon.http("POST /v1/jobs", &request.to_string());
    assert_eq!((status, &job["id"]), (202, &json!(1)));
    trace.assert_is(&daemon.http("GET /v1/jobs/1/wait", "").1["outcome"]);
    assert_eq!(scratch.json("snapshot verify end.snap --json")["memory_digest"], trace.local["memory_digest"]);
}

#[test]
fn a_wrong_request_gets_its_reason_as_json() {
    let scratch = Scratch::new();
    let (daemon, trace) = (Daemon::start(&scratch, ""), Known::small(&scratch));
    rustix::fs::mkfifoat(rustix::fs::CWD, scratch.path("fifo"), rustix::fs::Mode::RWXU).unwrap();
    let with_path = |name| json!({"traces": [{"path": scratch.path(name)}]}).to_string();
    let small = json!({"path": scratch.path("small.bin")});
    let onto_trace = json!({"traces": [small], "save": small}).to_string();
    let nested = format!("{{\"spec\":{}", "[".repeat(100_000));
    let cases = [
        ("POST /v1/jobs", "{\"traces\": [", 400, "EOF"),
        ("POST /v1/jobs", &nested, 400, "spec"),
        ("POST /v1/jobs", "{}", 400, "from 1 to 64 traces"),
        ("POST /v1/jobs", r#"{"spec": {"tph": "none"}}"#, 400, "unknown field `tph`"),
        ("POST /v1/jobs", r#"{"traces": [{}]}"#, 400, "either `path` or `descriptors`"),
        ("POST /v1/jobs", r#"{"traces": [{"descriptors": [0]}]}"#, 400, "SCM_RIGHTS"),
        ("POST /v1/jobs", r#"{"traces": [{"path": "-"}]}"#, 400, "not an absolute path"),
        ("POST /v1/jobs", r#"{"measure": {"rules": "["}}"#, 400, "the rules: line 1"),
        ("POST /v1/jobs", &with_path("fifo"), 400, "pass a pipe as a descriptor"),
        ("POST /v1/jobs", &with_path("missing"), 422, "No such file"),
        ("POST /v1/jobs", &onto_trace, 400, "would replace the trace"),
        ("GET /v1/jobs/first", "", 400, "first"),
        ("GET /v1/jobs/9", "", 404, "no job 9"),
        ("GET /v2/status", "", 404, "/v1/"),
        ("DELETE /v1/status", "", 405, "Method Not Allowed"),
        ("GET /v1/memories/a%2Fb/digest", "", 400, "a memory's name"),
        ("GET /v1/memories/m/bytes?address=0&length=9999999999", "", 400, "`length`"),
        ("PUT /v1/memories/m/bytes?address=0xffffffffffffffff", "ab", 400, "past the end"),
    ];
    for (request, body, status, reason) in cases {
        let answer = daemon.http(request, body);
        assert!(answer.0 == status && answer.1["error"].as_str().unwrap().contains(reason), "{request}: {answer:?}");
    }
    assert_eq!((daemon.client.jobs().unwrap(), daemon.client.memories().unwrap()), (vec![], vec![]));
    trace.assert_replays(&scratch, &daemon);
}

#[test]
fn a_huge_or_malformed_request_fails_alone() {
    let scratch = Scratch::new();
    let (daemon, trace) = (Daemon::start(&scratch, ""), Known::small(&scratch));
    let megabytes = "x".repeat(4 << 20);
    let cases = [
        ("POST /v1/jobs HTTP/1.1\r\nContent-Length: 99999999999\r\n\r\n".to_owned(), "413"),
        (
            format!("POST /v1/jobs HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n400000\r\n{megabytes}\r\n0\r\n\r\n"),
            "413",
        ),
        (format!("GET /v1/status HTTP/1.1\r\nPadding: {megabytes}\r\n\r\n"), "431"),
        ("\x01\x02 no HTTP\r\n\r\n".to_owned(), "400"),
    ];
    for (request, status) in cases {
        assert_eq!(&daemon.send(request.as_bytes())[9..12], status);
    }
    trace.assert_replays(&scratch, &daemon);
}

#[test]
fn connections_past_the_limit_are_told_so() {
    let scratch = Scratch::new();
    let (daemon, trace) = (Daemon::start(&scratch, ""), Known::small(&scratch));
    let (blocker, _writer) = super::harness::piped_job();
    let id = daemon.client.submit(faultline_server::Submission { hold: true, ..blocker }).unwrap().id;
    let waiting: Vec<_> = (0..260).map(|_| UnixStream::connect(&daemon.socket).unwrap()).collect();
    for mut stream in &waiting {
        std::io::Write::write_all(&mut stream, format!("GET /v1/jobs/{id}/wait HTTP/1.1\r\n\r\n").as_bytes()).unwrap();
    }
    assert!(daemon.client.status().unwrap_err().to_string().contains("too many connections"));
    drop(waiting);
    eventually("the connections to close", || daemon.client.status().ok().filter(|status| status.connections == 1));
    trace.assert_replays(&scratch, &daemon);
}
