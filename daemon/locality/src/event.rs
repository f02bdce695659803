//! The form in which every trace reaches the models.

use faultline_mapping::Charge;
use faultline_trace::packed::{Kind, Record};
use faultline_trace::{Flaw, Result, TraceError};

use crate::models::Change;

/// The number of an instruction. The code behind an access is the fetch before it.
pub(crate) type Site = u32;
/// Stands for the code behind accesses that no fetch came before.
pub(crate) const NO_SITE: Site = 0;

/// A record, or all that is fetched in a row from one cache line. Only a whole record can lie in two pages.
#[derive(Clone, Copy, Default)]
pub(crate) struct Event {
    pub(crate) address: u64,
    pub(crate) site: Site,
    /// From the first byte to the last. It is as far as can be for an empty record, which so takes no fast path.
    pub(crate) reach: u16,
    /// The accesses, above two bits for the [`Kind`] or [`Event::EMPTY`].
    shape: u16,
}

impl Event {
    const EMPTY: u16 = 3;

    /// An empty `record` must be no fetch.
    #[inline]
    pub(crate) fn new(record: Record, accesses: u64, site: Site) -> Self {
        let kind = if record.size == 0 { Self::EMPTY } else { record.kind as u16 };
        Self {
            address: record.address,
            site,
            reach: (record.size as u16).wrapping_sub(1),
            shape: (accesses as u16) << 2 | kind,
        }
    }

    #[inline(always)]
    pub(crate) fn moved_by(self, bytes: u64) -> Self {
        Self { address: self.address.wrapping_add(bytes), ..self }
    }

    /// Adds the fetch of the `bytes` that follow it.
    pub(crate) fn extend(&mut self, bytes: u64, accesses: u64) {
        self.reach += bytes as u16;
        self.shape += (accesses as u16) << 2;
    }

    #[inline(always)]
    pub(crate) fn accesses(self) -> u64 {
        (self.shape >> 2).into()
    }

    #[inline(always)]
    pub(crate) fn is_fetch(self) -> bool {
        self.shape & 3 == Kind::Fetch as u16
    }

    #[inline(always)]
    pub(crate) fn is_empty(self) -> bool {
        self.shape & 3 == Self::EMPTY
    }

    /// It means nothing for an empty record.
    #[inline(always)]
    pub(crate) fn is_store(self) -> bool {
        self.shape & Kind::Store as u16 != 0
    }

    /// Whether it is not empty, and lies in one aligned unit of `bytes`, which is a power of two up to a page.
    #[inline(always)]
    pub(crate) fn is_within(self, bytes: u64) -> bool {
        (self.address & (bytes - 1)) + u64::from(self.reach) < bytes
    }

    /// The address of its last byte, unless it is empty.
    #[inline]
    pub(crate) fn last(self) -> Result<Option<u64>> {
        let (address, reach) = (self.address, u64::from(self.reach));
        let past_the_end = || TraceError::Unsupported(Flaw::PastTheEnd { address, size: reach + 1 }.to_string());
        (!self.is_empty()).then(|| address.checked_add(reach).ok_or_else(past_the_end)).transpose()
    }

    /// The address and width of each access of a whole record, for which [`Event::last`] gives an address.
    pub(crate) fn pieces(self) -> impl Iterator<Item = (u64, u8)> {
        Record { kind: Kind::Load, address: self.address, size: u64::from(self.reach) + 1 }.pieces()
    }
}

/// The next events of a trace.
#[derive(Default)]
pub(crate) struct Batch {
    /// The events up to `filled`, and room beyond.
    pub(crate) room: Vec<Event>,
    pub(crate) filled: usize,
    /// Each comes after so many of the events.
    pub(crate) changes: Vec<(usize, Change)>,
    /// The sites and the accesses, from the first batch to the end of this one.
    pub(crate) sites: usize,
    pub(crate) accesses: u64,
}

impl Batch {
    pub(crate) fn events(&self) -> &[Event] {
        &self.room[..self.filled]
    }
}

/// Something that is simulated or counted.
pub(crate) trait Model: Send {
    fn take(&mut self, batch: &Batch) -> Result<()>;
}

/// Raises `charge` to `bytes`. Tables are indexed by 32 bits, which is enough for all that fits in the limit.
pub(crate) fn charge_up_to(charge: &mut Charge, bytes: usize) -> Result<()> {
    const LIMIT_GIB: usize = 15;
    if bytes > LIMIT_GIB << 30 {
        return Err(TraceError::Unsupported(format!("its pages and code need tables of more than {LIMIT_GIB} GiB")));
    }
    Ok(charge.grow((bytes as u64).saturating_sub(charge.bytes()))?)
}
