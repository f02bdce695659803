//! Takes readings of a job's threads.

use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};

use faultline_account::Counters;
use faultline_ebpf::{FaultEvents, Session, Slot, Start};
use faultline_host::lock;
use faultline_host::now_ns;
use faultline_profile::counters::{Scope, ThreadCounters};
use faultline_profile::reading::{Reading, Readings, add_counters};
use faultline_profile::tools::{Annotator, Meter, Tools};
use faultline_profile::{explain, probed};

use super::clocked::Clocked;
use super::{Member, Team};

/// What measures one thread.
#[derive(Clone)]
pub(super) enum Gauge {
    /// Holding the session keeps the slot from going to another thread while this one may still write to it.
    Probed(Arc<Session>, Slot),
    Clocked(Arc<Clocked>),
}

/// A thread that is being measured.
struct Seat {
    member: Arc<Member>,
    gauge: Gauge,
    counters: ThreadCounters,
    _events: Option<FaultEvents>,
}

impl Seat {
    fn reading(&self) -> Option<Reading> {
        let reading = match &self.gauge {
            Gauge::Probed(_, slot) => probed::reading(&slot.read(), self.member.role, now_ns())?,
            Gauge::Clocked(clocked) => clocked.reading(&self.member),
        };
        let Member { name, tid, role, .. } = &*self.member;
        Some(Reading { name: name.clone(), pid: std::process::id(), tid: *tid, role: *role, ..reading })
    }
}

pub(super) struct JobMeter {
    team: Arc<Team>,
    tools: Tools,
    books: Mutex<Books>,
}

#[derive(Default)]
struct Books {
    seats: Vec<Seat>,
    ended: Readings,
    ended_counters: Counters,
}

impl Books {
    fn close(&mut self, seat: &Seat) {
        seat.reading().into_iter().for_each(|reading| self.ended.add_ended(reading));
        add_counters(&mut self.ended_counters, seat.counters.read());
    }
}

impl JobMeter {
    pub(super) fn new(team: Arc<Team>, tools: Tools) -> Self {
        Self { team, tools, books: Mutex::default() }
    }

    /// Starts to measure a thread. The account begins last, so that the setting up is not in it.
    pub(super) fn seat(&self, member: &Arc<Member>) {
        if let Some(Err(error)) = self.tools.sampler.as_ref().map(|sampler| sampler.add_thread(member.tid)) {
            self.tools.caveat(format!("A thread's user time has no phases: {error}."));
        }
        let counters = ThreadCounters::open(member.tid, Scope::Thread);
        let mut books = lock(&self.books);
        books.seats.reserve(1);
        self.tools.span.open();
        let (gauge, events) = match self.tools.session() {
            Err(_) => (Gauge::Clocked(Arc::new(Clocked::start(member))), None),
            Ok(session) => {
                faultline_host::thread_cpu_ns(member.tid);
                let (slot, events) = match session.enrol(member.tid, Start::Now) {
                    Ok(enrolled) => enrolled,
                    Err(error) => return self.tools.lose_thread(&explain(&error)),
                };
                if member.is_idle.load(Ordering::Relaxed) {
                    slot.presume_idle();
                }
                (Gauge::Probed(session.clone(), slot), Some(events))
            }
        };
        books.seats.push(Seat { member: member.clone(), gauge, counters, _events: events });
    }

    pub(super) fn gauge(&self, member: &Arc<Member>) -> Option<Gauge> {
        lock(&self.books).seats.iter().find(|seat| Arc::ptr_eq(&seat.member, member)).map(|seat| seat.gauge.clone())
    }

    /// Takes a thread's last reading, on that thread.
    pub(super) fn unseat(&self, member: &Arc<Member>, is_last: bool) {
        let mut books = lock(&self.books);
        let seat = books.seats.extract_if(.., |seat| Arc::ptr_eq(&seat.member, member)).next();
        if let Some(Gauge::Probed(session, slot)) = seat.as_ref().map(|seat| &seat.gauge) {
            // The probes compare their figure with the kernel's CPU clock, which reading brings up to date.
            faultline_host::thread_cpu_ns(member.tid);
            session.retire(*slot);
        }
        let end_ns = now_ns();
        if let Some(seat) = seat {
            books.close(&seat);
            if let Gauge::Probed(session, slot) = seat.gauge {
                session.release(slot);
            }
        }
        self.tools.sampler.iter().for_each(|sampler| sampler.remove_thread(member.tid));
        if is_last {
            self.tools.span.end(end_ns);
        }
    }
}

impl Meter for JobMeter {
    fn tools(&self) -> &Tools {
        &self.tools
    }

    fn read(&self) -> (Readings, Counters) {
        let books = lock(&self.books);
        let (mut readings, mut counters) = (books.ended.clone(), books.ended_counters);
        for seat in &books.seats {
            seat.reading().into_iter().for_each(|reading| readings.add(reading));
            add_counters(&mut counters, seat.counters.read());
        }
        (readings, counters)
    }

    fn annotator(&self) -> Option<Box<dyn Annotator>> {
        Some(Box::new(self.team.placements.follow()))
    }

    fn stop(&self) {
        self.team.detach();
        self.tools.stop_as_of(now_ns());
        let mut books = lock(&self.books);
        std::mem::take(&mut books.seats).iter().for_each(|seat| books.close(seat));
    }
}
