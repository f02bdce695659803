//! Another program's threads, as the probes follow them from fork to their last switch.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use faultline_account::{Row, ThreadRole};
use faultline_ebpf::{FaultEvents, MappedObject, ProbeError, Session, Slot, Start};
use faultline_host::now_ns;

use super::whole::Whole;
use crate::error::explain;
use crate::reading::{Reading, Readings};
use crate::tools::Tools;
use crate::{ProfileError, probed};
use faultline_account::rules::{MappingRow, Rules};
use faultline_process::tasks;
use faultline_process::tasks::Usage;

pub(super) struct Followed {
    session: Arc<Session>,
    /// Those of the first threads. Later ones inherit them, so they are kept until the end.
    events: Vec<FaultEvents>,
    ended: Readings,
    whole: Whole,
    /// A command's first thread, until its account has begun.
    held: Option<Slot>,
}

impl Followed {
    pub(super) fn from_exec(session: Arc<Session>, pid: u32) -> Result<Self, ProfileError> {
        let (slot, events) = session.enrol(pid, Start::AtExec).map_err(ProfileError::Probes)?;
        Ok(Self { session, events: vec![events], ended: Readings::default(), whole: Whole::of(pid), held: Some(slot) })
    }

    pub(super) fn from_now(session: Arc<Session>, root: u32, tools: &Tools) -> Result<Self, ProfileError> {
        let (mut events, mut tried) = (Vec::new(), HashSet::new());
        // A thread that is not enrolled yet can start another, so look until there is nothing new.
        loop {
            let family = tasks::family(root);
            tried.extend(session.slots().iter().map(|slot| slot.read().tid));
            let threads = family.iter().flat_map(|(pid, tids)| tids.iter().map(move |tid| (*pid, *tid)));
            let new: Vec<(u32, u32)> = threads.filter(|&(_, tid)| tried.insert(tid)).collect();
            if new.is_empty() {
                let mut whole = Whole::of(root);
                whole.begin();
                return Ok(Self { session, events, ended: Readings::default(), whole, held: None });
            }
            for (pid, tid) in new {
                match session.enrol(tid, Start::Now) {
                    Ok((_, enrolled)) => events.push(enrolled),
                    Err(ProbeError::Gone) => {}
                    Err(ProbeError::NoDescriptors) => return Err(ProfileError::no_descriptors(tried.len())),
                    Err(error) if pid == root && events.is_empty() => return Err(ProfileError::Probes(error)),
                    // It was born of an enrolled thread since the list was made.
                    Err(ProbeError::Taken) => {}
                    Err(error) => tools.lose_thread(&explain(&error)),
                }
            }
        }
    }

    pub(super) fn keep_up(&mut self) {
        self.whole.look_now_and_then();
        self.collect_ended();
    }

    /// Takes the last readings of the threads that have ended, and frees their slots for new ones.
    fn collect_ended(&mut self) {
        let ended: Vec<Slot> = self.session.slots().into_iter().filter(Slot::has_ended).collect();
        if let Some(root) = self.held.take_if(|slot| slot.read().start_ns != 0).map(|slot| slot.read()) {
            let (faults, major_faults) = (root.rusage_base, root.major_base);
            self.whole.first = Some(Usage { cpu_ns: root.cpu_base_ns, faults, major_faults, ..Usage::default() });
        }
        for slot in ended {
            reading(slot).into_iter().for_each(|reading| self.ended.add_ended(reading));
            self.session.release(slot);
        }
    }

    pub(super) fn read(&self, rules: &Rules) -> Readings {
        let mut readings = self.ended.clone();
        self.session.slots().into_iter().filter_map(reading).for_each(|reading| readings.add(reading));
        self.apply_mapping_rules(rules, &mut readings);
        readings
    }

    /// Ends every account. A process is reported as exited a moment before its last switch, which is waited for.
    pub(super) fn stop(&mut self, exited: Option<u32>) {
        let is_leaving = |slot: &Slot| !slot.has_ended() && Some(slot.read().pid) == exited;
        let started = Instant::now();
        while self.session.slots().iter().any(is_leaving) && started.elapsed() < Duration::from_secs(1) {
            std::thread::sleep(Duration::from_micros(100));
        }
        self.whole.look();
        self.session.retire_all();
        self.collect_ended();
        self.whole.beyond(&self.ended.total()).into_iter().for_each(|unseen| self.ended.add(unseen));
        self.events.clear();
    }

    /// Moves the faults on mappings that a rule names to that rule's row.
    fn apply_mapping_rules(&self, rules: &Rules, readings: &mut Readings) {
        const ROWS: [Row; 3] = [Row::FaultTrace, Row::FaultGuest, Row::FaultOther];
        for faults in self.session.mapping_faults() {
            let (name, from) = match &faults.object {
                MappedObject::File(path) => (path.as_str(), 0),
                MappedObject::Heap => ("[heap]", 1),
                MappedObject::Stack => ("[stack]", 1),
                MappedObject::Anonymous => ("[anon]", 1),
            };
            let to = match rules.fault_row(name, faults.bytes) {
                Some(MappingRow::Trace) => 0,
                Some(MappingRow::Guest) => 1,
                Some(MappingRow::Other) => 2,
                None => continue,
            };
            if let Some(reading) = readings.holder_mut(faults.tid) {
                reading.shift(&ROWS[from], ROWS[to].clone(), faults.ns);
                let count = faults.count.min(reading.faults[from]);
                reading.faults[from] -= count;
                reading.faults[to] += count;
            }
        }
    }
}

fn reading(slot: Slot) -> Option<Reading> {
    probed::reading(&slot.read(), ThreadRole::Program, now_ns())
}
