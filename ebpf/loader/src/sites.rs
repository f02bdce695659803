//! The ring of a program's calls that change anonymous memory, with their stacks.

use std::mem::offset_of;
use std::sync::Arc;

use aya::maps::{MapData, RingBuf};
use faultline_host::lock;

use crate::reader::add_ring;
use crate::records::{FL_SITE_RING_BYTES, fl_site_call, fl_sites};
use crate::shared::Shared;
use crate::{ProbeError, Session};

/// While this lives, the probes report the session's calls. When its ring is full they count a loss and go on.
pub struct SiteReader {
    session: Arc<Session>,
    shared: Shared<fl_sites>,
    ring: RingBuf<MapData>,
}

impl SiteReader {
    /// `None` if the session's threads are our own, or if it has such a reader already.
    pub fn open(session: &Arc<Session>) -> Result<Option<Self>, ProbeError> {
        let (mut rings, shared) = (lock(&session.probes.site_rings), session.probes.sites.at(session.index));
        if !session.settings.foreign || shared.get(offset_of!(fl_sites, is_read)) != 0 {
            return Ok(None);
        }
        let ring = add_ring(&mut rings, session.index, FL_SITE_RING_BYTES)?;
        shared.clear();
        shared.set(offset_of!(fl_sites, is_read), 1);
        Ok(Some(Self { session: session.clone(), shared, ring }))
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
        self.shared.get(offset_of!(fl_sites, lost))
    }
}

impl Drop for SiteReader {
    fn drop(&mut self) {
        let mut rings = lock(&self.session.probes.site_rings);
        self.shared.set(offset_of!(fl_sites, is_read), 0);
        let _ = rings.remove(&self.session.index);
    }
}
