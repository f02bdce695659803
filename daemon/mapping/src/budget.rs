//! Limits on memory. Budgets nest: a job's lies within the daemon's.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use crate::MapError;

/// The default budget reads the machine's limits only once it is asked for them, or for more than this. Reading them
/// takes far longer than making a small memory.
const GRANTED_UNREAD: u64 = 256 << 10;

/// A limit in bytes, shared by its clones.
#[derive(Clone, Debug)]
pub struct Budget(Arc<Account>);

#[derive(Debug)]
struct Account {
    name: &'static str,
    /// Unset only in the default budget.
    limit: OnceLock<u64>,
    used: AtomicU64,
    peak: AtomicU64,
    parent: Option<Budget>,
}

impl Budget {
    /// A budget of `limit` bytes. An error calls it `name`, which should tell a person what to raise.
    pub fn new(name: &'static str, limit: u64) -> Self {
        Self::within(None, name, limit.into())
    }

    /// A budget whose charges also count against this one.
    pub fn child(&self, name: &'static str, limit: u64) -> Self {
        Self::within(Some(self.clone()), name, limit.into())
    }

    fn within(parent: Option<Self>, name: &'static str, limit: OnceLock<u64>) -> Self {
        Self(Arc::new(Account { name, limit, used: AtomicU64::new(0), peak: AtomicU64::new(0), parent }))
    }

    fn own_limit(&self) -> u64 {
        *self.0.limit.get_or_init(crate::room::recent_memory_limit)
    }

    /// The tightest limit of this budget and those around it.
    pub fn limit(&self) -> u64 {
        self.0.parent.as_ref().map_or(u64::MAX, Self::limit).min(self.own_limit())
    }

    /// The bytes charged now.
    pub fn used(&self) -> u64 {
        self.0.used.load(Relaxed)
    }

    /// The most bytes that were ever charged at once.
    pub fn peak(&self) -> u64 {
        self.0.peak.load(Relaxed)
    }

    /// The bytes that could still be charged.
    pub fn available(&self) -> u64 {
        self.0.parent.as_ref().map_or(u64::MAX, Self::available).min(self.own_limit().saturating_sub(self.used()))
    }

    /// A charge of no bytes yet.
    pub fn empty_charge(&self) -> Charge {
        Charge { budget: self.clone(), bytes: 0 }
    }

    fn take(&self, wanted: u64) -> Result<(), MapError> {
        let Account { name, limit, used, peak, parent } = &*self.0;
        let fits = |&sum: &u64| (sum <= GRANTED_UNREAD && limit.get().is_none()) || sum <= self.own_limit();
        let before = used
            .fetch_update(Relaxed, Relaxed, |used| used.checked_add(wanted).filter(fits))
            .map_err(|used| MapError::OverBudget { name, limit: self.own_limit(), used, wanted })?;
        if let Some(Err(error)) = parent.as_ref().map(|parent| parent.take(wanted)) {
            used.fetch_sub(wanted, Relaxed);
            return Err(error);
        }
        peak.fetch_max(before + wanted, Relaxed);
        Ok(())
    }

    fn give_back(&self, bytes: u64) {
        self.0.used.fetch_sub(bytes, Relaxed);
        if let Some(parent) = &self.0.parent {
            parent.give_back(bytes);
        }
    }
}

impl Default for Budget {
    /// The budget that fits this machine and the process's cgroup.
    fn default() -> Self {
        Self::within(None, "the memory available on this machine", OnceLock::new())
    }
}

/// Bytes held against a [`Budget`] until it is dropped.
#[derive(Debug)]
pub struct Charge {
    budget: Budget,
    bytes: u64,
}

impl Charge {
    /// Holds `bytes` more, or changes nothing.
    pub fn grow(&mut self, bytes: u64) -> Result<(), MapError> {
        self.budget.take(bytes)?;
        self.bytes += bytes;
        Ok(())
    }

    /// Gives back `bytes`, or all that is held if that is less.
    pub fn shrink(&mut self, bytes: u64) {
        let bytes = bytes.min(self.bytes);
        self.budget.give_back(bytes);
        self.bytes -= bytes;
    }

    /// The bytes held.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.shrink(self.bytes);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_names_the_budget_and_charges_nothing() {
        let outer = Budget::new("outer", 100);
        let (a, b) = (outer.child("a", 80), outer.child("b", 80));
        let (mut first, mut second) = (a.empty_charge(), b.empty_charge());
        first.grow(70).unwrap();
        assert!(matches!(first.grow(11), Err(MapError::OverBudget { name: "a", .. })));
        assert!(matches!(second.grow(31), Err(MapError::OverBudget { name: "outer", .. })));
        assert!(second.grow(u64::MAX).is_err());
        assert_eq!((outer.used(), b.used(), b.available()), (70, 0, 30));
        drop(first);
        assert_eq!((outer.used(), outer.peak()), (0, 70));
    }
}
