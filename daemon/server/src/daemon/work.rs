//! From a request to a job with open files, and running it.

use std::fs::File;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use anyhow::{Context, anyhow};
use faultline_account::Measurement;
use faultline_host::FileIdentity;
use faultline_job::outcome::Outcome;
use faultline_job::{Files, Job, MAX_TRACES, Named, Resources, Spec, Trace};
use faultline_profile::Settings;

use super::caller::{Caller, Output};
use super::entry::{Live, settings};
use super::memories::{Claim, Memories};
use super::refusal::{Refusal, Result};
use crate::api::{FileRef, JobInfo, JobRequest};

/// The history keeps the names of a job's files, so their length is bounded.
const MAX_NAME_BYTES: usize = 32 << 10;

/// A job that has been checked, and has its files and its claim on a named memory.
pub(super) struct Work {
    pub(super) job: Job,
    pub(super) memory: Option<Claim>,
    save: Option<(String, Output)>,
    spec: Spec,
    spills: bool,
}

/// What the queue needs to accept a job.
pub(super) struct Prepared {
    pub(super) work: Work,
    pub(super) info: JobInfo,
    pub(super) settings: Option<Settings>,
    pub(super) hold: bool,
}

pub(super) fn prepare(
    request: JobRequest,
    caller: &Caller,
    resources: &Resources,
    memories: &Arc<Memories>,
) -> Result<Prepared> {
    let JobRequest { traces, spec, restore, save, spill, memory, measure, hold } = request;
    if traces.len().max(spill.len()) > MAX_TRACES {
        return Err(Refusal::invalid(format!("a job takes from 1 to {MAX_TRACES} traces")));
    }
    let names: Vec<String> = traces.iter().map(|trace| trace.shown()).collect();
    let other_names = restore.iter().chain(&save).map(FileRef::shown);
    if names.iter().cloned().chain(other_names).map(|name| name.len()).sum::<usize>() > MAX_NAME_BYTES {
        return Err(Refusal::invalid(format!("the names of a job's files are over {} KiB", MAX_NAME_BYTES >> 10)));
    }
    let settings = measure.as_ref().map(settings).transpose()?;
    let replaced = save.as_ref().and_then(|file| FileIdentity::of_path(file.path.as_ref()?));
    let save = save.map(|file| caller.output(&file).map(|output| (file.shown(), output))).transpose()?;
    let share =
        |(name, output): &(String, Output)| output.file().try_clone().map(|file| Named { name: name.clone(), file });
    let files = Files {
        traces: traces
            .iter()
            .map(|trace| Ok(Trace { name: trace.shown(), files: caller.trace(trace)? }))
            .collect::<Result<_>>()?,
        restore: restore.map(|file| caller.input(&file)).transpose()?,
        save: save.as_ref().map(share).transpose().map_err(Refusal::failed)?,
        spill: spill.iter().map(|file| caller.scratch(file)).collect::<Result<_>>()?,
    };
    let is_replaced = |file: &File| replaced.is_some() && FileIdentity::of_open(file) == replaced;
    if let Some(trace) = files.traces.iter().find(|trace| trace.files.iter().any(is_replaced)) {
        return Err(Refusal::invalid(format!("`save` would replace the trace {}; name another file", trace.name)));
    }
    let job = Job::new(spec.clone(), files, resources.clone()).map_err(Refusal::invalid)?;
    let claim = memory.as_deref().map(|name| memories.claim(caller.user.0, name)).transpose()?;
    if let Some(claim) = &claim {
        job.check_for_kept_memory(claim.exists()).map_err(Refusal::invalid)?;
    }
    let info = JobInfo {
        uid: caller.user.0,
        traces: names,
        memory,
        spec: serde_json::to_value(&spec).unwrap_or_default(),
        measured: measure.is_some(),
        ..JobInfo::default()
    };
    Ok(Prepared { work: Work { job, memory: claim, save, spec, spills: !spill.is_empty() }, info, settings, hold })
}

impl Work {
    /// Runs the job on this thread, and closes its files. A panic fails only this job.
    pub(super) fn run(self, live: &Arc<Live>, measure_anyway: bool) -> anyhow::Result<(Outcome, Option<Measurement>)> {
        catch_unwind(AssertUnwindSafe(|| self.run_unguarded(live, measure_anyway))).unwrap_or_else(|panic| {
            let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
            Err(anyhow!("a bug in faultline ended the job: {}", text.unwrap_or("no message")))
        })
    }

    fn run_unguarded(self, live: &Arc<Live>, measure_anyway: bool) -> anyhow::Result<(Outcome, Option<Measurement>)> {
        let attached = (live.wants_measuring() || measure_anyway).then(|| live.attach(&Settings::default()));
        let attached = attached.transpose().map_err(|refusal| anyhow!(refusal.reason))?;
        let outcome = match &self.memory {
            Some(claim) => {
                live.continues_from(claim.info().tiers);
                let run = |memory: &mut Option<_>| {
                    let remark = memory.as_ref().and_then(|_| claim.remark_on(&self.spec, self.spills));
                    if memory.is_none() {
                        claim.is_made_with(&self.spec);
                    }
                    self.job.run_in(memory).map(|mut outcome| {
                        outcome.remarks.extend(remark);
                        outcome
                    })
                };
                claim.change(run, |outcome| outcome.partial)
            }
            None => self.job.run(),
        }?;
        let measurement = attached.filter(|_| live.wants_measuring()).map(|attached| attached.snapshot());
        if let Some((name, output)) = self.save.filter(|_| outcome.saved_pages.is_some()) {
            output.commit().with_context(|| format!("cannot write {name}"))?;
        }
        Ok((outcome, measurement))
    }
}
