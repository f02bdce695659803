//! The kernel's totals for whole processes, as a witness that no thread has gone unseen.
//!
//! A sum over the known threads would agree with the probes however many they had missed.

use std::time::Duration;

use faultline_account::{Row, ThreadRole};
use faultline_host::Spacing;
use faultline_process::Members;
use faultline_process::tasks::{self, Usage};

use super::CHORE_SHARE;
use crate::reading::{OTHERS, Reading};

/// A process that is not our child may be gone by the time that we learn of its end.
const LOOK: (Duration, Duration) = (Duration::from_millis(500), Duration::from_secs(5));
/// The CPU time of children that have been waited for comes in hundredths of a second.
const CPU_SLACK_NS: u64 = 30_000_000;

pub(super) struct Whole {
    /// `None` if `/proc` cannot be used, and for a cgroup, whose processes come with a past.
    members: Option<Members>,
    /// The totals when the account began.
    pub(super) first: Option<Usage>,
    /// The highest since. An orphan takes its part away.
    latest: Usage,
    looks: Spacing,
}

impl Whole {
    pub(super) fn of(members: &Members) -> Self {
        let members = (tasks::check_ours().is_ok() && members.cgroup().is_none()).then(|| members.clone());
        let mut looks = Spacing::new(CHORE_SHARE, LOOK);
        drop(looks.turn());
        Self { members, first: None, latest: Usage::default(), looks }
    }

    /// Takes the totals as the first ones. Every known thread's account must have begun.
    pub(super) fn begin(&mut self) {
        // Twice, since one look can miss a child that is reaped meanwhile.
        self.look();
        self.look();
        self.first = Some(self.latest);
    }

    /// No known thread's account may have ended before the thread did.
    pub(super) fn look(&mut self) {
        self.latest.raise_to(totals(self.members.as_ref()));
    }

    pub(super) fn look_now_and_then(&mut self) {
        if let Some(_turn) = self.looks.turn() {
            self.latest.raise_to(totals(self.members.as_ref()));
        }
    }

    /// What the processes did beyond `known`, the sum of their threads' last readings.
    pub(super) fn beyond(&self, known: &Reading) -> Option<Reading> {
        let first = self.first?;
        let faults = self.latest.faults.saturating_sub(first.faults + known.rusage_faults);
        let cpu_ns = self.latest.cpu_ns.saturating_sub(first.cpu_ns + known.cpu_ns);
        (faults > 0 || cpu_ns > CPU_SLACK_NS + known.cpu_ns / 50).then(|| Reading {
            name: "unseen threads".to_owned(),
            tid: OTHERS,
            role: ThreadRole::Program,
            span_ns: cpu_ns,
            rows: [(Row::Unexplained, cpu_ns)].into_iter().collect(),
            cpu_ns,
            unseen_cpu_ns: cpu_ns,
            rusage_faults: faults,
            major_faults: self.latest.major_faults.saturating_sub(first.major_faults + known.major_faults),
            missed: faults,
            ..Reading::default()
        })
    }
}

fn totals(members: Option<&Members>) -> Usage {
    Usage::of_processes(members.into_iter().flat_map(Members::list))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_faults_of_a_thread_that_nobody_knows_are_missed() {
        let mut whole = Whole::of(&Members::family_of(std::process::id()));
        whole.begin();
        let touch = || {
            std::hint::black_box(vec![1u8; 80 << 20]);
            faultline_host::Rusage::of_thread().faults
        };
        let faults = std::thread::spawn(touch).join().unwrap();
        whole.look();
        assert!(whole.beyond(&Reading::default()).unwrap().missed >= faults);
        let everything =
            Reading { rusage_faults: whole.latest.faults, cpu_ns: whole.latest.cpu_ns, ..Reading::default() };
        assert!(whole.beyond(&everything).is_none());
    }
}
