//! One reader's ring of events.

use std::mem::offset_of;
use std::sync::Arc;

use aya::maps::{HashOfMaps, Map, MapData, RingBuf};
use aya_obj::generated::bpf_map_type::BPF_MAP_TYPE_RINGBUF;

use crate::records::{FL_MAX_READERS, fl_event, fl_reader, fl_session};
use crate::{ProbeError, Session};
use faultline_host::lock;

/// Room for some 80,000 records: a quarter of a second of the densest faults.
const RING_BYTES: u32 = 8 << 20;

/// The events of a session that pass one filter. When its ring is full the probes count a drop and go on.
pub struct Reader {
    session: Arc<Session>,
    index: u32,
    ring: RingBuf<MapData>,
    closed: bool,
    times_faults: bool,
}

impl Reader {
    /// Starts to collect the events that last `least_ns` or longer and whose `fl_kind` has its bit set in `kinds`.
    pub fn open(session: Arc<Session>, kinds: u64, least_ns: u64) -> Result<Self, ProbeError> {
        let mut in_use = lock(&session.readers);
        let index = in_use.trailing_ones();
        if index >= FL_MAX_READERS {
            return Err(ProbeError::TooManyReaders);
        }
        let ring = add_ring(&mut lock(&session.probes.rings), session.index * FL_MAX_READERS + index, RING_BYTES)?;
        *in_use |= 1 << index;
        drop(in_use);
        let reader = Self { session, index, ring, closed: false, times_faults: false };
        reader.set(offset_of!(fl_reader, produced), 0);
        reader.set(offset_of!(fl_reader, dropped), 0);
        reader.set(offset_of!(fl_reader, least_ns), least_ns);
        reader.set(offset_of!(fl_reader, kinds), kinds);
        Ok(reader)
    }

    /// Has every fault timed from now on, however dense they are.
    pub fn time_every_fault(&mut self) {
        if !std::mem::replace(&mut self.times_faults, true) {
            self.session.switch.hold();
        }
    }

    /// The oldest event in the ring.
    pub fn pop(&mut self) -> Option<fl_event> {
        self.ring.next().map(|bytes| bytemuck::pod_read_unaligned(&bytes))
    }

    /// The filter, and how many events passed it and how many of those were dropped.
    pub fn counts(&self) -> fl_reader {
        self.session.totals().readers[self.index as usize]
    }

    /// Stops collecting. Afterwards the counts are final, and what is in the ring can still be read.
    pub fn close(&mut self) {
        if !std::mem::replace(&mut self.closed, true) {
            self.set(offset_of!(fl_reader, kinds), 0);
            // The kernel returns from this only when no probe can still be writing to the ring.
            let _ = lock(&self.session.probes.rings).remove(&(self.session.index * FL_MAX_READERS + self.index));
        }
    }

    fn set(&self, field: usize, value: u64) {
        let reader = offset_of!(fl_session, readers) + self.index as usize * size_of::<fl_reader>();
        self.session.probes.sessions.at(self.session.index).set(reader + field, value);
    }
}

/// Makes a ring of `bytes`, which the probes find under `key` in `rings`.
pub(crate) fn add_ring(
    rings: &mut HashOfMaps<MapData, u32, MapData>,
    key: u32,
    bytes: u32,
) -> Result<RingBuf<MapData>, ProbeError> {
    let shape = aya_obj::Map::new_from_params(BPF_MAP_TYPE_RINGBUF as u32, 0, 0, bytes, 0);
    let ring = MapData::create(shape, "fl_ring", None).and_then(|ring| {
        rings.insert(key, &ring, 0)?;
        RingBuf::try_from(Map::RingBuf(ring))
    });
    ring.map_err(ProbeError::trying("create a ring buffer for events"))
}

impl Drop for Reader {
    fn drop(&mut self) {
        self.close();
        if self.times_faults {
            self.session.switch.let_go();
        }
        *lock(&self.session.readers) &= !(1 << self.index);
    }
}
