//! Two recordings, row by row.
//!
//! A recording knows its measuring error, but not how much the same run would differ if it were repeated. So a change
//! must also clear an allowance for that noise, and the report says where a verdict that survives review comes from.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use serde_json::{Map, Value};

use super::layout::plain;
use super::overhead::{Overhead, Sort};
use super::summary::Summary;
use crate::document::{self, Block, Table};
use faultline_account::names::ShortNames;
use faultline_account::text::{UNKNOWN, count, duration, known};
use faultline_account::{Row, sampling_margin};
use faultline_recording::Recording;
use faultline_recording::TimeRange;

/// A change smaller than this share of all the time is never called one.
const LEAST_SHARE: f64 = 0.005;
/// The functions that changed most are compared, and no others.
const MOST_FUNCTIONS: usize = 12;
/// A run was busy if it waited for a CPU for this part of its CPU time, and for longer than a few wake-ups take.
const BUSY_WAIT: (u64, u64) = (20, 2_000_000);

/// How recording B differs from recording A.
#[derive(Debug, Serialize)]
pub struct Difference {
    a: String,
    b: String,
    noise_percent: f64,
    wall: Change,
    rows: Vec<Change>,
    functions: Vec<FunctionChange>,
    counts: Vec<CountChange>,
    /// What else differs between the runs, and so may be the cause.
    warnings: Vec<String>,
}

#[derive(Debug, Serialize)]
struct Change {
    row: String,
    a_ns: Option<u64>,
    b_ns: Option<u64>,
    change_ns: Option<i64>,
    uncertainty_ns: Option<u64>,
    verdict: Verdict,
}

/// The change of the time in a function's own code and in the kernel on its behalf. Its `row` is the function too.
#[derive(Debug, Serialize)]
struct FunctionChange {
    function: String,
    #[serde(flatten)]
    change: Change,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Verdict {
    Slower,
    Faster,
    Inconclusive,
    /// One side did not measure the row.
    Unknown,
}

#[derive(Debug, Serialize)]
struct CountChange {
    name: &'static str,
    a: Option<u64>,
    b: Option<u64>,
}

impl Difference {
    /// Compares two named recordings. `noise_percent` is how much of a row may differ between identical runs.
    pub fn between(a: (&str, &Recording), b: (&str, &Recording), noise_percent: f64) -> Self {
        let names = [a.0, b.0];
        let ranges = [a.1.all(), b.1.all()];
        let measurements = ranges.each_ref().map(|range| &range.measurement);
        let results = ranges.each_ref().map(Summary::of);
        let least_ns =
            LEAST_SHARE * measurements.map(|side| side.account.total_ns()).into_iter().max().unwrap_or(0) as f64;
        let change = |row: &str, [a_ns, b_ns]: [Option<u64>; 2], [a_error, b_error]: [u64; 2], least_ns: f64| {
            let both = a_ns.zip(b_ns).map(|(a_ns, b_ns)| {
                let noise = noise_percent / 100.0 * a_ns.max(b_ns) as f64;
                (b_ns as f64 - a_ns as f64, ((a_error as f64).hypot(b_error as f64) + noise).max(least_ns))
            });
            let verdict = match both {
                None => Verdict::Unknown,
                Some((change, uncertainty)) if change > uncertainty => Verdict::Slower,
                Some((change, uncertainty)) if -change > uncertainty => Verdict::Faster,
                Some(_) => Verdict::Inconclusive,
            };
            let (change_ns, uncertainty_ns) =
                both.map(|(change, uncertainty)| (change as i64, uncertainty as u64)).unzip();
            Change { row: row.to_owned(), a_ns, b_ns, change_ns, uncertainty_ns, verdict }
        };
        let rows: BTreeSet<&Row> =
            measurements.iter().flat_map(|side| side.account.measured()).map(|(row, _)| row).collect();
        let row = |row: &Row| {
            let errors = measurements.map(|side| side.accuracy.get(row).map_or(0, |accuracy| accuracy.error_ns));
            change(row.key(), measurements.map(|side| side.account.get(row)), errors, least_ns)
        };
        let counted = |name, [a, b]: [Option<u64>; 2]| CountChange { name, a, b };
        let function = |(function, times): (&str, [Option<(u64, u64)>; 2])| {
            let errors = times.map(|time| time.map_or(0, |(_, error_ns)| error_ns));
            let change = change(function, times.map(|time| time.map(|(ns, _)| ns)), errors, least_ns);
            FunctionChange { function: function.to_owned(), change }
        };
        let mut functions: Vec<_> = function_times(&ranges).into_iter().map(function).collect();
        functions.retain(|function| function.change.a_ns.max(function.change.b_ns) >= Some(least_ns as u64));
        functions.sort_by_key(|function| Reverse(function.change.change_ns.map(i64::unsigned_abs)));
        functions.truncate(MOST_FUNCTIONS);
        Self {
            a: a.0.to_owned(),
            b: b.0.to_owned(),
            noise_percent,
            wall: change("wall", results.each_ref().map(Summary::wall_ns), [0, 0], 0.0),
            rows: rows.into_iter().map(row).collect(),
            functions,
            counts: vec![
                counted("accesses", results.each_ref().map(Summary::accesses)),
                counted("faults", measurements.map(|side| side.faults.count)),
                counted("mmap calls", measurements.map(|side| side.syscalls.mmap.count)),
                counted("munmap calls", measurements.map(|side| side.syscalls.munmap.count)),
                counted("madvise calls", measurements.map(|side| side.syscalls.madvise.count)),
            ],
            warnings: warnings(names, &ranges, &results),
        }
    }

    /// By how many percent B's wall time exceeds A's; negative if B is faster.
    pub fn slowdown_percent(&self) -> Option<f64> {
        Some(100.0 * self.wall.change_ns? as f64 / self.wall.a_ns.filter(|&ns| ns > 0)? as f64)
    }

    /// The row that grew most, if any did conclusively.
    pub fn largest_growth(&self) -> Option<&str> {
        self.largest(Verdict::Slower).map(|change| change.row.as_str())
    }

    fn largest(&self, verdict: Verdict) -> Option<&Change> {
        let rows = self.rows.iter().filter(|change| change.verdict == verdict);
        rows.max_by_key(|change| change.change_ns.map(i64::unsigned_abs))
    }

    /// What differs between the runs besides their time.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// The tables for a terminal. The warnings are not among them.
    pub fn text(&self, colour: bool) -> String {
        let longest_ns = self.wall.a_ns.max(self.wall.b_ns).unwrap_or(0);
        let decimals = if longest_ns < 1_000_000_000 { 4 } else { 3 };
        let seconds = |ns: u64| format!("{:.decimals$} s", ns as f64 / 1e9);
        let signed = |ns: i64| format!("{:+.decimals$} s", ns as f64 / 1e9);
        let shown = self.rows.iter().filter(|change| change.a_ns.max(change.b_ns) > Some(0)).chain([&self.wall]);
        let cells = |change: &Change| {
            let verdict = match change.verdict {
                Verdict::Slower => "slower",
                Verdict::Faster => "faster",
                Verdict::Inconclusive => "inconclusive",
                Verdict::Unknown => "measured in one only",
            };
            let uncertainty = known(change.uncertainty_ns, |ns| format!("±{}", seconds(ns)));
            let (a, b) = (known(change.a_ns, seconds), known(change.b_ns, seconds));
            [a, b, known(change.change_ns, signed), uncertainty, verdict.to_owned()]
        };
        let mut rows = vec![["row", "A", "B", "change", "uncertainty", ""].map(String::from).to_vec()];
        rows.extend(shown.map(|change| [change.row.clone()].into_iter().chain(cells(change)).collect()));
        let names = ShortNames::of(self.functions.iter().map(|function| function.function.as_str()));
        let mut functions = vec![["A", "B", "change", "uncertainty", "", "function"].map(String::from).to_vec()];
        functions.extend(
            self.functions
                .iter()
                .map(|function| cells(&function.change).into_iter().chain([names.get(&function.function)]).collect()),
        );
        let functions =
            (functions.len() > 1).then_some(Table { word_columns: 0, last_word_columns: 2, rows: functions });
        let mut counts = vec![["count", "A", "B"].map(String::from).to_vec()];
        let counted = self.counts.iter().filter(|row| row.a.or(row.b).is_some());
        counts.extend(counted.map(|row| vec![row.name.to_owned(), known(row.a, count), known(row.b, count)]));

        let percent = known(self.slowdown_percent(), |percent| format!("{:.1}%", percent.abs()));
        let mut verdict = match self.wall.verdict {
            Verdict::Slower => format!("B takes {percent} longer than A."),
            Verdict::Faster => format!("B takes {percent} less time than A."),
            _ => format!("The wall times differ by {percent}, which is inconclusive."),
        };
        if let Some(Change { row, change_ns: Some(ns), .. }) =
            self.largest(self.wall.verdict).filter(|change| matches!(change.verdict, Verdict::Slower | Verdict::Faster))
        {
            verdict += &format!(" The largest such change is in {row}: {}.", signed(*ns));
        }
        let method = format!(
            "The uncertainty is both measurements' error plus {}% for noise between runs (--noise). One run of each \
             cannot measure that noise; `faultline compare` does.",
            self.noise_percent
        );
        let mut blocks = vec![
            Block::Heading(format!("A: {}   B: {}", self.a, self.b)),
            Block::Table(Table { word_columns: 1, last_word_columns: 1, rows }),
            Block::Table(Table { word_columns: 1, last_word_columns: 0, rows: counts }),
        ];
        blocks
            .extend(functions.map(Block::Table).into_iter().chain([Block::Verdict(verdict), Block::Paragraph(method)]));
        document::text(&blocks, colour)
    }
}

/// Each function's sampled time in A and B, with its 95% error. A side without any samples has none.
fn function_times<'a>(ranges: &[TimeRange<'a>; 2]) -> BTreeMap<&'a str, [Option<(u64, u64)>; 2]> {
    // By name alone, since two builds of a program seldom have the same file name.
    let mut samples = BTreeMap::<&str, [u64; 2]>::new();
    let mut totals = [0; 2];
    for (side, range) in ranges.iter().enumerate() {
        for function in Overhead::of(range).functions(Sort::Own, usize::MAX) {
            samples.entry(function.function).or_default()[side] += function.own_samples();
            totals[side] += function.own_samples();
        }
    }
    let time = |side: usize, count: u64| {
        let (all, period_ns) = (totals[side], ranges[side].period_ns());
        let error_ns = sampling_margin(count, all) * all as f64 * period_ns as f64;
        (all > 0).then_some((count.saturating_mul(period_ns), error_ns as u64))
    };
    samples.into_iter().map(|(function, [a, b])| (function, [time(0, a), time(1, b)])).collect()
}

fn warnings(names: [&str; 2], ranges: &[TimeRange<'_>; 2], results: &[Summary; 2]) -> Vec<String> {
    let mut warnings = Vec::new();
    for (name, range) in names.iter().zip(ranges) {
        warnings.extend(range.recording.shortfall().map(|shortfall| format!("{name} is partial: {shortfall}")));
        warnings.extend(busy_warning(name, range));
        if range.recording.provenance.joined {
            warnings.push(format!("{name} joined a run that had begun, so its rows may cover only a part of it"));
        }
    }
    let [a, b] = ranges.each_ref().map(|range| &range.recording.provenance);
    let [a_subject, b_subject] = [a, b].map(|side| side.subject.join(" "));
    let identities =
        [a, b].map(|side| side.traces.iter().map(|trace| (trace.bytes, &trace.fingerprint)).collect::<Vec<_>>());
    let piped = identities.iter().flatten().any(|(_, fingerprint)| fingerprint.is_none());
    let result_differs = |figure: fn(&Summary) -> Option<u64>| match results.each_ref().map(figure) {
        [Some(a), Some(b)] => a != b && ranges.iter().all(|range| range.recording.is_whole()),
        _ => false,
    };
    if a.traces.is_empty() || b.traces.is_empty() {
        if a_subject != b_subject {
            warnings.push(format!("the programs or traces differ: {a_subject} against {b_subject}"));
        }
    } else if (identities[0] != identities[1] && !piped) || result_differs(Summary::accesses) {
        warnings.push(format!("the traces differ: A's {a_subject} and B's {b_subject} are not the same"));
    } else if result_differs(|result| Some(result.outcome()?.load_checksum.0)) {
        warnings.push("the load checksums differ: the traces differ, or the runs did not do the same work".to_owned());
    }
    let machines =
        [a, b].map(|side| serde_json::to_value(&side.machine).ok().and_then(|value| value.as_object().cloned()));
    let [a_machine, b_machine] = machines.map(Option::unwrap_or_default);
    warnings.extend(differences(&a.options, &b.options).map(|list| format!("the options differ: {list}")));
    warnings.extend(differences(&a_machine, &b_machine).map(|list| format!("the machines differ: {list}")));
    let [a_probes, b_probes] = ranges.each_ref().map(|range| range.measurement.probes);
    if a_probes != b_probes {
        warnings.push(format!("the probes differ: {a_probes} against {b_probes}, whose rows and costs are not alike"));
    }
    warnings
}

/// A warning if the run called `name` competed for the CPUs.
fn busy_warning(name: &str, TimeRange { measurement, .. }: &TimeRange<'_>) -> Option<String> {
    let (waited_ns, cpu_ns) = (measurement.account.get(&Row::Runqueue)?, measurement.witness.cpu_ns?);
    (waited_ns > (cpu_ns / BUSY_WAIT.0).max(BUSY_WAIT.1)).then(|| {
        format!(
            "{name} met a busy machine, or has more threads than CPUs: it waited {} for a CPU and ran for {}. Its wall \
             time says little; `faultline compare --fail-above` allows for noise",
            duration(waited_ns),
            duration(cpu_ns)
        )
    })
}

fn differences(a: &Map<String, Value>, b: &Map<String, Value>) -> Option<String> {
    let keys: BTreeSet<&String> = a.keys().chain(b.keys()).collect();
    let shown = |side: &Map<String, Value>, key| {
        side.get(key).filter(|value| !value.is_null()).map_or_else(|| UNKNOWN.to_owned(), plain)
    };
    let differing = keys.into_iter().map(|key| (key, shown(a, key), shown(b, key))).filter(|(_, a, b)| a != b);
    differing.map(|(key, a, b)| format!("{key} is {a} against {b}")).reduce(|list, next| format!("{list}; {next}"))
}
