//! Counting and ranking.

use std::cmp::Reverse;
use std::collections::BTreeMap;

/// Samples, or any other weight, by key.
pub struct Counts<K>(BTreeMap<K, u64>);

impl<K> Default for Counts<K> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<K: Ord> Counts<K> {
    /// Adds to the count of `key`.
    pub fn add(&mut self, key: K, samples: u64) {
        let sum = self.0.entry(key).or_default();
        *sum = sum.saturating_add(samples);
    }

    /// The sum over all keys.
    pub fn total(&self) -> u64 {
        self.0.values().fold(0, |sum, count| sum.saturating_add(*count))
    }

    /// The `limit` keys with the most samples, most first.
    pub fn top<T>(self, limit: usize, row: impl Fn(K, u64) -> T) -> Vec<T> {
        let mut ranked: Vec<_> = self.0.into_iter().collect();
        ranked.sort_by_key(|&(_, samples)| Reverse(samples));
        ranked.into_iter().take(limit).map(|(key, samples)| row(key, samples)).collect()
    }
}
