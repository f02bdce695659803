//! The rings of a program's stacks: those of the calls that change anonymous memory, and those of culprits.

use std::mem::offset_of;
use std::sync::Arc;

use aya::maps::{MapData, RingBuf};
use faultline_host::lock;

use crate::reader::add_ring;
use crate::records::{FL_CULPRIT_RING_BYTES, FL_MAX_SESSIONS, FL_SITE_RING_BYTES, fl_site_call, fl_sites};
use crate::shared::Shared;
use crate::{ProbeError, Session};

/// While this lives, the probes report the session's calls. When its ring is full they count a loss and go on.
pub struct SiteReader {
    session: Arc<Session>,
    shared: Shared<fl_sites>,
    ring: RingBuf<MapData>,
    key: u32,
    /// Where in `shared` the probes are told that it is read.
    flag: usize,
}

impl SiteReader {
    /// `None` if the session's threads are our own, or if it has such a reader already.
    pub fn open(session: &Arc<Session>) -> Result<Option<Self>, ProbeError> {
        Self::of(session, session.index, offset_of!(fl_sites, is_read), FL_SITE_RING_BYTES)
    }

    /// The same for the sample of culprits. What finds the ring full is left out of the sample.
    pub fn of_culprits(session: &Arc<Session>) -> Result<Option<Self>, ProbeError> {
        let flag = offset_of!(fl_sites, are_culprits_read);
        Self::of(session, FL_MAX_SESSIONS + session.index, flag, FL_CULPRIT_RING_BYTES)
    }

    fn of(session: &Arc<Session>, key: u32, flag: usize, bytes: u32) -> Result<Option<Self>, ProbeError> {
        let (mut rings, shared) = (lock(&session.probes.site_rings), session.probes.sites.at(session.index));
        if !session.settings.foreign || shared.get(flag) != 0 {
            return Ok(None);
        }
        let ring = add_ring(&mut rings, key, bytes)?;
        shared.set(offset_of!(fl_sites, lost), 0);
        shared.set(flag, 1);
        Ok(Some(Self { session: session.clone(), shared, ring, key, flag }))
    }

    /// The oldest call in the ring, and the bytes from its stack pointer up if they were taken.
    pub fn pop(&mut self) -> Option<(fl_site_call, Vec<u8>)> {
        let record = self.ring.next()?;
        let (call, stack) = record.split_at(size_of::<fl_site_call>());
        let call: fl_site_call = bytemuck::pod_read_unaligned(call);
        Some((call, stack.get(call.stack_start as usize..call.stack_end as usize).unwrap_or_default().to_vec()))
    }

    /// How many calls found the ring full.
    pub fn lost(&self) -> u64 {
        if self.key < FL_MAX_SESSIONS { self.shared.get(offset_of!(fl_sites, lost)) } else { 0 }
    }
}

impl Drop for SiteReader {
    fn drop(&mut self) {
        let mut rings = lock(&self.session.probes.site_rings);
        self.shared.set(self.flag, 0);
        let _ = rings.remove(&self.key);
    }
}
