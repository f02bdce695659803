//! Limits on memory. Budgets nest: a job's lies within the daemon's.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::MapError;

/// A limit in bytes, shared by its clones.
#[derive(Clone, Debug)]
pub struct Budget(Arc<Account>);

#[derive(Debug)]
struct Account {
    name: &'static str,
    limit: u64,
    used: AtomicU64,
    peak: AtomicU64,
    parent: Option<Budget>,
}

impl Budget {
    /// A budget of `limit` bytes. An error calls it `name`, which should tell a person what to raise.
    pub fn new(name: &'static str, limit: u64) -> Self {
        Self::within(None, name, limit)
    }

    /// A budget whose charges also count against this one.
    pub fn child(&self, name: &'static str, limit: u64) -> Self {
        Self::within(Some(self.clone()), name, limit)
    }

    fn within(parent: Option<Self>, name: &'static str, limit: u64) -> Self {
        Self(Arc::new(Account { name, limit, used: AtomicU64::new(0), peak: AtomicU64::new(0), parent }))
    }

    /// The tightest limit of this budget and those around it.
    pub fn limit(&self) -> u64 {
        self.0.parent.as_ref().map_or(u64::MAX, Self::limit).min(self.0.limit)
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
        self.0.parent.as_ref().map_or(u64::MAX, Self::available).min(self.0.limit.saturating_sub(self.used()))
    }

    /// A charge of no bytes yet.
    pub fn empty_charge(&self) -> Charge {
        Charge { budget: self.clone(), bytes: 0 }
    }

    fn take(&self, wanted: u64) -> Result<(), MapError> {
        let Account { name, limit, used, peak, parent } = &*self.0;
        let before = used
            .fetch_update(Relaxed, Relaxed, |used| used.checked_add(wanted).filter(|sum| sum <= limit))
            .map_err(|used| MapError::OverBudget { name, limit: *limit, used, wanted })?;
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
        Self::new("the memory available on this machine", crate::default_memory_limit())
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
