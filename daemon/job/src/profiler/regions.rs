//! Keeps the probes told what each of this process's mappings is for.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, OnceLock};

use faultline_account::Region;
use faultline_ebpf::records::{self as raw, fl_region};
use faultline_ebpf::{Probes, RangeTable};
use faultline_host::now_ns;
use faultline_mapping::Purpose;
use faultline_mapping::registry::{self, Range, Watch, Watcher};

use faultline_host::lock;
use faultline_profile::tools::OwnRegions;

/// Changes that are remembered. Readers of events are rarely more than a moment behind.
const REMEMBERED: usize = 4096;

pub(super) struct Regions(Mutex<State>);

struct State {
    table: RangeTable,
    /// When each range was listed or taken off, oldest first.
    changes: VecDeque<(u64, Range)>,
}

impl Regions {
    /// The process's one list. Once made it follows the registry for good, at a few stores for each mapping.
    pub(super) fn follow(probes: &'static Probes) -> &'static Self {
        static FOLLOWING: OnceLock<(Arc<Regions>, Watch)> = OnceLock::new();
        let (regions, _) = FOLLOWING.get_or_init(|| {
            let state = State { table: RangeTable::new(probes), changes: VecDeque::with_capacity(REMEMBERED) };
            let regions = Arc::new(Self(Mutex::new(state)));
            (regions.clone(), registry::watch(regions))
        });
        regions
    }
}

impl OwnRegions for Regions {
    fn has_overflowed(&self) -> bool {
        lock(&self.0).table.has_overflowed()
    }

    fn of_call(&self, at_ns: u64, address: u64, bytes: u64) -> Region {
        const NEIGHBOURS: usize = 32;
        let changes = &lock(&self.0).changes;
        let middle = changes.partition_point(|&(changed_ns, _)| changed_ns < at_ns);
        let near = changes.range(middle.saturating_sub(NEIGHBOURS)..changes.len().min(middle + NEIGHBOURS));
        let covered = near.filter(|(_, range)| (range.start as u64).wrapping_sub(address) < bytes);
        let closest = covered.min_by_key(|(changed_ns, _)| changed_ns.abs_diff(at_ns));
        closest.and_then(|(_, range)| faultline_profile::region(encode(range.purpose))).unwrap_or(Region::Other)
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

pub(super) fn encode(purpose: Purpose) -> fl_region {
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
