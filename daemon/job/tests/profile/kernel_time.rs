//! Time and threads that could go missing, and events that are too dense to time them all.

use std::collections::HashMap;

use faultline_account::{Event, EventCounts, EventFilter, EventKind, Group, Measurement, Row};
use faultline_profile::ProbeChoice::Ebpf;
use faultline_profile::Profiler;

use crate::causes::{self, DENSE_CALLS, DENSE_ROUNDS, PAGES, ROUNDS, SIGNALS};
use crate::kernel_commands::run;
use crate::planted;
use crate::support::{LEAST_PAGE_NS, assert_adds_up, assert_faults_match_rusage, attach, drain, row};

fn total_ns(events: &[Event], counts: impl Fn(&Event) -> bool) -> u64 {
    events.iter().filter(|event| counts(event)).map(|event| event.duration_ns).sum()
}

#[test]
#[ignore = "needs eBPF privilege"]
fn freeing_a_memfd_after_munmap_has_returned_is_not_user_time() {
    let (measurement, events) = run("memfd");
    // An event ends when its call returns, so the rest of the calls' time is what they had put off.
    let put_off_ns =
        measurement.syscalls.munmap.ns.unwrap() - total_ns(&events, |event| event.kind == EventKind::Munmap);
    let pages = ROUNDS * (causes::MEMFD_BYTES / rustix::param::page_size()) as u64;
    assert!(put_off_ns > pages * LEAST_PAGE_NS && row(&measurement, Row::Munmap) > put_off_ns / 2, "{measurement:#?}");
}

#[test]
#[ignore = "needs eBPF privilege"]
fn signals_are_counted_and_their_faults_are_in_no_fault_row() {
    let (measurement, events) = run("signals");
    assert_eq!((measurement.signals.count, measurement.signals.from_faults), (Some(SIGNALS), Some(SIGNALS)));
    assert!((1..=row(&measurement, Row::KernelOther)).contains(&measurement.signals.ns.unwrap()), "{measurement:#?}");
    let failed = events.iter().filter(|event| event.kind == EventKind::Fault && event.failed);
    assert!(failed.count() as u64 == SIGNALS && measurement.faults.guest < Some(SIGNALS / 2));
    assert!(measurement.syscalls.mprotect.count >= Some(2 * SIGNALS));
}

#[test]
#[ignore = "needs eBPF privilege and io_uring"]
fn an_io_uring_worker_is_followed_and_its_time_is_the_kernels() {
    let (measurement, _) = run("io_uring");
    let worker = measurement.threads.iter().find(|thread| thread.tid != thread.pid).expect("a second thread");
    assert!(worker.faults >= Some(PAGES) && worker.tid != 0 && measurement.lost_events == 0, "{measurement:#?}");
    // Rounding leaves a few nanoseconds.
    assert!(worker.virtual_ns < Some(100) && worker.account.group_ns(Group::Kernel) > 0, "{worker:#?}");
}

#[test]
#[ignore = "needs eBPF privilege"]
fn brk_mremap_mprotect_and_fork_are_counted_and_traced_with_their_bytes() {
    let (bytes, page) = (causes::bytes() as u64, rustix::param::page_size() as u64);
    let (heap, events) = run("brk");
    let planted = events.iter().filter(|event| event.kind == EventKind::Brk && event.bytes == Some(bytes));
    let released: Vec<_> = planted.map(|event| event.released_bytes).collect();
    assert_eq!(released, [None, Some(bytes)].repeat(ROUNDS as usize));
    assert_eq!(heap.syscalls.brk.released_bytes, Some(ROUNDS * bytes));
    let calls_ns = heap.syscalls.mmap.ns.unwrap() + heap.syscalls.brk.ns.unwrap();
    let trimming_ns = total_ns(&events, |event| event.released_bytes.is_some());
    assert!(row(&heap, Row::Mmap) < calls_ns - trimming_ns / 2, "trimming is in the row mmap: {heap:#?}");

    let (shrunk, events) = run("mremap");
    let mremap = shrunk.syscalls.mremap;
    assert_eq!([mremap.count, mremap.bytes, mremap.released_bytes], [1, page, bytes - page].map(|n| Some(ROUNDS * n)));
    let protected = events.iter().filter(|event| event.kind == EventKind::Mprotect);
    assert_eq!(Some(protected.filter_map(|event| event.bytes).sum()), shrunk.syscalls.mprotect.bytes);

    let (forked, events) = run("fork");
    let forks: Vec<_> = events.iter().filter(|event| event.kind == EventKind::Fork).map(|event| event.bytes).collect();
    assert_eq!((forked.syscalls.fork.count, &forks[..]), (Some(1), &[forked.syscalls.fork.bytes][..]));
    assert!((2 * bytes..4 * bytes).contains(&forks[0].unwrap()), "{forks:?}");
    assert_eq!(run("other-thread").0.syscalls.fork.count, Some(0));
}

fn run_cheaply(program: &str) -> (Measurement, Vec<Event>, EventCounts) {
    let (profiler, held) = Profiler::for_command(planted::command(program)).unwrap();
    let attachment = attach(&profiler, Ebpf);
    let mut faults = attachment.subscribe(&EventFilter { kinds: vec![EventKind::Fault], ..EventFilter::cheapest() });
    assert!(held.release().unwrap().wait().unwrap().success());
    let (measurement, faults) = (attachment.snapshot(), faults.as_mut().unwrap());
    let events = drain(faults);
    assert_adds_up(&measurement);
    assert_faults_match_rusage(&measurement);
    (measurement, events, faults.counts())
}

/// Whether events are dense depends on the machine and its load. The counts must be exact either way.
#[test]
#[ignore = "needs eBPF privilege"]
fn dense_events_are_all_counted_and_all_timed_for_a_reader_that_asks() {
    let (Measurement { faults, .. }, events, counts) = run_cheaply("churn-and-wait");
    assert!(faults.repeat.unwrap().abs_diff((DENSE_ROUNDS - 1) * PAGES) < 50, "{faults:?}");
    assert_eq!((faults.histogram.map(|all| all.count()), Some(counts.produced)), (faults.count, faults.count));
    assert_eq!(events.len() as u64 + counts.dropped, counts.produced);
    // Each round faults on each of its pages once, and the rounds share one address.
    let mut by_page: HashMap<u64, u64> = HashMap::new();
    let page = rustix::param::page_size() as u64;
    events.iter().for_each(|event| *by_page.entry(event.address.unwrap() / page).or_default() += 1);
    assert!(by_page.values().all(|&faults| faults <= DENSE_ROUNDS + 5), "{by_page:?}");
    let (exact, events) = run("churn-and-wait");
    assert!(exact.faults.untimed == Some(0) && events.iter().all(|event| !event.estimated), "{:?}", exact.faults);

    let [idle, busy] = ["nothing", "calls"].map(|program| run_cheaply(program).0.syscalls.read);
    assert_eq!(busy.count, idle.count.map(|count| count + DENSE_CALLS));
    assert!(busy.bytes >= Some(3 * DENSE_CALLS) && busy.ns > idle.ns);
}
