//! The probes on other programs.

use std::io::{BufRead, BufReader};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, ExitStatus, Stdio};

use faultline_account::rules::Rules;
use faultline_account::{Event, EventFilter, EventKind, Measurement, Region, Row};
use faultline_process::Members;
use faultline_profile::ProbeChoice::Ebpf;
use faultline_profile::{Profiler, Settings};

use crate::planted::{self, MANY, PAGES, ROUNDS, SLEEPS, THREADS};
use crate::support::{
    LEAST_PAGE_NS, NAP, NAP_NS, assert_adds_up, assert_faults_match_rusage, attach, drain, row, wait_until,
};

fn run_with(program: &str, rules: Rules) -> (Measurement, Vec<Event>, ExitStatus) {
    let (profiler, held) = Profiler::for_command(planted::command(program)).unwrap();
    let attachment = profiler.attach(&Settings { probes: Ebpf, rules, ..Settings::default() }).unwrap();
    let mut subscription = attachment.subscribe(&EventFilter::default()).unwrap();
    let status = held.release().unwrap().wait().unwrap();
    let measurement = attachment.snapshot();
    assert_adds_up(&measurement);
    assert_faults_match_rusage(&measurement);
    (measurement, drain(&mut subscription), status)
}

pub(crate) fn run(program: &str) -> (Measurement, Vec<Event>) {
    let (measurement, events, status) = run_with(program, Rules::default());
    assert!(status.success());
    (measurement, events)
}

/// Asserts that exactly `rounds` planted mappings were made, advised, touched in each page and unmapped.
#[track_caller]
fn assert_rounds(events: &[Event], rounds: u64) {
    let bytes = planted::mapping_bytes() as u64;
    let planted = |kind| events.iter().filter(move |event| event.kind == kind && event.bytes == Some(bytes));
    let calls = [EventKind::Mmap, EventKind::Madvise, EventKind::Munmap].map(|kind| planted(kind).count() as u64);
    let of_that_size: Vec<_> = events.iter().filter(|event| event.bytes == Some(bytes)).collect();
    assert_eq!(calls, [rounds; 3], "{of_that_size:?}");
    for mapped in planted(EventKind::Mmap) {
        let later = events.iter().filter(|event| event.tid == mapped.tid && event.wall_ns > mapped.wall_ns);
        let inside = |event: &&Event| event.address.unwrap().wrapping_sub(mapped.address.unwrap()) < bytes;
        let faults = later.filter(inside).take_while(|event| event.kind != EventKind::Munmap);
        let anonymous =
            faults.filter(|event| (event.kind, event.region) == (EventKind::Fault, Some(Region::Anonymous)));
        assert_eq!(anonymous.count() as u64, PAGES);
    }
}

pub(crate) fn assert_threads_are_counted_exactly() -> Measurement {
    let (measurement, events) = run("threads");
    assert_rounds(&events, THREADS * ROUNDS);
    let count = |kind| Some(events.iter().filter(|event| event.kind == kind).count() as u64);
    assert_eq!(count(EventKind::Fault), measurement.faults.count);
    assert_eq!(count(EventKind::Mmap), measurement.syscalls.mmap.count);
    assert_eq!(count(EventKind::Munmap), measurement.syscalls.munmap.count);
    let workers = measurement.threads.iter().filter(|thread| thread.name == "worker");
    assert_eq!((workers.count() as u64, measurement.threads.len() as u64), (THREADS, THREADS + 1));
    measurement
}

#[test]
#[ignore = "needs eBPF privilege"]
fn threads_are_counted_exactly_and_a_neighbour_adds_nothing() {
    let mut neighbour = planted::command("family").spawn().unwrap();
    let measurement = assert_threads_are_counted_exactly();
    assert!(neighbour.wait().unwrap().success());
    assert!(measurement.threads.iter().all(|thread| thread.pid == measurement.threads[0].pid));
}

#[test]
#[ignore = "needs eBPF privilege"]
fn children_are_followed_through_exec() {
    let (measurement, events) = run("family");
    assert_rounds(&events, 2 * THREADS * ROUNDS);
    assert_eq!(measurement.threads.iter().filter(|thread| thread.pid == thread.tid).count(), 3);
}

#[test]
#[ignore = "needs eBPF privilege"]
fn the_count_is_what_the_parent_is_told_less_the_time_before_exec() {
    let (profiler, held) = Profiler::for_command(planted::command("threads")).unwrap();
    let attachment = attach(&profiler, Ebpf);
    let stat = |pid: u32| {
        let stat = procfs::process::Process::new(pid.cast_signed()).unwrap().stat().unwrap();
        stat.minflt + stat.majflt
    };
    let while_held = stat(held.pid());
    let mut running = held.release().unwrap();
    wait_until(|| attachment.has_ended());
    let unseen = stat(running.pid()) - while_held - attachment.snapshot().faults.rusage_count.unwrap();
    assert!(unseen < 40 && running.wait().unwrap().success(), "{unseen}");
}

#[test]
#[ignore = "needs eBPF privilege"]
fn files_go_to_fault_trace_unless_a_rule_says_otherwise() {
    let (plain, _) = run("file");
    assert!(plain.faults.trace > Some(PAGES) && plain.faults.other < Some(PAGES), "{:?}", plain.faults);
    let program = std::env::current_exe().unwrap();
    let page = rustix::param::page_size();
    let rules = format!(
        "version = 1\n[[mapping]]\nrow = 'fault_other'\npaths = [{program:?}]\nmin_bytes = {page}\nmax_bytes = {page}"
    );
    let (ruled, _, _) = run_with("file", Rules::parse(&rules).unwrap());
    assert!((PAGES..PAGES + 10).contains(&ruled.faults.other.unwrap()), "{:?}", ruled.faults);
    assert!(row(&ruled, Row::FaultOther) > PAGES * LEAST_PAGE_NS, "{ruled:#?}");
}

#[test]
#[ignore = "needs eBPF privilege"]
fn populating_and_the_teardown_at_exit_are_counted() {
    let ((idle, _), (hoard, _)) = (run("nothing"), run("hoard"));
    // Where the host gives huge pages unasked, one fault serves many pages.
    let populated = hoard.faults.populated.unwrap() - idle.faults.populated.unwrap();
    assert!((100..=100 * PAGES + 2).contains(&populated), "{populated}");
    assert_eq!(hoard.syscalls.munmap.count, idle.syscalls.munmap.count);
    let least_ns = populated * LEAST_PAGE_NS;
    let teardown_ns = row(&hoard, Row::Munmap).saturating_sub(hoard.syscalls.munmap.ns.unwrap());
    assert!(teardown_ns > least_ns && row(&hoard, Row::FaultGuest) > least_ns, "{hoard:#?}");
}

#[test]
#[ignore = "needs eBPF privilege"]
fn waiting_for_our_own_reads_of_proc_is_not_the_programs_lock_wait() {
    let (profiler, held) = Profiler::for_command(planted::command("held-up")).unwrap();
    let attachment = attach(&profiler, Ebpf);
    let mut running = held.release().unwrap();
    while !attachment.has_ended() {
        // It fails once the program has let go of its memory.
        drop(std::fs::read(format!("/proc/{}/smaps_rollup", running.pid())));
    }
    assert!(running.wait().unwrap().success());
    let waits = attachment.snapshot().lock_waits.unwrap();
    assert!(waits.count < SLEEPS / 8, "{waits:?}");
}

#[test]
#[ignore = "needs eBPF privilege"]
fn a_sleep_is_blocked_and_a_loop_is_user_time() {
    let (measurement, _) = run("nap");
    assert!(row(&measurement, Row::Blocked) > NAP_NS / 2, "{measurement:#?}");
    assert!(measurement.virtual_ns > Some(NAP_NS / 2) && measurement.witness.user_samples > 0, "{measurement:#?}");
}

#[test]
#[ignore = "needs eBPF privilege"]
fn a_crash_closes_its_fault_and_gives_its_status() {
    let (_, events, status) = run_with("crash", Rules::default());
    assert_eq!(status.signal(), Some(libc::SIGSEGV));
    assert!(events.iter().any(|event| event.failed && event.address == Some(64)));
}

#[test]
#[ignore = "needs eBPF privilege"]
fn more_threads_than_slots_pass_through() {
    let (profiler, held) = Profiler::for_command(planted::command("many")).unwrap();
    let attachment = attach(&profiler, Ebpf);
    assert!(held.release().unwrap().wait().unwrap().success());
    let measurement = attachment.snapshot();
    assert_faults_match_rusage(&measurement);
    assert!(measurement.caveats.iter().all(|caveat| !caveat.contains("missing")), "{:?}", measurement.caveats);
    // Each thread gives its stack's pages back as it ends.
    assert!(measurement.syscalls.madvise.count >= Some(MANY) && measurement.threads.len() < 1000);
}

/// The planted program `prompted`, once it waits for its input to close.
pub(crate) fn start_prompted() -> Child {
    let mut child = planted::command("prompted").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
    child
}

#[test]
#[ignore = "needs eBPF privilege"]
fn a_running_process_is_followed_from_the_attach_on() {
    let mut child = start_prompted();
    let profiler = Profiler::for_running(Members::family_of(child.id())).unwrap();
    drop(attach(&profiler, Ebpf));
    let attachment = attach(&profiler, Ebpf);
    let mut subscription = attachment.subscribe(&EventFilter::default()).unwrap();
    std::thread::sleep(NAP);
    let asleep = attachment.snapshot();
    assert!(asleep.threads.len() == 2 && row(&asleep, Row::Blocked) > NAP_NS, "{asleep:#?}");
    let twice = Profiler::for_running(Members::family_of(child.id())).unwrap().attach(&Settings::default());
    assert!(twice.err().unwrap().to_string().contains("already"));

    drop(child.stdin.take());
    assert_rounds(&drain(&mut subscription), 1 + THREADS * ROUNDS);
    assert!(profiler.has_ended() && child.wait().unwrap().success());
    assert_faults_match_rusage(&attachment.snapshot());
}
