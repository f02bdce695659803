//! The fallback for another program: its threads' figures in `/proc`, read many times a second.
//!
//! A thread's last moments, and threads that live between two looks, are missed. But a process keeps totals for its
//! ended threads and for the children that it has waited for, so their faults and CPU time still go into one entry.

use std::collections::BTreeMap;

use faultline_account::{Resident, ThreadRole};
use faultline_process::Members;
use procfs::process::Stat;

use super::repeats::Repeats;
use super::{may_watch, resident};
use crate::reading::{OTHERS, Reading, Readings};
use faultline_process::tasks::{self, Usage};

pub(super) struct Polled {
    members: Members,
    /// By thread id.
    threads: BTreeMap<u32, Seen>,
    ended: Readings,
    /// The whole family's totals at the first look, and the highest since.
    first: Usage,
    latest: Usage,
    /// When the previous look began; zero during the first.
    polled_ns: u64,
    repeats: Repeats,
}

struct Seen {
    pid: u32,
    stat: Stat,
    first: Usage,
    latest: Usage,
}

impl Seen {
    fn reading(&self, tid: u32) -> Reading {
        let reading = Reading::between(&self.first, &self.latest, 0);
        Reading { name: self.stat.comm.clone(), pid: self.pid, tid, role: ThreadRole::Program, ..reading }
    }
}

impl Polled {
    pub(super) fn start(members: &Members, is_held: bool) -> Self {
        let mut polled = Self {
            members: members.clone(),
            threads: BTreeMap::new(),
            ended: Readings::default(),
            first: Usage::default(),
            latest: Usage::default(),
            polled_ns: 0,
            repeats: Repeats::default(),
        };
        polled.poll();
        polled.first = polled.latest;
        // Its peak so far is ours, and exec starts a new one.
        if is_held {
            polled.repeats = Repeats::default();
        }
        polled
    }

    pub(super) fn poll(&mut self) {
        let began_ns = faultline_host::now_ns();
        let family = self.members.list().into_iter().filter(|&pid| may_watch(pid));
        let family: Vec<(u32, Vec<u32>)> = family.map(|pid| (pid, tasks::threads(pid).unwrap_or_default())).collect();
        let mut before = std::mem::take(&mut self.threads);
        let totals = Usage::of_processes(family.iter().map(|(pid, _)| *pid));
        self.repeats.look(family.iter().map(|(pid, _)| *pid), self.polled_ns == 0);
        for (pid, tids) in family {
            for tid in tids {
                if let Some(seen) = self.look_at(pid, tid, &mut before) {
                    self.threads.insert(tid, seen);
                }
            }
        }
        before.iter().for_each(|(tid, seen)| self.ended.add_ended(seen.reading(*tid)));
        self.latest.raise_to(totals);
        self.polled_ns = began_ns;
    }

    fn look_at(&self, pid: u32, tid: u32, before: &mut BTreeMap<u32, Seen>) -> Option<Seen> {
        let (latest, stat) = Usage::of_task(&tasks::task_folder(pid, tid))?;
        let is_known = before.get(&tid).is_some_and(|seen| seen.stat.starttime == stat.starttime);
        Some(match is_known.then(|| before.remove(&tid)).flatten() {
            // A zombie is not asleep.
            Some(seen) if has_exited(&seen.stat) && has_exited(&stat) => seen,
            Some(seen) => Seen { stat, latest, ..seen },
            None if self.polled_ns == 0 => Seen { pid, stat, first: latest, latest },
            None => {
                let born_by_ns = latest.at_ns.saturating_sub(latest.cpu_ns + latest.runqueue_ns.unwrap_or(0));
                Seen { pid, stat, first: Usage { at_ns: born_by_ns, ..Usage::default() }, latest }
            }
        })
    }

    pub(super) fn resident(&self) -> Option<Resident> {
        resident::of(self.threads.iter().map(|(&tid, seen)| (seen.pid, tid, seen.stat.comm.clone())))
    }

    pub(super) fn read(&mut self) -> Readings {
        self.poll();
        let mut readings = self.ended.clone();
        self.threads.iter().for_each(|(tid, seen)| readings.add(seen.reading(*tid)));
        let listed = readings.total();
        let cpu_ns = (self.latest.cpu_ns - self.first.cpu_ns).saturating_sub(listed.cpu_ns);
        let faults = (self.latest.faults - self.first.faults).saturating_sub(listed.rusage_faults);
        // A running thread's own CPU figure lags by up to a tick, which is no sign of a missed thread.
        if faults > 0 || cpu_ns > 10_000_000 {
            readings.add(Reading {
                name: "ended threads".to_owned(),
                tid: OTHERS,
                role: ThreadRole::Program,
                span_ns: cpu_ns,
                own_ns: cpu_ns,
                cpu_ns,
                faults: [0, 0, faults],
                rusage_faults: faults,
                major_faults: (self.latest.major_faults - self.first.major_faults).saturating_sub(listed.major_faults),
                ..Reading::default()
            });
        }
        let repeats = self.repeats.among(readings.total().rusage_faults);
        readings.iter_mut().take(1).for_each(|root| root.estimated_repeats = repeats);
        readings
    }
}

fn has_exited(stat: &Stat) -> bool {
    matches!(stat.state, 'Z' | 'X')
}
