//! A row per interval, as `stat -I` prints them.

use serde::Serialize;

use crate::account::Work;
use faultline_account::text;
use faultline_account::{Measurement, ResidentProcess, Row};

/// A header comes again after this many rows, so that one is always on the screen.
const ROWS_PER_HEADER: usize = 22;

/// What happened in one stretch of a run.
#[derive(Clone, Debug, Serialize)]
pub struct Interval {
    interval: Bounds,
    accesses: Option<u64>,
    #[serde(flatten)]
    measurement: Measurement,
}

/// Counted from when measuring began.
#[derive(Clone, Copy, Debug, Serialize)]
struct Bounds {
    start_ns: u64,
    end_ns: u64,
}

impl Interval {
    /// The stretch between two cumulative measurements, in which `accesses` were replayed.
    pub fn between(earlier: &Measurement, later: &Measurement, accesses: Option<u64>) -> Self {
        let interval = Bounds { start_ns: earlier.span_ns, end_ns: later.span_ns };
        Self { interval, accesses, measurement: later.since(earlier) }
    }

    /// Each column's name, least width and text.
    fn cells(&self) -> Vec<(String, usize, String)> {
        let Self { interval, accesses, measurement } = self;
        let mut cells = vec![("time".to_owned(), 8, format!("{:.3}", interval.end_ns as f64 / 1e9))];
        if let Some(accesses) = accesses {
            let rate = *accesses as f64 * 1e9 / measurement.span_ns.max(1) as f64;
            cells.push(("accesses/s".to_owned(), 0, text::quantity(rate)));
        }
        let mut shares: Vec<(&str, Option<f64>)> = Vec::new();
        let work = Work::of(measurement);
        // A column that came and went with its row would bring a new header each time.
        let applies = |row: &Row| !(work.is_program() && matches!(row, Row::Access | Row::Tier | Row::Blocked));
        if work.is_program() {
            cells.push(("at work".to_owned(), 0, format!("{:.2}", work.mean_threads())));
            cells.push(("idle".to_owned(), 0, text::count(work.threads().1.len() as u64)));
        }
        for (row, _) in
            measurement.account.rows().filter(|&(row, ns)| applies(row) || ns > Some(0) && work.includes(row))
        {
            let share = work.share(row);
            match shares.last_mut() {
                Some((name, sum)) if *name == column(row) => {
                    *sum = sum.iter().chain(&share).copied().reduce(|a, b| a + b)
                }
                _ => shares.push((column(row), share)),
            }
        }
        let percent = |share: f64| format!("{:.0}%", share * 100.0);
        cells.extend(shares.into_iter().map(|(name, share)| (text::printable(name), 4, text::known(share, percent))));
        cells.push(("faults".to_owned(), 8, text::known(measurement.faults.count, text::count)));
        let about = if measurement.estimates.get("faults.repeat") > Some(&0) { "~" } else { "" };
        let repeats = text::known(measurement.faults.repeat, |repeats| about.to_owned() + &text::count(repeats));
        cells.push(("repeats".to_owned(), 8, repeats));
        cells.push(("p99".to_owned(), 8, text::known(measurement.faults.p99_ns, text::duration)));
        if work.is_program() {
            let resident = measurement.resident.as_ref();
            cells.push(("resident".to_owned(), 9, text::known(resident.map(|all| all.bytes), text::bytes)));
            let largest = resident.filter(|all| all.process_count > 1).and_then(|all| all.processes.first());
            let named =
                |process: &ResidentProcess| format!("{} in {}", text::bytes(process.anonymous_bytes), process.pid);
            cells.push(("largest".to_owned(), 19, text::known(largest, named)));
        }
        cells.push(("lost".to_owned(), 0, text::count(measurement.lost_events)));
        cells
    }
}

/// The column that a row is added to. The rows of one column are neighbours in the account.
fn column(row: &Row) -> &str {
    match row {
        Row::UserOther => "other",
        Row::FaultTrace | Row::FaultGuest | Row::FaultOther => "fault",
        Row::Mmap | Row::Munmap | Row::Madvise => "map",
        Row::KernelOther => "kernel",
        Row::LockWait => "lock",
        Row::Runqueue => "runq",
        Row::Unexplained => "unexpl",
        _ => row.key(),
    }
}

/// Turns intervals into the rows of a table.
#[derive(Debug, Default)]
pub struct IntervalTable {
    header: String,
    rows_since_header: usize,
}

impl IntervalTable {
    /// The line for `interval`, after a header if one is due or the columns have changed.
    pub fn row(&mut self, interval: &Interval) -> String {
        let (mut names, mut values) = (Vec::new(), Vec::new());
        for (name, least, value) in interval.cells() {
            let width = least.max(name.chars().count());
            names.push(format!("{name:>width$}"));
            values.push(format!("{value:>width$}"));
        }
        let (header, row) = (names.join(" ") + "\n", values.join(" ") + "\n");
        if header == self.header && self.rows_since_header < ROWS_PER_HEADER {
            self.rows_since_header += 1;
            return row;
        }
        *self = Self { header, rows_since_header: 1 };
        self.header.clone() + &row
    }
}
