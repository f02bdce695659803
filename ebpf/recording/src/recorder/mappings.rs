//! Names for the addresses of other processes, as they were when an event happened.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use rangemap::RangeMap;

use super::shortened;
use faultline_account::{Change, MappingChange};
use faultline_account::{Event, EventKind, Region};

/// The kernel reports no unmapping, so a process's table only grows. Past this it starts afresh.
const MOST_RANGES: usize = 1 << 17;

#[derive(Default)]
pub(super) struct MappingNames {
    processes: HashMap<u32, RangeMap<u64, Arc<str>>>,
    coming: VecDeque<MappingChange>,
}

impl MappingNames {
    pub(super) fn expect(&mut self, change: MappingChange) {
        self.coming.push_back(change);
    }

    /// Applies the changes up to `time_ns`.
    pub(super) fn advance(&mut self, time_ns: u64) {
        while let Some(MappingChange { pid, change, .. }) = self.coming.pop_front_if(|next| next.time_ns <= time_ns) {
            match change {
                Change::Mapped(range, name) if !range.is_empty() => {
                    let ranges = self.processes.entry(pid).or_default();
                    if ranges.len() > MOST_RANGES {
                        ranges.clear();
                    }
                    ranges.insert(range, shortened(&name).into());
                }
                Change::Mapped(..) | Change::Called(_) => {}
                Change::ForkedFrom(parent) => {
                    self.processes.insert(pid, self.processes.get(&parent).cloned().unwrap_or_default());
                }
                Change::Ended => {
                    self.processes.remove(&pid);
                }
            }
        }
    }

    /// The mapping that `event` is about, or else its region.
    pub(super) fn of(&self, event: &Event) -> &str {
        let named = || {
            // `brk` and `mremap` are given addresses outside what they map.
            let address = event.address.filter(|_| !matches!(event.kind, EventKind::Brk | EventKind::Mremap))?;
            let name = self.processes.get(&event.pid)?.get(&address)?;
            // `mremap` moves memory without a record, perhaps to where a file used to be.
            let is_stale = event.region == Some(Region::File) && name.starts_with('[');
            (!is_stale).then_some(&**name)
        };
        named().unwrap_or(match event.region {
            Some(Region::Anonymous) => "[anon]",
            Some(region) => region.key(),
            None => "[unknown]",
        })
    }
}
