//! A cache by the rule of the CS:APP cache lab: data records only, each by its first byte.

use faultline_trace::Result;

use crate::cache::Cache;
use crate::event::{Batch, Model};
use crate::{CacheCounts, CacheShape};

pub(crate) struct CacheLab {
    cache: Cache,
    lookups: u64,
    misses: u64,
}

impl CacheLab {
    pub(crate) fn new(shape: CacheShape) -> Self {
        Self { cache: Cache::new(shape), lookups: 0, misses: 0 }
    }

    pub(crate) fn finish(self) -> CacheCounts {
        let Self { cache, lookups, misses } = self;
        CacheCounts { shape: cache.shape, hits: lookups - misses, misses, evictions: misses - cache.lines_held() }
    }
}

impl Model for CacheLab {
    fn take(&mut self, batch: &Batch) -> Result<()> {
        let line_bytes = self.cache.shape.line_bytes();
        for event in batch.events().iter().filter(|event| !event.is_fetch()) {
            self.lookups += 1;
            self.misses += u64::from(self.cache.misses(event.address / line_bytes));
        }
        Ok(())
    }
}
