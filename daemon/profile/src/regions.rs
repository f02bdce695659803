//! Keeps the probes told what each of this process's mappings is for.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, OnceLock};

use faultline_ebpf::records::{self as raw, fl_region};
use faultline_ebpf::{Probes, RangeTable, now_ns};
use faultline_mapping::Purpose;
use faultline_mapping::registry::{self, Range, Watch, Watcher};
use faultline_report::account::Region;

use crate::lock;

/// Changes that are remembered. Readers of events are rarely more than a moment behind.
const REMEMBERED: usize = 4096;

pub(crate) struct Regions(Mutex<State>);

struct State {
    table: RangeTable,
    /// When each range was listed or taken off, oldest first.
    changes: VecDeque<(u64, Range)>,
}

impl Regions {
    /// The process's one list. Once made it follows the registry for good, at a few stores for each mapping.
    pub(crate) fn follow(probes: &'static Probes) -> &'static Self {
        static FOLLOWING: OnceLock<(Arc<Regions>, Watch)> = OnceLock::new();
        let (regions, _) = FOLLOWING.get_or_init(|| {
            let state = State { table: RangeTable::new(probes), changes: VecDeque::with_capacity(REMEMBERED) };
            let regions = Arc::new(Self(Mutex::new(state)));
            (regions.clone(), registry::watch(regions))
        });
        regions
    }

    pub(crate) fn has_overflowed(&self) -> bool {
        lock(&self.0).table.has_overflowed()
    }

    /// What a call at `at_ns` mapped or unmapped. The probes cannot know: a range is listed only after its mmap, and
    /// taken off before its munmap.
    pub(crate) fn of_call(&self, at_ns: u64, address: u64, bytes: u64) -> Region {
        const NEIGHBOURS: usize = 32;
        let changes = &lock(&self.0).changes;
        let middle = changes.partition_point(|&(changed_ns, _)| changed_ns < at_ns);
        let near = changes.range(middle.saturating_sub(NEIGHBOURS)..changes.len().min(middle + NEIGHBOURS));
        let covered = near.filter(|(_, range)| (range.start as u64).wrapping_sub(address) < bytes);
        let closest = covered.min_by_key(|(changed_ns, _)| changed_ns.abs_diff(at_ns));
        closest.and_then(|(_, range)| decode(encode(range.purpose))).unwrap_or(Region::Other)
    }
}

impl State {
    fn remember(&mut self, range: Range) {
        if self.changes.len() == REMEMBERED {
            self.changes.pop_front();
        }
        self.changes.push_back((now_ns(), range));
    }
}

impl Watcher for Regions {
    fn mapped(&self, range: Range) {
        let mut state = lock(&self.0);
        state.table.insert(range.start as u64, range.len as u64, encode(range.purpose));
        state.remember(range);
    }

    fn unmapping(&self, range: Range) {
        let mut state = lock(&self.0);
        state.table.remove(range.start as u64);
        state.remember(range);
    }
}

pub(crate) fn encode(purpose: Purpose) -> fl_region {
    match purpose {
        Purpose::Guest => raw::FL_REGION_GUEST,
        Purpose::Table => raw::FL_REGION_TABLE,
        Purpose::Buffer => raw::FL_REGION_BUFFER,
        Purpose::Trace => raw::FL_REGION_TRACE,
        Purpose::Snapshot => raw::FL_REGION_SNAPSHOT,
        Purpose::Pool => raw::FL_REGION_POOL,
        _ => raw::FL_REGION_OTHER,
    }
}

pub(crate) fn decode(region: fl_region) -> Option<Region> {
    Some(match region {
        raw::FL_REGION_OTHER => Region::Other,
        raw::FL_REGION_GUEST => Region::Guest,
        raw::FL_REGION_TABLE => Region::Table,
        raw::FL_REGION_BUFFER => Region::Buffer,
        raw::FL_REGION_TRACE => Region::Trace,
        raw::FL_REGION_SNAPSHOT => Region::Snapshot,
        raw::FL_REGION_POOL => Region::Pool,
        raw::FL_REGION_ANONYMOUS => Region::Anonymous,
        raw::FL_REGION_FILE => Region::File,
        _ => return None,
    })
}
