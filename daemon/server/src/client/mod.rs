//! The blocking client. Each call has a connection of its own, so a stream that nobody reads holds up no other.

mod error;
mod exchange;
mod stream;
mod submission;

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::Duration;

pub use error::ClientError;
use exchange::Call;
use faultline_account::EventFilter;
use faultline_account::Samples;
use faultline_job::{Named, Spec};
use hyper::Method;
use serde::de::DeserializeOwned;
pub use stream::{Next, Stream};
use submission::Passing;
pub use submission::Submission;

use crate::api::{
    Digest, EventBatch, JobInfo, JobList, LoadRequest, Measure, MemoryInfo, MemoryList, Saved, Status, WatchRequest,
    check_memory_name,
};

type Result<T> = std::result::Result<T, ClientError>;

/// The way to one daemon. It must not be used from inside an asynchronous runtime.
#[derive(Clone, Debug)]
pub struct Client {
    socket: PathBuf,
}

/// Which named memory is meant.
#[derive(Clone, Debug)]
pub struct MemoryName {
    /// Its name.
    pub name: String,
    /// Its owner, if not the caller. Only root and the daemon's user may name another.
    pub uid: Option<u32>,
}

impl MemoryName {
    fn call(&self, method: Method, action: &str, query: &[String]) -> Result<Call> {
        check_memory_name(&self.name).map_err(ClientError::Invalid)?;
        let query: Vec<_> = query.iter().cloned().chain(self.uid.map(|uid| format!("uid={uid}"))).collect();
        Ok(Call::new(method, format!("/memories/{}{action}?{}", self.name, query.join("&"))))
    }
}

impl Client {
    /// A client of the daemon at `socket`. Nothing is tried until the first call.
    pub fn new(socket: &Path) -> Self {
        Self { socket: socket.to_owned() }
    }

    /// The daemon's state as a whole.
    pub fn status(&self) -> Result<Status> {
        self.ask(Call::new(Method::GET, "/status"))
    }

    /// The jobs that the caller may see, by rising id, without their measurements.
    pub fn jobs(&self) -> Result<Vec<JobInfo>> {
        self.list("/jobs")
    }

    /// The jobs that wait or run, and the `last` that ended, by rising id.
    pub fn recent_jobs(&self, last: usize) -> Result<Vec<JobInfo>> {
        self.list(&format!("/jobs?last={last}"))
    }

    /// One job, as it is now.
    pub fn job(&self, id: u64) -> Result<JobInfo> {
        self.ask(Call::new(Method::GET, format!("/jobs/{id}")))
    }

    /// Queues a job that runs on without its client.
    pub fn submit(&self, submission: Submission) -> Result<JobInfo> {
        if submission.files.save.is_some() {
            let why = "a detached job cannot --save; run it with --memory NAME, then use `faultline memory save`";
            return Err(ClientError::Invalid(why.to_owned()));
        }
        self.ask(submission.into_call("/jobs"))
    }

    /// Queues a job that is cancelled if the stream is dropped or this process dies.
    ///
    /// The stream gives the job with its progress ten times a second, and last the job as it ended.
    pub fn run(&self, submission: Submission) -> Result<(JobInfo, Stream<JobInfo>)> {
        let mut stream = self.open(submission.into_call("/jobs?follow=true"))?;
        loop {
            match stream.next(Duration::from_secs(60))? {
                Next::Item(job) => return Ok((job, stream)),
                Next::Pending => {}
                Next::End => return Err(ClientError::garbled("no job")),
            }
        }
    }

    /// Like the stream of [`Client::run`], for any job, which dropping it leaves running.
    pub fn follow(&self, id: u64) -> Result<Stream<JobInfo>> {
        self.open(Call::new(Method::GET, format!("/jobs/{id}?follow=true")))
    }

    /// Lets a held job run.
    pub fn start(&self, id: u64) -> Result<JobInfo> {
        self.ask(Call::new(Method::POST, format!("/jobs/{id}/start")))
    }

    /// Waits until the job has ended.
    pub fn wait(&self, id: u64) -> Result<JobInfo> {
        self.ask(Call::new(Method::GET, format!("/jobs/{id}/wait")))
    }

    /// Stops the job and waits until it has. One that had ended stays as it was.
    pub fn cancel(&self, id: u64) -> Result<JobInfo> {
        self.ask(Call::new(Method::POST, format!("/jobs/{id}/cancel")))
    }

    /// Measures the job from now on. The stream gives it with its measurement so far: at once, every `interval`, and
    /// last when it has ended or the stream was closed.
    pub fn watch(&self, id: u64, measure: &Measure, interval: Duration) -> Result<Stream<JobInfo>> {
        let interval_ns = interval.as_nanos().try_into().unwrap_or(u64::MAX);
        let request = WatchRequest { measure: measure.clone(), interval_ns };
        self.open(Call::new(Method::POST, format!("/jobs/{id}/watch")).json(&request))
    }

    /// The job's faults, mapping calls and stalls from now on. A reader that falls behind loses events, and the
    /// counts say how many.
    pub fn events(&self, id: u64, filter: &EventFilter) -> Result<Stream<EventBatch>> {
        self.open(Call::new(Method::POST, format!("/jobs/{id}/events")).json(filter))
    }

    /// The job's sampled stacks from now on.
    pub fn samples(&self, id: u64) -> Result<Stream<Samples>> {
        self.open(Call::new(Method::POST, format!("/jobs/{id}/samples")))
    }

    /// The named memories that the caller may see.
    pub fn memories(&self) -> Result<Vec<MemoryInfo>> {
        self.ask(Call::new(Method::GET, "/memories")).map(|list: MemoryList| list.memories)
    }

    /// Up to [`MAX_BODY_BYTES`](crate::api::MAX_BODY_BYTES) of a memory.
    pub fn read_memory(&self, memory: &MemoryName, address: u64, length: usize) -> Result<Vec<u8>> {
        let call = memory.call(Method::GET, "/bytes", &[format!("address={address}"), format!("length={length}")])?;
        Ok(call.send(&self.socket)?.bytes()?.into())
    }

    /// Writes up to [`MAX_BODY_BYTES`](crate::api::MAX_BODY_BYTES) to a memory, which is made if there is none.
    pub fn write_memory(&self, memory: &MemoryName, address: u64, bytes: &[u8]) -> Result<MemoryInfo> {
        self.ask(memory.call(Method::PUT, "/bytes", &[format!("address={address}")])?.bytes(bytes.to_vec()))
    }

    /// The digest of a memory.
    pub fn digest_memory(&self, memory: &MemoryName) -> Result<Digest> {
        self.ask(memory.call(Method::GET, "/digest", &[])?)
    }

    /// Makes a memory's present bytes those to which it is reset.
    pub fn checkpoint_memory(&self, memory: &MemoryName) -> Result<MemoryInfo> {
        self.ask(memory.call(Method::POST, "/checkpoint", &[])?)
    }

    /// Takes a memory back to its checkpoint.
    pub fn reset_memory(&self, memory: &MemoryName) -> Result<MemoryInfo> {
        self.ask(memory.call(Method::POST, "/reset", &[])?)
    }

    /// Frees a memory, and gives what it was.
    pub fn drop_memory(&self, memory: &MemoryName) -> Result<MemoryInfo> {
        self.ask(memory.call(Method::DELETE, "", &[])?)
    }

    /// Writes a memory as a snapshot into `file`, which must be empty. `name` is for messages.
    pub fn save_memory(&self, memory: &MemoryName, name: String, file: File) -> Result<Saved> {
        let mut passing = Passing::default();
        let target = passing.named(Named { name, file });
        self.ask(memory.call(Method::POST, "/save", &[])?.json(&target).passing(passing.0))
    }

    /// Makes a new memory from `snapshot`, with those options of `spec` that concern a memory.
    pub fn load_memory(&self, memory: &MemoryName, snapshot: Named, spec: Spec) -> Result<MemoryInfo> {
        let mut passing = Passing::default();
        let request = LoadRequest { restore: passing.named(snapshot), spec };
        self.ask(memory.call(Method::POST, "/load", &[])?.json(&request).passing(passing.0))
    }

    fn list(&self, route: &str) -> Result<Vec<JobInfo>> {
        self.ask(Call::new(Method::GET, route)).map(|list: JobList| list.jobs)
    }

    fn ask<T: DeserializeOwned>(&self, call: Call) -> Result<T> {
        call.send(&self.socket)?.json()
    }

    fn open<T: DeserializeOwned>(&self, call: Call) -> Result<Stream<T>> {
        Ok(Stream::new(self, call.send(&self.socket)?))
    }
}
