//! A daemon of the test's own, and ways to reach it beneath the command line.

use std::fs::File;
use std::io::{ErrorKind, PipeWriter, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus};
use std::time::Duration;

use faultline_job::{Files, Spec, Trace};
use faultline_server::{Client, JobInfo, Next, Stream, Submission};
use rustix::process::{Pid, Signal, kill_process};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::common::{Scratch, eventually};

/// A daemon on `d.sock` in a scratch folder. It is killed when this is dropped.
pub(crate) struct Daemon {
    child: Child,
    pub(crate) socket: PathBuf,
    pub(crate) client: Client,
}

impl Daemon {
    pub(crate) fn start(scratch: &Scratch, arguments: &str) -> Self {
        let mut command = scratch.command(&format!("daemon --socket d.sock {arguments}"));
        command.env_remove("NOTIFY_SOCKET");
        Self::spawn(scratch, command)
    }

    pub(crate) fn spawn(scratch: &Scratch, mut command: Command) -> Self {
        let log = scratch.path("daemon.log");
        let child = command.stderr(File::create(&log).unwrap()).spawn().unwrap();
        let socket = scratch.path("d.sock");
        let mut daemon = Self { child, client: Client::new(&socket), socket };
        eventually("the daemon to answer", || {
            assert!(daemon.child.try_wait().unwrap().is_none(), "{}", std::fs::read_to_string(&log).unwrap());
            daemon.client.status().ok()
        });
        daemon
    }

    pub(super) fn stop(mut self, signal: Signal) -> ExitStatus {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
        eventually("the daemon to exit", || self.child.try_wait().unwrap())
    }

    /// The names in a folder of the daemon's under `/proc`.
    pub(super) fn proc_entries(&self, folder: &str) -> Vec<PathBuf> {
        let entries = std::fs::read_dir(format!("/proc/{}/{folder}", self.child.id())).unwrap();
        entries.flatten().map(|entry| entry.path()).collect()
    }

    /// Runs a job to its end.
    pub(super) fn run(&self, submission: Submission) -> JobInfo {
        self.client.wait(self.client.submit(submission).unwrap().id).unwrap()
    }

    /// Waits until a job has replayed something.
    pub(super) fn await_progress(&self, id: u64) {
        eventually("progress", || self.client.job(id).unwrap().progress.filter(|progress| progress.accesses > 0));
    }

    /// Sends `request` as it is, and gives all of the answer.
    pub(super) fn send(&self, request: &[u8]) -> String {
        let mut stream = UnixStream::connect(&self.socket).unwrap();
        // The daemon may answer and close before it has read everything.
        let cut_off = |error: std::io::Error| {
            assert!(matches!(error.kind(), ErrorKind::BrokenPipe | ErrorKind::ConnectionReset), "{error}")
        };
        stream.write_all(request).unwrap_or_else(cut_off);
        let mut answer = Vec::new();
        stream.read_to_end(&mut answer).map(drop).unwrap_or_else(cut_off);
        String::from_utf8_lossy(&answer).into_owned()
    }

    /// The status and JSON of the answer to a request such as `GET /v1/status`.
    pub(crate) fn http(&self, request: &str, body: &str) -> (u16, Value) {
        let length = body.len();
        let answer = self.send(format!("{request} HTTP/1.0\r\nContent-Length: {length}\r\n\r\n{body}").as_bytes());
        let (head, body) = answer.split_once("\r\n\r\n").unwrap();
        (head[9..12].parse().unwrap(), serde_json::from_str(body).unwrap())
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// A job that replays `file` and digests its memory.
pub(super) fn job_of(name: &str, file: impl Into<OwnedFd>) -> Submission {
    let traces = vec![Trace { name: name.to_owned(), files: vec![file.into().into()] }];
    let spec = Spec { digest: true, ..Spec::default() };
    Submission { spec, files: Files { traces, ..Files::default() }, ..Submission::default() }
}

pub(super) fn job(scratch: &Scratch, name: &str) -> Submission {
    job_of(name, File::open(scratch.path(name)).unwrap())
}

/// A job that runs for as long as the writer is open.
pub(super) fn piped_job() -> (Submission, PipeWriter) {
    let (reader, writer) = std::io::pipe().unwrap();
    (job_of("pipe", reader), writer)
}

/// The next item, or `None` at the end.
pub(super) fn next<T: DeserializeOwned>(stream: &mut Stream<T>) -> Option<T> {
    eventually("a stream's next item", || match stream.next(Duration::from_secs(1)).unwrap() {
        Next::Item(item) => Some(Some(item)),
        Next::End => Some(None),
        Next::Pending => None,
    })
}

pub(super) fn drain<T: DeserializeOwned>(mut stream: Stream<T>) -> Vec<T> {
    std::iter::from_fn(|| next(&mut stream)).collect()
}

/// A trace in the scratch folder, and what replaying it without a daemon gives.
pub(super) struct Known {
    pub(super) name: String,
    pub(super) bytes: Vec<u8>,
    pub(super) local: Value,
}

impl Known {
    /// `workload` is the arguments of `gen`.
    pub(super) fn new(scratch: &Scratch, name: &str, workload: &str) -> Self {
        scratch.ok(&format!("gen {workload} -o {name}"));
        let bytes = std::fs::read(scratch.path(name)).unwrap();
        Self { name: name.to_owned(), bytes, local: scratch.json(&format!("replay --digest {name}")) }
    }

    pub(super) fn small(scratch: &Scratch) -> Self {
        Self::new(scratch, "small.bin", "scatter -n 20000 --size 1M")
    }

    #[track_caller]
    pub(super) fn assert_is(&self, result: &Value) {
        for key in ["partial", "accesses", "loads", "stores", "load_checksum", "memory_digest"] {
            assert_eq!(result[key], self.local[key], "{key} of {result}");
        }
    }

    #[track_caller]
    pub(super) fn assert_job(&self, job: &JobInfo) {
        assert_eq!(job.error, None);
        self.assert_is(&serde_json::to_value(&job.outcome).unwrap());
    }

    /// Checks that the daemon still gives this trace's right result.
    #[track_caller]
    pub(super) fn assert_replays(&self, scratch: &Scratch, daemon: &Daemon) {
        self.assert_job(&daemon.run(job(scratch, &self.name)));
    }
}
