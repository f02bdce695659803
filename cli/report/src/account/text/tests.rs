use super::*;
use faultline_account::outcome::{Outcome, Program};
use faultline_account::{
    Account, Accuracy, Basis, FaultKind, Faults, KindDetail, Mapping, MappingPurpose, Method, SmallPageCause, Stalls,
    Syscalls, Thread, ThreadRole, Witness,
};

const MS: u64 = 1_000_000;

fn thread(name: &str, role: ThreadRole, rows: &[(&str, u64)]) -> Thread {
    let account: Account = rows.iter().map(|&(key, ms)| (Row::named(key), ms * MS)).collect();
    Thread {
        name: name.to_owned(),
        tid: 7,
        role,
        faults: Some(12),
        span_ns: account.total_ns(),
        account,
        ..Thread::default()
    }
}

fn measurement(probes: Probes, threads: Vec<Thread>) -> Measurement {
    let mut account = Account::default();
    threads.iter().for_each(|thread| account.merge(&thread.account));
    let accuracy = |(row, ns): (&Row, u64)| {
        let (method, error_ns) =
            if row.group() == Group::User { (Method::Sampled, ns / 10) } else { (Method::Timed, 0) };
        (row.clone(), Accuracy { method, error_ns })
    };
    Measurement {
        probes,
        span_ns: 4100 * MS,
        accuracy: account.measured().map(accuracy).collect(),
        virtual_ns: Some(account.group_ns(Group::User)),
        account,
        threads,
        ..Measurement::default()
    }
}

fn show(measurement: &Measurement, outcome: Option<&Outcome>, subject: &[&str]) -> String {
    let subject: Vec<String> = subject.iter().map(|&word| word.to_owned()).collect();
    both(Evidence { outcome, subject: &subject, ..Evidence::of(measurement) })
}

/// The summary, which must fit a screen, and then all the rest.
fn both(evidence: Evidence<'_>) -> String {
    let text = |width, is_verbose| StatText { evidence, colour: false, width, is_verbose }.to_string();
    for width in [70, 80, 200] {
        let summary = text(width, false);
        assert!(summary.lines().count() <= 25, "{summary}");
        assert!(summary.lines().all(|line| line.chars().count() <= width), "{summary}");
    }
    format!("{}\n{}", text(80, false), text(100, true))
}

#[test]
fn a_probed_replay() {
    let mut rows = Row::BUILT_IN.each_ref().map(|row| (row.key(), 0)).to_vec();
    rows.extend([
        ("parse", 50),
        ("hash", 610),
        ("access", 1200),
        ("fault_guest", 1690),
        ("munmap", 150),
        ("probe", 400),
    ]);
    let measurement = Measurement {
        virtual_clock: VirtualClock::VirtualTsc,
        virtual_error_ns: Some(390 * MS),
        faults: Faults {
            count: Some(524_300),
            populated: Some(0),
            rusage_count: Some(524_300),
            major: Some(0),
            guest: Some(524_288),
            other: Some(12),
            p50_ns: Some(2600),
            p99_ns: Some(9000),
            max_ns: Some(1_200_000),
            ..Faults::default()
        },
        syscalls: Syscalls {
            munmap: Calls { count: Some(1), bytes: Some(2 << 30), ..Calls::default() },
            ..Syscalls::default()
        },
        stalls: Stalls { compaction: Some(Stall { count: 2, ns: MS }), reclaim: Some(Stall::default()) },
        witness: Witness { cpu_ns: Some(4099 * MS), user_samples: 4000, kernel_samples: Some(4200) },
        ..measurement(Probes::Ebpf, vec![thread("replay", ThreadRole::Replay, &rows)])
    };
    let outcome = Outcome {
        accesses: 30_000_000,
        wall_ns: 4100 * MS,
        huge_bytes: Some(0),
        resident_bytes: Some(2 << 30),
        trace_cached_share: Some(1.0),
        ..Outcome::default()
    };
    insta::assert_snapshot!(show(&measurement, Some(&outcome), &["scatter.bin"]));
}

#[test]
fn a_command_under_the_fallback_whose_names_stay_text() {
    let threads = vec![
        thread("main", ThreadRole::Program, &[("user_other", 100), ("blocked", 300), ("kernel_other", 20)]),
        thread("\x1b[2J", ThreadRole::Program, &[("jit\x07", 900)]),
    ];
    let measurement =
        Measurement { caveats: vec!["No probes\x1b.".to_owned()], ..measurement(Probes::Fallback, threads) };
    let text = show(&measurement, None, &["./emu", "a b\n$(x)"]);
    assert!(!text.contains(['\x1b', '\x07']));
    insta::assert_snapshot!(text);
}

#[test]
fn a_program_with_idle_threads_a_child_and_repeats() {
    let rows = [("parse", 0), ("hash", 0), ("access", 0), ("user_other", 2400), ("fault_guest", 1200), ("munmap", 300)];
    let mut threads = vec![
        Thread {
            pid: 7,
            ..thread("main", ThreadRole::Program, &[&rows[..], &[("runqueue", 0), ("blocked", 200)]].concat())
        },
        Thread { pid: 9, tid: 9, ..thread("child", ThreadRole::Program, &[("user_other", 100)]) },
    ];
    threads.extend(
        (0..60).map(|number| thread(&format!("GC Thread#{number}"), ThreadRole::Program, &[("blocked", 4100)])),
    );
    let mut measurement = measurement(Probes::Ebpf, threads);
    measurement.witness.user_samples = 2500;
    measurement.syscalls.brk = Calls {
        count: Some(1000),
        bytes: Some(2600 << 20),
        released_bytes: Some(1290 << 20),
        ns: Some(310 * MS),
        cpu_ns: Some(300 * MS),
        freed_bytes: Some(1290 << 20),
    };
    let faults = &mut measurement.faults;
    (faults.count, faults.guest, faults.anonymous_bytes) = (Some(350_000), Some(350_000), Some(350_000 << 12));
    faults.repeat_bytes = Some(330_000 << 12);
    faults.set_kind(FaultKind::FirstTouch, 20_000, KindDetail { ns: Some(100 * MS), basis: Basis::Inferred });
    faults.set_kind(FaultKind::Repeat, 330_000, KindDetail { ns: Some(1100 * MS), basis: Basis::Inferred });
    let heap = Mapping {
        purpose: MappingPurpose::Heap,
        addresses: Some(0x5500_0000..0x5700_0000),
        size_bytes: 32 << 20,
        resident_bytes: 30 << 20,
        why_small_pages: Some(SmallPageCause::NotAdvised),
        ..Mapping::default()
    };
    let named = Mapping {
        name: Some("guest\x1b".to_owned()),
        size_bytes: 1 << 30,
        resident_bytes: 8 << 20,
        ..Mapping::default()
    };
    let program = Program {
        exit_status: Some(0),
        peak_resident_bytes: Some(39 << 20),
        huge_bytes: Some(0),
        mappings: vec![heap, named],
        ..Program::default()
    };
    let subject = ["./prover".to_owned()];
    insta::assert_snapshot!(both(Evidence {
        program: Some(&program),
        subject: &subject,
        ..Evidence::of(&measurement)
    }));
}

#[test]
fn many_findings_and_remarks_give_way_and_are_counted() {
    let rows = [("user_other", 100), ("lock_wait", 900), ("kernel_other", 900), ("fault_guest", 900), ("gc", 900)];
    let mut measurement = measurement(Probes::Ebpf, vec![thread("main", ThreadRole::Program, &rows)]);
    measurement.lock_waits = Some(Default::default());
    measurement.signals = Signals { count: Some(9000), from_faults: Some(0), ns: Some(800 * MS) };
    measurement.stalls.reclaim = Some(Stall { count: 9, ns: 700 * MS });
    measurement.caveats = vec!["A long remark. ".repeat(20); 4];
    let text = both(Evidence::of(&measurement));
    assert!(
        text.contains("-v shows 2 more findings and 2 more remarks and every table") && text.contains("\n4. "),
        "{text}"
    );
}
