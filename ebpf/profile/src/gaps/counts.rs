//! Estimates what only the hooks can count, for the gaps, from the bursts around each.
//!
//! It is a ratio estimate. What belongs to faults goes by the exact count of a gap's faults, and the rest by its CPU
//! time. The error comes from how much the bursts differ from each other, so events that come in clumps widen it.

use std::collections::VecDeque;

use faultline_account::{Calls, Estimates, FaultKind, Row};

use super::{Clock, FAULT_ROWS, Gaps, apportion};
use crate::reading::Reading;

/// A gap is estimated from this many intervals around it, and then stays as it is. So an estimate follows a program
/// that changes its ways, and takes no more memory after a week.
const WINDOW: usize = 32;
const ENOUGH_FAULTS: f64 = 100.0;

/// What a count is taken to be in proportion to.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Per {
    Fault,
    CpuNs,
}

/// The figures that are estimated.
#[derive(Clone, Default)]
struct Figures {
    reading: Reading,
    fault_ns: [u64; 3],
}

impl Figures {
    fn of(total: &Reading) -> Self {
        Self { reading: total.clone(), fault_ns: FAULT_ROWS.map(|row| total.rows.get(&row).unwrap_or(0)) }
    }

    /// Visits each, always in the same order, with its path in JSON if it is a count or a size there.
    fn each(&mut self, mut visit: impl FnMut(Per, Option<String>, &mut u64)) {
        let Self { reading, fault_ns } = self;
        let mut of_faults =
            |key: Option<&str>, value: &mut u64| visit(Per::Fault, key.map(|key| format!("faults.{key}")), value);
        std::iter::zip(["trace", "guest", "other"], &mut reading.faults)
            .for_each(|(key, count)| of_faults(Some(key), count));
        of_faults(Some("populated"), &mut reading.populated);
        for (kind, total) in std::iter::zip(FaultKind::ALL, &mut reading.kinds) {
            of_faults((kind != FaultKind::Major).then_some(kind.key()), &mut total.count);
            of_faults((kind == FaultKind::Repeat).then_some(REPEAT_PAGES), &mut total.pages);
            of_faults(None, &mut total.ns);
        }
        fault_ns.iter_mut().chain([&mut reading.nested_fault_ns]).for_each(|ns| of_faults(None, ns));

        let calls = &mut reading.syscalls;
        visit(Per::CpuNs, None, calls.read.ns.get_or_insert(0));
        for (name, Calls { count, bytes, released_bytes, freed_bytes, .. }) in
            calls.named_mut().into_iter().filter(|(name, _)| *name != "fork")
        {
            for (key, value) in [("count", count), ("bytes", bytes), ("freed_bytes", freed_bytes)] {
                visit(Per::CpuNs, Some(format!("syscalls.{name}.{key}")), value.get_or_insert(0));
            }
            if matches!(name, "brk" | "mremap" | "madvise") {
                visit(Per::CpuNs, Some(format!("syscalls.{name}.released_bytes")), released_bytes.get_or_insert(0));
            }
        }
        visit(Per::CpuNs, Some("signals.count".to_owned()), &mut reading.signals);
        visit(Per::CpuNs, Some("signals.from_faults".to_owned()), &mut reading.fault_signals);
        visit(Per::CpuNs, None, &mut reading.signal_ns);
        visit(Per::CpuNs, None, &mut reading.calls);
        visit(Per::CpuNs, None, &mut reading.lock_waits.spinning_ns);
    }

    fn from_values(values: impl IntoIterator<Item = f64>) -> Self {
        let (mut figures, mut values) = (Self::default(), values.into_iter());
        figures.each(|_, _, figure| *figure = values.next().unwrap_or(0.0).round() as u64);
        figures
    }
}

const REPEAT_PAGES: &str = "repeat_bytes";

/// Running totals, or what they gained in one interval.
#[derive(Clone, Default)]
struct Totals {
    /// What the hooks counted, in the order of [`Figures::each`].
    figures: Vec<(Per, f64)>,
    /// The faults and the CPU time that the hooks would have seen events in, and those that they would not.
    seen: [f64; 2],
    unseen: [f64; 2],
    is_first: bool,
}

impl Totals {
    fn of(total: &Reading, clock: Clock) -> Self {
        let mut figures = Vec::new();
        Figures::of(total).each(|per, _, value| figures.push((per, *value as f64)));
        let probe_ns = total.rows.get(&Row::Probe).unwrap_or(0) + total.switches * clock.switch_ns;
        // A thread joins a burst at its first event. Leaving out the time before would make events seem denser.
        let early_ns = (total.gaps.early_samples * clock.period_ns) as f64;
        let seen_ns = total.cpu_ns.saturating_sub(probe_ns).max(total.cpu_ns / 4) as f64 + early_ns;
        let seen_faults = total.faults.iter().sum::<u64>() + total.populated;
        let unseen = [total.gaps.faults as f64, total.gaps.cpu_ns as f64 - early_ns];
        Self { figures, seen: [seen_faults as f64, seen_ns], unseen, is_first: true }
    }

    fn since(&self, earlier: &Self) -> Self {
        let before = |index: usize| earlier.figures.get(index).map_or(0.0, |(_, value)| *value);
        Self {
            figures: self
                .figures
                .iter()
                .enumerate()
                .map(|(index, &(per, value))| (per, (value - before(index)).max(0.0)))
                .collect(),
            seen: [0, 1].map(|per| (self.seen[per] - earlier.seen[per]).max(0.0)),
            unseen: [0, 1].map(|per| self.unseen[per] - earlier.unseen[per]),
            is_first: earlier.figures.is_empty(),
        }
    }
}

/// One figure's estimate.
#[derive(Clone, Copy, Default)]
struct Sum {
    value: f64,
    variance: f64,
}

pub(crate) struct Extrapolator {
    pub(super) clock: Clock,
    /// The totals at the last cut.
    totals: Totals,
    /// The latest intervals. The gaps of the newer half are not settled yet.
    window: VecDeque<Totals>,
    settled: Vec<Sum>,
}

impl Extrapolator {
    pub(crate) fn new(clock: Clock) -> Self {
        Self { clock, totals: Totals::default(), window: VecDeque::new(), settled: Vec::new() }
    }

    /// Ends an interval at the threads' `total` so far, unless the hooks have seen nothing since the last.
    pub(crate) fn cut(&mut self, total: &Reading) {
        let totals = Totals::of(total, self.clock);
        let interval = totals.since(&self.totals);
        if interval.seen == [0.0; 2] {
            return;
        }
        self.totals = totals;
        self.window.push_back(interval);
        // The first burst comes at no random time, and before any memory was seen to be given back. It stands for the
        // gaps only until later ones can.
        let later_faults: f64 = self.window.iter().skip(1).map(|interval| interval.seen[0]).sum();
        if let Some(first) = self.window.front_mut().filter(|first| first.is_first && later_faults >= ENOUGH_FAULTS) {
            first.seen = [0.0; 2];
            first.figures.iter_mut().for_each(|(_, value)| *value = 0.0);
        }
        if self.window.len() > WINDOW {
            self.window.pop_front();
        }
        if let Some(middle) = self.window.iter().rev().nth(WINDOW / 2) {
            let window: Vec<&Totals> = self.window.iter().collect();
            self.settled = extend(&self.settled, middle.unseen, &window, &self.totals);
        }
    }

    pub(super) fn estimate(&self, total: &Reading) -> Counts {
        let totals = Totals::of(total, self.clock);
        let open = totals.since(&self.totals);
        let window: Vec<&Totals> = self.window.iter().chain([&open]).collect();
        let unsettled = || window.iter().rev().take(WINDOW / 2 + 1);
        let unseen = [0, 1].map(|per| unsettled().map(|interval| interval.unseen[per]).sum());
        let sums = extend(&self.settled, unseen, &window, &totals);
        Counts {
            values: Figures::from_values(sums.iter().map(|sum| sum.value)),
            errors: Figures::from_values(sums.iter().map(|sum| 2.0 * sum.variance.max(0.0).sqrt())),
        }
    }
}

/// Adds to `sums` the estimates for `unseen`, by the ratios in `window`, or in the `whole` run if that saw nothing.
fn extend(sums: &[Sum], unseen: [f64; 2], window: &[&Totals], whole: &Totals) -> Vec<Sum> {
    let in_window = |of: &dyn Fn(&Totals) -> f64| window.iter().map(|interval| of(interval)).sum::<f64>();
    let seen = [0, 1].map(|per| in_window(&|interval| interval.seen[per]));
    let all_unseen = [0, 1].map(|per| in_window(&|interval| interval.unseen[per]).max(unseen[per]));
    // Faults that the bursts saw far less of than of the CPU time came between them, and may be of any kind.
    let seen_share = [0, 1].map(|per| seen[per] / (seen[per] + all_unseen[per]).max(1.0));
    let unlike_share = (1.0 - 2.0 * seen_share[0] / seen_share[1].max(f64::MIN_POSITIVE)).max(0.0);
    let extended = |(index, &(per, in_whole)): (usize, &(Per, f64))| {
        let by = per as usize;
        let (count, intervals) = (
            in_window(&|interval| interval.figures[index].1),
            window.iter().filter(|interval| interval.seen[by] > 0.0),
        );
        let ratio = if seen[by] > 0.0 { count / seen[by] } else { in_whole / whole.seen[by].max(1.0) };
        let squares = in_window(&|interval| (interval.figures[index].1 - ratio * interval.seen[by]).powi(2));
        // Few intervals say little of their spread, and a count of none could have been one.
        let ratio_variance = match intervals.count() as f64 {
            ..3.0 => ratio * ratio + 1.0 / seen[by].max(1.0).powi(2),
            intervals => (squares * (intervals + 2.0) / (intervals - 2.0) + 1.0) / seen[by].powi(2),
        };
        let unlike_variance = if per == Per::Fault { (unlike_share * ratio.max(1.0) / 2.0).powi(2) } else { 0.0 };
        // All the gaps of a window share one ratio, and so its error.
        let variance = unseen[by] * all_unseen[by] * (ratio_variance + unlike_variance);
        let sum = sums.get(index).copied().unwrap_or_default();
        Sum { value: sum.value + ratio * unseen[by], variance: sum.variance + variance }
    };
    whole.figures.iter().enumerate().map(extended).collect()
}

/// The estimates for all gaps so far.
pub(super) struct Counts {
    values: Figures,
    errors: Figures,
}

impl Counts {
    /// Weights for the faults of the rows trace, guest and other, and for the populated ones.
    pub(super) fn places(&self) -> [u64; 4] {
        let Reading { faults: [trace, guest, other], populated, .. } = self.values.reading;
        [trace, guest, other.max((trace + guest + populated == 0).into()), populated]
    }

    /// Weights for the time in the three fault rows.
    pub(super) fn fault_rows(&self) -> [u64; 3] {
        if self.values.fault_ns == [0; 3] { [0, 0, 1] } else { self.values.fault_ns }
    }

    /// The error of each row's share of that time, from 0 to 1.
    pub(super) fn fault_row_errors(&self) -> [f64; 3] {
        let faults = self.places().iter().sum::<u64>() as f64;
        self.errors.reading.faults.map(|error| (error as f64 / faults).min(1.0))
    }

    pub(super) fn nested_fault_ns(&self) -> u64 {
        self.values.reading.nested_fault_ns
    }

    /// With its error.
    pub(super) fn spinning_ns(&self) -> (u64, u64) {
        (self.values.reading.lock_waits.spinning_ns, self.errors.reading.lock_waits.spinning_ns)
    }

    pub(super) fn nested_fault_error_ns(&self) -> u64 {
        self.errors.reading.nested_fault_ns
    }

    /// The counts that belong to no one thread, brought in line with what is known for sure of the `gaps` and with the
    /// time that their faults were given, and the errors of all.
    pub(super) fn finish(mut self, gaps: &Gaps, fault_ns: u64) -> (Reading, Estimates) {
        let mut counts = Reading { faults: [0; 3], populated: 0, nested_fault_ns: 0, ..self.values.reading };
        counts.lock_waits.spinning_ns = 0;
        let causes: [_; FaultKind::CAUSES.len()] = std::array::from_fn(|index| counts.kinds[index]);
        let time_scale = fault_ns as f64 / causes.iter().map(|kind| kind.ns).sum::<u64>().max(1) as f64;
        counts.kinds.iter_mut().for_each(|kind| kind.ns = (kind.ns as f64 * time_scale) as u64);
        // Faults that came before the hooks had seen any have no kind.
        let unknown = gaps.faults.saturating_sub(causes.iter().map(|kind| kind.count).sum());
        if unknown <= causes.len() as u64 {
            let exact = apportion(gaps.faults, causes.map(|kind| kind.count));
            std::iter::zip(&mut counts.kinds, exact).for_each(|(kind, count)| kind.count = count);
        }
        counts.syscalls = counts.syscalls.zip_with(&gaps.syscalls, Option::max);

        let mut errors = Estimates::new();
        self.errors.each(|per, key, error| {
            let most = if per == Per::Fault { gaps.faults } else { u64::MAX };
            match key {
                Some(key) if key.ends_with(REPEAT_PAGES) => {
                    errors.insert(key, *error * faultline_host::page_size() as u64)
                }
                Some(key) => errors.insert(key, most.min(*error)),
                None => None,
            };
        });
        errors.retain(|key, _| gaps.faults > 0 || !key.starts_with("faults."));
        errors.retain(|_, _| gaps.cpu_ns > 0);
        if let Some(&error) = errors.get("faults.populated") {
            errors.insert("faults.count".to_owned(), error);
        }
        (counts, errors)
    }
}
