//! All that `report` says of a range, as plain data. Its JSON is `stat`'s with more keys.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::Serialize;

use super::overhead::{Function, Line, Named, Overhead, RuleUse, Sort};
use super::summary::Summary;
use faultline_account::Mode;
use faultline_account::{EventKind, Measurement, Row};
use faultline_findings::{Diagnosis, Evidence, diagnose};
use faultline_recording::KEPT_FAULTS;
use faultline_recording::TimeRange;
use faultline_recording::model::{EventTotal, KeptEvent, Provenance};
use faultline_recording::{FaultingLine, Moment, Site};

const MOST_MOMENTS: usize = 5;

/// The account of a range, and its samples and events in tables.
#[derive(Debug, Serialize)]
pub struct Report<'a> {
    #[serde(flatten)]
    pub(super) diagnosis: Diagnosis,
    #[serde(flatten)]
    pub(super) result: Summary,
    #[serde(flatten)]
    pub(super) measurement: &'a Measurement,
    pub(super) recording: About<'a>,
    pub(super) samples: SampleTotals,
    pub(super) worst_moments: Vec<Moment>,
    /// `None` unless the probes followed a program's calls.
    pub(super) sites: Option<Vec<Site>>,
    pub(super) faulting_lines: Option<Vec<FaultingLine>>,
    pub(super) functions: Vec<Function<'a>>,
    pub(super) lines: Vec<Line<'a>>,
    pub(super) fault_kernel_functions: Vec<Named<'a>>,
    pub(super) other_kernel_functions: Vec<Named<'a>>,
    pub(super) faults_by_phase: Vec<FaultPhase<'a>>,
    /// This and the other lists of events are `None` if the run had no probes.
    pub(super) faults_by_mapping: Option<Vec<EventTotal>>,
    pub(super) slowest_faults: Option<Vec<&'a KeptEvent>>,
    pub(super) calls_by_mapping: Option<Vec<EventTotal>>,
    pub(super) slowest_stalls: Option<Vec<&'a KeptEvent>>,
    pub(super) rules: Vec<RuleUse<'a>>,
}

#[derive(Debug, Serialize)]
pub(super) struct About<'a> {
    #[serde(flatten)]
    pub(super) provenance: &'a Provenance,
    pub(super) whole: bool,
    pub(super) shortfall: Option<String>,
    /// Whether `from_ns` and `to_ns` leave some of the recording out.
    pub(super) cut: bool,
    pub(super) from_ns: u64,
    pub(super) to_ns: u64,
    pub(super) dropped_events: Option<u64>,
    pub(super) remarks: Vec<String>,
}

#[derive(Debug, Serialize)]
pub(super) struct SampleTotals {
    pub(super) period_ns: u64,
    pub(super) count: u64,
    pub(super) user: u64,
    pub(super) in_faults: u64,
    pub(super) lost: u64,
    /// Those whose outer frames the recording had no room for.
    pub(super) without_callers: u64,
}

#[derive(Debug, Serialize)]
pub(super) struct FaultPhase<'a> {
    pub(super) phase: &'a str,
    pub(super) samples: u64,
    /// The fault rows' time, shared out by samples.
    pub(super) estimated_ns: Option<u64>,
}

impl<'a> Report<'a> {
    /// The report, with up to `limit` rows in each table.
    pub fn of(range: &'a TimeRange<'_>, sort: Sort, limit: usize) -> Self {
        let overhead = Overhead::of(range);
        let [user, in_faults, kernel] = [Mode::User, Mode::Fault, Mode::Kernel].map(|mode| overhead.samples(mode));
        let fault_rows = [Row::FaultTrace, Row::FaultGuest, Row::FaultOther];
        let fault_ns =
            fault_rows.iter().filter_map(|row| range.measurement.account.get(row)).reduce(u64::saturating_add);
        let fault_phase = |Named { name, samples }| FaultPhase {
            phase: name,
            samples,
            estimated_ns: fault_ns.map(|ns| (ns as f64 * samples as f64 / in_faults as f64) as u64),
        };
        let is_fault = |kind| kind == EventKind::Fault;
        let is_stall = |kind| matches!(kind, EventKind::Compaction | EventKind::Reclaim);
        let dropped_events = range.dropped_events();
        let report = Report {
            diagnosis: Diagnosis::default(),
            result: Summary::of(range),
            measurement: &range.measurement,
            recording: About {
                provenance: &range.recording.provenance,
                whole: range.recording.is_whole(),
                shortfall: range.recording.shortfall(),
                cut: !range.is_all(),
                from_ns: range.range_ns.start,
                to_ns: range.range_ns.end,
                dropped_events,
                remarks: range.remarks(),
            },
            samples: SampleTotals {
                period_ns: range.period_ns(),
                count: user + in_faults + kernel,
                user,
                in_faults,
                lost: range.lost_samples(),
                without_callers: range.cut_samples().0,
            },
            worst_moments: range.worst_moments(limit.min(MOST_MOMENTS)),
            sites: range.sites().map(|mut sites| {
                match sort {
                    Sort::HeldAtPeak => sites.sort_by_key(|site| Reverse(site.held_at_peak_bytes)),
                    Sort::HeldAtEnd => sites.sort_by_key(|site| Reverse(site.held_at_end_bytes)),
                    _ => {}
                }
                sites.into_iter().take(limit).collect()
            }),
            faulting_lines: range.faulting_lines(limit),
            functions: overhead.functions(sort, limit),
            lines: overhead.lines(limit),
            fault_kernel_functions: overhead.kernel_functions(Mode::Fault, limit),
            other_kernel_functions: overhead.kernel_functions(Mode::Kernel, limit),
            faults_by_phase: overhead.fault_phases().into_iter().map(fault_phase).collect(),
            faults_by_mapping: dropped_events.map(|_| totals(range, is_fault, limit)),
            slowest_faults: dropped_events.map(|_| slowest(range, is_fault, limit.min(KEPT_FAULTS))),
            calls_by_mapping: dropped_events.map(|_| totals(range, |kind| !is_fault(kind) && !is_stall(kind), limit)),
            slowest_stalls: dropped_events.map(|_| slowest(range, is_stall, limit.min(KEPT_FAULTS / 2))),
            rules: overhead.rules(limit),
        };
        Report { diagnosis: diagnose(&report.evidence()), ..report }
    }

    pub(super) fn evidence(&self) -> Evidence<'_> {
        let provenance = self.recording.provenance;
        Evidence {
            outcome: self.result.outcome(),
            program: self.result.program(),
            subject: &provenance.subject,
            is_recorded: true,
            offers_huge_pages: provenance.machine.offers_huge_pages(),
            ..Evidence::of(self.measurement)
        }
    }

    /// The run's wall time, or the range's.
    pub fn wall_ns(&self) -> Option<u64> {
        self.result.wall_ns()
    }

    /// The most that was resident, if this is all of the run.
    pub fn peak_resident_bytes(&self) -> Option<u64> {
        self.result.peak_resident_bytes()
    }
}

fn totals(range: &TimeRange<'_>, wanted: impl Fn(EventKind) -> bool, limit: usize) -> Vec<EventTotal> {
    let mut sums = BTreeMap::new();
    for part in range.slices.iter().flat_map(|slice| &slice.totals).filter(|part| wanted(part.kind)) {
        let sum = sums.entry((part.kind, &part.mapping)).or_insert_with(|| EventTotal::new(part.kind, &part.mapping));
        sum.add(part.count, part.ns, part.max_ns, part.bytes);
    }
    let mut totals: Vec<_> = sums.into_values().collect();
    totals.sort_by_key(|total| Reverse(total.ns));
    totals.truncate(limit);
    totals
}

fn slowest<'a>(range: &TimeRange<'a>, wanted: impl Fn(EventKind) -> bool, limit: usize) -> Vec<&'a KeptEvent> {
    let mut events: Vec<_> = range.slices.iter().flat_map(|slice| &slice.slowest).collect();
    events.retain(|kept| wanted(kept.event.kind));
    events.sort_by_key(|kept| Reverse(kept.event.duration_ns));
    events.truncate(limit);
    events
}
