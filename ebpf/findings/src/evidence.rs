//! What the rules look at, and the questions that several of them ask of it.

use std::fmt;

use faultline_account::outcome::{Outcome, Program};
use faultline_account::text::{bytes, duration};
use faultline_account::{Blame, Culprit, EventKind, FaultKind, Group, Measurement, Row, ThreadRole};

use crate::{Cause, CodeLine, Finding};

/// A cost is worth a cure from this share of the threads' time, and from this much in all.
const NOTABLE: (f64, u64) = (0.08, 10_000_000);
/// A function is named if it has this share of a blame.
const CHIEF_SHARE: f64 = 0.2;

pub(crate) const ALLOCATORS_CALLS: &str =
    "The allocator makes these calls: have it keep more memory, and take it in larger steps.";

/// All that is known of a run.
#[derive(Clone, Copy, Debug)]
pub struct Evidence<'a> {
    /// What was measured.
    pub measurement: &'a Measurement,
    /// The replay's result, if it was a replay and there is one yet.
    pub outcome: Option<&'a Outcome>,
    /// The program's result, if it was a program and there is one yet.
    pub program: Option<&'a Program>,
    /// The names of the traces, or the words of the command.
    pub subject: &'a [String],
    /// Whether it is a recording, whose report has the functions and sites too.
    pub is_recorded: bool,
    /// Whether the host that ran it has transparent huge pages on, so that trying them can lead somewhere.
    pub offers_huge_pages: bool,
}

/// A time that is worth a cure.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Cost {
    ns: u64,
    share: f64,
}

/// The function with most of a blame, at its costliest line.
pub(crate) struct Blamed<'a> {
    pub(crate) culprit: &'a Culprit,
    /// The whole function's share of the blame.
    pub(crate) share: f64,
    pub(crate) at: Option<CodeLine>,
}

impl<'a> Evidence<'a> {
    /// The evidence of a measurement alone.
    pub fn of(measurement: &'a Measurement) -> Self {
        Self { measurement, outcome: None, program: None, subject: &[], is_recorded: false, offers_huge_pages: true }
    }

    /// Whether it is a command or a process, not a replay.
    pub fn is_program(&self) -> bool {
        self.measurement.threads.iter().any(|thread| thread.role == ThreadRole::Program)
    }

    /// The threads' time: on a CPU for the program, or held up by its memory. A crowded machine does not change it.
    pub(crate) fn active_ns(&self) -> u64 {
        let account = &self.measurement.account;
        let on_cpu_ns = account.total_ns().saturating_sub(account.group_ns(Group::Waiting));
        (on_cpu_ns + self.row_ns(&[Row::LockWait]) + self.asleep_in_faults_ns())
            .saturating_sub(self.row_ns(&[Row::Probe]))
    }

    /// All that faults and mapping calls cost.
    pub(crate) fn memory_ns(&self) -> u64 {
        let rows =
            [Row::FaultTrace, Row::FaultGuest, Row::FaultOther, Row::Mmap, Row::Munmap, Row::Madvise, Row::LockWait];
        self.row_ns(&rows) + self.measurement.syscalls.mprotect.cpu_ns.unwrap_or(0) + self.asleep_in_faults_ns()
    }

    pub(crate) fn asleep_in_faults_ns(&self) -> u64 {
        self.measurement.files.iter().map(|file| file.asleep_ns).sum()
    }

    pub(crate) fn row_ns(&self, rows: &[Row]) -> u64 {
        rows.iter().filter_map(|row| self.measurement.account.get(row)).sum()
    }

    pub(crate) fn share(&self, ns: u64) -> f64 {
        (ns as f64 / self.active_ns().max(1) as f64).min(1.0)
    }

    /// For what is paid only once: its share of the run, sleep included.
    pub(crate) fn share_of_run(&self, ns: u64) -> f64 {
        let run_ns = self.measurement.span_ns.saturating_sub(self.row_ns(&[Row::Runqueue, Row::Probe]));
        self.share(ns).min(ns as f64 / run_ns.max(1) as f64)
    }

    /// `ns`, if it is worth a cure.
    pub(crate) fn cost(&self, ns: u64) -> Option<Cost> {
        let share = self.share(ns);
        (share >= NOTABLE.0 && ns >= NOTABLE.1 && self.active_ns() >= crate::SHORTEST_NS).then_some(Cost { ns, share })
    }

    /// The count and the time of one kind of fault, if both were measured.
    pub(crate) fn faults(&self, kind: FaultKind) -> Option<(u64, u64)> {
        let faults = &self.measurement.faults;
        faults.of_kind(kind).zip(faults.kinds.get(&kind)?.ns)
    }

    /// The places that have `blame`, those with most first.
    pub fn culprits(&self, blame: Blame) -> impl Iterator<Item = &'a Culprit> + use<'a> {
        self.measurement.culprits.iter().filter(move |culprit| culprit.blame == blame)
    }

    /// An estimate of all that was blamed so.
    pub(crate) fn blamed_ns(&self, blame: Blame) -> u64 {
        self.culprits(blame).next().map_or(0, |culprit| (culprit.weight_ns as f64 / culprit.share) as u64)
    }

    pub(crate) fn blamed(&self, blame: Blame) -> Option<Blamed<'a>> {
        let share = |culprit: &Culprit| -> f64 {
            self.culprits(blame)
                .filter(|other| other.frame.function == culprit.frame.function)
                .map(|other| other.share)
                .sum()
        };
        let shares = self.culprits(blame).map(|culprit| (culprit, share(culprit)));
        let (culprit, share) = shares.reduce(|best, next| if next.1 > best.1 { next } else { best })?;
        (share >= CHIEF_SHARE).then(|| Blamed { culprit, share, at: CodeLine::of(&culprit.frame) })
    }

    /// The sentence that names the code with `blame`, such as "It is touched in f (a.c:1).", and that code.
    pub(crate) fn place(&self, blame: Blame, start: &str) -> (String, Option<CodeLine>) {
        let named = self.blamed(blame).filter(|blamed| blamed.at.is_some());
        named.map_or_else(Default::default, |blamed| (format!(" {start}{}.", blamed.within()), blamed.at))
    }
}

impl Blamed<'_> {
    /// " in f (a.c:1)", with its share unless that is nearly all. It is empty for code with no name.
    pub(crate) fn within(&self) -> String {
        match &self.at {
            Some(at) if self.share >= 0.8 => format!(" in {at}"),
            Some(at) => format!(" in {at}, for about {:.0}% of that", (self.share * 10.0).round() * 10.0),
            None => String::new(),
        }
    }

    /// `own`, unless the calls are not the program's to change.
    pub(crate) fn cure(&self, own: &'static str) -> &'static str {
        let is_call = !matches!(self.culprit.call, None | Some(EventKind::Fault | EventKind::Fork));
        if is_call && self.culprit.is_by_allocator { ALLOCATORS_CALLS } else { own }
    }

    /// "mprotect of 256 MiB", or "page faults".
    pub(crate) fn call(&self) -> String {
        match (self.culprit.call, self.culprit.bytes) {
            (Some(EventKind::Fault), _) => "page faults".to_owned(),
            (Some(call), 0) => call.to_string(),
            (Some(call), size) => format!("{call} of {}", bytes(size)),
            (None, _) => "another system call".to_owned(),
        }
    }
}

impl Cost {
    pub(crate) fn finding(
        self,
        cause: Cause,
        summary: String,
        cure: impl Into<String>,
        at: Option<CodeLine>,
    ) -> Finding {
        Finding { cause, ns: Some(self.ns), bytes: None, share: self.share, summary, cure: cure.into(), at }
    }
}

impl fmt::Display for Cost {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}, {:.0}% of the time", duration(self.ns), 100.0 * self.share)
    }
}
