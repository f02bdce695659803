//! What a job draws on, and the memories that are made of it.

use std::fs::File;
use std::sync::Arc;

use faultline_mapping::{Budget, CacheMode, Caches, Mapper};
use faultline_memory::engine::FirstPages;
use faultline_memory::{Error, Memory, Options, Snapshot};
use faultline_replay::Backend;

use crate::{JobError, Named, Spec};

/// What a job draws on. The default suits a process that runs one job.
#[derive(Clone, Debug, Default)]
pub struct Resources {
    /// The caches of a process that outlives the job. Without them nothing is kept beyond the job's own repeats, so
    /// its teardown is real and lies within its time.
    pub caches: Option<Caches>,
    /// The budget around the job's own `max_memory`. The default fits the machine, and gives way to a larger
    /// `max_memory`.
    pub budget: Option<Budget>,
}

impl Resources {
    /// A memory as a job with `spec` would start with: empty, or restored from a snapshot.
    pub fn memory(&self, spec: &Spec, restore: Option<&Named>) -> Result<Memory, JobError> {
        let supply = Supply::new(self, spec, 1);
        let snapshot = restore.map(|named| supply.open(named)).transpose()?;
        supply.memory(snapshot, None, true).map_err(|error| blame(error, restore))
    }
}

/// The mappers of one job, and how its memories are set up.
pub(crate) struct Supply<'a> {
    /// For the readers' buffers, which `max_memory` does not cover.
    pub(crate) buffers: Mapper,
    memories: Mapper,
    spec: &'a Spec,
    cpus: u64,
    /// Whether freed blocks are kept for later jobs.
    pub(crate) is_cached: bool,
}

impl<'a> Supply<'a> {
    pub(crate) fn new(resources: &Resources, spec: &'a Spec, cpus: usize) -> Self {
        let mode = if resources.caches.is_some() || spec.repeats() > 1 { spec.cache } else { CacheMode::Off };
        let outer = resources.budget.clone().unwrap_or_default();
        // The default budget reads the machine's limits when first asked, which must not be within the timed span.
        outer.limit();
        let own = match (spec.max_memory, &resources.budget) {
            (Some(limit), Some(shared)) => shared.child("--max-memory", limit),
            (Some(limit), None) => Budget::new("--max-memory", limit),
            (None, _) => outer.clone(),
        };
        let buffers = Mapper::new(resources.caches.clone().unwrap_or_default(), mode, outer);
        Self { memories: buffers.with_budget(own), buffers, spec, cpus: cpus as u64, is_cached: mode != CacheMode::Off }
    }

    pub(crate) fn open(&self, named: &Named) -> Result<Arc<Snapshot>, JobError> {
        let file = named.file.try_clone().map_err(JobError::Start)?;
        Snapshot::open_as(file, self.spec.restore_mode, &self.memories)
            .map(Arc::new)
            .map_err(|cause| JobError::Snapshot { file: named.name.clone(), cause })
    }

    /// A memory that `is_kept` beyond the job starts small. Any other has huge pages from its first page on. None has
    /// a page on the heap, which its mappings' figures would miss.
    pub(crate) fn memory(
        &self,
        snapshot: Option<Arc<Snapshot>>,
        spill: Option<File>,
        is_kept: bool,
    ) -> Result<Memory, Error> {
        let mut options = Options::with_mapper(self.memories.clone());
        options.first_pages = if is_kept { FirstPages::Small } else { FirstPages::Usual };
        if spill.is_some() && self.cpus > 1 {
            // A memory can spill only its own pages, so each needs a share that the others cannot take.
            let budget = self.memories.budget();
            options.mapper =
                self.memories.with_budget(budget.child("a trace's share of --max-memory", budget.limit() / self.cpus));
        }
        (options.hasher, options.thp, options.prefault) = (self.spec.hasher, self.spec.thp, self.spec.prefault);
        (options.resident_bytes, options.spill) = (self.spec.resident.map(|bytes| bytes / self.cpus), spill);
        // These backends are there to show what the table of pages costs.
        options.dense_regions = !matches!(self.spec.backend, Backend::Map | Backend::LastPage);
        if self.spec.backend == Backend::Fast {
            // Its loops reach the pages of a smaller guest as quickly where they lie, so moving them would not pay.
            options.moves_from_bytes = 64 << 20;
        }
        match snapshot {
            Some(snapshot) => Memory::restore(snapshot, options),
            None => Memory::with_options(options),
        }
    }
}

/// `error` under the name of `snapshot`, if it is about one.
pub(crate) fn blame(error: Error, snapshot: Option<&Named>) -> JobError {
    match (error, snapshot) {
        (Error::Snapshot(cause), Some(named)) => JobError::Snapshot { file: named.name.clone(), cause },
        (error, _) => JobError::Memory(error),
    }
}
