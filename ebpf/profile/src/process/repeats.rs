//! An estimate of repeat faults that needs no privilege.
//!
//! A first touch raises a process's peak of resident memory by a page, so the faults beyond that rise are repeats.
//! Mapped files raise it by more, which makes the estimate low. Copies after a fork make it high. A process whose
//! memory grows faster than a page for each fault, as with huge pages, gives no estimate.

use std::collections::HashMap;

use faultline_process::tasks;

/// The kernel adds to its counts of resident pages in batches.
const SLACK_PAGES: u64 = 256;

#[derive(Clone, Copy, Default)]
struct Look {
    faults: u64,
    /// The faults again, once the rest had been read.
    faults_after: u64,
    peak_pages: u64,
    anonymous_pages: u64,
    /// Those of files and of shared memory, which one fault can map many of.
    other_pages: u64,
}

impl Look {
    fn at(pid: u32) -> Option<(u64, Self)> {
        // Faults first, so that a process that is growing shows no repeats.
        let (stat, status) = (tasks::process_stat(pid)?, tasks::status(pid).ok()?);
        let pages = |kib: u64| kib * 1024 / faultline_host::page_size() as u64;
        let look = Self {
            faults: stat.minflt,
            faults_after: tasks::process_stat(pid)?.minflt,
            peak_pages: pages(status.vmhwm?),
            anonymous_pages: pages(status.rssanon? + status.hugetlbpages.unwrap_or(0)),
            other_pages: pages(status.rssfile? + status.rssshmem?),
        };
        Some((stat.starttime, look))
    }

    /// Whether more anonymous memory has come since `earlier` than the faults could bring in small pages.
    fn outgrows(&self, earlier: &Self) -> bool {
        let new_peak = self.peak_pages.saturating_sub(earlier.peak_pages + self.other_pages);
        let gained = new_peak.max(self.anonymous_pages.saturating_sub(earlier.anonymous_pages));
        gained > 2 * self.faults_after.saturating_sub(earlier.faults) + SLACK_PAGES
    }
}

#[derive(Clone, Copy)]
struct Seen {
    first: Look,
    latest: Look,
    has_outgrown: bool,
}

impl Seen {
    fn then(self, latest: Look) -> Self {
        Self { latest, has_outgrown: self.has_outgrown || latest.outgrows(&self.latest), ..self }
    }
}

#[derive(Default)]
pub(super) struct Repeats {
    /// Each running process, by its id and start.
    running: HashMap<(u32, u64), Seen>,
    /// The faults that were seen of the processes that have ended, and the repeats among them.
    ended: (u64, u64),
}

impl Repeats {
    /// With `from_now`, what a process did before its first look is left out.
    pub(super) fn look(&mut self, pids: impl Iterator<Item = u32>, from_now: bool) {
        let mut before = std::mem::take(&mut self.running);
        for (pid, (start, look)) in pids.filter_map(|pid| Some((pid, Look::at(pid)?))) {
            let first = if from_now { look } else { Look::default() };
            let seen = before.remove(&(pid, start)).unwrap_or(Seen { first, latest: first, has_outgrown: false });
            self.running.insert((pid, start), seen.then(look));
        }
        self.ended = before.values().fold(self.ended, add);
    }

    /// The repeats among `faults`, if most of those were seen. An ended process no longer tells its peak.
    pub(super) fn among(&self, faults: u64) -> Option<u64> {
        let (seen, repeats) = self.running.values().fold(self.ended, add);
        (seen > faults / 2 || faults == 0).then(|| (repeats as f64 * faults as f64 / seen.max(1) as f64) as u64)
    }
}

fn add((seen, repeats): (u64, u64), Seen { first, latest, has_outgrown }: &Seen) -> (u64, u64) {
    if *has_outgrown {
        return (seen, repeats);
    }
    let faults = latest.faults.saturating_sub(first.faults);
    (seen + faults, repeats + faults.saturating_sub(latest.peak_pages.saturating_sub(first.peak_pages)))
}
