//! Which guest page lives at an address of this process, for the events of its faults.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};

use faultline_account::{Event, EventKind, Region};
use faultline_host::{lock, now_ns};
use faultline_profile::tools::Annotator;

const PAGE_BYTES: u64 = 4096;
/// The placements that wait for a reader, and that it remembers: more than its ring holds events.
const KEPT: usize = 1 << 17;

#[derive(Clone, Copy)]
struct Placement {
    host: u64,
    at_ns: u64,
    guest: u64,
}

type Inbox = Mutex<Vec<Placement>>;

/// Passes each placing of a guest page on to the readers that want them.
#[derive(Default)]
pub(super) struct Placements {
    is_wanted: AtomicBool,
    inboxes: Mutex<Vec<Weak<Inbox>>>,
}

impl Placements {
    /// The guest's page at `guest` lives at `host` from now on.
    pub(super) fn note(&self, guest: u64, host: u64) {
        if !self.is_wanted.load(Relaxed) {
            return;
        }
        let placement = Placement { host, at_ns: now_ns(), guest };
        let deliver = |inbox: Arc<Inbox>| {
            let mut inbox = lock(&inbox);
            if inbox.len() < KEPT {
                inbox.push(placement);
            }
        };
        let mut inboxes = lock(&self.inboxes);
        inboxes.retain(|inbox| inbox.upgrade().map(deliver).is_some());
        self.is_wanted.store(!inboxes.is_empty(), Relaxed);
    }

    pub(super) fn follow(&self) -> GuestPages {
        // Filled once, so that the measured thread takes no faults on it.
        let mut inbox = vec![Placement { host: 0, at_ns: 0, guest: 1 }; KEPT];
        inbox.clear();
        let inbox = Arc::new(Mutex::new(inbox));
        let mut inboxes = lock(&self.inboxes);
        inboxes.push(Arc::downgrade(&inbox));
        self.is_wanted.store(true, Relaxed);
        GuestPages { inbox, known: Default::default() }
    }
}

/// One reader's view of the latest placements.
pub(super) struct GuestPages {
    inbox: Arc<Inbox>,
    /// Guest addresses by host address and time: the newer half, and the older.
    known: [BTreeMap<(u64, u64), u64>; 2],
}

impl Annotator for GuestPages {
    fn annotate(&mut self, events: &mut [Event], origin_ns: u64) {
        self.catch_up();
        for fault in
            events.iter_mut().filter(|event| (event.kind, event.region) == (EventKind::Fault, Some(Region::Guest)))
        {
            fault.guest_address = fault.address.and_then(|address| self.of_fault(address, origin_ns + fault.wall_ns));
        }
    }
}

impl GuestPages {
    fn catch_up(&mut self) {
        let news: Vec<Placement> = lock(&self.inbox).drain(..).collect();
        if self.known[0].len() >= KEPT {
            self.known[1] = std::mem::take(&mut self.known[0]);
        }
        self.known[0].extend(news.iter().map(|news| ((news.host, news.at_ns), news.guest)));
    }

    /// The guest page of a fault. A frame can hold many in turn, so it is the one placed nearest in time.
    fn of_fault(&self, address: u64, at_ns: u64) -> Option<u64> {
        let host = address - address % PAGE_BYTES;
        let placed = self.known.iter().flat_map(|known| {
            [known.range((host, 0)..(host, at_ns)).next_back(), known.range((host, at_ns)..=(host, u64::MAX)).next()]
        });
        placed.flatten().min_by_key(|((_, placed_ns), _)| placed_ns.abs_diff(at_ns)).map(|(_, &guest)| guest)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fault_gets_the_page_that_its_frame_held_then() {
        let placements = Placements::default();
        let mut pages = placements.follow();
        let before_ns = now_ns();
        placements.note(0xa000, 0x5000);
        std::thread::sleep(std::time::Duration::from_millis(1));
        placements.note(0xb000, 0x5000);
        pages.catch_up();
        let found = [(0x5008, before_ns), (0x5008, now_ns()), (0x6000, before_ns)];
        assert_eq!(found.map(|(address, at_ns)| pages.of_fault(address, at_ns)), [Some(0xa000), Some(0xb000), None]);
    }
}
