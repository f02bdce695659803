//! All that `report` says of a window, as plain data. Its JSON is `stat`'s with more keys.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::Serialize;

use super::model::{EventTotal, KeptEvent, Provenance};
use super::overhead::{Function, Line, Named, Overhead, RuleUse, Sort};
use super::recorder::KEPT_FAULTS;
use super::sites::{FaultingLine, Site};
use super::summary::Summary;
use super::window::Window;
use faultline_account::Mode;
use faultline_account::{EventKind, Measurement, Row};

/// The account of a window, and its samples and events in tables.
#[derive(Debug, Serialize)]
pub struct Report<'a> {
    #[serde(flatten)]
    pub(super) result: Summary,
    #[serde(flatten)]
    pub(super) measurement: &'a Measurement,
    pub(super) recording: About<'a>,
    pub(super) samples: SampleTotals,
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

impl Window<'_> {
    /// The report, with up to `limit` rows in each table.
    pub fn report(&self, sort: Sort, limit: usize) -> Report<'_> {
        let overhead = Overhead::of(self);
        let [user, in_faults, kernel] = [Mode::User, Mode::Fault, Mode::Kernel].map(|mode| overhead.samples(mode));
        let fault_rows = [Row::FaultTrace, Row::FaultGuest, Row::FaultOther];
        let fault_ns =
            fault_rows.iter().filter_map(|row| self.measurement.account.get(row)).reduce(u64::saturating_add);
        let fault_phase = |Named { name, samples }| FaultPhase {
            phase: name,
            samples,
            estimated_ns: fault_ns.map(|ns| (ns as f64 * samples as f64 / in_faults as f64) as u64),
        };
        let is_fault = |kind| kind == EventKind::Fault;
        let is_stall = |kind| matches!(kind, EventKind::Compaction | EventKind::Reclaim);
        let dropped_events = self.dropped_events();
        Report {
            result: self.summary(),
            measurement: &self.measurement,
            recording: About {
                provenance: &self.recording.provenance,
                whole: self.recording.is_whole(),
                shortfall: self.recording.shortfall(),
                cut: !self.is_all(),
                from_ns: self.range_ns.start,
                to_ns: self.range_ns.end,
                dropped_events,
                remarks: self.remarks(),
            },
            samples: SampleTotals {
                period_ns: self.period_ns(),
                count: user + in_faults + kernel,
                user,
                in_faults,
                lost: self.lost_samples(),
                without_callers: self.cut_samples().0,
            },
            sites: self.sites().map(|sites| sites.into_iter().take(limit).collect()),
            faulting_lines: self.faulting_lines(limit),
            functions: overhead.functions(sort, limit),
            lines: overhead.lines(limit),
            fault_kernel_functions: overhead.kernel_functions(Mode::Fault, limit),
            other_kernel_functions: overhead.kernel_functions(Mode::Kernel, limit),
            faults_by_phase: overhead.fault_phases().into_iter().map(fault_phase).collect(),
            faults_by_mapping: dropped_events.map(|_| self.totals(is_fault, limit)),
            slowest_faults: dropped_events.map(|_| self.slowest(is_fault, limit.min(KEPT_FAULTS))),
            calls_by_mapping: dropped_events.map(|_| self.totals(|kind| !is_fault(kind) && !is_stall(kind), limit)),
            slowest_stalls: dropped_events.map(|_| self.slowest(is_stall, limit.min(KEPT_FAULTS / 2))),
            rules: overhead.rules(limit),
        }
    }

    fn totals(&self, wanted: impl Fn(EventKind) -> bool, limit: usize) -> Vec<EventTotal> {
        let mut sums = BTreeMap::new();
        for part in self.slices.iter().flat_map(|slice| &slice.totals).filter(|part| wanted(part.kind)) {
            let sum =
                sums.entry((part.kind, &part.mapping)).or_insert_with(|| EventTotal::new(part.kind, &part.mapping));
            sum.add(part.count, part.ns, part.max_ns, part.bytes);
        }
        let mut totals: Vec<_> = sums.into_values().collect();
        totals.sort_by_key(|total| Reverse(total.ns));
        totals.truncate(limit);
        totals
    }

    fn slowest(&self, wanted: impl Fn(EventKind) -> bool, limit: usize) -> Vec<&KeptEvent> {
        let mut events: Vec<_> = self.slices.iter().flat_map(|slice| &slice.slowest).collect();
        events.retain(|kept| wanted(kept.event.kind));
        events.sort_by_key(|kept| Reverse(kept.event.duration_ns));
        events.truncate(limit);
        events
    }
}
