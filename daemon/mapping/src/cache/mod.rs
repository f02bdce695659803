//! The whale and region caches.
//!
//! A freed block goes to the whale cache, where it stays resident. What that lets go enters the region cache, first
//! to wait with its pages and then, once a batch has gathered or has waited long enough, without them. What the
//! region cache lets go is unmapped. No system call is made with the lock held.

mod shelves;
#[cfg(test)]
mod tests;

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use shelves::Layer;
pub(crate) use shelves::{Kind, Spare};

use crate::CacheMode;

/// Pages are returned when this many blocks wait, or this many bytes.
const BATCH_BLOCKS: usize = 32;
const BATCH_BYTES: u64 = 128 << 20;
/// Or when one has waited this long.
const BATCH_AGE: Duration = Duration::from_secs(1);

/// How much the caches keep, and for how long.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct CacheLimits {
    /// The most that the whale cache keeps resident.
    pub whale_bytes: u64,
    /// A block that nobody took for this long leaves the whale cache.
    pub whale_age: Duration,
    /// The most address space that the region cache keeps mapped.
    pub region_bytes: u64,
    /// A block that nobody took for this long leaves the region cache.
    pub region_age: Duration,
}

impl Default for CacheLimits {
    fn default() -> Self {
        Self {
            whale_bytes: 1 << 30,
            whale_age: Duration::from_secs(10),
            region_bytes: 8 << 30,
            region_age: Duration::from_secs(30),
        }
    }
}

/// The counts of one cache.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct LayerStats {
    /// Requests that it served.
    pub hits: u64,
    /// Requests that it was asked to serve and could not.
    pub misses: u64,
    /// Blocks that it let go, or had no room for.
    pub evictions: u64,
    /// The capacity of the blocks in it now.
    pub bytes: u64,
}

/// The counts of both caches.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct CacheStats {
    /// The cache of resident blocks.
    pub whale: LayerStats,
    /// The cache of mappings without pages.
    pub region: LayerStats,
}

/// A whale cache and a region cache, shared by its clones.
#[derive(Clone, Debug, Default)]
pub struct Caches(Arc<Shared>);

#[derive(Debug, Default)]
struct Shared {
    limits: CacheLimits,
    state: Mutex<State>,
}

#[derive(Debug, Default)]
struct State {
    whale: Layer,
    /// In the region cache, with their pages.
    waiting: Layer,
    /// In the region cache, without them.
    region: Layer,
    stats: CacheStats,
}

impl Caches {
    /// Empty caches.
    pub fn new(limits: CacheLimits) -> Self {
        Self(Arc::new(Shared { limits, state: Mutex::default() }))
    }

    /// The counts so far.
    pub fn stats(&self) -> CacheStats {
        let state = self.state();
        CacheStats {
            whale: LayerStats { bytes: state.whale.bytes(), ..state.stats.whale },
            region: LayerStats { bytes: state.waiting.bytes() + state.region.bytes(), ..state.stats.region },
        }
    }

    /// Lets go of what has gone unused for too long. A long-lived process calls it about once a second.
    pub fn tick(&self) {
        self.tick_at(Instant::now());
    }

    fn tick_at(&self, now: Instant) {
        let older_than = |age: Duration| move |since: Instant| now.saturating_duration_since(since) >= age;
        let mut state = self.state();
        let mut batch = state.whale.take_due(older_than(self.0.limits.whale_age));
        state.stats.whale.evictions += batch.len() as u64;
        batch.extend(state.waiting.take_due(older_than(BATCH_AGE)));
        let unmapped = state.region.take_due(older_than(self.0.limits.region_age));
        state.stats.region.evictions += unmapped.len() as u64;
        drop(state);
        self.return_pages(batch, now);
    }

    pub(crate) fn take(&self, kind: Kind, mode: CacheMode) -> Option<Spare> {
        let state = &mut *self.state();
        let counted = |stats: &mut LayerStats, found: Option<Spare>| {
            *if found.is_some() { &mut stats.hits } else { &mut stats.misses } += 1;
            found
        };
        let purpose = kind.purpose;
        let mut found = None;
        if mode.whale() {
            found = counted(&mut state.stats.whale, state.whale.of(purpose).take(kind));
        }
        if found.is_none() && mode.region() {
            let spare = state.waiting.of(purpose).take(kind).or_else(|| state.region.of(purpose).take(kind));
            found = counted(&mut state.stats.region, spare);
        }
        found
    }

    pub(crate) fn put(&self, spare: Spare, mode: CacheMode) {
        let now = Instant::now();
        // Declared before the lock is taken, so that whatever is left in it is unmapped after the lock is released.
        let mut leaving = vec![spare];
        let mut state = self.state();
        if mode.whale() {
            leaving = state.whale.admit(leaving.remove(0), self.0.limits.whale_bytes, now);
            state.stats.whale.evictions += leaving.len() as u64;
        }
        if mode.region() {
            leaving.drain(..).for_each(|spare| state.waiting.of(spare.kind.purpose).put(spare, now));
            if state.waiting.blocks() >= BATCH_BLOCKS || state.waiting.bytes() >= BATCH_BYTES {
                let batch = state.waiting.take_due(|_| true);
                drop(state);
                self.return_pages(batch, now);
            }
        }
    }

    /// Moves `batch` to the region cache without its pages.
    ///
    /// `MADV_DONTNEED` rather than `MADV_FREE`, which neither zeroes nor lowers the resident size until the host is
    /// short of memory.
    fn return_pages(&self, batch: Vec<Spare>, now: Instant) {
        for spare in batch {
            // SAFETY: the block was freed, so nothing refers to its bytes.
            let emptied = unsafe { spare.memory.discard(0..spare.memory.len()) }.is_ok();
            let mut state = self.state();
            let unmapped = match emptied {
                true => state.region.admit(Spare { dirty: 0, ..spare }, self.0.limits.region_bytes, now),
                false => vec![spare],
            };
            state.stats.region.evictions += unmapped.len() as u64;
            drop(state);
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        faultline_host::lock(&self.0.state)
    }
}
