//! What works without privilege.

use std::process::Command;

use faultline_account::{Basis, EventFilter, FaultKind, Faults, Group, Row, VirtualClock};
use faultline_mapping::Purpose;
use faultline_mapping::observe::{self, Activity};
use faultline_process::Members;
use faultline_profile::ProbeChoice::{Ebpf, Fallback};
use faultline_profile::{ProfileError, Profiler, Settings};

use crate::causes;
use crate::kernel_commands::start_prompted;
use crate::planted::{self, PAGES, ROUNDS, THREADS};
use crate::support::{NAP, NAP_NS, as_job, assert_adds_up, attach, measure, row, small_pages, spin, touch, wait_until};

#[test]
fn it_counts_faults_and_calls_and_leaves_their_times_unknown() {
    let measurement = measure(Fallback, || {
        let block = small_pages(Purpose::Guest, 700);
        block.populate(0..block.size()).unwrap();
        drop(touch(Purpose::Guest, 2000));
    });
    let faults = &measurement.faults;
    assert!(
        (2000..2100).contains(&faults.count.unwrap()) && (700..705).contains(&faults.populated.unwrap()),
        "{faults:?}"
    );
    assert_eq!((measurement.syscalls.mmap.count, measurement.syscalls.munmap.count), (Some(2), Some(2)));
    let unknown =
        [faults.guest, faults.p50_ns, measurement.syscalls.mmap.ns, measurement.account.get(&Row::FaultGuest)];
    assert_eq!((unknown, measurement.virtual_clock), ([None; 4], VirtualClock::ThreadCpu));
}

#[test]
fn sleep_tier_work_and_idle_helpers_stay_off_the_clock() {
    let measurement = measure(Fallback, || {
        let idle = || observe::during(Activity::Idle, || std::thread::sleep(NAP));
        observe::spawn_helper("ahead", idle).unwrap().join().unwrap();
        observe::during(Activity::Tier, || spin(NAP));
        spin(NAP / 2);
    });
    assert!(row(&measurement, Row::Blocked) > NAP_NS / 4 && row(&measurement, Row::Tier) >= NAP_NS, "{measurement:#?}");
    assert!(measurement.threads[1].idle_ns > NAP_NS / 2 && measurement.account.group_ns(Group::User) > 0);
    assert!((NAP_NS / 4..NAP_NS).contains(&measurement.virtual_ns.unwrap()), "{measurement:#?}");
}

#[test]
fn the_virtual_clock_runs_with_nothing_attached() {
    as_job(&faultline_job::JobProfiler::default(), || {
        let start_ns = observe::virtual_ns().unwrap();
        observe::during(Activity::Tier, || spin(NAP));
        std::thread::sleep(NAP);
        spin(NAP / 4);
        assert!((NAP_NS / 4..NAP_NS).contains(&(observe::virtual_ns().unwrap() - start_ns)));
    });
}

#[test]
fn what_needs_the_probes_is_refused_with_the_reason() {
    let profiler = faultline_job::JobProfiler::default();
    let attachment = attach(&profiler, Fallback);
    let refusal = attachment.subscribe(&EventFilter::default()).err().unwrap().to_string();
    assert_eq!(refusal, "single events need the eBPF probes: the fallback was asked for");
    let second = profiler.attach(&Settings { probes: Ebpf, ..Settings::default() });
    assert!(matches!(second, Err(ProfileError::AlreadyFallback { .. })));
}

#[test]
fn a_commands_short_lived_threads_and_children_are_in_its_totals() {
    let (profiler, held) = Profiler::for_command(planted::command("family")).unwrap();
    let attachment = attach(&profiler, Fallback);
    assert!(held.release().unwrap().wait().unwrap().success() && attachment.has_ended());
    let measurement = attachment.snapshot();
    assert_adds_up(&measurement);
    let planted = 2 * THREADS * ROUNDS * PAGES;
    assert!((planted..planted + 4000).contains(&measurement.faults.count.unwrap()), "{measurement:#?}");
    assert_eq!((measurement.faults.populated, measurement.syscalls.mmap.count), (None, None));
}

/// The faults of a planted program that waits for its input to end, once it has taken `least`.
fn faults_while_it_waits(program: &str, least: u64) -> Faults {
    let (mut command, (input, writer)) = (planted::command(program), std::io::pipe().unwrap());
    command.stdin(input);
    let (profiler, held) = Profiler::for_command(command).unwrap();
    let attachment = attach(&profiler, Fallback);
    let mut running = held.release().unwrap();
    // Only a process that is still there tells its peak.
    wait_until(|| attachment.snapshot().faults.count > Some(least));
    drop(writer);
    assert!(running.wait().unwrap().success());
    attachment.snapshot().faults
}

#[test]
#[ignore = "needs transparent huge pages"]
fn repeats_in_huge_pages_are_unknown() {
    let faults = faults_while_it_waits("huge-churn-and-wait", causes::DENSE_ROUNDS * causes::HUGE_PAGES);
    assert_eq!((faults.repeat, faults.repeat_bytes), (None, None), "{faults:?}");
}

#[test]
fn repeats_are_estimated_from_the_peak_and_say_so() {
    let programs = [("churn-and-wait", causes::DENSE_ROUNDS), ("keep-and-wait", causes::ROUNDS)];
    let [churning, keeping] = programs.map(|(program, rounds)| faults_while_it_waits(program, rounds * causes::PAGES));
    assert_eq!((churning.kinds[&FaultKind::Repeat].basis, churning.copy_on_write), (Basis::Estimated, None));
    let planted = (causes::DENSE_ROUNDS - 1) * causes::PAGES;
    assert!(churning.repeat.unwrap().abs_diff(planted) < planted / 10, "{churning:?}");
    // Older kernels update a process's count of resident pages in batches.
    assert!(keeping.repeat.unwrap() < causes::ROUNDS * causes::PAGES / 10, "{keeping:?}");
}

#[test]
fn a_running_process_is_counted_from_the_attach_on() {
    let mut child = start_prompted();
    let attachment = attach(&Profiler::for_running(Members::family_of(child.id())).unwrap(), Fallback);
    std::thread::sleep(NAP);
    let asleep = attachment.snapshot();
    assert!(row(&asleep, Row::Blocked) > NAP_NS && asleep.faults.count < Some(PAGES), "{asleep:#?}");
    drop(child.stdin.take());
    wait_until(|| attachment.has_ended());
    assert!(attachment.snapshot().faults.count > Some((1 + THREADS * ROUNDS) * PAGES));
    assert!(child.wait().unwrap().success());
    assert!(matches!(Profiler::for_running(Members::family_of(u32::MAX)), Err(ProfileError::NoProcess { .. })));
}

#[test]
fn a_held_command_runs_only_when_released() {
    let folder = tempfile::tempdir().unwrap();
    let mut command = Command::new("sh");
    command.args(["-c", "echo >ran"]).current_dir(&folder);
    let (profiler, held) = Profiler::for_command(command).unwrap();
    drop(held);
    assert!(profiler.has_ended() && !folder.path().join("ran").exists());

    let (profiler, held) = Profiler::for_command(Command::new("/no/such/program")).unwrap();
    let attachment = attach(&profiler, Fallback);
    assert_eq!(held.release().err().unwrap().kind(), std::io::ErrorKind::NotFound);
    assert!(attachment.has_ended());
}
