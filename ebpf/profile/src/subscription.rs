//! Events, one by one.

use std::time::{Duration, Instant};

use faultline_account::{Event, EventCounts, EventFilter, EventKind, FaultKind, Region};
use faultline_ebpf::records::{self as raw, fl_event};
use faultline_ebpf::{Probes, Reader};

use crate::tools::Annotator;
use crate::{Attachment, ProfileError};

/// The probes wake nobody, since that would slow the measured thread.
const POLL: Duration = Duration::from_millis(5);
/// While no events come, polls grow this far apart. The ring lasts five times as long.
const QUIET_POLL: Duration = Duration::from_millis(50);
/// The most records that one call reads.
const BATCH: usize = 8192;

const KINDS: [(raw::fl_kind, EventKind); 11] = [
    (raw::FL_KIND_FAULT, EventKind::Fault),
    (raw::FL_KIND_MMAP, EventKind::Mmap),
    (raw::FL_KIND_MUNMAP, EventKind::Munmap),
    (raw::FL_KIND_MADVISE, EventKind::Madvise),
    (raw::FL_KIND_MREMAP, EventKind::Mremap),
    (raw::FL_KIND_BRK, EventKind::Brk),
    (raw::FL_KIND_MLOCK, EventKind::Mlock),
    (raw::FL_KIND_MPROTECT, EventKind::Mprotect),
    (raw::FL_KIND_FORK, EventKind::Fork),
    (raw::FL_KIND_COMPACTION, EventKind::Compaction),
    (raw::FL_KIND_RECLAIM, EventKind::Reclaim),
];

pub(crate) fn event_kind(raw: raw::fl_kind) -> Option<EventKind> {
    KINDS.iter().find(|(known, _)| *known == raw).map(|&(_, kind)| kind)
}

/// The events that pass one filter, in the order in which they ended. It keeps the probes attached.
///
/// A reader that falls behind loses events, and they are counted. It never slows what is measured.
pub struct Subscription {
    reader: Reader,
    attachment: Attachment,
    annotator: Option<Box<dyn Annotator>>,
    pause: Duration,
    delivered: u64,
    closed: bool,
}

impl Subscription {
    pub(crate) fn open(attachment: Attachment, filter: &EventFilter) -> Result<Self, ProfileError> {
        let session =
            attachment.tools().session().map_err(|reason| ProfileError::NoEvents { reason: reason.into() })?;
        let kinds = KINDS.iter().filter(|(_, kind)| filter.wants(*kind)).map(|(bit, _)| 1 << bit).sum();
        let is_exact = filter.wants(EventKind::Fault) && !filter.allows_estimates;
        let annotator = is_exact.then(|| attachment.annotator()).flatten();
        let mut reader = Reader::open(session.clone(), kinds, filter.min_duration_ns).map_err(ProfileError::Probes)?;
        if is_exact {
            reader.time_every_fault();
        }
        Ok(Self { reader, attachment, annotator, pause: POLL, delivered: 0, closed: false })
    }

    /// Waits up to `timeout` for events; none came if the list is empty. `None` means that the run has ended or
    /// [`Subscription::close`] was called, and that every event has been delivered.
    pub fn next(&mut self, timeout: Duration) -> Option<Vec<Event>> {
        let started = Instant::now();
        loop {
            if self.attachment.has_ended() {
                self.close();
            }
            let records: Vec<fl_event> = std::iter::from_fn(|| self.reader.pop()).take(BATCH).collect();
            if !records.is_empty() {
                let mut events: Vec<Event> =
                    records.iter().flat_map(|run| spread(self.decode(run), run.count)).collect();
                if let Some(annotator) = &mut self.annotator {
                    if records.len() < BATCH && !self.closed {
                        std::thread::sleep(POLL);
                    }
                    annotator.annotate(&mut events, self.attachment.tools().span.origin_ns());
                }
                (self.delivered, self.pause) = (self.delivered + events.len() as u64, POLL);
                return Some(events);
            }
            match timeout.checked_sub(started.elapsed()) {
                _ if self.closed => return None,
                Some(left) => std::thread::sleep(left.min(self.pause)),
                None => return Some(Vec::new()),
            }
            self.pause = QUIET_POLL.min(2 * self.pause);
        }
    }

    /// Takes no further events. Those that wait can still be read.
    pub fn close(&mut self) {
        self.reader.close();
        self.closed = true;
    }

    /// What has become of the events so far.
    pub fn counts(&self) -> EventCounts {
        let counts = self.reader.counts();
        EventCounts { produced: counts.produced, delivered: self.delivered, dropped: counts.dropped }
    }

    fn decode(&self, record: &fl_event) -> Event {
        let tools = self.attachment.tools();
        let kind = event_kind(record.kind.into()).expect("the probes pass only the kinds that were asked for");
        let is_stall = matches!(kind, EventKind::Compaction | EventKind::Reclaim);
        let region = match (kind, tools.regions) {
            (EventKind::Mmap | EventKind::Munmap, Some(regions)) => {
                Some(regions.of_call(record.start_ns, record.address, record.extent))
            }
            _ => region(record.region.into()),
        };
        let flag = |bit: u32| u32::from(record.flags) & bit != 0;
        let is_known =
            |kind: &FaultKind| *kind != FaultKind::FirstTouch || Probes::if_loaded().is_some_and(Probes::sees_repeats);
        Event {
            kind,
            pid: record.pid,
            tid: record.tid,
            wall_ns: record.start_ns.saturating_sub(tools.span.origin_ns()),
            virtual_ns: record.virtual_ns,
            duration_ns: record.duration_ns,
            address: (kind != EventKind::Fork && (!is_stall || region.is_some())).then_some(record.address),
            bytes: (!is_stall && kind != EventKind::Fault).then_some(record.extent),
            region,
            ip: (kind == EventKind::Fault && record.extent != 0).then_some(record.extent),
            guest_address: None,
            released_bytes: (record.released_bytes > 0).then_some(record.released_bytes),
            new_bytes: (kind == EventKind::Fault).then(|| {
                let is_copy = u32::from(record.fault_kind) == raw::FL_FAULT_COPY;
                u64::from(record.detail.max(is_copy.into())) * faultline_host::page_size() as u64
            }),
            fault_kind: FaultKind::CAUSES.get(usize::from(record.fault_kind)).copied().filter(is_known),
            huge: flag(raw::FL_EVENT_HUGE),
            estimated: flag(raw::FL_EVENT_ESTIMATED),
            major: flag(raw::FL_EVENT_MAJOR),
            failed: flag(raw::FL_EVENT_FAILED),
            advice: (kind == EventKind::Madvise).then_some(record.detail),
            compaction_ns: record.stalled_ns[raw::FL_STALL_COMPACTION as usize],
            reclaim_ns: record.stalled_ns[raw::FL_STALL_RECLAIM as usize],
        }
    }
}

/// The `count` faults of a run on consecutive pages, as if each began when the one before it ended.
fn spread(first: Event, count: u64) -> impl Iterator<Item = Event> {
    let page_bytes = faultline_host::page_size() as u64;
    (0..count).map(move |index| Event {
        wall_ns: first.wall_ns + index * first.duration_ns,
        address: first.address.map(|address| address + index * page_bytes),
        ..first
    })
}

/// A region as the probes number it.
pub fn region(region: raw::fl_region) -> Option<Region> {
    Some(match region {
        raw::FL_REGION_OTHER => Region::Other,
        raw::FL_REGION_GUEST => Region::Guest,
        raw::FL_REGION_TABLE => Region::Table,
        raw::FL_REGION_BUFFER => Region::Buffer,
        raw::FL_REGION_TRACE => Region::Trace,
        raw::FL_REGION_SNAPSHOT => Region::Snapshot,
        raw::FL_REGION_POOL => Region::Pool,
        raw::FL_REGION_ANONYMOUS => Region::Anonymous,
        raw::FL_REGION_FILE => Region::File,
        _ => return None,
    })
}
