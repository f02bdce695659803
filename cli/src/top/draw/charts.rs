//! The account and the rates over time, and the latency of faults.

use std::ops::Range;

use faultline_account::text::{self, known};
use faultline_account::{Faults, Row};
use ratatui::buffer::{Buffer, Cell};
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::{Color, Stylize};
use ratatui::text::Line;
use ratatui::widgets::{Paragraph, Sparkline, Widget};

use super::{heading, palette, paragraph};
use crate::top::history::{History, Stretch};
use crate::top::state::Figures;

const EIGHTHS: [char; 9] = [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
/// The histogram's axis covers at least these powers of two: 512 ns to 1 ms.
const USUAL_OCTAVES: Range<u32> = 9..20;

/// The rows' shares, stacked in the order of the account, for each column of time.
pub(super) fn timeline(history: &History, window: Range<u64>, colour: bool, area: Rect, buffer: &mut Buffer) {
    let covered = match window.end - window.start {
        0 => String::new(),
        ns if window == history.span() => text::duration(ns),
        ns => format!("last {}", text::duration(ns)),
    };
    let area = heading("Account over time", &covered, area, buffer);
    if window.is_empty() {
        return paragraph(["Not watched for long enough.".to_owned()]).dim().render(area, buffer);
    }
    for (stretch, column) in history.columns(window, area.width).iter().zip(area.columns()) {
        for (line, position) in column.positions().enumerate() {
            let slice =
                |eighth: usize| row_at(stretch, ((line * 8 + eighth) as f64 + 0.5) / f64::from(area.height) / 8.0);
            if let Some(slices) = (0..8).map(slice).collect::<Option<Vec<&Row>>>() {
                paint(&mut buffer[position], &slices, colour);
            }
        }
    }
}

/// The row at `depth`, from 0 at the top of the stack to 1 at its bottom.
fn row_at(stretch: &Stretch, mut depth: f64) -> Option<&Row> {
    let reached = stretch.shares.iter().find(|(_, share)| {
        depth -= share;
        depth <= 0.0
    });
    reached.map(|(row, _)| row)
}

/// A cell has two colours, so it shows the two rows with most of its eight `slices`; without colour, one.
fn paint(cell: &mut Cell, slices: &[&Row], colour: bool) {
    let mut runs: Vec<(&Row, usize)> = slices.chunk_by(|a, b| a == b).map(|run| (run[0], run.len())).collect();
    runs.sort_by_key(|&(_, length)| std::cmp::Reverse(length));
    match runs[..] {
        [(row, _), ..] if !colour => cell.set_char(palette::letter(row)),
        [first, second, ..] => {
            let (upper, lower) = (first.min(second), first.max(second));
            let eighths = lower.1 * 8 / (upper.1 + lower.1);
            cell.set_char(EIGHTHS[eighths]).set_fg(palette::colour(lower.0)).set_bg(palette::colour(upper.0))
        }
        _ => cell.set_char('█').set_fg(palette::colour(slices[0])).set_bg(palette::colour(slices[0])),
    };
}

/// Accesses and faults per second. A program has no accesses to count, and shows its resident memory.
pub(super) fn rates(figures: &Figures, window: Range<u64>, area: Rect, buffer: &mut Buffer) {
    let history = &figures.watched.history;
    let now = figures.now().map(|now| history.between(window.end.saturating_sub(now.span_ns)..window.end));
    let mean = history.between(window.clone());
    let mut charts: Vec<Chart> = vec![("Faults/s", |stretch| stretch.faults_per_s, text::quantity, palette::FAULTS)];
    if figures.job().is_some_and(|job| job.progress.accesses.is_some()) {
        charts.insert(0, ("Accesses/s", |stretch| stretch.accesses_per_s, text::quantity, palette::ACCESSES));
    } else if mean.resident_bytes.is_some() {
        charts.insert(
            0,
            ("Resident", |stretch| stretch.resident_bytes, |bytes| text::bytes(bytes as u64), palette::ACCESSES),
        );
    }
    for (&(name, rate, written, colour), &area) in
        charts.iter().zip(&*Layout::vertical(vec![Fill(1); charts.len()]).split(area))
    {
        let figure = known(rate(now.as_ref().unwrap_or(&mean)), written);
        let [label, beside] = Layout::horizontal([Length(18), Fill(1)]).areas(area);
        let width = if area.height > 1 { area.width } else { beside.width };
        let values: Vec<Option<f64>> = history.columns(window.clone(), width).iter().map(rate).collect();
        let peak = values.iter().flatten().copied().reduce(f64::max);
        let chart = if area.height > 1 {
            let when = if now.is_some() { "now" } else { "mean" };
            heading(name, &format!("{when} {figure}  peak {}", known(peak, written)), area, buffer)
        } else {
            Line::from_iter([name.bold(), format!("{figure:>width$}", width = 17 - name.len()).into()])
                .render(label, buffer);
            beside
        };
        columns(values.iter().map(|value| value.unwrap_or(0.0)).collect(), colour, chart, buffer);
    }
}

type Chart = (&'static str, fn(&Stretch) -> Option<f64>, fn(f64) -> String, Color);

/// Every fault so far, by the power of two of its latency.
pub(super) fn latency(faults: &Faults, area: Rect, buffer: &mut Buffer) {
    let [p50, p99, max] = [faults.p50_ns, faults.p99_ns, faults.max_ns].map(|ns| known(ns, text::duration));
    let (name, note) = match area.width {
        ..54 => ("Latency", format!("p50 {p50}  p99 {p99}")),
        _ => ("Fault latency", format!("p50 {p50}  p99 {p99}  max {max}")),
    };
    let area = heading(name, &note, area, buffer);
    let Some(histogram) = &faults.histogram else {
        return paragraph(["Only the eBPF probes can time faults.".to_owned()]).dim().render(area, buffer);
    };
    let histogram = histogram.by_octave();
    let counts: Vec<(u32, u64)> =
        histogram.buckets().iter().map(|bucket| (bucket.from_ns.max(1).ilog2(), bucket.count)).collect();
    let first = counts.first().map_or(u32::MAX, |&(octave, _)| octave).min(USUAL_OCTAVES.start);
    let end = counts.last().map_or(0, |&(octave, _)| octave + 1).max(USUAL_OCTAVES.end);
    let step = (usize::from(area.width) / (end - first) as usize).max(1);
    let count = |octave| counts.iter().find(|&&(found, _)| found == octave).map_or(0.0, |&(_, count)| count as f64);
    let is_gap = |cell: usize| step > 2 && cell == step - 1;
    let values =
        (first..end).flat_map(|octave| (0..step).map(move |cell| if is_gap(cell) { 0.0 } else { count(octave) }));
    let [bars, axis] = Layout::vertical([Fill(1), Length(1)]).areas(area);
    columns(values.collect(), palette::FAULTS, bars, buffer);
    let every = 7usize.div_ceil(step);
    let labels = (first..end).step_by(every).take((usize::from(area.width) + every * step - 6) / (every * step));
    let labels: String = labels.map(|octave| format!("{:<1$}", round_duration(1 << octave), every * step)).collect();
    Paragraph::new(labels).dim().render(axis, buffer);
}

fn round_duration(ns: u64) -> String {
    let units = [(1e9, "s"), (1e6, "ms"), (1e3, "µs")];
    let (scale, unit) = units.into_iter().find(|&(scale, _)| ns as f64 >= scale).unwrap_or((1.0, "ns"));
    format!("{:.0}{unit}", ns as f64 / scale)
}

/// A column for each value, scaled to the largest. Whatever is not zero can be seen.
fn columns(values: Vec<f64>, colour: Color, area: Rect, buffer: &mut Buffer) {
    let (peak, eighths) = (values.iter().copied().fold(f64::MIN_POSITIVE, f64::max), u64::from(area.height) * 8);
    let heights = values.iter().map(|value| (value / peak * eighths as f64).ceil() as u64);
    Sparkline::default().data(heights).max(eighths).fg(colour).render(area, buffer);
}
