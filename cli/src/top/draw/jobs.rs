//! The list of jobs, with their progress.

use faultline_account::text::{self, known, printable};
use ratatui::buffer::Buffer;
use ratatui::layout::Constraint::{self, Fill, Length};
use ratatui::layout::Rect;
use ratatui::style::{Style, Stylize};
use ratatui::text::Line;
use ratatui::widgets::{Row, StatefulWidget, Table, TableState};

use super::{bar, palette, percent};
use crate::top::state::{Figures, Job, Stage};

#[derive(Clone, Copy)]
enum Column {
    Id,
    State,
    Progress { bar: u16 },
    Accesses,
    Rate,
    Elapsed,
    Left,
    Name,
}

pub(super) fn draw(figures: &Figures, area: Rect, buffer: &mut Buffer) {
    use Column::{Accesses, Elapsed, Id, Left, Name, Progress, Rate, State};
    let is_program = figures.jobs.iter().any(|(job, _)| job.is_program);
    let columns = match area.width {
        _ if is_program => vec![Id, State, Elapsed, Name],
        ..70 => vec![Id, State, Progress { bar: 0 }, Left, Name],
        70..100 => vec![Id, State, Progress { bar: 8 }, Accesses, Rate, Elapsed, Left, Name],
        _ => vec![Id, State, Progress { bar: 24 }, Accesses, Rate, Elapsed, Left, Name],
    };
    let widest = |width: fn(&Job) -> usize| figures.jobs.iter().map(|(job, _)| width(job)).max().unwrap_or(0) as u16;
    let headings = columns.iter().map(|column| -> (Line<'_>, Constraint) {
        let figure = |name: &'static str, width| (Line::from(name).right_aligned(), Length(width));
        match *column {
            Id => figure(if is_program { "pid" } else { "job" }, widest(|job| job.id.to_string().len()).max(3)),
            State => ("state".into(), Length(widest(|job| stage(job).len()).max(7))),
            Progress { bar: 0 } => figure("done", 5),
            Progress { bar } => ("progress".into(), Length(bar + 5)),
            Accesses => figure("accesses", 8),
            Rate => figure("per s", 7),
            Elapsed => figure("elapsed", 8),
            Left => figure("left", 7),
            Name => (if is_program { " command" } else { " trace" }.into(), Fill(1)),
        }
    });
    let (header, widths): (Vec<Line<'_>>, Vec<Constraint>) = headings.unzip();
    let rows = figures.jobs.iter().map(|(job, rate)| Row::new(columns.iter().map(|&column| cell(column, job, *rate))));
    let mut table = Table::new(rows, widths).header(Row::new(header).dim());
    if figures.jobs.len() > 1 {
        table = table.highlight_symbol("▸").row_highlight_style(Style::new().bold());
    }
    table.render(area, buffer, &mut TableState::new().with_selected(figures.position()));
}

fn cell(column: Column, job: &Job, rate: Option<f64>) -> Line<'static> {
    let figure = |text: String| Line::from(text).right_aligned();
    match column {
        Column::Id => figure(job.id.to_string()),
        Column::State => stage(job).into(),
        Column::Progress { bar: width } => match job.progress.share() {
            Some(share) => {
                let (width, drawn) = (usize::from(width), bar(share, width.into()));
                let rest = "·".repeat(width - drawn.chars().count());
                // Rounded down: 100% means that it is done.
                let done = percent((share * 100.0).floor() / 100.0);
                Line::from_iter([drawn.fg(palette::ACCESSES), rest.dim(), format!("{done:>5}").into()])
            }
            None => figure(known(job.progress.bytes_done.filter(|_| width > 0), text::bytes)),
        },
        Column::Accesses => figure(known(job.progress.accesses, |accesses| text::quantity(accesses as f64))),
        Column::Rate => figure(known(rate, text::quantity)),
        Column::Elapsed => figure(known(job.progress.elapsed_ns, text::duration)),
        Column::Left if job.stage != Stage::Running => Line::default(),
        Column::Left => figure(known(job.progress.left_ns(), time_left)),
        Column::Name => format!(" {}", printable(&job.name)).into(),
    }
}

/// An estimate, so no finer than a second.
fn time_left(ns: u64) -> String {
    match ns.div_ceil(1_000_000_000) {
        seconds @ ..120 => format!("~{seconds} s"),
        seconds @ ..6000 => format!("~{} min", (seconds + 30) / 60),
        seconds => format!("~{} h", (seconds + 1800) / 3600),
    }
}

fn stage(job: &Job) -> &'static str {
    match job.stage {
        Stage::Running => "running",
        Stage::Queued => "queued",
        Stage::Ended(how) => how,
    }
}
