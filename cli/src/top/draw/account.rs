//! The account's rows, which are also the legend of the chart over time.

use std::cmp::Reverse;

use faultline_account::Measurement;
use faultline_account::text::{self, known};
use faultline_report::account::{RowView, Work};
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::Stylize;
use ratatui::text::Line;
use ratatui::widgets::{Paragraph, Widget};

use super::{bar, heading, palette, percent};

/// The width of a line without its bar.
const FIGURES_WIDTH: u16 = 34;

pub(super) fn draw(total: &Measurement, now: Option<&Measurement>, colour: bool, area: Rect, buffer: &mut Buffer) {
    let mut rows: Vec<RowView<'_>> = Work::of(total).rows().collect();
    let room = usize::from(area.height.saturating_sub(1));
    let name = if rows.len() > room { "Largest rows" } else { "Account" };
    rows.sort_by_key(|view| Reverse((view.share.is_some(), view.ns)));
    rows.truncate(room);
    rows.sort_by_key(|view| view.row);
    let area = heading(
        name,
        &format!("{:>4} {:>6} {:>8}", if now.is_some() { "now" } else { "" }, "total", "time"),
        area,
        buffer,
    );
    let bar_width = usize::from(area.width.saturating_sub(FIGURES_WIDTH));
    let line = |RowView { row, ns, share, is_unmatched, name }| {
        let now = now.map(Work::of);
        let current = now.map_or_else(String::new, |now| known(now.share(row), percent));
        let whole = known(share, |share| format!("{:.1}%", share * 100.0));
        let drawn = bar(now.map_or(share, |now| now.share(row)).unwrap_or(0.0), bar_width.saturating_sub(1));
        let figures = match known(ns, text::duration) {
            _ if is_unmatched => format!("{:>20}", "no rule matched"),
            time if !Work::of(total).includes(row) => format!("{:>11} {time:>8}", "asleep"),
            time => format!("{current:>4} {whole:>6} {time:>8}"),
        };
        let line = Line::from_iter([
            (if colour { '■' } else { palette::letter(row) }).to_string().fg(palette::colour(row)),
            format!(" {:<12.12}", text::printable(name)).into(),
            format!("{:<bar_width$.bar_width$}", format!(" {drawn}")).fg(palette::colour(row)),
            figures.into(),
        ]);
        if ns.unwrap_or(0) == 0 { line.dim() } else { line }
    };
    Paragraph::new(rows.into_iter().map(line).collect::<Vec<_>>()).render(area, buffer);
}
