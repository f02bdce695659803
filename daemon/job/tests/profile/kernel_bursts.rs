//! Running processes, measured in bursts.

use std::io::{Read, Write};
use std::process::{Child, Stdio};

use faultline_account::{Basis, EventFilter, EventKind, FaultKind, Measurement, Method, Row};
use faultline_process::Members;
use faultline_process::tasks::{self, Usage};
use faultline_profile::ProbeChoice::Ebpf;
use faultline_profile::{Attachment, Profiler, Settings};

use crate::causes::{self, CHURN, FORK, LARGE_BYTES, REQUEST_PAGES, REQUEST_ROUNDS, UNMAP};
use crate::planted;
use crate::support::{LEAST_PAGE_NS, assert_adds_up, assert_faults_match_rusage, drain, row, wait_until};

/// After the first burst, a gap that outlasts the test.
const NO_BUDGET: f64 = 1e-9;

struct Service(Child);

impl Service {
    fn start() -> Self {
        let mut service =
            Self(planted::command("service").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap());
        service.ask(CHURN);
        service
    }

    fn ask(&mut self, request: u8) {
        self.0.stdin.as_mut().unwrap().write_all(&[request]).unwrap();
        self.0.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    }

    /// What `/proc` says of it, once it waits for the next request.
    fn usage(&self) -> Usage {
        let read = || Usage::of_task(&tasks::task_folder(self.0.id(), self.0.id())).unwrap();
        wait_until(|| read().1.state == 'S' && procfs_says_asleep(self.0.id()));
        read().0
    }
}

/// The kernel gives a thread's system call only while it is off its CPU.
fn procfs_says_asleep(pid: u32) -> bool {
    std::fs::read_to_string(format!("/proc/{pid}/syscall")).is_ok_and(|call| !call.starts_with("running"))
}

impl Drop for Service {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

fn watch(members: Members, max_overhead: Option<f64>) -> Attachment {
    let settings = Settings { probes: Ebpf, max_overhead, frequency_hz: Some(1999), ..Settings::default() };
    Profiler::for_running(members).unwrap().attach(&settings).unwrap()
}

fn gaps(measurement: &Measurement) -> u64 {
    measurement.bursts.as_ref().unwrap().gaps
}

#[test]
#[ignore = "needs eBPF privilege"]
fn between_bursts_totals_stay_exact_and_a_neighbour_adds_nothing() {
    let (mut service, mut neighbour) = (Service::start(), Service::start());
    let before = service.usage();
    let attachment = watch(Members::family_of(service.0.id()), Some(NO_BUDGET));
    wait_until(|| gaps(&attachment.snapshot()) > 0);
    (0..5).for_each(|_| neighbour.ask(CHURN));
    assert_eq!(attachment.snapshot().witness.kernel_samples, Some(0));
    (0..10).for_each(|_| service.ask(CHURN));
    let (after, measurement) = (service.usage(), attachment.snapshot());

    assert_adds_up(&measurement);
    assert_eq!(gaps(&measurement), 1);
    assert_eq!(measurement.faults.count, Some(after.faults - before.faults));
    assert_eq!(measurement.witness.cpu_ns, Some(after.cpu_ns - before.cpu_ns));
    assert_eq!(
        Some(row(&measurement, Row::Runqueue)),
        after.runqueue_ns.zip(before.runqueue_ns).map(|(now, then)| now - then)
    );
    // No burst saw a fault, so their time is known and their kind is not.
    let faults = 10 * REQUEST_ROUNDS * REQUEST_PAGES;
    assert!(row(&measurement, Row::FaultOther) > faults * LEAST_PAGE_NS, "{measurement:#?}");
    assert!(measurement.estimates["faults.repeat"] >= faults, "{:?}", measurement.estimates);
    assert_eq!(measurement.accuracy[&Row::Munmap].method, Method::Estimated);
}

#[test]
#[ignore = "needs eBPF privilege"]
fn a_fork_and_a_long_munmap_are_found_between_bursts() {
    let mut service = Service::start();
    let attachment = watch(Members::family_of(service.0.id()), Some(NO_BUDGET));
    let mut subscription = attachment.subscribe(&EventFilter::cheapest()).unwrap();
    wait_until(|| gaps(&attachment.snapshot()) > 0);
    [UNMAP, FORK, FORK, CHURN].into_iter().for_each(|request| service.ask(request));
    service.0.stdin = None;
    let (events, measurement) = (drain(&mut subscription), attachment.snapshot());

    assert_adds_up(&measurement);
    assert_eq!((gaps(&measurement), measurement.syscalls.fork.count, measurement.threads.len()), (1, Some(2), 3));
    assert!(measurement.syscalls.fork.bytes > Some(4 * causes::bytes() as u64));
    let sizes = |kind| events.iter().filter(move |event| event.kind == kind).map(|event| event.bytes.unwrap());
    assert_eq!(sizes(EventKind::Fork).count(), 2);
    assert!(sizes(EventKind::Munmap).any(|bytes| bytes == LARGE_BYTES as u64), "{events:?}");
    assert!(
        measurement.syscalls.munmap.bytes >= Some(LARGE_BYTES as u64) && events.iter().all(|event| event.estimated)
    );
}

#[test]
#[ignore = "needs eBPF privilege"]
fn bursts_give_the_kinds_of_the_faults_between_them() {
    let mut service = Service::start();
    let attachment = watch(Members::family_of(service.0.id()), Some(0.05));
    let is_enough = |so_far: Measurement| {
        let (all, unseen) = (so_far.faults.count.unwrap(), so_far.faults.untimed.unwrap());
        unseen > 20_000 && all - unseen > 5000
    };
    let mut requests = 0;
    wait_until(|| {
        (0..4).for_each(|_| service.ask(CHURN));
        requests += 4;
        is_enough(attachment.snapshot())
    });
    service.usage();
    let measurement = attachment.snapshot();

    assert_adds_up(&measurement);
    assert_faults_match_rusage(&measurement);
    let (faults, calls) = (&measurement.faults, requests * REQUEST_ROUNDS);
    assert_eq!((faults.count, faults.guest), (Some(calls * REQUEST_PAGES), Some(calls * REQUEST_PAGES)));
    assert!(faults.share_of(FaultKind::Repeat) > 0.9 && faults.kinds[&FaultKind::Repeat].basis == Basis::Estimated);
    assert!((calls / 3..calls * 3).contains(&measurement.syscalls.munmap.count.unwrap()), "{calls}: {measurement:#?}");
}

/// Any folder with a list of processes will do for a cgroup.
#[test]
#[ignore = "needs eBPF privilege"]
fn a_cgroup_is_followed_as_processes_come_and_go() {
    let cgroup = tempfile::tempdir().unwrap();
    let list = |service: &Service| {
        std::fs::write(cgroup.path().join("new"), format!("{}\n", service.0.id())).unwrap();
        std::fs::rename(cgroup.path().join("new"), cgroup.path().join("cgroup.procs")).unwrap();
    };
    let mut first = Service::start();
    list(&first);
    let attachment = watch(Members::of_cgroup(cgroup.path()).unwrap(), None);
    let mut second = Service::start();
    list(&second);
    let pids = || attachment.snapshot().resident.into_iter().flat_map(|all| all.processes).map(|process| process.pid);
    wait_until(|| pids().eq([second.0.id()]));
    first.ask(CHURN);
    second.ask(CHURN);
    let (since_birth, measurement) = (second.usage(), attachment.snapshot());
    assert!(!attachment.has_ended() && measurement.bursts.is_none());
    let faults = |service: &Service| measurement.threads.iter().find(|thread| thread.pid == service.0.id())?.faults;
    assert!(faults(&first) < Some(REQUEST_PAGES) && faults(&second) == Some(since_birth.faults), "{measurement:#?}");
}
