//! Huge pages, the mapping caches, stalls, and what measuring costs.

use faultline_account::text::{self, known};
use faultline_account::{Measurement, Row, Stall};
use faultline_job::Footprint;
use faultline_server::api::CacheStatus;
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::Stylize;
use ratatui::text::Line;
use ratatui::widgets::{Paragraph, Widget};

use super::{heading, percent};
use crate::top::state::Figures;

pub(super) fn draw(figures: &Figures, total: &Measurement, area: Rect, buffer: &mut Buffer) {
    let cost = known(total.share(&Row::Probe), |share| format!("{:.1}%", share * 100.0));
    let facts = [
        ("Huge pages", known(figures.watched.footprint, huge_share)),
        ("Cache hits", known(figures.caches, caches)),
        ("Compaction", known(total.stalls.compaction, stalls)),
        ("Reclaim", known(total.stalls.reclaim, stalls)),
        ("Probes", format!("{}, cost {cost}, {} lost", total.probes, text::count(total.lost_events))),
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

fn huge_share(Footprint { resident_bytes, huge_bytes }: Footprint) -> String {
    match resident_bytes {
        0 => "nothing is resident".to_owned(),
        bytes => format!("{} of {}", percent(huge_bytes as f64 / bytes as f64), text::bytes(bytes)),
    }
}

fn caches(CacheStatus { whale, region }: CacheStatus) -> String {
    format!("whale {}, region {}", known(whale.hit_rate(), percent), known(region.hit_rate(), percent))
}

fn stalls(Stall { count, ns }: Stall) -> String {
    match count {
        0 => "no stalls".to_owned(),
        1 => format!("1 stall, {}", text::duration(ns)),
        _ => format!("{} stalls, {}", text::count(count), text::duration(ns)),
    }
}
