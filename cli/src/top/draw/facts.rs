//! Huge pages, the mapping caches or the threads, kinds of fault, stalls, and what measuring costs.

use faultline_account::text::{self, known};
use faultline_account::{Basis, FaultKind, Faults, Measurement, Residency, Row, Stall};
use faultline_report::account::Work;
use faultline_server::api::CacheStatus;
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::Stylize;
use ratatui::text::Line;
use ratatui::widgets::{Paragraph, Widget};

use super::{heading, percent};
use crate::top::state::Figures;

pub(super) fn draw(figures: &Figures, total: &Measurement, area: Rect, buffer: &mut Buffer) {
    let work = Work::of(total);
    let [compaction, reclaim] = [total.stalls.compaction, total.stalls.reclaim].map(|stall| known(stall, stalls));
    let bursts = total.bursts.as_ref().filter(|bursts| bursts.gaps > 0);
    let cost = bursts.map(|bursts| bursts.cost_ns as f64 / total.span_ns as f64).or(work.share(&Row::Probe));
    let cost = known(cost, |share| format!("{:.1}%", share * 100.0));
    let probes = if bursts.is_some() { "in bursts".to_owned() } else { total.probes.to_string() };
    let facts = [
        ("Huge pages", known(figures.watched.footprint, huge_share)),
        if work.is_program() {
            ("Threads", threads(figures.now().map_or(work, Work::of)))
        } else {
            ("Cache hits", known(figures.caches, caches))
        },
        ("Faults", known(kinds(&total.faults), |kinds| kinds)),
        ("Stalls", format!("compaction {compaction}, reclaim {reclaim}")),
        ("Probes", format!("{probes}, cost {cost}, {} lost", text::count(total.lost_events))),
    ];
    let lines = facts.map(|(name, fact)| Line::from_iter([format!("{name:<11}").bold(), fact.into()]));
    let has_room = usize::from(area.height) > lines.len();
    let area = if has_room { heading("Memory and measuring", "", area, buffer) } else { area };
    Paragraph::new(lines.to_vec()).render(area, buffer);
}

/// What can still be said while no job is measured.
pub(super) fn caches_alone(hits: CacheStatus) -> String {
    format!("Cache hits: {}", caches(hits))
}

fn huge_share(Residency { resident_bytes, huge_bytes }: Residency) -> String {
    match resident_bytes {
        0 => "nothing is resident".to_owned(),
        bytes => format!("{} of {}", percent(huge_bytes as f64 / bytes as f64), text::bytes(bytes)),
    }
}

fn caches(CacheStatus { whale, region }: CacheStatus) -> String {
    format!("whale {}, region {}", known(whale.hit_rate(), percent), known(region.hit_rate(), percent))
}

fn stalls(Stall { count, ns }: Stall) -> String {
    if count == 0 { "none".to_owned() } else { text::duration(ns) }
}

fn threads(work: Work<'_>) -> String {
    let (working, idle) = work.threads();
    format!("{} working, {} idle", working.len(), idle.len())
}

/// The two commonest causes of faults.
fn kinds(faults: &Faults) -> Option<String> {
    let mut causes: Vec<_> =
        FaultKind::CAUSES.into_iter().filter_map(|kind| Some((kind, faults.of_kind(kind)?))).collect();
    causes.sort_by_key(|&(_, number)| std::cmp::Reverse(number));
    let about = if faults.kinds.values().any(|kind| kind.basis == Basis::Estimated) { "about " } else { "" };
    let commonest = causes.iter().take(2).filter(|(_, number)| *number > 0);
    let parts = commonest.map(|&(kind, _)| format!("{} {kind}", percent(faults.share_of(kind))));
    parts.reduce(|first, second| format!("{first}, {second}")).map(|parts| about.to_owned() + &parts)
}
