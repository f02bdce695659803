//! The slices' cells of faults, laid on one grid of address by time.
//!
//! A process's mappings lie far apart, so the address axis is a few bands with the gaps between them left out.

use std::cmp::Reverse;
use std::ops::Range;

use serde::Serialize;

use faultline_account::{EventKind, Region};
use faultline_recording::TimeRange;
use faultline_recording::model::HeatCell;

const MOST_COLUMNS: u64 = 200;
/// Shared among the bands.
const ROWS: f64 = 72.0;
const LEAST_ROWS: usize = 9;
const MOST_BANDS: usize = 6;
/// Faults closer than this are always in one band.
const LEAST_GAP: u64 = 16 << 20;
const PAGE_BYTES: u64 = 4096;

#[derive(Serialize)]
pub(super) struct HeatMap {
    columns: usize,
    bands: Vec<Band>,
    /// The faults outside those bands, in each column.
    elsewhere: Vec<u64>,
    slowest: Option<SlowestFault>,
}

#[derive(Serialize)]
struct SlowestFault {
    band: usize,
    row: u64,
    wall_ns: u64,
    duration_ns: u64,
}

#[derive(Serialize)]
struct Band {
    region: Region,
    /// As text, since a script's numbers cannot hold every address.
    start: String,
    end: String,
    row_bytes: u64,
    /// How many of the map's rows tall it is drawn.
    height: usize,
    /// Faults in each cell; the lowest addresses come first.
    rows: Vec<Vec<u64>>,
}

struct Cell {
    region: Region,
    addresses: Range<u64>,
    time_ns: Range<u64>,
    faults: u64,
}

impl HeatMap {
    pub(super) fn of(range: &TimeRange<'_>) -> Option<Self> {
        let scaled = |index: u64, bits: u32| index << bits..(index << bits).saturating_add(1 << bits);
        let mut cells = Vec::new();
        for step in range.deltas() {
            let heat = &step.slice.heat;
            for &HeatCell(region, address, time, faults) in &heat.cells {
                // A cell that straddles two slices is stored in both, each with its own faults.
                let whole = scaled(time, heat.time_bits);
                let within = whole.start.max(step.range_ns.start)..whole.end.min(step.range_ns.end);
                let time_ns = if within.is_empty() { whole } else { within };
                cells.push(Cell {
                    region,
                    addresses: scaled(address, heat.address_bits),
                    time_ns,
                    faults: faults.into(),
                });
            }
        }
        cells.sort_by_key(|cell| (cell.region, cell.addresses.start));
        let finest_ns = range.slices.iter().map(|slice| 1u64 << slice.heat.time_bits).min()?;
        let columns = (range.measurement.span_ns / finest_ns).clamp(1, MOST_COLUMNS) as usize;

        let mut groups = groups(&cells);
        let events = range.slices.iter().flat_map(|slice| &slice.slowest).map(|kept| &kept.event);
        let slowest =
            events.filter(|event| event.kind == EventKind::Fault).min_by_key(|event| Reverse(event.duration_ns));
        let place = slowest.and_then(|fault| Some((fault.region.unwrap_or(Region::Other), fault.address?)));
        let has_slowest = |group: &[Cell]| {
            place.is_some_and(|(region, address)| {
                group.iter().any(|cell| cell.region == region && cell.addresses.contains(&address))
            })
        };
        groups.sort_by_cached_key(|group| Reverse((has_slowest(group), faults(group))));
        let mut elsewhere = vec![0; columns];
        for group in groups.drain(MOST_BANDS.min(groups.len())..) {
            for row in Band::of(group, 1, columns, &range.range_ns).rows {
                elsewhere.iter_mut().zip(row).for_each(|(sum, faults)| *sum += faults);
            }
        }
        groups.sort_by_key(|group| Reverse(group[0].addresses.start));
        let weight = |group: &[Cell]| (faults(group) as f64).sqrt();
        let all: f64 = groups.iter().copied().map(weight).sum();
        let band = |group: &&[Cell]| {
            let height = ((ROWS * weight(group) / all) as usize).max(LEAST_ROWS);
            Band::of(group, height, columns, &range.range_ns)
        };
        let bands: Vec<Band> = groups.iter().map(band).collect();
        let slowest = slowest.zip(place).and_then(|(fault, (_, address))| {
            let band = groups.iter().position(|group| has_slowest(group))?;
            let row = (address - groups[band][0].addresses.start) / bands[band].row_bytes;
            Some(SlowestFault { band, row, wall_ns: fault.wall_ns, duration_ns: fault.duration_ns })
        });
        (!bands.is_empty()).then_some(Self { columns, bands, elsewhere, slowest })
    }
}

fn faults(cells: &[Cell]) -> u64 {
    cells.iter().map(|cell| cell.faults).sum()
}

/// Runs of the sorted `cells` that share a region and have no gap wider than themselves.
fn groups(mut cells: &[Cell]) -> Vec<&[Cell]> {
    let mut groups = Vec::new();
    while let Some(first) = cells.first() {
        // A fault on a trace maps many pages, so its faults are sparse.
        let least_gap = if first.region == Region::Trace { 64 * LEAST_GAP } else { LEAST_GAP };
        let mut end = first.addresses.end;
        let joins = |cell: &&Cell| {
            let gap = cell.addresses.start.saturating_sub(end);
            let is_near = gap <= least_gap.max(end - first.addresses.start);
            let joins = cell.region == first.region && is_near;
            end = end.max(cell.addresses.end);
            joins
        };
        let group;
        (group, cells) = cells.split_at(cells.iter().take_while(joins).count());
        groups.push(group);
    }
    groups
}

impl Band {
    fn of(cells: &[Cell], height: usize, columns: usize, time_ns: &Range<u64>) -> Self {
        let start = cells[0].addresses.start;
        let size = cells.iter().map(|cell| cell.addresses.end - start).max().unwrap_or(0).max(PAGE_BYTES);
        let row_bytes = (size / PAGE_BYTES).div_ceil(height as u64) * PAGE_BYTES;
        let mut rows = vec![vec![0.0; columns]; size.div_ceil(row_bytes) as usize];
        let column_ns = (time_ns.end - time_ns.start).max(1) as f64 / columns as f64;
        let column = |ns: u64| ns.saturating_sub(time_ns.start) as f64 / column_ns;
        let row = |address: u64| (address - start) as f64 / row_bytes as f64;
        for cell in cells {
            for (y, down) in spread(row(cell.addresses.start)..row(cell.addresses.end), rows.len()) {
                for (x, across) in spread(column(cell.time_ns.start)..column(cell.time_ns.end), columns) {
                    rows[y][x] += cell.faults as f64 * down * across;
                }
            }
        }
        // A stored cell can overlap several of these. Carrying what rounding leaves keeps faults whole and their sum true.
        let mut carried = 0.0;
        let mut whole = |faults: f64| {
            let rounded = if faults > 0.0 { (faults + carried).round().max(0.0) } else { 0.0 };
            carried += faults - rounded;
            rounded as u64
        };
        let rows = rows.into_iter().map(|row| row.into_iter().map(&mut whole).collect()).collect();
        let [start, end] = [start, start.saturating_add(size)].map(|address| format!("{address:#x}"));
        Self { region: cells[0].region, start, end, row_bytes, height, rows }
    }
}

/// The slots below `slots` that `range` overlaps, each with its share of the range.
fn spread(range: Range<f64>, slots: usize) -> impl Iterator<Item = (usize, f64)> {
    let first = (range.start as usize).min(slots - 1);
    let end = (range.end.ceil() as usize).clamp(first + 1, slots);
    let (from, to) = (range.start, range.end.min(slots as f64));
    (first..end).map(move |slot| {
        let overlap = to.min(slot as f64 + 1.0) - from.max(slot as f64);
        (slot, if end == first + 1 { 1.0 } else { overlap / (to - from) })
    })
}
