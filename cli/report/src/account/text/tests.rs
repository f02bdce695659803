use super::*;
use faultline_account::{Accuracy, Faults, Method, Stalls, Syscalls, Witness};

const MS: u64 = 1_000_000;

fn thread(name: &str, role: ThreadRole, rows: &[(&str, u64)]) -> Thread {
    let account: Account = rows.iter().map(|&(key, ms)| (Row::named(key), ms * MS)).collect();
    Thread { name: name.to_owned(), tid: 7, role, faults: Some(12), account, ..Thread::default() }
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
    StatText { measurement, outcome, subject: &subject, colour: false }.to_string()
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
fn every_leading_row_has_one_line_of_advice_and_nothing_has_none() {
    for (role, row) in
        [ThreadRole::Replay, ThreadRole::Program].iter().flat_map(|&role| Row::BUILT_IN.map(|row| (role, row)))
    {
        let measurement = &measurement(Probes::Ebpf, vec![thread("main", role, &[(row.key(), 5)])]);
        let advice =
            StatText { measurement, outcome: None, subject: &["x".to_owned()], colour: false }.advice().unwrap();
        assert!(advice.lines().count() == 1 && advice.len() < 110, "{advice}");
    }
    assert!(!show(&Measurement::default(), None, &[]).contains("lead"));
}

#[test]
fn a_thread_that_waits_for_its_workers_does_not_set_the_advice() {
    let advice = |worker_ms| {
        let main = thread("main", ThreadRole::Program, &[("blocked", 4000)]);
        let worker = thread("worker", ThreadRole::Program, &[("hash", worker_ms)]);
        show(&measurement(Probes::Ebpf, vec![main, worker]), None, &["./emu"])
    };
    assert!(advice(3000).contains("The phase hash leads") && advice(100).contains("Sleeping leads"));
}
