//! This process's mappings, listed where the fault programs can search them.

use std::mem::offset_of;

use crate::Probes;
use crate::records::{FL_MAX_RANGES, fl_control, fl_range, fl_ranges, fl_region};

/// The writer of the list. A process must have only one at a time.
///
/// The probes read one copy while this writes the other. Ranges are kept by falling address, since that is the order
/// in which the kernel hands them out: most changes are at the end, and only what has changed is written.
pub struct RangeTable {
    probes: &'static Probes,
    ranges: Vec<fl_range>,
    /// For each copy, how many ranges at its start are up to date.
    current: [usize; 2],
    overflowed: bool,
}

impl RangeTable {
    /// An empty list.
    pub fn new(probes: &'static Probes) -> Self {
        let mut table = Self { probes, ranges: Vec::new(), current: [0; 2], overflowed: false };
        table.publish(0);
        table
    }

    /// Lists a range whose ends are page-aligned.
    pub fn insert(&mut self, start: u64, length: u64, region: fl_region) {
        let position = self.ranges.partition_point(|range| range.start > start);
        self.ranges.insert(position, fl_range { start, end_and_region: (start + length) | u64::from(region) });
        self.publish(position);
    }

    /// Takes the range that begins at `start` off the list.
    pub fn remove(&mut self, start: u64) {
        if let Ok(position) = self.ranges.binary_search_by(|range| start.cmp(&range.start)) {
            self.ranges.remove(position);
            self.publish(position);
        }
    }

    /// Whether there were ever more ranges than the probes have room for.
    pub fn has_overflowed(&self) -> bool {
        self.overflowed
    }

    fn publish(&mut self, changed_from: usize) {
        self.current = self.current.map(|current| current.min(changed_from));
        let version = self.probes.control.get(offset_of!(fl_control, ranges_version)) + 1;
        let spare = version as usize % 2;
        let copy = self.probes.ranges.at(spare as u32);
        let count = self.ranges.len().min(FL_MAX_RANGES as usize);
        for (index, range) in self.ranges[..count].iter().enumerate().skip(self.current[spare]) {
            let offset = offset_of!(fl_ranges, ranges) + index * size_of::<fl_range>();
            copy.set(offset + offset_of!(fl_range, start), range.start);
            copy.set(offset + offset_of!(fl_range, end_and_region), range.end_and_region);
        }
        copy.set(offset_of!(fl_ranges, count), count as u64);
        self.probes.control.set(offset_of!(fl_control, ranges_version), version);
        self.current[spare] = count;
        self.overflowed |= count < self.ranges.len();
    }
}
