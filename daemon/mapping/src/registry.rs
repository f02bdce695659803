//! Every live mapping with its purpose, kept whether or not anything watches.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};

use crate::Purpose;

/// One mapping of this process. Start and length are multiples of the host's page size.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Range {
    /// Its first address.
    pub start: usize,
    /// Its length in bytes.
    pub len: usize,
    /// What it holds.
    pub purpose: Purpose,
}

/// Follows the mappings. It is called with the registry locked, so it must not map or unmap through this crate.
pub trait Watcher: Send + Sync {
    /// `range` exists, and has not been touched yet if it is new.
    fn mapped(&self, range: Range);
    /// `range` is about to be unmapped.
    fn unmapping(&self, range: Range);
}

struct Registry {
    ranges: BTreeMap<usize, Range>,
    watchers: Vec<Arc<dyn Watcher>>,
}

fn registry() -> MutexGuard<'static, Registry> {
    static REGISTRY: Mutex<Registry> = Mutex::new(Registry { ranges: BTreeMap::new(), watchers: Vec::new() });
    faultline_host::lock(&REGISTRY)
}

pub(crate) fn add(range: Range) {
    let mut registry = registry();
    registry.ranges.insert(range.start, range);
    registry.watchers.iter().for_each(|watcher| watcher.mapped(range));
}

pub(crate) fn remove(range: Range) {
    let mut registry = registry();
    registry.ranges.remove(&range.start);
    registry.watchers.iter().for_each(|watcher| watcher.unmapping(range));
}

/// The live mappings, by address. Blocks that wait in a cache are among them.
pub fn ranges() -> Vec<Range> {
    registry().ranges.values().copied().collect()
}

/// Tells `watcher` of every live mapping, then of each change until the result is dropped.
pub fn watch(watcher: Arc<dyn Watcher>) -> Watch {
    let mut registry = registry();
    registry.ranges.values().for_each(|&range| watcher.mapped(range));
    registry.watchers.push(watcher.clone());
    Watch(watcher)
}

/// Keeps a [`Watcher`] registered.
#[must_use]
pub struct Watch(Arc<dyn Watcher>);

impl Drop for Watch {
    fn drop(&mut self) {
        let mut registry = registry();
        if let Some(index) = registry.watchers.iter().position(|watcher| Arc::ptr_eq(watcher, &self.0)) {
            registry.watchers.swap_remove(index);
        }
    }
}
