//! Another program's threads, as the probes follow them from fork to their last switch.

use std::sync::Arc;
use std::time::{Duration, Instant};

use faultline_account::rules::{MappingRow, Rules};
use faultline_account::{self as account, Resident, Row, ThreadRole};
use faultline_ebpf::records::fl_usage;
use faultline_ebpf::{Budget, Bursts, FaultEvents, MappedObject, Session, Slot, Start};
use faultline_host::{Spacing, now_ns};
use faultline_process::Members;
use faultline_process::tasks::Usage;

use super::enrolment::Enrolment;
use super::whole::Whole;
use super::{CHORE_SHARE, resident};
use crate::gaps::{self, Clock, Extrapolator};
use crate::reading::{Reading, Readings};
use crate::tools::Tools;
use crate::{ProfileError, probed};

/// How often the hooks' counts are taken for the estimates, and a cgroup is listed: at most, and at least.
const CUTS: (Duration, Duration) = (Duration::from_millis(250), Duration::from_secs(5));
const LISTS: (Duration, Duration) = (Duration::from_millis(50), Duration::from_millis(100));
const FEW_ENDED: usize = 16;

pub(super) struct Followed {
    session: Arc<Session>,
    /// Those of a command's first thread. Later ones inherit them, so they are kept until the end.
    events: Option<FaultEvents>,
    ended: Readings,
    whole: Whole,
    /// A command's first thread, until its account has begun.
    held: Option<Slot>,
    /// For a cgroup, which processes can come into by other ways than a fork.
    newcomers: Option<(Enrolment, Spacing)>,
    /// With their limit.
    bursts: Option<(Bursts, f64)>,
    /// Only a session with its events on the CPUs can have gaps.
    extrapolator: Option<Extrapolator>,
    cuts: Spacing,
}

impl Followed {
    /// Follows the `members`: from now on, or the one that is `held` from its exec.
    pub(super) fn start(
        session: Arc<Session>,
        members: &Members,
        held: Option<u32>,
        limit: Option<f64>,
        tools: &Tools,
    ) -> Result<Self, ProfileError> {
        let clock = session.is_on_cpus().then(|| Clock {
            period_ns: tools.period_ns,
            sample_ns: tools.sample_cost_ns(u64::MAX),
            switch_ns: tools.switch_cost_ns(0),
        });
        session.resume().map_err(ProfileError::Probes)?;
        let (mut whole, mut enrolment) = (Whole::of(members), Enrolment::of(members.clone()));
        let enrolled = held.map(|pid| session.enrol(pid, Start::AtExec)).transpose().map_err(ProfileError::Probes)?;
        if held.is_none() {
            tools.span.open();
            enrolment.begin(&session, tools)?;
            whole.begin();
        }
        let keep_to = |(limit, clock): (f64, Clock)| {
            let budget = Budget { limit, sample_period_ns: clock.period_ns, sample_ns: clock.sample_ns };
            Bursts::start(session.clone(), budget).map(|bursts| (bursts, limit))
        };
        let bursts = limit.zip(clock).map(keep_to).transpose().map_err(ProfileError::trying("start the bursts"))?;
        let (held, events) = enrolled.unzip();
        Ok(Self {
            session,
            events,
            ended: Readings::default(),
            whole,
            held,
            newcomers: members.cgroup().map(|_| (enrolment, Spacing::new(CHORE_SHARE, LISTS))),
            bursts,
            extrapolator: clock.map(Extrapolator::new),
            cuts: Spacing::new(CHORE_SHARE, CUTS),
        })
    }

    /// Gives whether threads are ending fast enough to use up the slots, were they left for long.
    pub(super) fn keep_up(&mut self, tools: &Tools) -> bool {
        self.whole.look_now_and_then();
        let ended = self.collect_ended();
        if let Some((enrolment, lists)) = &mut self.newcomers
            && let Some(_turn) = lists.turn()
        {
            enrolment.keep_up(&self.session, tools);
        }
        if let Some(extrapolator) = &mut self.extrapolator
            && let Some(_turn) = self.cuts.turn()
        {
            extrapolator.cut(&hooked_readings(&self.session, &self.ended, &tools.rules).total());
        }
        ended > FEW_ENDED
    }

    /// Takes the last readings of the threads that have ended, frees their slots for new ones, and counts them.
    fn collect_ended(&mut self) -> usize {
        let ended: Vec<Slot> = self.session.slots().into_iter().filter(Slot::has_ended).collect();
        if let Some(root) = self.held.take_if(|slot| slot.read().start_ns != 0).map(|slot| slot.read()) {
            let fl_usage { cpu_ns, faults, major_faults, .. } = root.first_usage;
            self.whole.first = Some(Usage { cpu_ns, faults, major_faults, ..Usage::default() });
        }
        for &slot in &ended {
            reading(slot).into_iter().for_each(|reading| self.ended.add_ended(reading));
            self.session.release(slot);
        }
        ended.len()
    }

    pub(super) fn read(&self, tools: &Tools) -> Readings {
        let mut readings = hooked_readings(&self.session, &self.ended, &tools.rules);
        self.extrapolator.iter().for_each(|extrapolator| gaps::fill(&mut readings, extrapolator));
        if let Some((bursts, limit)) = &self.bursts {
            let totals = bursts.totals();
            totals.failure.into_iter().for_each(|why| tools.caveat(format!("Bursts were left out: {why}.")));
            readings.bursts = Some(account::Bursts {
                max_overhead_percent: (limit * 1e8).round() / 1e6,
                gaps: totals.gaps,
                hooked_ns: totals.hooked_ns,
                cost_ns: totals.cost_ns,
            });
        }
        readings
    }

    pub(super) fn resident(&self) -> Option<Resident> {
        let living = self.session.slots().into_iter().filter(|slot| !slot.has_ended());
        resident::of(living.map(|slot| (slot.ids().0, slot.ids().1, slot.name())))
    }

    /// Ends every account. A process is reported as exited a moment before its last switch, which is waited for.
    pub(super) fn stop(&mut self, exited: &[u32], tools: &Tools) {
        self.bursts.iter_mut().for_each(|(bursts, _)| bursts.stop());
        let is_leaving = |slot: &Slot| !slot.has_ended() && exited.contains(&slot.ids().0);
        let started = Instant::now();
        while self.session.slots().iter().any(is_leaving) && started.elapsed() < Duration::from_secs(1) {
            std::thread::sleep(Duration::from_micros(100));
            self.session.sweep();
        }
        self.whole.look();
        self.session.retire_all();
        self.collect_ended();
        self.whole.beyond(&self.read(tools).total()).into_iter().for_each(|unseen| self.ended.add(unseen));
        self.events = None;
    }
}

/// Every thread's reading, with its gaps not yet filled in.
fn hooked_readings(session: &Session, ended: &Readings, rules: &Rules) -> Readings {
    session.sweep();
    let mut readings = ended.clone();
    session.slots().into_iter().filter_map(reading).for_each(|reading| readings.add(reading));
    apply_mapping_rules(session, rules, &mut readings);
    readings
}

/// Moves the faults on mappings that a rule names to that rule's row.
fn apply_mapping_rules(session: &Session, rules: &Rules, readings: &mut Readings) {
    const ROWS: [Row; 3] = [Row::FaultTrace, Row::FaultGuest, Row::FaultOther];
    for faults in session.mapping_faults() {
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

fn reading(slot: Slot) -> Option<Reading> {
    probed::reading(&slot.read(), ThreadRole::Program, now_ns())
}
