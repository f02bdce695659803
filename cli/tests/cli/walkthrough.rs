//! The walk-through's commands, run as it has them.

use std::path::Path;
use std::process::{Command, Stdio};

use crate::common::{BINARY, Scratch, failed};

#[test]
#[ignore = "needs eBPF privilege and Debian's python3-numpy"]
fn every_command_works_and_the_cure_ends_the_repeats() {
    let scratch = Scratch::new();
    // A quarter of the steps shows the same, sooner.
    scratch.write("heat.py", include_str!("../../../docs/walkthrough/heat.py").replace("range(400)", "range(100)"));
    let run = |script: &str| {
        let mut shell = Command::new("sh");
        shell.args(["-c", script]).current_dir(scratch.dir()).stdin(Stdio::null()).env("XDG_STATE_HOME", scratch.dir());
        shell.env("PATH", format!("{}:/usr/bin:/bin", Path::new(BINARY).parent().unwrap().display()));
        let output = shell.output().unwrap();
        failed(script.contains("--fail-above").into(), &output);
        String::from_utf8_lossy(&output.stdout).into_owned()
    };
    let lines = include_str!("../../../docs/why-slow.md").lines().filter_map(|line| line.strip_prefix("$ "));
    let (mut exports, mut printed) = (String::new(), Vec::new());
    for line in lines {
        match line.starts_with("export ") {
            true => exports += &format!("{line}\n"),
            false => printed.push(run(&format!("{exports}{line}"))),
        }
    }
    let [slow, _, report, _, tuned, cured, gate] = &printed[..] else { panic!("{printed:#?}") };
    assert!(
        slow.contains("memory that was given back") && slow.contains("faultline tune -- python3 heat.py"),
        "{slow}"
    );
    assert!(report.contains(" heat.py:") && scratch.path("run.html").exists(), "{report}");
    // On a busy machine the time may be too short for a verdict. A reader would then go on as the output says.
    let resume = tuned.lines().find(|line| tuned.contains("Inconclusive") && line.contains("--resume"));
    let tuned = resume.map_or_else(|| tuned.clone(), |line| run(&line.replace("--resume", "--resume --time 90s")));
    // Only a cure that fresh runs have confirmed gets a line to paste, and that line must spare most of the faults.
    let is_pasted = |line: &&str| line.ends_with(" python3 heat.py") && line.split(' ').next().unwrap().contains('=');
    let pasted = tuned.lines().map(str::trim).find(is_pasted).unwrap_or_else(|| panic!("{tuned}"));
    let faults = |line: &str| {
        let json = run(&line.replace("python3", "faultline stat --json --probes fallback -- python3"));
        serde_json::from_str::<serde_json::Value>(&json).unwrap()["faults"]["rusage_count"].as_u64().unwrap()
    };
    assert!(tuned.contains("x as fast (95% interval") && faults(pasted) * 2 < faults("python3 heat.py"), "{tuned}");
    assert!(!cured.contains("memory that was given back"), "{cured}");
    assert!(gate.contains("faults"), "{gate}");
}
