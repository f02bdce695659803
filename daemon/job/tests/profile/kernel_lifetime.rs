//! What the probes leave behind, and what happens without the privilege to load them.

use std::collections::HashSet;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use faultline_account::{self as account, Row};
use faultline_ebpf::Probes;
use faultline_mapping::Purpose;
use faultline_profile::ProbeChoice::{Auto, Ebpf};
use faultline_profile::Settings;
use serde_json::Value;

use crate::planted;
use crate::support::{NAP, as_job, attach, measure, retry, spin, touch};

const MINUTE: Duration = Duration::from_secs(60);

#[test]
#[ignore = "needs eBPF privilege"]
fn descriptors_and_slots_stay_flat_over_many_jobs() {
    assert!(planted::command("many-jobs").status().unwrap().success());
}

/// More jobs than there are sessions, in a process of its own so that nothing else opens descriptors.
pub(crate) fn run_many_jobs() {
    // The symbolizer opens each mapped file when a sample first falls in it, and keeps it. Once is no leak.
    let descriptors = || {
        let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
        let mut unopened: HashSet<_> =
            maps.lines().filter_map(|line| Some(Path::new(&line[line.find('/')?..]))).collect();
        let targets =
            std::fs::read_dir("/proc/self/fd").unwrap().map(|entry| entry.unwrap().path().read_link().unwrap());
        targets.filter(|target| !unopened.remove(target.as_path())).count()
    };
    // As in a busy daemon, the tracepoints stay attached from job to job.
    let _other = attach(&faultline_job::JobProfiler::default(), Ebpf);
    let job = || {
        let profiler = faultline_job::JobProfiler::default();
        let _attachment = attach(&profiler, Ebpf);
        as_job(&profiler, || drop(touch(Purpose::Guest, 3)));
    };
    job();
    let before = descriptors();
    (0..300).for_each(|_| job());
    assert_eq!((descriptors(), faultline_profile::slots_in_use()), (before, Some(0)));
    assert_eq!(measure(Ebpf, || drop(touch(Purpose::Guest, 3))).faults.guest, Some(3));
}

/// Prints its programs' ids, detaches when it is sent a byte, says so, and waits to be killed.
pub(crate) fn stay_attached() {
    let profiler = faultline_job::JobProfiler::default();
    let attachment = attach(&profiler, Ebpf);
    println!("{:?}", Probes::get().unwrap().program_ids());
    std::io::stdin().read_exact(&mut [0]).unwrap();
    drop(attachment);
    println!("detached");
    std::io::stdin().read_exact(&mut [0]).unwrap();
    let _attachment = attach(&profiler, Ebpf);
    as_job(&profiler, || {
        println!("attached");
        std::io::stdin().read_exact(&mut [0]).unwrap();
    });
}

/// Those of bpftool's programs, links or maps whose `key` is one of `ids`.
fn listed(object: &str, key: &str, ids: &[Value]) -> Vec<Value> {
    // An object that another process removes during the listing can fail it.
    let output = retry(MINUTE, || {
        let output = Command::new("bpftool").args(["--json", object, "show"]).output().expect("bpftool is installed");
        if output.status.success() { Ok(output) } else { Err(format!("bpftool keeps failing: {output:?}")) }
    });
    let all: Vec<Value> = serde_json::from_slice(&output.stdout).unwrap();
    all.into_iter().filter(|found| ids.contains(&found[key])).collect()
}

#[test]
#[ignore = "needs eBPF privilege and bpftool"]
fn bpftool_sees_nothing_attached_after_a_detach_and_nothing_loaded_after_a_kill() {
    let mut child = planted::command("stay-attached").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let (input, mut lines) = (child.stdin.take().unwrap(), BufReader::new(child.stdout.take().unwrap()).lines());
    let mut next_line = || lines.next().unwrap().unwrap();
    let ids: Vec<Value> = serde_json::from_str(&next_line()).unwrap();
    let programs = listed("prog", "id", &ids);
    let maps: Vec<Value> =
        programs.iter().filter_map(|program| program["map_ids"].as_array()).flatten().cloned().collect();
    assert!(programs.len() == ids.len() && !maps.is_empty() && !listed("link", "prog_id", &ids).is_empty());

    rustix::io::write(&input, b"x").unwrap();
    assert_eq!((next_line().as_str(), listed("link", "prog_id", &ids).len()), ("detached", 0));
    rustix::io::write(&input, b"x").unwrap();
    assert_eq!(next_line(), "attached");
    child.kill().unwrap();
    child.wait().unwrap();
    // The kernel frees programs and maps after a grace period.
    retry(MINUTE, || {
        let left = [listed("prog", "id", &ids), listed("map", "id", &maps)].concat();
        if left.is_empty() { Ok(()) } else { Err(format!("still loaded: {left:?}")) }
    });
}

#[test]
#[ignore = "needs eBPF privilege, to give it up"]
fn no_privilege_gives_the_fallback_and_says_why() {
    assert!(planted::command("unprivileged").status().unwrap().success());
}

pub(crate) fn run_without_privilege() {
    let none = rustix::thread::CapabilitySet::empty();
    let sets = rustix::thread::CapabilitySets { effective: none, permitted: none, inheritable: none };
    rustix::thread::set_capabilities(None, sets).unwrap();
    let refusal = faultline_job::JobProfiler::default()
        .attach(&Settings { probes: Ebpf, ..Settings::default() })
        .err()
        .unwrap()
        .to_string();
    assert!(refusal.contains("no permission") && refusal.to_lowercase().contains("cap_"), "{refusal}");

    let measurement = measure(Auto, || (drop(touch(Purpose::Guest, 1000)), spin(NAP)).1);
    assert_eq!((measurement.probes, measurement.account.get(&Row::FaultGuest)), (account::Probes::Fallback, None));
    assert!(measurement.faults.count >= Some(1000) && measurement.witness.user_samples > 0, "{measurement:#?}");
    assert!(measurement.caveats[0].contains("not timed") && measurement.caveats[0].contains("no permission"));
}
