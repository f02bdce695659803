//! Verdicts and reports, on runs that are made up.

use faultline_results::sweep::{Failure, Sweep};
use faultline_results::{
    Arm, Comparison, Conditions, Finding, Flag, HugePageHost, HugeSize, MappingTotals, ProbedRun, Run, Setup,
    SimulatedTlb, Stop,
};

use super::{Form, Report};
use faultline_account::machine::Machine;
use faultline_account::{Accuracy, Bucket, Measurement, Method, Probes, Row, Stall};

const MIB: u64 = 1 << 20;
const MS: u64 = 1_000_000;
const GUEST: u64 = 200 * MIB;

/// Ten runs around `ms`, which got `huge` bytes of huge pages.
fn arm(option: &str, value: &str, ms: u64, huge: u64, change: impl Fn(usize, &mut Run)) -> Arm {
    let thp = if option == "thp" { value } else { "madvise" }.to_owned();
    let settings = [(option.to_owned(), value.to_owned())].into();
    let mut arm = Arm::new(Setup { name: value.to_owned(), settings, thp, ..Setup::default() });
    for round in 0..10 {
        let jitter = (round * (value.len() + 2) % 7) as u64;
        let guest =
            MappingTotals { size_bytes: 256 * MIB, resident_bytes: GUEST, huge_bytes: huge, why_small_pages: None };
        let mut run = Run {
            wall_ns: ms * MS * (197 + jitter) / 200,
            cpu_ns: Some(ms * MS),
            fault_count: Some(huge / (2 * MIB) + (GUEST - huge) / 4096),
            huge_bytes: Some(huge),
            guest_resident_bytes: Some(GUEST),
            peak_resident_bytes: Some(GUEST + 9 * MIB),
            mappings: [("guest".to_owned(), guest)].into(),
            load_checksum: Some("00000000000000aa".to_owned()),
            host_fallbacks: Some(0),
            host_compaction_stalls: Some(0),
            ..Run::default()
        };
        change(round, &mut run);
        arm.push(run);
    }
    arm
}

fn plain(option: &str, value: &str, ms: u64, huge: u64) -> Arm {
    arm(option, value, ms, huge, |_, _| ())
}

fn probed(mut arm: Arm, fault_ms: u64, latency_ns: u64, compaction: Stall) -> Arm {
    let mut measurement = Measurement {
        probes: Probes::Ebpf,
        account: [(Row::Access, 60 * MS), (Row::FaultGuest, fault_ms * MS), (Row::Mmap, 0)].into_iter().collect(),
        accuracy: [(Row::Access, Accuracy { method: Method::Sampled, error_ns: 2 * MS })].into(),
        ..Measurement::default()
    };
    let count = arm.fault_count.unwrap();
    measurement.faults.count = Some(count);
    let bucket = Bucket { from_ns: latency_ns, below_ns: latency_ns * 9 / 8, count };
    measurement.faults.set_latencies([bucket].into_iter().collect(), u64::MAX);
    measurement.stalls.compaction = Some(compaction);
    arm.probed.push(ProbedRun { wall_ns: (60 + fault_ms) * MS, findings: Vec::new(), measurement });
    arm
}

fn host() -> HugePageHost {
    HugePageHost {
        enabled: Some("madvise".to_owned()),
        defrag: Some("madvise".to_owned()),
        page_bytes: Some(2 * MIB),
        smaller_sizes: [16 << 10, MIB].map(|bytes| HugeSize { bytes, enabled: "never".to_owned() }).to_vec(),
        disabled_for_process: false,
        only_advised_for_process: false,
        free_bytes: Some(8192 * MIB),
        free_huge_bytes: Some(6144 * MIB),
    }
}

fn compare_on(trace: &str, thp: HugePageHost, arms: Vec<Arm>) -> Comparison {
    let [host, kernel, architecture, build] = ["node1", "6.1.0", "x86_64", "1.0"].map(String::from);
    let machine = Machine { host, kernel, architecture, build, cpus: Some(8), ..Machine::default() };
    let trace = Some(trace.to_owned());
    Comparison::new(
        arms,
        Conditions {
            trace,
            objective: Default::default(),
            seed: 1,
            stopped: Stop::Runs,
            machine,
            thp,
            simulated_tlb: None,
        },
        None,
    )
}

fn compare(arms: Vec<Arm>) -> Comparison {
    compare_on("scatter.bin", host(), arms)
}

fn thp_wins() -> Comparison {
    let none = arm("thp", "none", 200, 0, |round, run| run.flags.extend((round == 3).then_some(Flag::Cold)));
    let madvise = plain("thp", "madvise", 100, GUEST);
    let mut comparison =
        compare(vec![probed(none, 140, 2048, Stall::default()), probed(madvise, 40, 262_144, Stall::default())]);
    comparison.conditions.simulated_tlb = Some(SimulatedTlb {
        accesses: 1_000_000,
        whole_trace: true,
        entries: 1536,
        misses_4k: 970_000,
        misses_2m: 100,
    });
    comparison
}

#[track_caller]
fn assert_withheld(comparison: &Comparison, finding: Finding, cause: &str) {
    let verdict = &comparison.verdict;
    assert_eq!((verdict.finding, &verdict.winner, verdict.ratio), (finding, &None, None));
    assert!(verdict.reason.contains(cause), "{}", verdict.reason);
    assert!(comparison.arms.iter().all(|arm| arm.speed.is_none()));
}

#[track_caller]
fn assert_noted(comparison: &Comparison, text: &str) {
    assert!(comparison.notes.iter().any(|note| note.contains(text)), "{:?}", comparison.notes);
}

#[test]
fn reports_read_as_reviewed() {
    let comparison = thp_wins();
    insta::assert_snapshot!("text", comparison.render(Form::Text { colour: false, verbose: false }));
    let level = compare_on("b.bin", host(), vec![plain("thp", "none", 100, 0), plain("thp", "madvise", 100, GUEST)]);
    let failure = Failure { trace: "c.bin".to_owned(), error: "bad kind at byte 18".to_owned() };
    let sweep = Sweep::new(vec![comparison, level], vec![failure]);
    let markdown = sweep.render(Form::Markdown);
    insta::assert_snapshot!("summary", markdown[markdown.find("### Summary").unwrap()..]);
    let csv = sweep.render(Form::Csv);
    let lines: Vec<_> = csv::Reader::from_reader(csv.as_bytes()).into_records().map(Result::unwrap).collect();
    assert_eq!(lines.len(), 5);
    assert_eq!([&lines[1][1], &lines[1][9], &lines[1][14], &lines[4][3]], ["madvise", "209715200", "madvise", ""]);
}

#[test]
fn a_winner_must_beat_every_other_arm() {
    let hashers = |fx| [("sip", 200), ("fx", fx), ("nohash", 100)].map(|(name, ms)| plain("hasher", name, ms, GUEST));
    let clear = compare(hashers(80).to_vec()).verdict;
    assert_eq!((clear.winner.as_deref(), clear.slower.as_deref()), (Some("fx"), Some("nohash")));
    assert!(clear.interval.is_some_and(|[low, high]| (low..high).contains(&1.25)));
    let tied = compare(hashers(100).to_vec()).verdict;
    assert_eq!((tied.winner, tied.finding), (None, Finding::NoDifference));
    let lead = tied.reason.strip_prefix("Against sip: ").and_then(|rest| rest.split("No difference").next()).unwrap();
    assert!(lead.contains("fx is 2.0") && lead.contains("nohash is 2.0"), "{}", tied.reason);
    assert!(tied.reason.contains("No difference shown between") && tied.detectable.is_some_and(|least| least < 0.05));
}

#[test]
fn an_arm_that_was_denied_huge_pages_gets_the_cause_for_a_verdict() {
    let denied = |host, fallbacks, huge| {
        let madvise = arm("thp", "madvise", 100, huge, |_, run| run.host_fallbacks = Some(fallbacks));
        compare_on("a", host, vec![plain("thp", "none", 200, 0), madvise])
    };
    let never = HugePageHost { enabled: Some("never".to_owned()), ..host() };
    let disabled = HugePageHost { disabled_for_process: true, ..host() };
    assert_withheld(&denied(never, 0, 0), Finding::HugePagesDenied, "mode is never");
    assert_withheld(&denied(disabled, 0, 0), Finding::HugePagesDenied, "PR_SET_THP_DISABLE");
    assert_withheld(
        &denied(host(), 40, 120 * MIB),
        Finding::HugePagesDenied,
        "120 MiB of 200 MiB: memory is fragmented",
    );
    assert_eq!(denied(host(), 1, 198 * MIB).verdict.winner.as_deref(), Some("madvise"));
    let unadvised = compare(vec![plain("thp", "none", 200, 0), plain("thp", "system", 100, 0)]);
    assert_withheld(&unadvised, Finding::HugePagesDenied, "mode is madvise");
}

#[test]
fn missing_huge_pages_are_only_a_note_where_something_else_varies() {
    let never = HugePageHost { enabled: Some("never".to_owned()), ..host() };
    let comparison = compare_on("a", never, vec![plain("hasher", "sip", 200, 0), plain("hasher", "fx", 100, 0)]);
    assert_eq!(comparison.verdict.winner.as_deref(), Some("fx"));
    assert_noted(&comparison, "mode is never");
}

#[test]
fn huge_pages_can_lose_by_waste_and_stalls() {
    let madvise = arm("thp", "madvise", 300, GUEST, |_, run| run.peak_resident_bytes = Some(4 * GUEST));
    let madvise = probed(madvise, 240, 262_144, Stall { count: 7, ns: 150 * MS });
    let comparison = compare(vec![plain("thp", "none", 200, 0), madvise]);
    assert_eq!(comparison.verdict.winner.as_deref(), Some("none"));
    assert_noted(&comparison, "waste memory here: madvise peaked at 800 MiB");
    assert_noted(&comparison, "a probed run spent 150 ms");
}

#[test]
fn a_rare_stall_is_reported_beside_the_typical_ratio() {
    let stalling = arm("thp", "madvise", 100, GUEST, |round, run| run.wall_ns *= if round == 4 { 20 } else { 1 });
    let comparison = compare(vec![plain("thp", "none", 200, 0), stalling]);
    assert_eq!(comparison.verdict.winner.as_deref(), Some("madvise"));
    assert_noted(&comparison, "slow runs of madvise");
}

#[test]
fn arms_must_agree_on_the_checksum_if_they_have_one() {
    let with = |checksum: Option<&str>| {
        let other = arm("backend", "other", 100, GUEST, |_, run| run.load_checksum = checksum.map(String::from));
        compare(vec![plain("backend", "map", 200, GUEST), other])
    };
    assert_withheld(&with(Some("00000000000000bb")), Finding::ChecksumsDiffer, "00000000000000bb");
    assert_eq!(with(None).verdict.winner.as_deref(), Some("other"));
}

#[test]
fn no_rounds_give_no_verdict_and_still_a_report() {
    let arms = ["a", "b"].map(|name| Arm::new(Setup { name: name.to_owned(), ..Setup::default() }));
    let comparison = compare(arms.to_vec());
    assert_withheld(&comparison, Finding::TooFewRounds, "no round");
    assert!(comparison.render(Form::Html).contains("no round"));
}

#[test]
fn names_stay_text_in_every_form() {
    let name = "=<script>|\x1b[2J";
    let comparison = compare_on(name, host(), vec![plain("x", name, 100, GUEST), plain("x", "b", 200, GUEST)]);
    let [text, markdown, csv, html] =
        [Form::Text { colour: false, verbose: false }, Form::Markdown, Form::Csv, Form::Html]
            .map(|form| comparison.render(form));
    assert!([&text, &markdown, &csv, &html].iter().all(|report| !report.contains('\x1b')));
    assert!(markdown.contains(r"=\<script\>\|") && html.matches("<script").count() == 1, "only the page's own");
    assert!(csv.contains("\n'=<script>") && !csv.contains(",="));
}

#[test]
fn the_page_draws_every_run_and_the_json_reads_back() {
    let comparison = thp_wins();
    let html = comparison.render(Form::Html);
    assert_eq!((html.matches("<svg").count(), html.matches("fill:var(--paper)").count()), (4, 1));
    assert!(!html.contains("NaN") && !html.contains("inf,"));
    let read: Comparison = serde_json::from_str(&serde_json::to_string(&comparison).unwrap()).unwrap();
    assert_eq!((&read.arms[0], &read.conditions), (&comparison.arms[0], &comparison.conditions));
}
