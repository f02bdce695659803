//! The crates depend on each other one way only.

use std::collections::BTreeMap;
use std::process::Command;

use serde_json::Value;

use crate::common::succeeded;

#[test]
fn no_crate_depends_on_a_folder_above_it_and_the_libraries_stay_light() {
    let cargo = Command::new(env!("CARGO")).args(["metadata", "--no-deps", "--offline", "--format-version=1"]).output();
    let metadata: Value = serde_json::from_str(&succeeded(&cargo.unwrap())).unwrap();
    let root = metadata["workspace_root"].as_str().unwrap();
    let height = |path: &Value| {
        let folder = path.as_str().unwrap().strip_prefix(root).unwrap().split('/').nth(1);
        ["ebpf", "daemon", "cli"].into_iter().position(|known| Some(known) == folder).unwrap()
    };
    let mut needs: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
    for package in metadata["packages"].as_array().unwrap() {
        for dependency in package["dependencies"].as_array().unwrap() {
            let [from, to] = [package, dependency].map(|named| named["name"].as_str().unwrap());
            assert!(
                dependency["path"].is_null() || height(&dependency["path"]) <= height(&package["manifest_path"]),
                "{from} → {to}"
            );
            needs.entry(from).or_default().extend(dependency["kind"].is_null().then_some(to));
        }
    }
    let [ebpf, profile] = ["faultline-ebpf", "faultline-profile"];
    let boundaries: [(&[&str], &[&str]); 8] = [
        (&["memory", "trace"], &[ebpf, "tokio"]),
        (&["symbols", "process", "recording", "capture", "locality"], &[ebpf, profile]),
        (&["report", "results"], &[ebpf, profile, "faultline-job", "faultline-compare"]),
        (&["mapping", "trace", "locality"], &["faultline-memory"]),
        (&["memory"], &["faultline-trace"]),
        (&["capture"], &["faultline-replay"]),
        (&["host", "ebpf"], &["faultline-account", "faultline-symbols"]),
        (&["findings", "account"], &["faultline-host", "libc", "rustix", "procfs"]),
    ];
    for (crates, forbidden) in boundaries {
        for start in crates.iter().map(|name| format!("faultline-{name}")) {
            let mut pending = needs[start.as_str()].clone();
            while let Some(name) = pending.pop() {
                assert!(!forbidden.contains(&name), "{start} needs {name}");
                pending.extend(needs.get(name).into_iter().flatten());
            }
        }
    }
}

#[test]
fn only_the_host_crate_asks_the_kernel_for_a_clock() {
    let search = Command::new("grep")
        .args(["-rl", "--include=*.rs", "--exclude-dir=tests", "clock_gettime", "cli", "daemon", "ebpf"])
        .current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/.."))
        .output();
    assert_eq!(succeeded(&search.unwrap()), "ebpf/host/src/clock.rs\n");
}
