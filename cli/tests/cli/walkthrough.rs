//! The walk-through's commands, run as it has them.

use std::path::Path;
use std::process::{Command, Stdio};

use crate::common::{BINARY, Scratch, failed};

#[test]
#[ignore = "needs eBPF privilege and Debian's python3-numpy"]
fn every_command_works_and_the_cure_ends_the_repeats() {
    let scratch = Scratch::new();
    scratch.write("heat.py", include_str!("../../../docs/walkthrough/heat.py"));
    let lines = include_str!("../../../docs/walkthrough.md").lines().filter_map(|line| line.strip_prefix("$ "));
    let (mut script, mut printed) = (String::new(), Vec::new());
    for line in lines {
        if line.starts_with("export ") {
            script += &format!("{line}\n");
            continue;
        }
        let mut shell = Command::new("sh");
        shell.args(["-c", &format!("{script}{line}")]).current_dir(scratch.dir()).stdin(Stdio::null());
        shell.env("PATH", format!("{}:/usr/bin:/bin", Path::new(BINARY).parent().unwrap().display()));
        let output = shell.output().unwrap();
        failed(line.contains("--fail-above").into(), &output);
        printed.push(String::from_utf8_lossy(&output.stdout).into_owned());
    }
    let [slow, _, report, _, tuned, cured, gate] = &printed[..] else { panic!("{printed:#?}") };
    assert!(
        slow.contains("memory that was given back") && slow.contains("faultline tune -- python3 heat.py"),
        "{slow}"
    );
    assert!(report.contains("_multiarray_umath") && scratch.path("run.html").exists(), "{report}");
    assert!(tuned.contains("glibc no trimming or mmap"), "{tuned}");
    assert!(!cured.contains("memory that was given back"), "{cured}");
    assert!(gate.contains("faults"), "{gate}");
}
