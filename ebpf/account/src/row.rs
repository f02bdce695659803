//! The rows of the account.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

/// One place that time can go. Rows sort in the order in which reports list them.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub enum Row {
    /// Decoding and decompressing the trace.
    Parse,
    /// Finding the page: page cache, hasher and table.
    Hash,
    /// Loading and storing guest bytes.
    Access,
    /// A further phase of user time, named by a phase rule.
    Phase(String),
    /// User time that no phase rule claims.
    UserOther,
    /// Moving pages between tiers.
    Tier,
    /// Page faults on the trace; for a command, on any file.
    FaultTrace,
    /// Page faults on guest memory; for a command, on anonymous memory.
    FaultGuest,
    /// All other page faults.
    FaultOther,
    /// `mmap`, with `mremap` and `brk`.
    Mmap,
    /// `munmap`, and tearing down the address space at exit.
    Munmap,
    /// `madvise`, with `mlock`.
    Madvise,
    /// All other time in the kernel.
    KernelOther,
    /// Waiting for the address-space lock, whether spinning, asleep or ready to run.
    LockWait,
    /// Ready to run, but waiting for a CPU.
    Runqueue,
    /// Asleep, waiting for input or another thread.
    Blocked,
    /// What measuring cost.
    Probe,
    /// Time that the other rows do not explain.
    Unexplained,
}

/// The kind of time that a row holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Group {
    /// The program's own code: the time that the virtual clock counts.
    User,
    /// Tier work, which is hidden from the virtual clock.
    Tier,
    /// The kernel, working for the program.
    Kernel,
    /// Off the CPU, or spinning for a lock.
    Waiting,
    /// The cost and the limits of measuring.
    Measuring,
}

impl Row {
    /// The rows that every account has, in order.
    pub const BUILT_IN: [Self; 17] = [
        Self::Parse,
        Self::Hash,
        Self::Access,
        Self::UserOther,
        Self::Tier,
        Self::FaultTrace,
        Self::FaultGuest,
        Self::FaultOther,
        Self::Mmap,
        Self::Munmap,
        Self::Madvise,
        Self::KernelOther,
        Self::LockWait,
        Self::Runqueue,
        Self::Blocked,
        Self::Probe,
        Self::Unexplained,
    ];

    /// The row with this JSON key: a built-in one, or else a [`Row::Phase`].
    pub fn named(key: &str) -> Self {
        Self::BUILT_IN.into_iter().find(|row| row.key() == key).unwrap_or_else(|| Self::Phase(key.to_owned()))
    }

    /// The row's JSON key. That of a [`Row::Phase`] is a user's text.
    pub fn key(&self) -> &str {
        match self {
            Self::Parse => "parse",
            Self::Hash => "hash",
            Self::Access => "access",
            Self::Phase(name) => name,
            Self::UserOther => "user_other",
            Self::Tier => "tier",
            Self::FaultTrace => "fault_trace",
            Self::FaultGuest => "fault_guest",
            Self::FaultOther => "fault_other",
            Self::Mmap => "mmap",
            Self::Munmap => "munmap",
            Self::Madvise => "madvise",
            Self::KernelOther => "kernel_other",
            Self::LockWait => "lock_wait",
            Self::Runqueue => "runqueue",
            Self::Blocked => "blocked",
            Self::Probe => "probe",
            Self::Unexplained => "unexplained",
        }
    }

    /// The kind of time that the row holds.
    pub fn group(&self) -> Group {
        match self {
            Self::Parse | Self::Hash | Self::Access | Self::Phase(_) | Self::UserOther => Group::User,
            Self::Tier => Group::Tier,
            Self::FaultTrace | Self::FaultGuest | Self::FaultOther => Group::Kernel,
            Self::Mmap | Self::Munmap | Self::Madvise | Self::KernelOther => Group::Kernel,
            Self::LockWait | Self::Runqueue | Self::Blocked => Group::Waiting,
            Self::Probe | Self::Unexplained => Group::Measuring,
        }
    }
}

impl fmt::Display for Row {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(&crate::text::printable(self.key()))
    }
}

impl From<String> for Row {
    fn from(key: String) -> Self {
        Self::named(&key)
    }
}

impl From<Row> for String {
    fn from(row: Row) -> Self {
        row.key().to_owned()
    }
}

/// How a row's figure was found.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Method {
    /// A clock was read at the start and the end of each spell.
    Timed,
    /// A share of a timed total, by counting samples.
    Sampled,
    /// It rests on a cost per event that was measured beforehand.
    Calibrated,
    /// What is left of a timed total when the other rows are taken off.
    Remainder,
    /// A part of it fell between bursts, and is a share of the kernel's own total, by counting samples.
    Estimated,
}

impl fmt::Display for Method {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(match self {
            Self::Timed => "timed",
            Self::Sampled => "sampled",
            Self::Calibrated => "calibrated",
            Self::Remainder => "remainder",
            Self::Estimated => "estimated",
        })
    }
}

/// How far to trust a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Accuracy {
    /// How the figure was found.
    pub method: Method,
    /// The figure may be off by this much either way: a 95% sampling interval and the calibration's error.
    pub error_ns: u64,
}

/// Nanoseconds per row. Every built-in row is present, and is `None` until it is set.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Account(BTreeMap<Row, Option<u64>>);

impl Default for Account {
    fn default() -> Self {
        Self(Row::BUILT_IN.into_iter().map(|row| (row, None)).collect())
    }
}

impl Account {
    /// The row's nanoseconds, if it was measured.
    pub fn get(&self, row: &Row) -> Option<u64> {
        self.0.get(row).copied().flatten()
    }

    /// Adds to a row, which then counts as measured.
    pub fn add(&mut self, row: Row, ns: u64) {
        let sum = self.0.entry(row).or_default();
        *sum = Some(sum.unwrap_or(0).saturating_add(ns));
    }

    /// Adds every measured row of `other`.
    pub fn merge(&mut self, other: &Self) {
        for (row, ns) in other.measured() {
            self.add(row.clone(), ns);
        }
    }

    /// Every row, in order.
    pub fn rows(&self) -> impl Iterator<Item = (&Row, Option<u64>)> {
        self.0.iter().map(|(row, ns)| (row, *ns))
    }

    /// The rows that were measured, in order.
    pub fn measured(&self) -> impl Iterator<Item = (&Row, u64)> {
        self.rows().filter_map(|(row, ns)| Some((row, ns?)))
    }

    /// The sum of the measured rows. With several threads it exceeds the wall time.
    pub fn total_ns(&self) -> u64 {
        self.measured().fold(0, |sum, (_, ns)| sum.saturating_add(ns))
    }

    /// The sum of the measured rows of one group.
    pub fn group_ns(&self, group: Group) -> u64 {
        self.measured().filter(|(row, _)| row.group() == group).fold(0, |sum, (_, ns)| sum.saturating_add(ns))
    }

    /// The measured row with the most time.
    pub fn largest(&self) -> Option<(&Row, u64)> {
        self.measured().max_by_key(|&(_, ns)| ns)
    }

    /// What was added since `earlier`. An estimated row that shrank gives zero.
    #[must_use]
    pub fn since(&self, earlier: &Self) -> Self {
        let less = |row: &Row, ns: u64| ns.saturating_sub(earlier.get(row).unwrap_or(0));
        Self(self.rows().map(|(row, ns)| (row.clone(), ns.map(|ns| less(row, ns)))).collect())
    }
}

impl FromIterator<(Row, u64)> for Account {
    fn from_iter<T: IntoIterator<Item = (Row, u64)>>(rows: T) -> Self {
        let mut account = Self::default();
        rows.into_iter().for_each(|(row, ns)| account.add(row, ns));
        account
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unmeasured_rows_are_null_and_phases_keep_their_names() {
        let account: Account = [(Row::Hash, 7), (Row::named("jit"), 3), (Row::named("hash"), 1)].into_iter().collect();
        let json = serde_json::to_string(&account).unwrap();
        assert!(json.starts_with(r#"{"parse":null,"hash":8,"access":null,"jit":3,"user_other":null,"#), "{json}");
        assert_eq!(serde_json::from_str::<Account>(&json).unwrap(), account);
        assert_eq!((account.total_ns(), account.largest()), (11, Some((&Row::Hash, 8))));
    }

    #[test]
    fn an_interval_keeps_unknown_rows_unknown() {
        let earlier: Account = [(Row::Hash, 7), (Row::Parse, 5)].into_iter().collect();
        let later: Account = [(Row::Hash, 9), (Row::Parse, 4)].into_iter().collect();
        let interval = later.since(&earlier);
        assert_eq!([Row::Hash, Row::Parse, Row::Mmap].map(|row| interval.get(&row)), [Some(2), Some(0), None]);
    }
}
