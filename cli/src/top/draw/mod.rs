//! Draws a [`State`] into a buffer. It needs no terminal.

mod account;
mod charts;
mod facts;
mod functions;
mod help;
mod jobs;
mod palette;
mod processes;

use faultline_account::text::printable;
use faultline_findings::{Evidence, Finding, diagnose};
use faultline_report::account::{Work, bar};
use ratatui::buffer::Buffer;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::{Color, Stylize};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Paragraph, Widget, Wrap};

use super::layout::{self, FINDING_LINES, LEAST, Panes};
use super::state::{Figures, Page, RECENT, Stage, State};

impl Widget for &State {
    fn render(self, screen: Rect, buffer: &mut Buffer) {
        let figures = self.figures();
        let rows = figures.watched.total.as_ref().map_or(0, |total| Work::of(total).rows().count());
        let findings =
            figures.watched.total.as_ref().map(|total| diagnose(&Evidence::of(total)).findings).unwrap_or_default();
        let Some(panes) = layout::panes(screen, figures.jobs.len(), findings.len(), rows, self.page) else {
            let request = format!("Too small: top needs {}x{}. q quits.", LEAST.width, LEAST.height);
            return paragraph([request]).render(screen, buffer);
        };
        title(self, panes.title, buffer);
        jobs::draw(figures, panes.jobs, buffer);
        draw_findings(&findings, panes.findings, buffer);
        if self.shows_help {
            help::draw(panes.detail, buffer)
        } else {
            detail(self, &panes, buffer)
        }
        keys(self, &panes).render(panes.keys, buffer);
        if !self.colour {
            for cell in &mut buffer.content {
                cell.set_fg(Color::Reset).set_bg(Color::Reset);
            }
        }
    }
}

fn title(state: &State, area: Rect, buffer: &mut Buffer) {
    let mut line = Line::from("faultline top".bold());
    if state.is_paused() {
        line.extend(["  ".into(), " paused ".reversed()]);
    }
    line.push_span(format!("  {}", printable(&state.title)));
    let count = |stage| state.figures().jobs.iter().filter(|(job, _)| job.stage == stage).count();
    if state.figures().jobs.len() > 1 {
        let counts = format!("  {} running, {} queued", count(Stage::Running), count(Stage::Queued));
        extend_if_fits(&mut line, [counts.dim()], area.width);
    }
    line.render(area, buffer);
}

fn draw_findings(findings: &[Finding], area: Rect, buffer: &mut Buffer) {
    let tops = (area.top()..area.bottom()).step_by(FINDING_LINES.into());
    for ((number, finding), y) in (1..).zip(findings).zip(tops) {
        let text = paragraph([format!("{number}. {} {}", finding.summary, finding.cure)]);
        draw_cut(&text.bold(), Rect { y, height: FINDING_LINES, ..area }, buffer);
    }
}

fn detail(state: &State, panes: &Panes, buffer: &mut Buffer) {
    let figures = state.figures();
    let Some(total) = &figures.watched.total else {
        let lines = [String::new(), why_blank(figures), String::new()].into_iter();
        return paragraph(lines.chain(figures.caches.map(facts::caches_alone))).render(panes.detail, buffer);
    };
    account::draw(total, figures.now(), state.colour, panes.account, buffer);
    let failure = figures.job().and_then(|job| job.error.clone());
    let notes: Vec<String> = failure.into_iter().chain(total.caveats.iter().cloned()).collect();
    if !notes.is_empty() && panes.notes.height >= 3 {
        let area = heading("Notes", "", panes.notes, buffer);
        draw_cut(&paragraph(notes).dim(), area, buffer);
    }
    let history = &figures.watched.history;
    let mut window = history.span();
    if state.zoomed {
        window.start = window.start.max(window.end.saturating_sub(RECENT.as_nanos() as u64));
    }
    charts::timeline(history, window.clone(), state.colour, panes.timeline, buffer);
    charts::rates(figures, window, panes.rates, buffer);
    charts::latency(&total.faults, panes.latency, buffer);
    let several = total.resident.as_ref().filter(|resident| resident.process_count > 1);
    let lines = several.map_or(0, |resident| (1 + resident.processes.len() as u16).min(panes.functions.height / 2));
    let [functions, processes] = Layout::vertical([Fill(1), Length(lines)]).areas(panes.functions);
    functions::draw(figures, functions, buffer);
    several.into_iter().for_each(|resident| processes::draw(resident, processes, buffer));
    facts::draw(figures, total, panes.facts, buffer);
}

fn why_blank(figures: &Figures) -> String {
    let Some(job) = figures.job() else {
        let advice = "No jobs yet. Start one with: faultline replay --socket PATH TRACE";
        return if figures.is_listed { advice } else { "" }.to_owned();
    };
    match (job.error.as_ref().or(figures.watched.refusal.as_ref()), job.stage) {
        (Some(reason), _) => reason.clone(),
        (None, Stage::Running) => "Attaching…".to_owned(),
        (None, Stage::Queued) => "This job has not started yet.".to_owned(),
        (None, Stage::Ended(_)) => "This job ran without being measured.".to_owned(),
    }
}

/// The keys that do something now.
fn keys(state: &State, panes: &Panes) -> Line<'static> {
    let figures = state.figures();
    let runs = figures.jobs.iter().any(|(job, _)| job.stage == Stage::Running);
    let span = figures.watched.history.span();
    let next_page = match state.page.next(layout::is_wide(panes.keys)) {
        Page::Account if !layout::is_wide(panes.keys) => "account",
        Page::Account | Page::Functions => "functions",
        Page::Charts => "charts",
    };
    let keys = [
        Some(("q", if state.owns_run && runs { "stop" } else { "quit" })),
        Some(("?", if state.shows_help { "close help" } else { "help" })),
        (panes.paged && figures.watched.total.is_some()).then_some(("tab", next_page)),
        (figures.jobs.len() > 1).then_some(("↑↓", "job")),
        (runs || state.is_paused()).then_some(("space", if state.is_paused() { "resume" } else { "pause" })),
        (u128::from(span.end - span.start) > RECENT.as_nanos())
            .then_some(("z", if state.zoomed { "whole run" } else { "zoom in" })),
    ];
    let mut line = Line::default();
    for (key, what) in keys.into_iter().flatten() {
        extend_if_fits(&mut line, [key.bold(), format!(" {what}  ").dim()], panes.keys.width.saturating_add(2));
    }
    line
}

fn extend_if_fits<'a, const N: usize>(line: &mut Line<'a>, spans: [Span<'a>; N], width: u16) {
    if line.width() + spans.iter().map(Span::width).sum::<usize>() <= width.into() {
        line.extend(spans);
    }
}

/// Draws a pane's first line, and gives the area below it. `note` is left out if it does not fit.
fn heading(name: &str, note: &str, area: Rect, buffer: &mut Buffer) -> Rect {
    let mut line = Line::from(format!("{name} ").bold());
    let room = usize::from(area.width).saturating_sub(line.width());
    let note = Some(Span::from(format!(" {note}"))).filter(|note| note.width() > 1 && note.width() <= room);
    line.push_span("─".repeat(room - note.as_ref().map_or(0, Span::width)).dim());
    line.extend(note);
    line.render(area, buffer);
    Rect { y: area.y + 1, height: area.height.saturating_sub(1), ..area }
}

/// Lines of anybody's text, wrapped.
fn paragraph(lines: impl IntoIterator<Item = String>) -> Paragraph<'static> {
    Paragraph::new(lines.into_iter().map(|line| Line::from(printable(&line))).collect::<Vec<_>>())
        .wrap(Wrap { trim: true })
}

/// Draws as much of `text` as fits, and marks where it is cut.
fn draw_cut(text: &Paragraph<'_>, area: Rect, buffer: &mut Buffer) {
    let mut taller = Buffer::empty(Rect { height: area.height + 1, ..area });
    text.render(taller.area, &mut taller);
    text.render(area, buffer);
    if taller[(area.x, area.bottom())].symbol() != " " {
        buffer[(area.right() - 1, area.bottom() - 1)].set_char('…');
    }
}

fn percent(share: f64) -> String {
    format!("{:.0}%", share * 100.0)
}
