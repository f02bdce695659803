//! A sweep as a Slurm job array: a task, and a node to itself, for each trace.
//!
//! A task's index is its trace's number in the sweep's folder, through which the results come back.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fmt;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;
use std::process::{Command, ExitCode, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use faultline_account::text::shell_line;

use super::store::Store;
use crate::Frontend;

const JOB_NAME: &str = "faultline-compare";
/// The states from which a task does not come back.
const FINAL_STATES: [&str; 9] =
    ["BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "NODE_FAIL", "OUT_OF_MEMORY", "PREEMPTED", "TIMEOUT"];
/// How many times in a row the controller may fail to answer.
const PATIENCE: u32 = 5;

/// The state of each task that Slurm still remembers.
type States = BTreeMap<usize, String>;

/// A job array. Its id means something only to the cluster that has it.
pub(super) struct Job {
    pub(super) id: u64,
    /// The cluster, if sbatch was asked to choose one.
    pub(super) cluster: Option<String>,
}

impl Job {
    /// The option that points Slurm's programs at its cluster.
    fn cluster_option(&self) -> Option<String> {
        self.cluster.as_ref().map(|cluster| format!("--clusters={cluster}"))
    }
}

impl fmt::Display for Job {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.id.fmt(formatter)
    }
}

/// Runs those of `numbers` that are not finished, and waits. Each that fails leaves its failure in the store.
pub(super) fn run(store: &mut Store, numbers: &[usize], sbatch_options: &[String]) -> Result<()> {
    let frontend = store.frontend;
    if let Some(job) = store.slurm_job().filter(|_| numbers.iter().any(|&number| !is_finished(store, number)))
        && unfinished(&states(&job)?) > 0
    {
        frontend.remark(&format!("waiting for Slurm job {job}, which this sweep submitted earlier"));
        if wait(&job, frontend)?.is_none() {
            return Ok(());
        }
    }
    let pending = super::pending(store, numbers);
    if pending.is_empty() {
        return Ok(());
    }
    let job = submit(store, &pending, sbatch_options)?;
    store.set_slurm_job(&job)?;
    frontend.remark(&format!("submitted Slurm job {job} for {} of {} traces", pending.len(), numbers.len()));
    let Some(states) = wait(&job, frontend)? else { return Ok(()) };
    // Listing a folder makes an NFS client forget which of its files were missing.
    let _ = std::fs::read_dir(store.folder()).map(Iterator::count);
    for number in pending.into_iter().filter(|&number| !is_finished(store, number)) {
        // Slurm keeps no record of a task that was cancelled while it waited, and forgets the others in minutes.
        let state = states.get(&number).map_or("cancelled or forgotten", String::as_str);
        let log = store.folder().join(format!("slurm-{job}_{number}.log"));
        let cause = store.failure(number).unwrap_or_else(|| match log.exists() {
            true => format!("it left no result; see {}", log.display()),
            false => "it left neither result nor log: it never started, or the folder is not shared".to_owned(),
        });
        store.fail(number, &anyhow::anyhow!("Slurm task {job}_{number} is {state}: {cause}"))?;
    }
    Ok(())
}

/// The work of one task, on its node.
pub fn run_task(folder: &Path, frontend: &dyn Frontend) -> Result<ExitCode> {
    let store = Store::join(folder, frontend)?;
    let number = std::env::var("SLURM_ARRAY_TASK_ID").ok().and_then(|index| index.parse().ok());
    let number = number.filter(|&number| number < store.len()).context("SLURM_ARRAY_TASK_ID names no trace")?;
    if let Err(failure) = super::compare_and_keep(&store, number)? {
        bail!(failure.error);
    }
    Ok(if is_finished(&store, number) { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn is_finished(store: &Store, number: usize) -> bool {
    matches!(store.finished(number), Ok(Some(_)))
}

fn submit(store: &Store, numbers: &[usize], options: &[String]) -> Result<Job> {
    let program = std::env::current_exe().context("cannot find faultline's own path")?;
    let folder = store.folder().as_os_str().as_bytes();
    let words =
        ["exec".as_ref(), program.as_os_str(), "compare".as_ref(), "--slurm-task".as_ref(), store.folder().as_os_str()];
    let task = format!("--wrap={}", shell_line(words)).into_bytes();
    // In a file name, Slurm expands `%` and takes a backslash to mean that it must not.
    ensure!(!folder.contains(&b'\\'), "Slurm cannot write logs to a folder with a backslash in its path");
    let literal = folder.split(|&byte| byte == b'%').collect::<Vec<_>>().join(&b"%%"[..]);
    let log = [b"--output=", &literal[..], b"/slurm-%A_%a.log"].concat();
    let indices: Vec<String> = numbers.iter().map(usize::to_string).collect();
    let mut sbatch = Command::new("sbatch");
    sbatch.args(["--nodes=1", "--exclusive"]).args(options).args(["--parsable", "--job-name", JOB_NAME]);
    sbatch.arg(format!("--array={}", indices.join(","))).args([log, task].map(OsString::from_vec));
    let answer = ask(&mut sbatch)?;
    // It prints `ID` or `ID;CLUSTER`.
    let mut fields = answer.lines().last().unwrap_or_default().split(';').map(str::trim);
    let id = fields.next().and_then(|id| id.parse().ok());
    let job = id.map(|id| Job { id, cluster: fields.next().map(str::to_owned) });
    job.with_context(|| format!("sbatch gave no job id: {answer}"))
}

/// Waits for every task of `job`. An interrupt ends the wait, not the job.
fn wait(job: &Job, frontend: &dyn Frontend) -> Result<Option<States>> {
    let start = Instant::now();
    let mut failures = 0;
    while !frontend.is_interrupted() {
        match states(job) {
            Ok(states) if unfinished(&states) == 0 => return Ok(Some(states)),
            Ok(states) => {
                failures = 0;
                let running = states.values().filter(|state| *state == "RUNNING").count();
                frontend.show(&format!("Slurm job {job}: {} tasks left, {running} running", unfinished(&states)));
            }
            Err(_) if failures < PATIENCE => failures += 1,
            Err(error) => {
                bail!(error.context(format!("lost sight of Slurm job {job}; run this again to go on waiting")))
            }
        }
        // The controller is shared, so ask less and less often.
        let next = Instant::now() + (start.elapsed() / 10).clamp(Duration::from_secs(1), Duration::from_secs(60));
        while Instant::now() < next && !frontend.is_interrupted() {
            std::thread::sleep(Duration::from_millis(100));
        }
    }
    let cluster = job.cluster_option().map(|option| format!(" {option}")).unwrap_or_default();
    frontend.remark(&format!(
        "Slurm job {job} goes on; run this again to gather it, or end it with scancel{cluster} {job}"
    ));
    Ok(None)
}

fn states(job: &Job) -> Result<States> {
    // Asking by id would fail once Slurm has forgotten the job.
    let options = ["--me", "--all", "--noheader", "--array", "--states=all", "--format=%F %K %T", "--name", JOB_NAME];
    let mut squeue = Command::new("squeue");
    // These would narrow the list, and hide tasks that are still running.
    for (name, _) in std::env::vars_os().filter(|(name, _)| name.as_bytes().starts_with(b"SQUEUE_")) {
        squeue.env_remove(name);
    }
    Ok(parse_states(&ask(squeue.args(options).args(job.cluster_option()))?, job.id))
}

fn parse_states(listing: &str, job: u64) -> States {
    let task = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [id, index, state] if id.parse() == Ok(job) => Some((index.parse().ok()?, state.to_owned())),
        _ => None,
    };
    listing.lines().filter_map(task).collect()
}

fn unfinished(states: &States) -> usize {
    states.values().filter(|state| !FINAL_STATES.contains(&state.as_str())).count()
}

/// What one of Slurm's programs prints.
fn ask(command: &mut Command) -> Result<String> {
    let program = command.get_program().display().to_string();
    let answer = command.stdin(Stdio::null()).output();
    let answer = answer.with_context(|| format!("cannot run {program}; Slurm's programs must be on PATH"))?;
    ensure!(answer.status.success(), "{program} failed: {}", String::from_utf8_lossy(&answer.stderr).trim());
    Ok(String::from_utf8_lossy(&answer.stdout).into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_this_jobs_live_tasks_are_waited_for() {
        let states = parse_states("7 0 COMPLETED\n7 2 COMPLETING\n7 5 TIMEOUT\n7 6 PENDING\n70 1 RUNNING\n", 7);
        assert_eq!((states.len(), unfinished(&states), states[&5].as_str()), (4, 2, "TIMEOUT"));
    }
}
