use faultline_account::{KindDetail, Mapping, Measurement, Probes, SmallPageCause, ThreadRole};

use super::*;
use crate::account::text::tests::{MS, measurement, plain, thread};
use crate::live::Program;

/// A program that ran for 4.1 s, with a thread for each list of rows.
fn program(threads: &[&[(&str, u64)]]) -> Measurement {
    measurement(Probes::Ebpf, threads.iter().map(|rows| thread("main", ThreadRole::Program, rows)).collect())
}

fn advice(measurement: &Measurement, adjust: impl FnOnce(StatText<'_>) -> StatText<'_>) -> String {
    adjust(plain(measurement, &["./emu".to_owned()])).findings().join("\n")
}

#[test]
fn every_leading_row_has_advice_and_a_report_never_asks_for_a_recording() {
    for role in [ThreadRole::Replay, ThreadRole::Program] {
        for row in Row::BUILT_IN {
            let measurement = measurement(Probes::Ebpf, vec![thread("main", role, &[(row.key(), 4000)])]);
            let live = advice(&measurement, |text| text);
            assert!(!live.is_empty() && live.lines().all(|line| line.len() < 110), "{row}: {live}");
            let recorded = advice(&measurement, |text| StatText { is_recorded: true, ..text });
            assert!(!recorded.contains("faultline record"), "{recorded}");
            let without = advice(&measurement, |text| StatText { offers_huge_pages: false, ..text });
            assert!(!without.contains("thp=") && !without.contains("and huge pages"), "{without}");
        }
    }
    assert_eq!(advice(&Measurement::default(), |text| text), "");
}

#[test]
fn only_a_program_with_no_thread_at_work_is_said_to_wait_for_input() {
    let parked: &[_] = &[("blocked", 4100)];
    let busy = advice(&program(&[parked, parked, &[("hash", 3000)]]), |text| text);
    assert!(busy.starts_with("The phase hash leads"), "{busy}");
    let crowded = advice(&program(&[parked, &[("hash", 1500), ("runqueue", 2500)]]), |text| text);
    assert!(crowded.starts_with("Waiting for a CPU is 62%") && !crowded.contains("input"), "{crowded}");
    let sleepy = advice(&program(&[parked, &[("hash", 400), ("blocked", 3700)]]), |text| text);
    assert!(sleepy.starts_with("No thread had work for at least 90%") && sleepy.contains("hash leads"), "{sleepy}");
}

#[test]
fn the_cost_of_memory_is_named_even_where_it_does_not_lead() {
    let said =
        |fault_ms| advice(&program(&[&[("user_other", 4000 - fault_ms), ("fault_guest", fault_ms)]]), |text| text);
    assert!(said(760).contains("19% of the CPU time") && said(760).ends_with("faultline tune -- ./emu"));
    assert!(!said(40).contains("tune"));
}

#[test]
fn signals_and_copies_after_a_fork_are_not_sent_to_huge_pages() {
    let mut signalled = program(&[&[("user_other", 1000), ("kernel_other", 2400), ("fault_guest", 600)]]);
    signalled.signals = faultline_account::Signals { count: Some(9000), from_faults: Some(9000), ns: Some(2000 * MS) };
    let said = advice(&signalled, |text| text);
    assert!(said.starts_with("Delivering 9,000 signals, mostly for accesses") && !said.contains("tune"), "{said}");

    let mut forked = program(&[&[("user_other", 2000), ("fault_guest", 2000)]]);
    (forked.faults.count, forked.syscalls.fork.count) = (Some(1000), Some(1));
    forked.faults.set_kind(FaultKind::CopyOnWrite, 900, KindDetail { ns: None, basis: Basis::Counted });
    let said = advice(&forked, |text| text);
    assert!(said.contains("after a fork") && !said.contains("tune"), "{said}");
}

#[test]
fn repeats_without_the_probes_are_called_an_estimate() {
    let mut measurement = program(&[&[("user_other", 2000), ("kernel_other", 2000)]]);
    (measurement.probes, measurement.faults.count) = (Probes::Fallback, Some(400_000));
    measurement.faults.set_kind(FaultKind::Repeat, 380_000, KindDetail { ns: None, basis: Basis::Estimated });
    let said = advice(&measurement, |text| text);
    assert!(said.starts_with("An estimated 95% of the faults are repeats.") && said.contains("tune"), "{said}");
}

#[test]
fn much_memory_in_small_pages_is_worth_a_trial() {
    let table =
        Mapping { resident_bytes: 1 << 30, why_small_pages: Some(SmallPageCause::NotAdvised), ..Mapping::default() };
    let (measurement, result) =
        (program(&[&[("user_other", 4000)]]), Program { pid: 42, mappings: vec![table], ..Program::default() });
    let said = StatText { program: Some(&result), ..plain(&measurement, &[]) }.findings().join("\n");
    assert!(said.contains("record -o run.rec -p 42") && said.contains("1.00 GiB in small pages"), "{said}");
    assert!(said.ends_with("faultline tune -- COMMAND"), "{said}");
}
