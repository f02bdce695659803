//! Verdicts on made-up measurements. The casebook holds the rules against real programs.

use faultline_account::outcome::Program;
use faultline_account::{
    Account, Basis, Blame, Calls, Culprit, EventKind, FaultKind, FileFaults, Frame, KindDetail, LockWaits, Measurement,
    Stall, Thread, ThreadRole,
};

use super::*;

const MS: u64 = 1_000_000;

/// One thread whose rows, in milliseconds, fill the run.
fn run(role: ThreadRole, rows: &[(&str, u64)]) -> Measurement {
    let account: Account = rows.iter().map(|&(key, ms)| (Row::named(key), ms * MS)).collect();
    let thread = Thread { role, span_ns: account.total_ns(), account: account.clone(), ..Thread::default() };
    Measurement {
        probes: Probes::Ebpf,
        span_ns: account.total_ns(),
        account,
        threads: vec![thread],
        ..Measurement::default()
    }
}

fn program(rows: &[(&str, u64)]) -> Measurement {
    run(ThreadRole::Program, rows)
}

fn with_faults(mut measurement: Measurement, kind: FaultKind, count: u64, ms: u64) -> Measurement {
    let faults = &mut measurement.faults;
    faults.set_kind(kind, count, KindDetail { ns: Some(ms * MS), basis: Basis::Inferred });
    (faults.rusage_count, faults.anonymous_bytes) = (Some(count), Some(count << 12));
    faults.repeat_bytes = Some(if kind == FaultKind::Repeat { count << 12 } else { 0 });
    measurement
}

fn culprit(blame: Blame, function: &str, weight_ms: u64, share: f64) -> Culprit {
    let frame =
        Frame { function: function.to_owned(), file: Some("/src/a.c".to_owned()), line: Some(7), ..Frame::default() };
    let call = Some(EventKind::Mprotect);
    Culprit {
        blame,
        frame,
        call,
        is_by_allocator: false,
        bytes: 256 << 20,
        weight_ns: weight_ms * MS,
        share,
        first_ns: 0,
        last_ns: 0,
    }
}

fn of(measurement: &Measurement) -> Diagnosis {
    diagnose(&Evidence::of(measurement))
}

fn causes(measurement: &Measurement) -> Vec<Cause> {
    of(measurement).findings.iter().map(|finding| finding.cause).collect()
}

#[test]
fn a_few_milliseconds_give_no_verdict_however_they_were_spent() {
    let short = with_faults(program(&[("fault_guest", 15), ("blocked", 900)]), FaultKind::Repeat, 9000, 15);
    assert_eq!((of(&short).verdict, causes(&short)), (Verdict::TooShort, vec![]));
    assert_eq!(of(&Measurement::default()).verdict, Verdict::TooShort);
}

#[test]
fn memory_is_cleared_only_on_evidence() {
    assert_eq!(of(&program(&[("user_other", 950), ("fault_guest", 50)])).verdict, Verdict::NotMemory);
    assert_eq!(of(&program(&[("user_other", 500), ("fault_other", 500)])).verdict, Verdict::Unknown);
    assert_eq!(of(&program(&[("user_other", 300), ("unexplained", 700)])).verdict, Verdict::Unknown);
    let unprobed = |rows| Measurement { probes: Probes::Fallback, ..program(rows) };
    assert_eq!(of(&unprobed(&[("user_other", 980), ("kernel_other", 20)])).verdict, Verdict::NotMemory);
    assert_eq!(of(&unprobed(&[("user_other", 600), ("kernel_other", 400)])).verdict, Verdict::Unknown);
    let mut reading = unprobed(&[("user_other", 980), ("kernel_other", 20), ("blocked", 3000)]);
    reading.faults.major = Some(4000);
    assert_eq!(of(&reading).verdict, Verdict::Unknown);
}

#[test]
fn a_start_up_before_a_long_sleep_is_no_finding_and_a_crowded_machine_hides_none() {
    let touching = |row| with_faults(program(&[("fault_guest", 90), (row, 3000)]), FaultKind::FirstTouch, 50_000, 90);
    assert_eq!(causes(&touching("blocked")), []);
    assert_eq!(causes(&touching("runqueue")), [Cause::FirstTouch]);
}

#[test]
fn a_mechanism_is_named_only_if_it_freed_enough() {
    let mut churn = with_faults(program(&[("user_other", 500), ("fault_guest", 500)]), FaultKind::Repeat, 256_000, 500);
    churn.syscalls.munmap =
        Calls { count: Some(9), bytes: Some(1 << 40), freed_bytes: Some(4 << 20), ..Calls::default() };
    assert!(!of(&churn).findings[0].summary.contains("goes back"));
    churn.syscalls.brk.freed_bytes = Some(900 << 20);
    assert!(of(&churn).findings[0].summary.contains("goes back by brk"));
}

#[test]
fn a_holder_is_named_only_if_it_explains_the_waiting() {
    let mut waiting = program(&[("user_other", 1000), ("lock_wait", 3000)]);
    waiting.lock_waits = Some(LockWaits { count: 50, ns: 3000 * MS, ..LockWaits::default() });
    waiting.culprits = vec![culprit(Blame::Lock, "reload", 20, 1.0)];
    assert_eq!(of(&waiting).findings[0].at, None);
    waiting.culprits = vec![culprit(Blame::Lock, "reload", 2800, 0.95)];
    let summary = &of(&waiting).findings[0].summary;
    assert!(summary.ends_with("75% of the time. It is held by mprotect of 256 MiB in reload (a.c:7)."), "{summary}");
}

#[test]
fn the_advice_for_a_file_fits_how_it_is_read() {
    let reading = |faults, major, in_order| {
        let file =
            FileFaults { faults, major, in_order, read_bytes: 200 << 20, asleep_ns: 900 * MS, ..FileFaults::default() };
        let finding = of(&Measurement { files: vec![file], ..program(&[("user_other", 100), ("blocked", 900)]) })
            .findings
            .remove(0);
        (
            finding.cause,
            ["MADV_RANDOM", "MADV_SEQUENTIAL", "MAP_POPULATE"].iter().position(|cure| finding.cure.contains(cure)),
        )
    };
    assert_eq!(reading(600, 400, 5), (Cause::ReadAhead, Some(0)));
    assert_eq!(reading(100, 3, 99), (Cause::FileFaults, Some(1)));
    assert_eq!(reading(4000, 900, 40), (Cause::FileFaults, Some(2)));
}

#[test]
fn stalls_and_swap_are_not_taken_for_the_faults_that_they_are_in() {
    let mut stalled =
        with_faults(program(&[("user_other", 100), ("fault_guest", 900)]), FaultKind::FirstTouch, 50_000, 900);
    stalled.stalls.compaction = Some(Stall { count: 300, ns: 800 * MS });
    assert_eq!(causes(&stalled), [Cause::Stalls]);
    let swap = FileFaults {
        is_swap: true,
        faults: 9000,
        major: 9000,
        read_bytes: 1 << 30,
        asleep_ns: 2000 * MS,
        ..FileFaults::default()
    };
    assert_eq!(
        causes(&Measurement { files: vec![swap], ..program(&[("user_other", 100), ("blocked", 2000)]) }),
        [Cause::Swapping]
    );
}

#[test]
fn no_note_leads_to_a_command_that_cannot_answer() {
    let (subject, result) = (["./emu".to_owned()], Program { exit_status: Some(0), ..Program::default() });
    for (role, result) in [(ThreadRole::Replay, None), (ThreadRole::Program, Some(&result))] {
        for row in Row::BUILT_IN {
            let touch_ms = if row == Row::FaultGuest { 4000 } else { 0 };
            let measurement = with_faults(run(role, &[(row.key(), 4000)]), FaultKind::FirstTouch, 50_000, touch_ms);
            let evidence = Evidence {
                subject: &subject,
                program: result,
                is_recorded: true,
                offers_huge_pages: false,
                ..Evidence::of(&measurement)
            };
            let diagnosis = diagnose(&evidence);
            assert_eq!(diagnosis.findings.is_empty(), diagnosis.conclusion.is_some(), "{row}");
            let said = format!("{diagnosis:?}");
            assert!(!["faultline record", "thp", "MADV_HUGEPAGE"].iter().any(|words| said.contains(words)), "{said}");
        }
    }
}

#[test]
fn repeats_that_were_timed_in_bursts_are_found() {
    let mut measurement = program(&[("user_other", 100), ("fault_guest", 400)]);
    measurement = with_faults(measurement, FaultKind::Repeat, 200_000, 400);
    measurement.faults.kinds.values_mut().for_each(|detail| detail.basis = Basis::Estimated);
    assert_eq!(diagnose(&Evidence::of(&measurement)).findings[0].cause, Cause::RepeatFaults);
}

#[test]
fn filling_memory_at_full_speed_is_no_growth_whatever_makes_it_slow() {
    let mut result = Program { exit_status: Some(0), ..Program::default() };
    (0..=20).for_each(|step| result.anonymous_over_time.push(step * 100 * MS, step << 23));
    let filling = |ms| {
        let measurement = program(&[("user_other", 2000 - ms), ("fault_guest", ms)]);
        let mut measurement = with_faults(measurement, FaultKind::FirstTouch, 40_000, ms);
        measurement.stalls.compaction = Some(Stall { count: 300, ns: (ms - 20) * MS });
        let findings = diagnose(&Evidence { program: Some(&result), ..Evidence::of(&measurement) }).findings;
        findings.iter().map(|finding| finding.cause).collect::<Vec<_>>()
    };
    assert_eq!((filling(1500), filling(50)), (vec![Cause::Stalls], vec![Cause::Growth]));
}

#[test]
fn a_large_loss_of_time_comes_before_a_larger_share_of_memory() {
    let first = |cause, share| {
        let held = Finding::of_size(Cause::FreedButHeld, 90, 100, String::new(), String::new());
        let mut findings = [Finding { cause, ns: Some(MS), bytes: None, share, ..held.clone() }, held];
        rank(&mut findings);
        findings[0].cause
    };
    assert_eq!(first(Cause::RepeatFaults, 0.4), Cause::RepeatFaults);
    assert_eq!([first(Cause::RepeatFaults, 0.1), first(Cause::FirstTouch, 0.4)], [Cause::FreedButHeld; 2]);
}

#[test]
fn a_replay_is_told_to_keep_its_mappings_only_if_it_gives_them_back() {
    let cure = |freed_bytes| {
        let mut advising = run(ThreadRole::Replay, &[("access", 100), ("madvise", 900)]);
        advising.syscalls.madvise =
            Calls { count: Some(1000), cpu_ns: Some(900 * MS), freed_bytes: Some(freed_bytes), ..Calls::default() };
        of(&advising).findings.remove(0).cure
    };
    assert!(cure(1 << 30).contains("--cache both") && cure(0).contains("--thp collapse"));
}
