//! A comparison's pictures, as SVG that needs no script.

use std::collections::BTreeSet;

use faultline_compare::text::{factor, span};
use faultline_compare::{Arm, Ratio};

use crate::html::escape;
use faultline_account::text::{count, duration, known};
use faultline_account::{Histogram, Row};

const WIDTH: f64 = 1000.0;
/// The edges of the plotted area; labels stand outside them.
const LEFT: f64 = 130.0;
const RIGHT: f64 = 810.0;
const TOP: f64 = 40.0;
/// The height of a line in a legend, and of an arm's lane.
const LINE: f64 = 18.0;
const LANE: f64 = 28.0;
const COLOURS: [&str; 10] =
    ["#3b7dd8", "#e2763a", "#2f9e6e", "#b456c4", "#d4a419", "#2aa7b8", "#d9506f", "#7d8a2e", "#8a6ad8", "#8d7b6a"];

/// The pictures for which there is data.
pub(super) fn all(arms: &[Arm], labels: &[String]) -> impl Iterator<Item = String> {
    let speeds: Vec<_> = labels.iter().zip(arms).map(|(label, arm)| (label.as_str(), arm.speed)).collect();
    [intervals(&speeds), runs(arms, labels), accounts(arms, labels), latencies(arms, labels)].into_iter().flatten()
}

/// Each arm's speed against the first's, with its interval, on a logarithmic axis.
pub(super) fn intervals(arms: &[(&str, Option<Ratio>)]) -> Option<String> {
    let ends = |speed: Ratio| speed.interval.unwrap_or([speed.ratio; 2]);
    let logs = arms.iter().filter_map(|(_, speed)| *speed).flat_map(ends).map(f64::ln);
    let (low, high) = (logs.clone().reduce(f64::min)?.min(0.0), logs.reduce(f64::max)?.max(0.0));
    let margin = (high - low).max(0.01) * 0.08;
    let x = |ratio: f64| across((ratio.ln() - low + margin) / (high - low + 2.0 * margin));
    let bottom = TOP + LANE * arms.len() as f64;
    let mut svg = Svg::new(&format!("Speed against {}, with 95% intervals: right is faster", arms[0].0));
    for step in 0..=4 {
        let ratio = (low + (high - low) * f64::from(step) / 4.0).exp();
        svg.grid_line((x(ratio), TOP), (x(ratio), bottom));
        svg.text((x(ratio), bottom + 14.0), "middle", &format!("{}x", factor(ratio)));
    }
    svg.line(&[(x(1.0), TOP), (x(1.0), bottom)], "var(--muted)", 1.5);
    for (index, (label, speed)) in arms.iter().enumerate() {
        let y = svg.lane(index, label);
        let speed = speed.unwrap_or(Ratio { ratio: 1.0, interval: None });
        let figures = format!("{}x ({})", factor(speed.ratio), known(speed.interval, span));
        svg.line(&ends(speed).map(|end| (x(end), y)), colour(index), 4.0);
        svg.dot((x(speed.ratio), y), colour(index), false, &figures);
        svg.text((RIGHT + 16.0, y + 4.0), "start", if index == 0 { "the baseline" } else { &figures });
    }
    Some(svg.finish(bottom + 24.0))
}

/// Every timed run, by round.
pub(super) fn runs(arms: &[Arm], labels: &[String]) -> Option<String> {
    let longest = *arms.iter().flat_map(|arm| &arm.runs_ns).max()?;
    let (rounds, bottom) = (arms[0].runs.len(), TOP + 200.0);
    let x = |round: usize| across((round as f64 + 0.5) / rounds as f64);
    let mut svg = Svg::new("Timed runs by round: hollow ones are flagged");
    let y = svg.rising_axis(longest as f64, bottom, |ns| duration(ns as u64));
    for round in (0..rounds).step_by(rounds.div_ceil(20)) {
        svg.text((x(round), bottom + 14.0), "middle", &(round + 1).to_string());
    }
    for (index, arm) in arms.iter().enumerate() {
        let points: Vec<Point> = arm.runs_ns.iter().enumerate().map(|(round, &ns)| (x(round), y(ns as f64))).collect();
        svg.line(&points, colour(index), 1.0);
        for (&point, run) in points.iter().zip(&arm.runs) {
            let flags: String = run.flags.iter().map(|flag| format!(", {}", flag.key())).collect();
            let tip = format!("{}: {}{flags}", arm.name(), duration(run.wall_ns));
            svg.dot(point, colour(index), !run.flags.is_empty(), &tip);
        }
        svg.legend(index, &labels[index]);
    }
    Some(svg.finish(bottom + 24.0))
}

/// Each arm's probed run, as a bar of its rows. Rows too small to see are gathered at the end.
fn accounts(arms: &[Arm], labels: &[String]) -> Option<String> {
    let accounts: Vec<_> = arms.iter().map(|arm| Some(&arm.typical_probed()?.measurement.account)).collect();
    let longest = accounts.iter().flatten().map(|account| account.total_ns()).max().filter(|&ns| ns > 0)?;
    let visible = accounts.iter().flatten().flat_map(|account| account.measured()).filter(|(_, ns)| *ns > longest / 50);
    let rows: Vec<&Row> = visible.map(|(row, _)| row).collect::<BTreeSet<_>>().into_iter().collect();
    let x = |ns: u64| across(0.9 * ns as f64 / longest as f64);
    let mut svg = Svg::new("Where the time went in a probed run");
    for (index, account) in accounts.iter().enumerate() {
        let y = svg.lane(index, &labels[index]);
        let Some(account) = account else { continue };
        let mut done = 0;
        for (shade, row) in rows.iter().enumerate() {
            let ns = account.get(row).unwrap_or(0);
            svg.bar(x(done)..x(done + ns), y, colour(shade), &format!("{}: {}", row.key(), duration(ns)));
            done += ns;
        }
        let total = account.total_ns();
        svg.bar(x(done)..x(total), y, "var(--line)", &format!("smaller rows: {}", duration(total - done)));
        svg.text((x(total) + 6.0, y + 4.0), "start", &duration(total));
    }
    rows.iter().enumerate().for_each(|(shade, row)| svg.legend(shade, row.key()));
    Some(svg.finish(TOP + LANE * arms.len() as f64 + 8.0))
}

/// The share of each arm's faults in each octave of latency.
fn latencies(arms: &[Arm], labels: &[String]) -> Option<String> {
    let octaves = |arm: &Arm| Some(arm.typical_probed()?.measurement.faults.histogram.as_ref()?.by_octave());
    let histograms: Vec<Histogram> = arms.iter().map(|arm| octaves(arm).unwrap_or_default()).collect();
    let powers = histograms.iter().flat_map(Histogram::buckets).map(|bucket| bucket.from_ns.max(1).ilog2());
    let (first, last) = (powers.clone().min()?, powers.max()?);
    let x = |power: f64| across((power - f64::from(first)) / f64::from(last - first + 1));
    let bottom = TOP + 140.0;
    let mut svg = Svg::new("Fault latency in a probed run: the share of each arm's faults");
    let y = svg.rising_axis(100.0, bottom, |share| format!("{share}%"));
    for power in (first..=last).step_by((last - first) as usize / 12 + 1) {
        svg.text((x(f64::from(power)), bottom + 14.0), "middle", &duration(1 << power));
    }
    for (index, histogram) in histograms.iter().enumerate() {
        let mut points = Vec::new();
        for power in (first..=last).filter(|_| histogram.count() > 0) {
            let bucket = histogram.buckets().iter().find(|bucket| bucket.from_ns.max(1).ilog2() == power);
            let faults = bucket.map_or(0, |bucket| bucket.count);
            let point = (x(f64::from(power) + 0.5), y(100.0 * faults as f64 / histogram.count() as f64));
            if faults > 0 {
                svg.dot(point, colour(index), false, &format!("{}: {} faults", arms[index].name(), count(faults)));
            }
            points.push(point);
        }
        svg.line(&points, colour(index), 1.5);
        svg.legend(index, &labels[index]);
    }
    Some(svg.finish(bottom + 24.0))
}

type Point = (f64, f64);

fn across(fraction: f64) -> f64 {
    LEFT + (RIGHT - LEFT) * fraction
}

fn colour(index: usize) -> &'static str {
    COLOURS[index % COLOURS.len()]
}

struct Svg {
    title: String,
    body: String,
    legend_bottom: f64,
}

impl Svg {
    fn new(title: &str) -> Self {
        Self { title: escape(title), body: String::new(), legend_bottom: 0.0 }
    }

    fn text(&mut self, (x, y): Point, anchor: &str, text: &str) {
        self.body += &format!(r#"<text x="{x:.1}" y="{y:.1}" text-anchor="{anchor}">{}</text>"#, escape(text));
    }

    fn line(&mut self, points: &[Point], colour: &str, width: f64) {
        let points: String = points.iter().map(|(x, y)| format!("{x:.1},{y:.1} ")).collect();
        self.body +=
            &format!(r#"<polyline points="{points}" style="fill:none;stroke:{colour};stroke-width:{width}"/>"#);
    }

    fn grid_line(&mut self, from: Point, to: Point) {
        self.line(&[from, to], "var(--line)", 1.0);
    }

    fn dot(&mut self, (x, y): Point, colour: &str, hollow: bool, tip: &str) {
        let (fill, tip) = (if hollow { "var(--paper)" } else { colour }, escape(tip));
        let style = format!("fill:{fill};stroke:{colour};stroke-width:1.5");
        self.body += &format!(r#"<circle cx="{x:.1}" cy="{y:.1}" r="4" style="{style}"><title>{tip}</title></circle>"#);
    }

    fn bar(&mut self, x: std::ops::Range<f64>, middle: f64, colour: &str, tip: &str) {
        let place =
            format!(r#"x="{:.1}" y="{:.1}" width="{:.1}" height="20""#, x.start, middle - 10.0, x.end - x.start);
        self.body += &format!(r#"<rect {place} style="fill:{colour}"><title>{}</title></rect>"#, escape(tip));
    }

    /// Labels the lane of an arm, and gives its middle.
    fn lane(&mut self, index: usize, label: &str) -> f64 {
        let y = TOP + LANE * (index as f64 + 0.5);
        self.text((LEFT - 10.0, y + 4.0), "end", label);
        y
    }

    fn legend(&mut self, index: usize, label: &str) {
        let y = TOP + LINE * (index as f64 + 0.5);
        self.line(&[(RIGHT + 16.0, y), (RIGHT + 26.0, y)], colour(index), 10.0);
        self.text((RIGHT + 32.0, y + 4.0), "start", label);
        self.legend_bottom = y + LINE;
    }

    /// Draws a vertical axis in round steps from zero to at least `most`, and gives its scale.
    fn rising_axis(&mut self, most: f64, bottom: f64, show: fn(f64) -> String) -> impl Fn(f64) -> f64 + use<> {
        let most = most.max(1.0);
        let decade = 10f64.powf((most / 5.0).log10().floor());
        let step = decade * [1.0, 2.0, 5.0].into_iter().find(|step| step * decade * 5.0 >= most).unwrap_or(10.0);
        let steps = (most / step).ceil();
        let y = move |value: f64| bottom - (bottom - TOP) * value / (steps * step);
        for value in (0..=steps as u32).map(|index| f64::from(index) * step) {
            self.grid_line((LEFT, y(value)), (RIGHT, y(value)));
            self.text((LEFT - 10.0, y(value) + 4.0), "end", &if value == 0.0 { "0".to_owned() } else { show(value) });
        }
        y
    }

    fn finish(self, height: f64) -> String {
        let (Self { title, body, .. }, height) = (&self, height.max(self.legend_bottom));
        format!(
            "<svg viewBox=\"0 0 {WIDTH} {height}\" width=\"{WIDTH}\" role=\"img\" aria-label=\"{title}\">\
             <text y=\"24\" style=\"fill:var(--ink);font-size:13px;font-weight:600\">{title}</text>{body}</svg>"
        )
    }
}
