//! The processes that hold the most memory.

use faultline_account::Resident;
use faultline_account::text::{bytes, count, printable};
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::text::Line;
use ratatui::widgets::{Paragraph, Widget};

use super::heading;

/// The width of a line's id and figures.
const FIGURES_WIDTH: u16 = 28;

pub(super) fn draw(resident: &Resident, area: Rect, buffer: &mut Buffer) {
    let name = format!("Processes: {}", count(resident.process_count));
    let area = heading(&name, &format!("{:>9} {:>9}", "anonymous", "resident"), area, buffer);
    let width = usize::from(area.width.saturating_sub(FIGURES_WIDTH));
    let lines = resident.processes.iter().map(|process| {
        let (name, [anonymous, all]) =
            (printable(&process.name), [process.anonymous_bytes, process.resident_bytes].map(bytes));
        Line::from(format!("{:>7} {name:<width$.width$} {anonymous:>9} {all:>9}", process.pid))
    });
    Paragraph::new(lines.collect::<Vec<_>>()).render(area, buffer);
}
