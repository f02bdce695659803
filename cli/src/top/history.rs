//! A run's totals over time, in bounded memory.
//!
//! Points are cumulative, so dropping one loses detail and never time or counts.

use std::collections::BTreeMap;
use std::ops::Range;

use faultline_account::{Account, Measurement, Row};
use faultline_report::account::Work;

const MOST_POINTS: usize = 2048;

#[derive(Clone, Debug)]
struct Point {
    time_ns: u64,
    account: Account,
    accesses: Option<u64>,
    faults: Option<u64>,
    resident_bytes: Option<u64>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct History(Vec<Point>);

/// What happened in a stretch of time.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Stretch {
    /// Each row's share, from 0 to 1, in the account's order.
    pub(super) shares: Vec<(Row, f64)>,
    pub(super) accesses_per_s: Option<f64>,
    pub(super) faults_per_s: Option<f64>,
    /// The most at any of its points.
    pub(super) resident_bytes: Option<f64>,
}

impl History {
    /// Adds a measurement, if it is later than all before it.
    pub(super) fn push(&mut self, measurement: &Measurement, accesses: Option<u64>) {
        if self.0.last().is_some_and(|last| last.time_ns >= measurement.span_ns) {
            return;
        }
        if self.0.len() == MOST_POINTS {
            let kept = self.0.drain(..).enumerate().filter(|(index, _)| index % 2 == 0 || *index >= MOST_POINTS / 2);
            self.0 = kept.map(|(_, point)| point).collect();
        }
        let Measurement { span_ns, account, faults, .. } = measurement;
        let work = Work::of(measurement);
        let account =
            account.measured().filter(|(row, _)| work.includes(row)).map(|(row, ns)| (row.clone(), ns)).collect();
        let resident_bytes = measurement.resident.as_ref().map(|resident| resident.bytes);
        self.0.push(Point { time_ns: *span_ns, account, accesses, faults: faults.count, resident_bytes });
    }

    /// The time covered, on the measurement's clock.
    pub(super) fn span(&self) -> Range<u64> {
        self.0.first().zip(self.0.last()).map_or(0..0, |(first, last)| first.time_ns..last.time_ns)
    }

    /// `window` cut into `count` equal stretches.
    pub(super) fn columns(&self, window: Range<u64>, count: u16) -> Vec<Stretch> {
        let edge = |index: u16| {
            window.start + (u128::from(window.end - window.start) * u128::from(index) / u128::from(count)) as u64
        };
        (0..count).map(|index| self.between(edge(index)..edge(index + 1))).collect()
    }

    /// What happened in `window`, taking what lies between two points as evenly spread.
    pub(super) fn between(&self, window: Range<u64>) -> Stretch {
        let first = self.0.partition_point(|point| point.time_ns <= window.start).saturating_sub(1);
        let seconds = (window.end - window.start) as f64 / 1e9;
        let mut stretch = Stretch::default();
        let mut rows: BTreeMap<&Row, f64> = BTreeMap::new();
        for pair in self.0[first..].windows(2).take_while(|pair| pair[0].time_ns < window.end && seconds > 0.0) {
            let (then, now) = (&pair[0], &pair[1]);
            let overlap = now.time_ns.min(window.end) - then.time_ns.max(window.start);
            let part = |now: u64, before: Option<u64>| now.saturating_sub(before.unwrap_or(0)) as f64 * overlap as f64;
            let length = (now.time_ns - then.time_ns) as f64;
            for (row, ns) in now.account.measured() {
                *rows.entry(row).or_default() += part(ns, then.account.get(row)) / length;
            }
            stretch.resident_bytes =
                now.resident_bytes.map(|bytes| bytes as f64).into_iter().chain(stretch.resident_bytes).reduce(f64::max);
            let counts = [
                (&mut stretch.accesses_per_s, now.accesses, then.accesses),
                (&mut stretch.faults_per_s, now.faults, then.faults),
            ];
            for (rate, now, then) in counts {
                if let Some(now) = now {
                    *rate.get_or_insert(0.0) += part(now, then) / length / seconds;
                }
            }
        }
        let total: f64 = rows.values().sum();
        stretch.shares =
            rows.into_iter().filter(|(_, ns)| *ns > 0.0).map(|(row, ns)| (row.clone(), ns / total)).collect();
        stretch
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: u64 = 1_000_000_000;

    fn at(seconds: u64, parse: u64, hash: u64) -> Measurement {
        let account = [(Row::Parse, parse * SECOND), (Row::Hash, hash * SECOND)].into_iter().collect();
        Measurement { span_ns: seconds * SECOND, account, ..Measurement::default() }
    }

    #[test]
    fn a_column_weighs_the_intervals_that_it_overlaps() {
        let mut history = History::default();
        history.push(&at(0, 0, 0), Some(1000));
        history.push(&at(1, 1, 0), Some(1100));
        history.push(&at(4, 1, 3), Some(2000));
        let mixed = vec![(Row::Parse, 0.5), (Row::Hash, 0.5)];
        let expected = [
            Stretch { shares: mixed, accesses_per_s: Some(200.0), ..Stretch::default() },
            Stretch { shares: vec![(Row::Hash, 1.0)], accesses_per_s: Some(300.0), ..Stretch::default() },
        ];
        assert_eq!(history.columns(history.span(), 2), expected);
    }

    #[test]
    fn a_long_run_keeps_its_totals_in_bounded_memory() {
        let mut history = History::default();
        (0..=10_000).for_each(|second| history.push(&at(second, second, 0), Some(second * 7)));
        assert!(history.0.len() <= MOST_POINTS);
        assert_eq!(history.span(), 0..10_000 * SECOND);
        assert!(
            history
                .columns(history.span(), 50)
                .iter()
                .all(|column| (column.accesses_per_s.unwrap() - 7.0).abs() < 1e-6)
        );
    }
}
