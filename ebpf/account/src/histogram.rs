//! A latency histogram, as the probes add it up in the kernel.

use serde::{Deserialize, Serialize};

/// The events that took from `from_ns` up to, but not including, `below_ns`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bucket {
    /// The least latency in the bucket.
    pub from_ns: u64,
    /// The least latency above the bucket.
    pub below_ns: u64,
    /// How many events fell in it.
    pub count: u64,
}

/// The buckets that hold anything, by rising latency. None spans a power of two.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Histogram(Vec<Bucket>);

impl Histogram {
    /// The buckets that hold anything, by rising latency.
    pub fn buckets(&self) -> &[Bucket] {
        &self.0
    }

    /// The number of events.
    pub fn count(&self) -> u64 {
        self.0.iter().fold(0, |sum, bucket| sum.saturating_add(bucket.count))
    }

    /// The latency that `share` (0 to 1) of the events did not exceed, interpolated within its bucket.
    pub fn quantile(&self, share: f64) -> Option<u64> {
        let mut rank = share.clamp(0.0, 1.0) * self.count() as f64;
        for bucket in &self.0 {
            if rank <= bucket.count as f64 {
                let width = bucket.below_ns.saturating_sub(bucket.from_ns).saturating_sub(1);
                return Some(bucket.from_ns.saturating_add((width as f64 * rank / bucket.count as f64) as u64));
            }
            rank -= bucket.count as f64;
        }
        self.0.last().map(|bucket| bucket.below_ns.saturating_sub(1))
    }

    /// The same events in one bucket per power of two, for drawing.
    #[must_use]
    pub fn by_octave(&self) -> Self {
        let widen = |bucket: &Bucket| {
            let from_ns = bucket.from_ns.checked_ilog2().map_or(0, |log| 1u64 << log);
            Bucket { from_ns, below_ns: from_ns.saturating_mul(2).max(1), count: bucket.count }
        };
        self.0.iter().map(widen).collect()
    }

    /// Adds the events of `other`.
    pub fn merge(&mut self, other: &Self) {
        *self = self.0.iter().chain(&other.0).copied().collect();
    }

    /// The events added since `earlier`.
    #[must_use]
    pub fn since(&self, earlier: &Self) -> Self {
        let less = |bucket: &Bucket| {
            let found = earlier.0.binary_search_by_key(&bucket.from_ns, |old| old.from_ns);
            Bucket { count: bucket.count.saturating_sub(found.map_or(0, |at| earlier.0[at].count)), ..*bucket }
        };
        self.0.iter().map(less).collect()
    }
}

impl FromIterator<Bucket> for Histogram {
    /// Sorts the buckets, joins those that start alike and drops the empty ones.
    fn from_iter<T: IntoIterator<Item = Bucket>>(buckets: T) -> Self {
        let mut buckets: Vec<Bucket> = buckets.into_iter().filter(|bucket| bucket.count > 0).collect();
        buckets.sort_by_key(|bucket| bucket.from_ns);
        buckets.dedup_by(|next, kept| {
            let same = next.from_ns == kept.from_ns;
            if same {
                kept.count = kept.count.saturating_add(next.count);
            }
            same
        });
        Self(buckets)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn histogram(buckets: &[(u64, u64, u64)]) -> Histogram {
        buckets.iter().map(|&(from_ns, below_ns, count)| Bucket { from_ns, below_ns, count }).collect()
    }

    #[test]
    fn quantiles_fall_in_their_buckets() {
        let latencies = histogram(&[(8192, 9216, 2), (1024, 1152, 98)]);
        assert!((1024..1152).contains(&latencies.quantile(0.5).unwrap()));
        assert!((8192..9216).contains(&latencies.quantile(0.99).unwrap()));
        assert_eq!(latencies.quantile(1.0), Some(9215));
        assert_eq!(Histogram::default().quantile(0.5), None);
    }

    #[test]
    fn merging_and_subtracting_undo_each_other() {
        let first = histogram(&[(1024, 1152, 5)]);
        let second = histogram(&[(1024, 1152, 1), (1152, 1280, 3)]);
        let mut both = first.clone();
        both.merge(&second);
        assert_eq!(both.since(&first), second);
        assert_eq!(both.by_octave(), histogram(&[(1024, 2048, 9)]));
    }
}
