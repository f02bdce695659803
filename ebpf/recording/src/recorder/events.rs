//! What one slice keeps of its events, in bounded room.

use std::collections::HashMap;
use std::mem;

use crate::model::{EventTotal, Heat, HeatCell, KeptEvent};
use faultline_account::{Event, EventKind, Region};

/// The slowest faults that a slice keeps, and so how many of a run's slowest are certain to be known.
pub const KEPT_FAULTS: usize = 20;
const KEPT_OTHERS: usize = 10;
const MOST_TOTALS: usize = 32;
const MOST_CELLS: usize = 512;
const PAGE_BITS: u32 = 12;

pub(super) struct EventSums {
    totals: Vec<EventTotal>,
    /// Faults, mapping calls and stalls; each slowest first.
    slowest: [Vec<KeptEvent>; 3],
    time_bits: u32,
    address_bits: u32,
    cells: HashMap<(Region, u64, u64), u32>,
}

impl EventSums {
    pub(super) fn new(slice_ns: u64) -> Self {
        let (time_bits, address_bits) = ((slice_ns / 8).ilog2(), PAGE_BITS);
        Self { totals: Vec::new(), slowest: Default::default(), time_bits, address_bits, cells: HashMap::new() }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.totals.is_empty()
    }

    pub(super) fn add(&mut self, event: &Event, mapping: &str) {
        let is_full = self.totals.len() >= MOST_TOTALS;
        let find = |name: &str| self.totals.iter().position(|total| total.kind == event.kind && total.mapping == name);
        let name = if is_full && find(mapping).is_none() { "[other mappings]" } else { mapping };
        let index = find(name).unwrap_or(self.totals.len());
        if index == self.totals.len() {
            self.totals.push(EventTotal::new(event.kind, name));
        }
        self.totals[index].add(1, event.duration_ns, event.duration_ns, event.bytes.unwrap_or(0));

        let (slowest, room) = match event.kind {
            EventKind::Fault => (&mut self.slowest[0], KEPT_FAULTS),
            EventKind::Compaction | EventKind::Reclaim => (&mut self.slowest[2], KEPT_OTHERS),
            _ => (&mut self.slowest[1], KEPT_OTHERS),
        };
        let rank = slowest.partition_point(|kept| kept.event.duration_ns >= event.duration_ns);
        if rank < room {
            slowest.insert(rank, KeptEvent { event: *event, mapping: mapping.to_owned() });
            slowest.truncate(room);
        }

        if let (EventKind::Fault, Some(address)) = (event.kind, event.address) {
            let cell =
                (event.region.unwrap_or(Region::Other), address >> self.address_bits, event.wall_ns >> self.time_bits);
            *self.cells.entry(cell).or_default() += 1;
            while self.cells.len() > MOST_CELLS {
                self.coarsen();
            }
        }
    }

    /// Doubles the cells in time if they are many to a row, and else in address.
    fn coarsen(&mut self) {
        let times = || self.cells.keys().map(|&(_, _, time)| time);
        let columns = times().max().unwrap_or(0) - times().min().unwrap_or(0);
        let (address_step, time_step) = if columns > 32 { (0, 1) } else { (1, 0) };
        self.address_bits += address_step;
        self.time_bits += time_step;
        for ((region, address, time), count) in mem::take(&mut self.cells) {
            *self.cells.entry((region, address >> address_step, time >> time_step)).or_default() += count;
        }
    }

    pub(super) fn finish(self) -> (Vec<EventTotal>, Vec<KeptEvent>, Heat) {
        let cell = |((region, address, time), count)| HeatCell(region, address, time, count);
        let mut cells: Vec<HeatCell> = self.cells.into_iter().map(cell).collect();
        cells.sort_unstable();
        (self.totals, self.slowest.concat(), Heat { time_bits: self.time_bits, address_bits: self.address_bits, cells })
    }
}
