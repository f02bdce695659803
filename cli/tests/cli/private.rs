//! A file with a program's memory, stacks or command line is its owner's alone, whichever command writes it.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::path::Path;

use crate::common::{Scratch, succeeded};
use crate::daemon::harness::Daemon;

const CALLER: u32 = 54_321;

fn mode(path: &Path) -> u32 {
    path.metadata().unwrap().mode() & 0o7777
}

fn with_a_trace() -> Scratch {
    let scratch = Scratch::new();
    scratch.ok("gen edges -n 1000 -o t.bin");
    scratch
}

/// Runs every writer but `capture` with `environment`, and gives the files and folders that they made.
fn write_everything(scratch: &Scratch, environment: &[(&str, String)]) -> Vec<std::path::PathBuf> {
    let command = |words: &str| {
        let mut command = scratch.command(words);
        command.envs(environment.iter().cloned());
        command
    };
    let daemon = Daemon::spawn(scratch, command("daemon --socket d.sock --state-dir state"));
    for words in [
        "replay t.bin --save out/local.snap",
        "replay t.bin --socket d.sock --memory m --save out/remote.snap",
        "memory save m out/named.snap --socket d.sock",
        "convert - -o out/piped.flt",
        "convert t.bin -o out/converted.bin",
        "record --probes fallback -o out/run.rec -- true",
        "report out/run.rec --html out/run.html",
        "report out/run.rec --export pprof -o out/run.pprof",
        "compare --runs 2 --probed-runs 0 --out out/new/sweep --html out/sweep.html --csv=out/sweep.csv t.bin",
    ] {
        fs::create_dir_all(scratch.path("out")).unwrap();
        succeeded(&command(words).stdin(File::open(scratch.path("t.bin")).unwrap()).output().unwrap());
    }
    let by_path = serde_json::json!({"path": scratch.path("out/by-path.snap")});
    let job = serde_json::json!({"traces": [{"path": scratch.path("t.bin")}], "save": by_path});
    daemon.http("POST /v1/jobs", &job.to_string());
    daemon.http("GET /v1/jobs/2/wait", "");
    let listed = |folder| fs::read_dir(scratch.path(folder)).unwrap().map(|entry| entry.unwrap().path());
    let made: Vec<_> = ["out", "out/new", "out/new/sweep"].into_iter().flat_map(listed).collect();
    assert_eq!(made.len(), 16, "{made:?}");
    [made, vec![scratch.path("state/jobs/1.json")]].concat()
}

#[test]
fn every_writer_makes_private_files() {
    let scratch = with_a_trace();
    for path in write_everything(&scratch, &[]) {
        assert_eq!(mode(&path), if path.is_dir() { 0o700 } else { 0o600 }, "{path:?}");
    }
    scratch.write("plain", "");
    assert_eq!(mode(&scratch.path("t.bin")), mode(&scratch.path("plain")), "a generated trace is no secret");
}

#[test]
#[ignore = "needs root"]
fn under_sudo_they_belong_to_its_caller() {
    let scratch = with_a_trace();
    fs::create_dir(scratch.path("out")).unwrap();
    scratch.write("out/local.snap", "a stranger's");
    chown(scratch.path("out/local.snap"), Some(CALLER + 7), None).unwrap();
    let sudo = [("SUDO_UID", CALLER.to_string()), ("SUDO_GID", (CALLER + 1).to_string())];
    for path in write_everything(&scratch, &sudo) {
        let found = path.metadata().unwrap();
        assert_eq!((found.uid(), found.gid(), found.mode() & 0o77), (CALLER, CALLER + 1, 0), "{path:?}");
    }
}

#[test]
fn replacing_a_file_or_redirecting_into_one_never_leaves_it_wider() {
    let scratch = with_a_trace();
    let path = scratch.path("old");
    let replace = |words: &str, before: u32| {
        drop(fs::remove_file(&path));
        let file = File::create(&path).unwrap();
        file.set_permissions(Permissions::from_mode(before)).unwrap();
        let mut command = scratch.command(words);
        if words.ends_with(" -") {
            command.stdout(file);
        }
        succeeded(&command.output().unwrap());
        assert_ne!(path.metadata().unwrap().len(), 0);
        mode(&path)
    };
    for words in ["replay t.bin --save old", "record --probes fallback -o old -- true", "convert t.bin -o -"] {
        assert_eq!([0o666, 0o440].map(|before| replace(words, before)), [0o600, 0o400], "{words}");
    }
    assert_eq!(replace("gen edges -n 10 -o old", 0o640), 0o640);
}

/// Records a command that waits until the recording has its name, and then copies `kept` to `seen`.
fn record_over(scratch: &Scratch, launcher: &[&str], kept: &str) {
    let script = format!("while grep -qs precious r.rec; do sleep 0.02; done; cp {kept} seen");
    let mut command = std::process::Command::new(launcher[0]);
    command.args(&launcher[1..]).args(["record", "--probes", "fallback", "-o", "r.rec", "--", "sh", "-c", &script]);
    succeeded(&command.current_dir(scratch.dir()).env_remove("FAULTLINE_SOCKET").output().unwrap());
    assert_eq!(fs::read(scratch.path("seen")).unwrap(), b"precious");
    assert!(!scratch.path(kept).exists());
}

#[test]
fn a_replaced_recording_stays_until_the_end_however_many_crashes_left_theirs() {
    let scratch = Scratch::new();
    scratch.write("r.rec", "precious");
    scratch.write("r.rec.old", "");
    (1..150).for_each(|number| scratch.write(&format!("r.rec.old{number}"), ""));
    record_over(&scratch, &[crate::common::BINARY], "r.rec.old150");
}

#[test]
#[ignore = "needs root"]
fn a_replaced_recording_that_cannot_be_linked_stays_too() {
    let scratch = Scratch::new();
    // The kernel lets nobody link to another user's file that they cannot write.
    scratch.write("r.rec", "precious");
    fs::set_permissions(scratch.path("r.rec"), Permissions::from_mode(0o644)).unwrap();
    chown(scratch.path("r.rec"), Some(CALLER), None).unwrap();
    let launcher = ["setpriv", "--bounding-set=-fowner,-dac_override", crate::common::BINARY];
    record_over(&scratch, &launcher, "r.rec.old");
}
