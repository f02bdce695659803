//! The tables of sites and faulting lines, for the terminal and for the page.

use faultline_account::text::{bytes, count, duration};

use super::layout::section;
use super::report::Report;
use crate::document::Block;
use faultline_account::names::last_names;
use faultline_recording::Site;
use faultline_recording::model::FaultCost;

/// A site or line with less than this part of the costliest one's time is left to the JSON.
const LEAST_PART: u64 = 200;
/// The same for a line under its site.
const LEAST_LINE_PART: u64 = 20;
const LINES_PER_ARENA: usize = 3;

impl Report<'_> {
    pub(super) fn site_blocks(&self) -> Vec<Block> {
        let (sites, lines) =
            (self.sites.as_deref().unwrap_or_default(), self.faulting_lines.as_deref().unwrap_or_default());
        let sites: Vec<&Site> = sites.iter().filter(|site| is_notable(site.cost, sites[0].cost)).collect();
        let header = ["faults", "repeat", "time", "mapped", "allocated at", "given back at"];
        let mut blocks = section("Sites", header, 2, sites.iter().flat_map(|site| site_rows(site, sites[0].cost)));
        if sites.iter().any(|site| site.arena) {
            let about = "An allocator's arena belongs to whoever made it grow, and other code may have used it too. Under \
                         such a site are the lines that faulted in it.";
            blocks.push(Block::Paragraph(about.into()));
        }
        let rows = lines.iter().filter(|line| is_notable(line.cost, lines[0].cost)).map(|line| {
            let [faults, repeat, time] = cost_cells(line.cost);
            [faults, repeat, time, line.place.with_callee()]
        });
        blocks.extend(section("Faulting lines", ["faults", "repeat", "time", "touched at"], 1, rows));
        blocks
    }

    /// A sentence on the costliest site, if most of its faults are repeats.
    pub(super) fn site_advice(&self) -> Option<String> {
        let site = self.sites.as_ref()?.first()?;
        let is_costly = site.cost.fault_ns > self.measurement.span_ns / 20;
        let release =
            site.released_by.as_ref().filter(|_| is_costly && site.cost.repeat_faults > site.cost.faults / 2)?;
        Some(format!(
            "The memory that {} asks for is given back by {} in {}, and then faulted in again: {} faults, {}.",
            site.place.text(),
            release.call,
            release.place.text(),
            count(site.cost.faults),
            duration(site.cost.fault_ns)
        ))
    }
}

fn is_notable(cost: FaultCost, most: FaultCost) -> bool {
    cost.fault_ns >= most.fault_ns / LEAST_PART
}

/// `most` is the cost of the costliest site.
fn site_rows(site: &Site, most: FaultCost) -> Vec<[String; 6]> {
    let [faults, repeat, time] = cost_cells(site.cost);
    let mapped = if site.calls == 0 { String::new() } else { bytes(site.mapped_bytes) };
    let place = site.place.text() + if site.arena { " (arena)" } else { "" };
    let release = site.released_by.as_ref().map_or_else(
        || "exit".to_owned(),
        |release| {
            let through = release.place.through.iter().filter(|name| !name.contains(release.call.key()));
            let names = [release.call.to_string()].into_iter().chain(through.map(|name| last_names(name)));
            names.chain([release.place.text()]).collect::<Vec<_>>().join(" ← ")
        },
    );
    // Of memory that no call is known for, the lines are all that there is to tell.
    let shown = if site.arena || site.calls == 0 { LINES_PER_ARENA } else { 0 };
    let lines = site.lines.iter().take(shown).filter(|line| line.cost.fault_ns >= most.fault_ns / LEAST_LINE_PART).map(
        |line| {
            let [faults, repeat, time] = cost_cells(line.cost);
            [faults, repeat, time, String::new(), format!("  ↳ {}", line.place.text()), String::new()]
        },
    );
    std::iter::once([faults, repeat, time, mapped, place, release]).chain(lines).collect()
}

fn cost_cells(cost: FaultCost) -> [String; 3] {
    let repeat = 100.0 * cost.repeat_faults as f64 / cost.faults.max(1) as f64;
    [count(cost.faults), format!("{repeat:.0}%"), duration(cost.fault_ns)]
}
