//! The probes on a job's own threads.

use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use faultline_account::{Probes, Row, ThreadRole};
use faultline_mapping::observe::{self, Activity};
use faultline_mapping::{FileMap, Purpose, calls};
use faultline_process::Members;
use faultline_profile::ProbeChoice::Ebpf;
use faultline_profile::Profiler;
use rustix::thread::{CpuSet, sched_getcpu, sched_setaffinity};

use crate::support::{
    NAP, NAP_NS, Stepped, assert_faults_match_rusage, attach, measure, row, small_pages, spin, touch,
};
use crate::{kernel_commands, planted};

fn assert_counts_match_rusage() {
    let (mut inside, mut mapping_calls) = (0, calls::Counts::default());
    let measurement = measure(Ebpf, || {
        let (faults_before, calls_before) = (faultline_host::Rusage::of_thread().faults, calls::thread_counts());
        drop((touch(Purpose::Guest, 3000), touch(Purpose::Table, 500)));
        inside = faultline_host::Rusage::of_thread().faults - faults_before;
        mapping_calls = calls::thread_counts().since(calls_before);
    });
    let faults = &measurement.faults;
    assert_faults_match_rusage(&measurement);
    assert_eq!((measurement.probes, faults.guest, faults.trace), (Probes::Ebpf, Some(3000), Some(0)));
    // Entering and leaving touch a few pages of code and heap besides.
    assert!((inside..inside + 30).contains(&faults.count.unwrap()), "{inside} by getrusage: {faults:?}");
    assert!(faults.other >= Some(500) && row(&measurement, Row::FaultGuest) > 0);
    assert_eq!(faults.histogram.as_ref().map(|histogram| histogram.count()), faults.count);
    assert!(Some(0) < faults.p50_ns && faults.p50_ns <= faults.p99_ns && faults.p99_ns <= faults.max_ns);
    let seen = measurement.syscalls;
    for (seen, own) in [(seen.mmap, mapping_calls.mmap), (seen.munmap, mapping_calls.munmap)] {
        assert_eq!((seen.count, seen.bytes), (Some(own.count), Some(own.bytes)));
    }
    assert_eq!(measurement.threads[0].tid, rustix::thread::gettid().as_raw_pid().cast_unsigned());
}

#[test]
#[ignore = "needs eBPF privilege"]
fn counts_match_rusage() {
    assert_counts_match_rusage();
}

#[test]
#[ignore = "needs eBPF privilege"]
fn counts_match_rusage_in_a_new_pid_namespace() {
    assert!(planted::command("namespace").status().unwrap().success());
}

pub(crate) fn in_a_new_pid_namespace() {
    // SAFETY: this changes only which namespace our children are born in.
    assert_eq!(unsafe { libc::unshare(libc::CLONE_NEWPID) }, 0, "a PID namespace needs CAP_SYS_ADMIN");
    assert!(planted::command("first-in-namespace").status().unwrap().success());
}

/// Here id 1 is ours, while outside it is a stranger's. `/proc` is still the outer namespace's.
pub(crate) fn first_in_a_pid_namespace() {
    assert_eq!(std::process::id(), 1);
    assert_counts_match_rusage();
    let measurement = kernel_commands::assert_threads_are_counted_exactly();
    assert!(measurement.threads.iter().all(|thread| (2..100).contains(&thread.tid)), "{:?}", measurement.threads);
    assert!(Profiler::for_running(Members::family_of(1)).err().unwrap().to_string().contains("another PID namespace"));
}

#[test]
#[ignore = "needs eBPF privilege"]
fn populated_faults_go_to_their_mappings_row() {
    let block = small_pages(Purpose::Guest, 2000);
    let measurement = measure(Ebpf, || block.populate(0..block.size()).unwrap());
    assert_faults_match_rusage(&measurement);
    assert_eq!((measurement.faults.populated, measurement.faults.guest), (Some(2000), Some(0)));
    assert_eq!((measurement.syscalls.madvise.count, row(&measurement, Row::Madvise)), (Some(1), 0));
    assert!(row(&measurement, Row::FaultGuest) > 0);
}

#[test]
#[ignore = "needs eBPF privilege"]
fn faults_inside_a_read_and_on_the_trace_are_placed() {
    let bytes = 100 * faultline_host::page_size();
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(&vec![7; bytes]).unwrap();
    let measurement = measure(Ebpf, || {
        let mut buffer = small_pages(Purpose::Guest, 100);
        assert_eq!(rustix::io::pread(&file, &mut buffer[..], 0), Ok(bytes));
        // SAFETY: the file is the test's own, and is not written to again.
        assert_eq!(unsafe { FileMap::new(&file, 0, bytes, Purpose::Trace).unwrap().bytes()[0] }, 7);
    });
    assert_faults_match_rusage(&measurement);
    assert_eq!((measurement.faults.guest, measurement.faults.trace), (Some(100), Some(1)));
    assert!(measurement.syscalls.read.bytes >= Some(bytes as u64));
    // The call's own figure includes the faults; its row does not.
    assert!(measurement.syscalls.read.ns > Some(row(&measurement, Row::FaultGuest) / 2));
}

#[test]
#[ignore = "needs eBPF privilege"]
fn a_sleep_is_blocked_and_stops_the_virtual_clock() {
    let mut gained_ns = 0;
    let measurement = measure(Ebpf, || {
        let before_ns = observe::virtual_ns().unwrap();
        std::thread::sleep(NAP);
        gained_ns = observe::virtual_ns().unwrap() - before_ns;
    });
    assert!(row(&measurement, Row::Blocked) > NAP_NS / 2, "{measurement:#?}");
    assert!(gained_ns < NAP_NS / 2 && measurement.virtual_ns < Some(NAP_NS / 2), "{measurement:#?}");
}

#[test]
#[ignore = "needs eBPF privilege"]
fn a_rival_on_the_same_core_is_runqueue() {
    let mut core = CpuSet::new();
    core.set(sched_getcpu());
    let done = AtomicBool::new(false);
    let measurement = std::thread::scope(|scope| {
        scope.spawn(|| {
            sched_setaffinity(None, &core).unwrap();
            while !done.load(Relaxed) {
                std::hint::spin_loop();
            }
        });
        let job = || {
            sched_setaffinity(None, &core).unwrap();
            spin(NAP);
        };
        let measured = scope.spawn(move || measure(Ebpf, job)).join();
        done.store(true, Relaxed);
        measured.unwrap()
    });
    assert!(row(&measurement, Row::Runqueue) > NAP_NS / 4, "{measurement:#?}");
    assert!(measurement.virtual_ns > Some(NAP_NS / 2));
    assert!(measurement.virtual_ns.unwrap() + row(&measurement, Row::Runqueue) <= measurement.span_ns);
}

#[test]
#[ignore = "needs eBPF privilege"]
fn tier_work_stops_the_virtual_clock_and_its_faults_stay_faults() {
    let mut gained_ns = 0;
    let measurement = measure(Ebpf, || {
        let before_ns = observe::virtual_ns().unwrap();
        observe::during(Activity::Tier, || (spin(NAP), touch(Purpose::Guest, 50)));
        gained_ns = observe::virtual_ns().unwrap() - before_ns;
    });
    assert!(row(&measurement, Row::Tier) > NAP_NS / 2 && gained_ns < NAP_NS / 2, "{measurement:#?}");
    assert_eq!(measurement.faults.guest, Some(50));
}

#[test]
#[ignore = "needs eBPF privilege"]
fn a_helpers_idle_wait_is_in_no_row() {
    let measurement = measure(Ebpf, || {
        let helper = observe::spawn_helper("ahead", || {
            observe::during(Activity::Idle, || std::thread::sleep(NAP));
            drop(touch(Purpose::Guest, 70));
        });
        helper.unwrap().join().unwrap();
    });
    let [replay, helper] = &measurement.threads[..] else { panic!("{:?}", measurement.threads) };
    assert_eq!((helper.name.as_str(), helper.role, replay.idle_ns), ("ahead", ThreadRole::Helper, 0));
    assert!(helper.idle_ns > NAP_NS / 2 && helper.faults >= Some(70), "{helper:?}");
    assert_eq!((measurement.virtual_ns, measurement.faults.guest), (replay.virtual_ns, Some(70)));
}

#[test]
#[ignore = "needs eBPF privilege"]
fn a_wait_for_input_is_blocked_on_the_replay_thread_alone() {
    let wait = || observe::waiting_for_input(|| std::thread::sleep(NAP));
    let measurement = measure(Ebpf, || {
        let helper = observe::spawn_helper("decompress", wait).unwrap();
        wait();
        helper.join().unwrap();
    });
    let [replay, helper] = &measurement.threads[..] else { panic!("{:?}", measurement.threads) };
    assert!(replay.account.get(&Row::Blocked) > Some(NAP_NS / 2) && replay.idle_ns == 0, "{replay:?}");
    assert!(helper.account.get(&Row::Blocked) < Some(NAP_NS / 2) && helper.idle_ns > NAP_NS / 2, "{helper:?}");
}

#[test]
#[ignore = "needs eBPF privilege"]
fn a_late_attach_knows_old_mappings_and_the_clock_never_steps_back() {
    let profiler = faultline_job::JobProfiler::default();
    let job = Stepped::start(&profiler);
    let clock = || job.step(|| observe::virtual_ns().unwrap());
    let mut readings = vec![clock()];
    for pages in [300, 400] {
        let mut earlier = small_pages(Purpose::Guest, pages);
        let attachment = attach(&profiler, Ebpf);
        std::thread::sleep(NAP);
        assert!(row(&attachment.snapshot(), Row::Blocked) > NAP_NS / 2, "a sleep shows before it ends");
        readings.push(clock());
        job.step(move || {
            earlier.iter_mut().step_by(faultline_host::page_size()).for_each(|byte| *byte = 1);
            0
        });
        readings.push(clock());
        assert_eq!(attachment.snapshot().faults.guest, Some(pages as u64));
        assert!(!attachment.has_ended());
        drop(attachment);
        assert!(profiler.snapshot().is_none());
        std::thread::sleep(NAP);
        readings.push(clock());
    }
    assert!(readings.is_sorted() && readings[6] - readings[0] < NAP_NS, "{readings:?}");
    job.finish();
    assert!(profiler.has_ended());
}

#[test]
#[ignore = "needs eBPF privilege"]
fn jobs_at_once_keep_their_own_counts() {
    std::thread::scope(|scope| {
        for pages in (1..=16).map(|job| job * 100) {
            scope.spawn(move || {
                let measurement = measure(Ebpf, || drop(touch(Purpose::Guest, pages)));
                assert_faults_match_rusage(&measurement);
                assert_eq!(measurement.faults.guest, Some(pages as u64));
            });
        }
    });
}
