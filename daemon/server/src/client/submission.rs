//! A job with its open files, and how it becomes a request.

use std::fs::File;
use std::os::fd::OwnedFd;

use faultline_job::{Files, Named, Spec, Trace};
use hyper::Method;

use super::exchange::Call;
use crate::api::{FileRef, JobRequest, Measure, TraceRef};

/// A job for the daemon.
#[derive(Debug, Default)]
pub struct Submission {
    /// The options of the replay.
    pub spec: Spec,
    /// Its files, which are passed as descriptors.
    pub files: Files,
    /// The named memory to run in. It is made if there is none.
    pub memory: Option<String>,
    /// Measure the whole run, as `stat` does, and keep the measurement with the result.
    pub measure: Option<Measure>,
    /// Stay in the queue until [`Client::start`](super::Client::start), so that streams can be opened first.
    pub hold: bool,
}

impl Submission {
    pub(super) fn into_call(self, route: &str) -> Call {
        let Self { spec, files, memory, measure, hold } = self;
        let mut passing = Passing::default();
        let request = JobRequest {
            traces: files.traces.into_iter().map(|trace| passing.trace(trace)).collect(),
            restore: files.restore.map(|file| passing.named(file)),
            save: files.save.map(|file| passing.named(file)),
            spill: files
                .spill
                .into_iter()
                .map(|file| passing.named(Named { name: "the spill file".into(), file }))
                .collect(),
            spec,
            memory,
            measure,
            hold,
        };
        Call::new(Method::POST, route).json(&request).passing(passing.0)
    }
}

/// The descriptors of a request, which its body names by position.
#[derive(Default)]
pub(super) struct Passing(pub(super) Vec<OwnedFd>);

impl Passing {
    pub(super) fn named(&mut self, Named { name, file }: Named) -> FileRef {
        FileRef { name: Some(name), path: None, descriptor: Some(self.add(file)) }
    }

    fn trace(&mut self, Trace { name, files }: Trace) -> TraceRef {
        TraceRef { name: Some(name), path: None, descriptors: files.into_iter().map(|file| self.add(file)).collect() }
    }

    fn add(&mut self, file: File) -> usize {
        self.0.push(file.into());
        self.0.len() - 1
    }
}
