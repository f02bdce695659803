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

/// `total` in whole parts that add up to it, in proportion to `weights`. If those are all zero, so are the parts.
pub(crate) fn apportion(total: u64, weights: &[u64]) -> Vec<u64> {
    let (mut left, mut left_weight) = (total, weights.iter().map(|&weight| u128::from(weight)).sum::<u128>());
    let part = |&weight: &u64| {
        let part = (u128::from(left) * u128::from(weight) / left_weight.max(1)) as u64;
        (left, left_weight) = (left - part, left_weight - u128::from(weight));
        part
    };
    weights.iter().map(part).collect()
}
