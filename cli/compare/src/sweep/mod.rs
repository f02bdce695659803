//! The same comparison on each of several traces, going on past those that fail.

mod slurm;
mod spool;
mod store;

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use faultline_results::Comparison;
use faultline_results::sweep::Failure;
use tempfile::NamedTempFile;

pub use self::slurm::run_task;
use self::spool::{is_stream, spool};
use self::store::Store;
use crate::engine::{Trace, compare_on};
use crate::{Frontend, Mistake, Plan};

const NOT_REACHED: &str = "interrupted before it was done";

/// What became of each trace.
pub type Results = Vec<Result<Comparison, Failure>>;

/// Compares on each trace, and keeps nothing.
pub fn run(plan: &Plan, traces: &[PathBuf], frontend: &dyn Frontend) -> Result<Results> {
    let streams = traces.iter().map(|trace| is_stream(trace)).collect::<Result<Vec<bool>>>()?;
    let results = traces.iter().zip(streams).enumerate().map(|(index, (path, stream))| {
        let name = path.display().to_string();
        let compare = || {
            ensure!(!frontend.is_interrupted(), NOT_REACHED);
            let copy = stream.then(|| spool(path, frontend)).transpose()?;
            let path = copy.as_ref().map_or(path.as_path(), NamedTempFile::path);
            compare_on(Trace { name: &name, path }, plan, frontend)
        };
        let result = compare().map_err(|error| Failure { error: format!("{error:#}"), trace: name.clone() });
        announce(index, traces.len(), &result, frontend);
        result
    });
    Ok(results.collect())
}

/// Compares on each trace that `folder` has no comparison for: on Slurm, given options for sbatch, or else here.
pub fn resume(
    plan: &Plan,
    traces: &[PathBuf],
    folder: &Path,
    sbatch: Option<&[String]>,
    frontend: &dyn Frontend,
) -> Result<Results> {
    for trace in traces {
        ensure!(
            !is_stream(trace)?,
            Mistake(format!("a sweep that is kept needs traces that last, and {} is a pipe", trace.display()))
        );
    }
    let mut store = Store::own(folder, plan, frontend)?;
    let numbers = store.enter(traces)?;
    let mut partial = None;
    if let Some(options) = sbatch {
        slurm::run(&mut store, &numbers, options)?;
    } else {
        let pending = pending(&store, &numbers);
        for (index, &number) in pending.iter().enumerate().take_while(|_| !frontend.is_interrupted()) {
            let result = compare_and_keep(&store, number)?;
            announce(index, pending.len(), &result, frontend);
            partial = Some((number, result));
        }
    }
    let gather = |&number: &usize| match (store.finished(number), partial.take_if(|(last, _)| *last == number)) {
        (Ok(Some(comparison)), _) => Ok(comparison),
        (_, Some((_, result))) => result,
        (found, None) => {
            let error = store.failure(number).or(found.err().map(|error| format!("{error:#}")));
            Err(Failure { trace: store.name(number).to_owned(), error: error.unwrap_or(NOT_REACHED.to_owned()) })
        }
    };
    Ok(numbers.iter().map(gather).collect())
}

/// Those of `numbers` that are still to be compared. Their earlier failures are forgotten.
fn pending(store: &Store, numbers: &[usize]) -> Vec<usize> {
    let frontend = store.frontend;
    let is_pending = |&number: &usize| match store.finished(number) {
        Ok(finished) => finished.is_none(),
        Err(error) => {
            frontend.remark(&format!("{error:#}; comparing again"));
            true
        }
    };
    let pending: Vec<usize> = numbers.iter().copied().filter(is_pending).collect();
    pending.iter().for_each(|&number| store.forget_failure(number));
    if let done @ 1.. = numbers.len() - pending.len() {
        frontend.remark(&format!(
            "{done} of {} traces are already done in {}",
            numbers.len(),
            store.folder().display()
        ));
    }
    pending
}

/// Compares on one trace, and keeps the result or the failure. What an interrupt cut short is not kept.
fn compare_and_keep(store: &Store, number: usize) -> Result<Result<Comparison, Failure>> {
    let frontend = store.frontend;
    let trace = Trace { name: store.name(number), path: store.path(number) };
    match store.stamp(number).and_then(|stamp| Ok((stamp, compare_on(trace, store.plan(), frontend)?))) {
        Ok((_, comparison)) if frontend.is_interrupted() => Ok(Ok(comparison)),
        Ok((stamp, comparison)) => store.finish(number, stamp, &comparison).map(|()| Ok(comparison)),
        Err(error) => {
            store.fail(number, &error)?;
            Ok(Err(Failure { trace: trace.name.to_owned(), error: format!("{error:#}") }))
        }
    }
}

/// Tells of a trace as soon as it is done, since a sweep's report comes only at its end.
fn announce(index: usize, of: usize, result: &Result<Comparison, Failure>, frontend: &dyn Frontend) {
    if of > 1 && !frontend.is_interrupted() {
        let (trace, said) = match result {
            Ok(comparison) => (comparison.conditions.trace.as_deref().unwrap_or_default(), &comparison.verdict.reason),
            Err(failure) => (failure.trace.as_str(), &failure.error),
        };
        frontend.remark(&format!("[{}/{of}] {trace}: {said}", index + 1));
    }
}
