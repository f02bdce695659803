//! The keys, and what the screen's words mean.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::Stylize;
use ratatui::text::Line;
use ratatui::widgets::{Paragraph, Widget, Wrap};

use super::heading;

const HELP: [(&str, &str); 17] = [
    ("? h", "open or close this help"),
    ("q Esc", "quit; stops what top started"),
    ("tab", "functions, charts or account"),
    ("↑ ↓", "choose a job"),
    ("space", "hold the screen"),
    ("z", "last 30 s, or the whole run"),
    ("", ""),
    ("now", "share of the last interval"),
    ("total", "share of all that was watched; for a program, of its time at work, without sleep"),
    ("user_other", "code that no phase rule names"),
    ("fault_trace", "faults on the trace; for a program, on files"),
    ("fault_guest", "faults on guest memory; for a program, anonymous faults"),
    ("lock_wait", "waiting for the address-space lock"),
    ("runqueue", "ready to run, but waiting for a CPU"),
    ("blocked", "asleep"),
    ("probe", "what measuring costs"),
    ("repeat", "a fault on memory that was given back and taken again"),
];

pub(super) fn draw(area: Rect, buffer: &mut Buffer) {
    let lines = HELP.map(|(word, meaning)| Line::from_iter([format!("{word:<12}").bold(), meaning.into()]));
    let area = heading("Help", "", area, buffer);
    Paragraph::new(lines.to_vec()).wrap(Wrap { trim: true }).render(area, buffer);
}
