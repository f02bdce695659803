//! The hottest functions.

use faultline_account::names::short_name;
use faultline_account::text::printable;
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::Stylize;
use ratatui::text::Line;
use ratatui::widgets::{Paragraph, Widget};

use super::{heading, paragraph, percent};
use crate::top::state::Figures;

/// The width of a line's figures.
const FIGURES_WIDTH: u16 = 19;

pub(super) fn draw(figures: &Figures, area: Rect, buffer: &mut Buffer) {
    let (hottest, runs) = (&figures.watched.hottest, figures.now().is_some());
    let columns = format!("{:>4} {:>6} {:>6}", if runs { "now" } else { "" }, "total", "kernel");
    let area = heading("Functions", &columns, area, buffer);
    if hottest.all.total == 0 {
        return paragraph(["No samples while watching.".to_owned()]).dim().render(area, buffer);
    }
    let width = usize::from(area.width.saturating_sub(FIGURES_WIDTH));
    let lines = hottest.first(area.height.into()).into_iter().map(|(name, counts)| {
        let now = if runs { percent(counts.latest as f64 / hottest.all.latest as f64) } else { String::new() };
        let [total, kernel] = [counts.total, counts.kernel].map(|part| 100.0 * part as f64 / hottest.all.total as f64);
        Line::from(format!("{:<width$} {now:>4} {total:>5.1}% {kernel:>5.1}%", last_part(name, width)))
    });
    Paragraph::new(lines.collect::<Vec<_>>()).render(area, buffer);
}

/// A long name keeps its end, which is what tells it from its neighbours.
fn last_part(name: &str, width: usize) -> String {
    let name = printable(&short_name(name));
    match name.chars().count().checked_sub(width) {
        Some(excess @ 1..) => std::iter::once('…').chain(name.chars().skip(excess + 1)).collect(),
        _ => name,
    }
}
