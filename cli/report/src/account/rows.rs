//! Which rows a view shows, and what their shares are of. `stat`, `top`, `-I` and the page all ask here.
//!
//! A program may park any number of threads, and their sleep says nothing about its speed. So its shares are of the
//! *time at work*: on a CPU, or waiting for one. A replay's thread sleeps only when it is held up, so there all counts.

use faultline_account::{Account, Group, Measurement, Row, Thread, ThreadRole};

/// A thread is idle if it has less than one part in this many of both its own time and all the threads' work.
const IDLE_PARTS: u64 = 100;

/// A measurement, seen as time at work.
#[derive(Clone, Copy, Debug)]
pub struct Work<'a> {
    measurement: &'a Measurement,
    is_program: bool,
}

/// One row as it is shown.
#[derive(Clone, Copy, Debug)]
pub struct RowView<'a> {
    /// The row.
    pub row: &'a Row,
    /// Its time, if that was measured.
    pub ns: Option<u64>,
    /// Its share (0 to 1) of the time at work. A program's sleep has none.
    pub share: Option<f64>,
    /// What to call it: for a replay its key, and for a program what it holds. A phase's is a user's text.
    pub name: &'a str,
    /// Whether it is a phase of the user's that no sample fell in. Its code may have run all the same, under names that no rule has.
    pub is_unmatched: bool,
}

impl<'a> Work<'a> {
    /// The work in `measurement`.
    pub fn of(measurement: &'a Measurement) -> Self {
        Self { measurement, is_program: measurement.threads.iter().any(|thread| thread.role == ThreadRole::Program) }
    }

    /// Whether it is a command's or a process's, not a replay's.
    pub fn is_program(self) -> bool {
        self.is_program
    }

    /// Whether the time in `row` is time at work.
    pub fn includes(self, row: &Row) -> bool {
        !(self.is_program && *row == Row::Blocked)
    }

    /// The time at work, summed over the threads.
    pub fn total_ns(self) -> u64 {
        self.in_account(&self.measurement.account)
    }

    /// The share (0 to 1) of the time at work that is in `row`.
    pub fn share(self, row: &Row) -> Option<f64> {
        let (ns, total_ns) = (self.measurement.account.get(row)?, self.total_ns());
        (self.includes(row) && total_ns > 0).then(|| ns as f64 / total_ns as f64)
    }

    /// How many threads were at work, on average.
    pub fn mean_threads(self) -> f64 {
        self.total_ns() as f64 / self.measurement.span_ns.max(1) as f64
    }

    /// The row with the most time at work.
    pub fn largest(self) -> Option<&'a Row> {
        let rows = self.measurement.account.measured().filter(|&(row, ns)| ns > 0 && self.includes(row));
        rows.max_by_key(|&(_, ns)| ns).map(|(row, _)| row)
    }

    /// The threads that worked, the busiest first and helpers last; and a program's idle ones. One that had ended
    /// before an interval is neither.
    pub fn threads(self) -> (Vec<&'a Thread>, Vec<&'a Thread>) {
        let total_ns = self.total_ns();
        let works = |thread: &&Thread| {
            let parts = self.in_account(&thread.account).saturating_mul(IDLE_PARTS);
            !self.is_program || parts > 0 && parts >= thread.span_ns.min(total_ns)
        };
        let (mut working, idle): (Vec<_>, Vec<_>) =
            self.measurement.threads.iter().filter(|thread| thread.span_ns > 0).partition(works);
        working
            .sort_by_key(|thread| (thread.role == ThreadRole::Helper, std::cmp::Reverse(on_cpu_ns(&thread.account))));
        (working, idle)
    }

    /// The rows that can apply, in order.
    pub fn rows(self) -> impl Iterator<Item = RowView<'a>> {
        let Measurement { account, witness, .. } = self.measurement;
        let view = move |(row, ns): (&'a Row, Option<u64>)| RowView {
            row,
            ns,
            share: self.share(row),
            name: if self.is_program { plain_name(row) } else { row.key() },
            is_unmatched: ns == Some(0) && matches!(row, Row::Phase(_)) && witness.user_samples > 0,
        };
        let may_be_empty = move |row: &Row| !self.is_program && !matches!(row, Row::Tier | Row::LockWait);
        account.rows().map(view).filter(move |view| view.ns > Some(0) || view.is_unmatched || may_be_empty(view.row))
    }

    fn in_account(self, account: &Account) -> u64 {
        account.measured().filter(|(row, _)| self.includes(row)).fold(0, |sum, (_, ns)| sum.saturating_add(ns))
    }
}

/// The time that `account`'s threads held a CPU.
pub(super) fn on_cpu_ns(account: &Account) -> u64 {
    account.total_ns().saturating_sub(account.group_ns(Group::Waiting))
}

fn plain_name(row: &Row) -> &str {
    match row {
        Row::UserOther => "own code",
        Row::FaultTrace => "file faults",
        Row::FaultGuest => "anon faults",
        Row::FaultOther => "other faults",
        Row::Mmap => "mmap, brk",
        Row::Munmap => "munmap, exit",
        Row::KernelOther => "other kernel",
        Row::LockWait => "lock waits",
        Row::Runqueue => "CPU waits",
        Row::Blocked => "asleep",
        Row::Probe => "measuring",
        row => row.key(),
    }
}
