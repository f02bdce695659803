//! How memory changed over time.

use serde::{Deserialize, Serialize};

use super::{Footprint, Parts};

/// The most points that a series keeps.
const MOST_POINTS: usize = 128;

/// The anonymous memory of some processes over time, swap included: nanoseconds since the start, and bytes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Series(Vec<(u64, u64)>);

/// Growth that went on throughout.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Trend {
    /// How much was gained, estimated from the low points.
    pub bytes: u64,
    /// In what time.
    pub span_ns: u64,
}

impl Series {
    /// Adds the latest point. A long series keeps only the lowest of those that are close together.
    pub fn push(&mut self, at_ns: u64, bytes: u64) {
        if self.0.len() == MOST_POINTS {
            let slot = |&(ns, _): &(u64, u64)| ns / (at_ns / (MOST_POINTS as u64 / 2) + 1);
            let slots = self.0.chunk_by(|first, second| slot(first) == slot(second));
            self.0 = slots.filter_map(|points| points.iter().min_by_key(|(_, bytes)| *bytes).copied()).collect();
        }
        self.0.push((at_ns, bytes));
    }

    /// The growth, if the low point of each quarter lies well above that of the one before, and it has not stopped.
    ///
    /// Low points ignore a collector's sawtooth. A start-up that levels off has no trend, nor has a single step, nor
    /// memory that is given back at the end.
    pub fn trend(&self) -> Option<Trend> {
        let (&(first_ns, _), &(last_ns, last)) = self.0.first().zip(self.0.last())?;
        // A series from a damaged file may hold anything.
        let span_ns = last_ns.checked_sub(first_ns)?;
        let quarter = |index: u64| {
            let points = self.0.iter().filter(move |(ns, _)| ns.wrapping_sub(first_ns) / (span_ns / 4 + 1) == index);
            points.map(|(_, bytes)| *bytes)
        };
        let low = |index| quarter(index).min();
        let levels = [low(0)?, low(1)?, low(2)?, low(3)?, quarter(3).max()?];
        let step = levels[3].checked_sub(levels[0])? / 3;
        let rises = levels.windows(2).all(|pair| pair[1].saturating_sub(pair[0]) > step / 3);
        let bytes = step.saturating_mul(4).min(levels[4] - levels[0]);
        (rises && last >= levels[3]).then_some(Trend { bytes, span_ns })
    }
}

/// The change from one footprint to a later one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Growth {
    /// The time between them.
    pub span_ns: u64,
    /// The change in what is resident.
    pub bytes: i64,
    /// The same, for each second.
    pub bytes_per_second: i64,
    /// Whether anonymous memory grew throughout.
    pub is_steady: bool,
    /// The change in each part. A part that was unknown at either end counts as other anonymous memory.
    pub parts: Parts<i64>,
    /// The change in each process's share, the largest gain first. One that started or ended counts from or to nothing.
    pub processes: Vec<ProcessGrowth>,
    /// What lay between.
    pub series: Series,
}

/// The change in one process's share.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct ProcessGrowth {
    /// Its id.
    pub pid: u32,
    /// Its short name: a user's text.
    pub name: String,
    /// The change.
    pub bytes: i64,
    /// The same, for each second.
    pub bytes_per_second: i64,
}

impl Growth {
    /// What changed in the `span_ns` from `before` to `after`.
    pub fn between(before: &Footprint, after: &Footprint, span_ns: u64, series: Series) -> Self {
        let change = |before: u64, after: u64| after.cast_signed() - before.cast_signed();
        let rate = |bytes: i64| (bytes as f64 * 1e9 / span_ns.max(1) as f64) as i64;
        let known = |part: fn(&Parts) -> Option<u64>| Some(change(part(&before.parts)?, part(&after.parts)?));
        let bytes = change(before.resident_bytes, after.resident_bytes);
        let mut parts = Parts {
            heap_in_use: known(|parts| parts.heap_in_use),
            heap_freed: known(|parts| parts.heap_freed),
            huge_padding: known(|parts| parts.huge_padding),
            stacks: change(before.parts.stacks, after.parts.stacks),
            other_anonymous: 0,
            shared: change(before.parts.shared, after.parts.shared),
            files: change(before.parts.files, after.parts.files),
        };
        parts.other_anonymous = bytes - parts.named().iter().filter_map(|(_, bytes)| *bytes).sum::<i64>();
        let mut by_pid = std::collections::BTreeMap::new();
        for (footprint, sign) in [(before, -1), (after, 1)] {
            for process in &footprint.processes {
                let (name, bytes) = by_pid.entry(process.pid).or_insert((&process.name, 0));
                (*name, *bytes) = (&process.name, *bytes + sign * process.proportional_bytes.cast_signed());
            }
        }
        let growth = |(pid, (name, bytes)): (u32, (&String, i64))| ProcessGrowth {
            pid,
            name: name.clone(),
            bytes,
            bytes_per_second: rate(bytes),
        };
        let mut processes: Vec<_> = by_pid.into_iter().map(growth).collect();
        processes.sort_by_key(|process| -process.bytes);
        let is_steady = series.trend().is_some();
        Self { span_ns, bytes, bytes_per_second: rate(bytes), is_steady, parts, processes, series }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn trend(bytes_at: impl Fn(u64) -> u64) -> Option<u64> {
        let mut series = Series::default();
        (0..1000).for_each(|ns| series.push(ns, bytes_at(ns)));
        assert!(series.0.len() <= MOST_POINTS);
        series.trend().map(|trend| trend.bytes)
    }

    #[test]
    fn only_growth_that_goes_on_is_a_trend() {
        let about_1000 = |bytes: Option<u64>| bytes.is_some_and(|bytes| (900..1100).contains(&bytes));
        assert!(about_1000(trend(|ns| 5000 + ns)));
        assert!(about_1000(trend(|ns| ns + ns % 10 * 300)), "a leak under a sawtooth");
        assert_eq!(trend(|ns| ns.min(750 + ns.saturating_sub(750) / 2)), Some(874), "no more than it ever held");
        assert_eq!(trend(|_| 5000), None);
        assert_eq!(trend(|ns| ns % 90 * 300), None, "a sawtooth");
        assert_eq!(trend(|ns| ns.min(700)), None, "a start-up");
        assert_eq!(trend(|ns| ns / 600 * 5000), None, "a step");
        assert_eq!(trend(|ns| if ns < 990 { ns } else { 0 }), None, "given back");
        assert_eq!(Series::default().trend(), None);
    }

    #[test]
    fn a_part_that_was_unknown_at_one_end_grows_as_other_memory() {
        let footprint = |heap_in_use: Option<u64>, other_anonymous| Footprint {
            resident_bytes: heap_in_use.unwrap_or(0) + other_anonymous,
            parts: Parts { heap_in_use, other_anonymous, ..Parts::default() },
            ..Footprint::default()
        };
        let growth =
            Growth::between(&footprint(None, 100), &footprint(Some(120), 10), 2_000_000_000, Series::default());
        assert_eq!((growth.parts.heap_in_use, growth.parts.other_anonymous, growth.bytes_per_second), (None, 30, 15));
    }
}
