//! The tables of worst moments, culprits, sites and faulting lines, for the terminal and for the page.

use faultline_account::names::last_names;
use faultline_account::text::{bytes, count, duration, known};
use faultline_account::{Blame, Frame};
use faultline_recording::{CodePlace, FaultCost, FaultingLine, Release, Site};

use super::layout::section;
use super::report::Report;
use crate::document::Block;

/// A site or line with less than this part of the largest one's time and memory is left to the JSON.
const LEAST_PART: u64 = 200;
/// The same for what goes under a site.
const LEAST_DETAILED_PART: u64 = 20;
const LINES_PER_ARENA: usize = 3;

impl Report<'_> {
    pub(super) fn moment_blocks(&self, rows: usize) -> Vec<Block> {
        let rows = self.worst_moments.iter().take(rows).map(|moment| {
            let [from, length] = [moment.from_ns, moment.to_ns - moment.from_ns].map(duration);
            let place = known(moment.at.as_ref(), CodePlace::text);
            [from, length, known(moment.faults, count), known(moment.lost_ns, duration), place]
        });
        section("Worst moments", ["from", "for", "faults", "lost", "chiefly touched at"], 1, rows)
    }

    /// The code that makes others wait or interrupts them, and who forks or stalls. Faults have the tables of sites.
    pub(super) fn culprit_blocks(&self) -> Vec<Block> {
        let rows = self.measurement.culprits.iter().filter_map(|culprit| {
            let what = match culprit.blame {
                _ if culprit.weight_ns < self.measurement.span_ns / LEAST_PART => return None,
                Blame::Lock => "lock waits",
                Blame::Shootdown => "shootdowns",
                Blame::Fork => "forks",
                Blame::Stall => "stalls",
                _ => return None,
            };
            let (Frame { function, file, line, .. }, call) =
                (culprit.frame.clone(), known(culprit.call, |call| call.to_string()));
            let place = CodePlace { function, file, line, ..CodePlace::default() };
            Some([format!("{:.0}%", 100.0 * culprit.share), what.to_owned(), call, place.text()])
        });
        section("Culprits", ["share", "of the", "by", "at"], 3, rows)
    }

    /// With up to `rows` sites, and as many lines.
    pub(super) fn site_blocks(&self, rows: usize) -> Vec<Block> {
        let (sites, lines) =
            (self.sites.as_deref().unwrap_or_default(), self.faulting_lines.as_deref().unwrap_or_default());
        let most_ns = sites.iter().map(|site| site.cost.fault_ns).max().unwrap_or(0);
        let most_bytes = sites.iter().filter_map(held_bytes).max().unwrap_or(0);
        let has_part =
            |site: &Site, part| site.cost.fault_ns >= most_ns / part || held_bytes(site) > Some(most_bytes / part);
        let shown: Vec<&Site> = sites.iter().filter(|site| has_part(site, LEAST_PART)).take(rows).collect();
        let site_rows = shown.iter().flat_map(|site| {
            let [faults, repeat, time] = cost_cells(site.cost);
            let [peak, end] = [site.held_at_peak_bytes, site.held_at_end_bytes].map(|held| known(held, bytes));
            let place = site.place.text_among(shown.iter().map(|site| &site.place));
            let own = [faults, repeat, time, peak, end, place + if site.arena { " (arena)" } else { "" }];
            let details = has_part(site, LEAST_DETAILED_PART).then(|| details(site, rows.div_ceil(3), most_ns));
            std::iter::once(own).chain(details.into_iter().flatten())
        });
        let mut blocks =
            section("Sites", ["faults", "repeat", "time", "at peak", "at end", "allocated at"], 1, site_rows);
        if shown.iter().any(|site| site.arena) {
            blocks
                .push(Block::Paragraph("An arena belongs to whoever made it grow. Other code may use it too.".into()));
        }
        let is_notable = |line: &&FaultingLine| line.cost.fault_ns >= lines[0].cost.fault_ns / LEAST_PART;
        let shown: Vec<_> = lines.iter().filter(is_notable).take(rows).collect();
        let line_rows = shown.iter().map(|FaultingLine { place, cost }| {
            let [faults, repeat, time] = cost_cells(*cost);
            let through = place.through.as_ref().map(|name| format!(" (in {})", last_names(name)));
            [
                faults,
                repeat,
                time,
                place.text_among(shown.iter().map(|line| &line.place)) + &through.unwrap_or_default(),
            ]
        });
        blocks.extend(section("Faulting lines", ["faults", "repeat", "time", "touched at"], 1, line_rows));
        blocks
    }
}

fn held_bytes(site: &Site) -> Option<u64> {
    site.held_at_peak_bytes.max(site.held_at_end_bytes)
}

/// The rows under a site: who gave its memory back, and up to `lines` of those that touched it.
fn details(site: &Site, lines: usize, most_ns: u64) -> Vec<[String; 6]> {
    let release = site.released_by.iter().map(|Release { place, call }| {
        let mut row: [String; 6] = Default::default();
        row[5] = format!("  ↳ {call} in {}", place.text());
        row
    });
    // Of memory that no call is known for, the lines are all that there is to tell.
    let shown = if site.arena || site.calls == 0 { lines.min(LINES_PER_ARENA) } else { 0 };
    let lines = site.lines.iter().take(shown).filter(|line| line.cost.fault_ns >= most_ns / LEAST_DETAILED_PART);
    let is_elsewhere =
        |line: &&FaultingLine| line.place.text() != site.place.text() || line.cost.faults < site.cost.faults / 10 * 9;
    let lines = lines.filter(is_elsewhere).map(|line| {
        let [faults, repeat, time] = cost_cells(line.cost);
        let place = line.place.text_among(site.lines.iter().map(|line| &line.place));
        [faults, repeat, time, String::new(), String::new(), format!("  ↳ touched in {place}")]
    });
    release.chain(lines).collect()
}

fn cost_cells(cost: FaultCost) -> [String; 3] {
    let repeat = 100.0 * cost.repeat_faults as f64 / cost.faults.max(1) as f64;
    [count(cost.faults), format!("{repeat:.0}%"), duration(cost.fault_ns)]
}
