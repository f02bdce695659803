//! Several traces, and the folder that lets a sweep resume. `scripts/test-slurm` covers `--slurm`.

use std::process::{Command, Stdio};

use serde_json::{Value, json};

use super::{each, with_trace};
use crate::common::{eventually, failed, succeeded};

const SWEEP: &str = "compare --json --runs 2 --probed-runs 0 --vary input=read,mmap";

#[test]
fn a_bad_trace_fails_alone_and_only_it_is_run_again() {
    let scratch = with_trace();
    let whole = std::fs::read(scratch.path("a.bin")).unwrap();
    scratch.write("b.bin", &whole[..whole.len() - 1]);
    let sweep = format!("{SWEEP} --out out b.bin a.bin");
    let output = scratch.run(&sweep);
    assert!(failed(1, &output).contains("1 of 2 traces were not compared"));
    let first: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(
        (each(&first["comparisons"], "trace"), each(&first["failed"], "trace")),
        (json!(["a.bin"]), json!(["b.bin"]))
    );
    assert!(first["failed"][0]["error"].as_str().unwrap().contains("byte"));

    scratch.write("b.bin", whole);
    let second = scratch.json(&sweep);
    assert_eq!(each(&second["comparisons"], "trace"), json!(["b.bin", "a.bin"]));
    assert_eq!(second["comparisons"][1], first["comparisons"][0]);
    assert_eq!(each(&second["summary"]["arms"], "name"), json!(["read", "mmap"]));
}

#[test]
fn a_killed_sweep_resumes() {
    let scratch = with_trace();
    let mut names = String::new();
    for index in 0..4 {
        std::fs::copy(scratch.path("a.bin"), scratch.path(&format!("t{index}"))).unwrap();
        names += &format!(" t{index}");
    }
    let sweep = format!("{SWEEP} --out out{names}");
    let mut child = scratch.command(&sweep).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    let kept = eventually("the first result", || std::fs::read(scratch.path("out/0000-t0.json")).ok());
    child.kill().unwrap();
    child.wait().unwrap();
    // A child that was between fork and exec holds the folder's lock a moment longer.
    eventually("the lock", || std::fs::File::open(scratch.path("out/lock")).unwrap().try_lock().ok());
    let result = scratch.json(&sweep);
    assert_eq!(result["comparisons"].as_array().unwrap().len(), 4);
    let kept: Value = serde_json::from_slice(&kept).unwrap();
    assert_eq!(each(&result["comparisons"][0]["arms"], "runs_ns"), each(&kept["arms"], "runs_ns"));
}

#[test]
fn a_result_that_no_longer_holds_is_never_reused() {
    let scratch = with_trace();
    let sweep = format!("{SWEEP} --out out a.bin");
    let checksum = |result: Value| result["arms"][0]["runs"][0]["load_checksum"].clone();
    let before = checksum(scratch.json(&sweep));
    scratch.ok("gen edges -n 5k -o a.bin");
    assert_ne!(checksum(scratch.json(&sweep)), before);

    scratch.write("out/0000-a-bin.json", "{\"arms\":");
    assert!(failed(0, &scratch.run(&sweep)).contains("is damaged"));
    assert!(scratch.fails(2, &format!("{sweep} --backend map")).contains("other options"));

    let lock = std::fs::File::open(scratch.path("out/lock")).unwrap();
    lock.lock().unwrap();
    assert!(scratch.fails(1, &sweep).contains("another sweep"));
    lock.unlock().unwrap();
    scratch.write("out/sweep.json", "{\"version\": 2}");
    assert!(scratch.fails(1, &sweep).contains("has version 2, and this faultline reads version 1"));
}

#[test]
fn without_slurm_the_error_says_what_is_missing() {
    let scratch = with_trace();
    let output = scratch.command(&format!("{SWEEP} --slurm --out out a.bin")).env("PATH", scratch.dir()).output();
    assert!(failed(1, &output.unwrap()).contains("cannot run sbatch"));
}

#[test]
fn a_job_on_another_cluster_is_waited_for_there() {
    let scratch = with_trace();
    // Stand-ins for Slurm. The task runs when its own cluster is first asked about it; any other knows no such job.
    let sbatch = "for word; do case $word in --wrap=*) echo \"${word#--wrap=}\" >task;; esac; done; echo '7;far'";
    let squeue = "case \"$*\" in *--clusters=far*) ;; *) exit;; esac; echo 'CLUSTER: far'
        if [ -e asked ]; then echo 7 0 COMPLETED; else : >asked; SLURM_ARRAY_TASK_ID=0 sh task; echo 7 0 RUNNING; fi";
    for (name, script) in [("sbatch", sbatch), ("squeue", squeue)] {
        // A file that this process wrote could be open in a child that another test has just forked, and not run.
        scratch.write("script", format!("#!/bin/sh\n{script}\n"));
        succeeded(&Command::new("install").args(["script", name]).current_dir(scratch.dir()).output().unwrap());
    }
    let mut sweep = scratch.command(&format!("{SWEEP} --slurm --sbatch=--clusters=far --out out a.bin"));
    let path = format!("{}:{}", scratch.dir().display(), std::env::var("PATH").unwrap());
    let result: Value = serde_json::from_str(&succeeded(&sweep.env("PATH", path).output().unwrap())).unwrap();
    assert_eq!(each(&result["arms"], "name"), json!(["read", "mmap"]));
}
