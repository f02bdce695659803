//! An estimate of repeat faults that needs no privilege.
//!
//! A first touch raises a process's peak of resident memory by a page, so the faults beyond that rise are repeats.
//! Huge pages and mapped files raise it by more, which makes the estimate low. Copies after a fork make it high.

use std::collections::HashMap;

use faultline_process::tasks;

#[derive(Clone, Copy, Default)]
struct Look {
    faults: u64,
    peak_pages: u64,
}

#[derive(Default)]
pub(super) struct Repeats {
    /// The first and the latest look at each running process, by its id and start.
    running: HashMap<(u32, u64), (Look, Look)>,
    /// The faults that were seen of the processes that have ended, and the repeats among them.
    ended: (u64, u64),
}

impl Repeats {
    /// With `from_now`, what a process did before its first look is left out.
    pub(super) fn look(&mut self, pids: impl Iterator<Item = u32>, from_now: bool) {
        let mut before = std::mem::take(&mut self.running);
        for pid in pids {
            // Faults first, so that a process that is growing shows no repeats.
            let Some(stat) = tasks::process_stat(pid) else { continue };
            let Some(peak_bytes) = tasks::peak_resident_bytes(pid) else { continue };
            let look = Look { faults: stat.minflt, peak_pages: peak_bytes / faultline_host::page_size() as u64 };
            let first = before.remove(&(pid, stat.starttime)).map(|(first, _)| first).or(from_now.then_some(look));
            self.running.insert((pid, stat.starttime), (first.unwrap_or_default(), look));
        }
        self.ended = before.values().fold(self.ended, add);
    }

    /// The repeats among `faults`, if most of those were seen. An ended process no longer tells its peak.
    pub(super) fn among(&self, faults: u64) -> Option<u64> {
        let (seen, repeats) = self.running.values().fold(self.ended, add);
        (seen >= faults / 2).then(|| (repeats as f64 * faults as f64 / seen.max(1) as f64) as u64)
    }
}

fn add((seen, repeats): (u64, u64), (first, latest): &(Look, Look)) -> (u64, u64) {
    let faults = latest.faults.saturating_sub(first.faults);
    (seen + faults, repeats + faults.saturating_sub(latest.peak_pages.saturating_sub(first.peak_pages)))
}
