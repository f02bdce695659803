//! Names for the addresses of other processes, as they were when an event happened.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use super::shortened;
use faultline_account::{Change, MappingChange};
use faultline_account::{Event, EventKind, Region};

/// The kernel reports no unmapping, so a process's table only grows. Past this it starts afresh.
const MOST_RANGES: usize = 1 << 17;

/// The end and the name of each range, by its start.
type Ranges = BTreeMap<u64, (u64, Arc<str>)>;

#[derive(Default)]
pub(super) struct MappingNames {
    processes: HashMap<u32, Ranges>,
    coming: VecDeque<MappingChange>,
}

impl MappingNames {
    pub(super) fn expect(&mut self, changes: Vec<MappingChange>) {
        self.coming.extend(changes);
    }

    /// Applies the changes up to `time_ns`.
    pub(super) fn advance(&mut self, time_ns: u64) {
        while let Some(MappingChange { pid, change, .. }) = self.coming.pop_front_if(|next| next.time_ns <= time_ns) {
            match change {
                Change::Mapped(range, name) => insert(self.processes.entry(pid).or_default(), range, &name),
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
            let (_, (end, name)) = self.processes.get(&event.pid)?.range(..=address).next_back()?;
            // `mremap` moves memory without a record, perhaps to where a file used to be.
            let is_stale = event.region == Some(Region::File) && name.starts_with('[');
            (address < *end && !is_stale).then_some(&**name)
        };
        named().unwrap_or(match event.region {
            Some(Region::Anonymous) => "[anon]",
            Some(region) => region.key(),
            None => "[unknown]",
        })
    }
}

fn insert(ranges: &mut Ranges, range: Range<u64>, name: &str) {
    if ranges.len() > MOST_RANGES {
        ranges.clear();
    }
    let covered = ranges.range(..range.end).rev().take_while(|(_, (end, _))| *end > range.start);
    for (start, (end, old)) in covered.map(|(&start, old)| (start, old.clone())).collect::<Vec<_>>() {
        ranges.remove(&start);
        let rests = [start..range.start, range.end..end].into_iter().filter(|rest| !rest.is_empty());
        ranges.extend(rests.map(|rest| (rest.start, (rest.end, old.clone()))));
    }
    ranges.insert(range.start, (range.end, shortened(name).into()));
}
