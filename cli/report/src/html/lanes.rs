//! A chart with a labelled lane for each thing compared, over one horizontal axis.
//!
//! Places across are percentages and all else is in pixels, so it is drawn at its real width with no script. Lanes are
//! told apart by their labels, which leaves colour to the account's rows.

use std::ops::Range;

use super::escape;

/// The height of a lane's label, and of what is drawn under it.
const LABEL: f64 = 20.0;
const DRAWING: f64 = 22.0;
const AXIS: f64 = 20.0;
/// The colour of all that is not a row.
pub(crate) const PLAIN: &str = "var(--muted)";

/// Each place across is a fraction of the width, from 0 to 1.
pub(crate) struct Lanes {
    caption: String,
    legend: String,
    ticks: Vec<(f64, String)>,
    lanes: Vec<String>,
}

impl Lanes {
    pub(crate) fn new(caption: &str, ticks: impl IntoIterator<Item = (f64, String)>) -> Self {
        Self { caption: escape(caption), legend: String::new(), ticks: ticks.into_iter().collect(), lanes: Vec::new() }
    }

    /// Begins a lane, which the shapes that follow are drawn in.
    pub(crate) fn lane(&mut self, label: &str, figure: &str) {
        let (y, label, figure) =
            (self.lanes.len() as f64 * (LABEL + DRAWING) + LABEL - 5.0, escape(label), escape(figure));
        self.lanes.push(format!(
            r#"<text y="{y}"><tspan class="strong">{label}</tspan><tspan dx="10">{figure}</tspan></text>"#
        ));
    }

    pub(crate) fn dot(&mut self, x: f64, is_hollow: bool, value: &str) {
        let (x, y, fill) =
            (100.0 * x, self.floor() - DRAWING / 2.0, if is_hollow { "var(--paper)" } else { "var(--ink)" });
        let style = format!("fill:{fill};stroke:var(--ink);stroke-width:1.5;opacity:0.75");
        self.shape("circle", &format!(r#"cx="{x:.2}%" cy="{y}" r="4" style="{style}""#), value);
    }

    /// A bar through the middle of the lane, `thickness` of its height.
    pub(crate) fn bar(&mut self, x: Range<f64>, thickness: f64, colour: &str, value: &str) {
        self.rectangle(x, (1.0 - thickness) / 2.0..(1.0 + thickness) / 2.0, colour, value);
    }

    /// A column that rises to `share` of the lane's height, and can be seen however small that is.
    pub(crate) fn column(&mut self, x: Range<f64>, share: f64, value: &str) {
        self.rectangle(x, 0.0..share.max(0.06), PLAIN, value);
    }

    pub(crate) fn legend(&mut self, colour: &str, name: &str) {
        self.legend += &format!(r#"<span><i style="background:{colour}"></i>{}</span>"#, escape(name));
    }

    pub(crate) fn finish(self) -> String {
        let (Self { caption, legend, ticks, lanes }, bottom) = (&self, self.floor());
        let tick = |(x, label): &(f64, String)| {
            let (x, y, label) = (100.0 * x, bottom + AXIS - 4.0, escape(label));
            format!(
                r#"<line class="grid" x1="{x:.2}%" x2="{x:.2}%" y1="{LABEL}" y2="{bottom}"/><text x="{x:.2}%" y="{y}" text-anchor="middle">{label}</text>"#
            )
        };
        let (ticks, lanes): (String, String) =
            (ticks.iter().map(tick).collect(), lanes.iter().map(|lane| format!("<g>{lane}</g>")).collect());
        format!(
            "<figure><figcaption>{caption}</figcaption><div class=\"legend\">{legend}</div><div class=\"plot\">\
             <svg width=\"100%\" height=\"{}\" role=\"img\" aria-label=\"{caption}\">{ticks}{lanes}</svg></div></figure>",
            bottom + AXIS
        )
    }

    /// The lower edge of the last lane.
    fn floor(&self) -> f64 {
        self.lanes.len() as f64 * (LABEL + DRAWING)
    }

    fn rectangle(&mut self, x: Range<f64>, rise: Range<f64>, colour: &str, value: &str) {
        let (left, width) = (100.0 * x.start, 100.0 * (x.end - x.start));
        let (y, height) = (self.floor() - DRAWING * rise.end, DRAWING * (rise.end - rise.start));
        let attributes =
            format!(r#"x="{left:.2}%" y="{y:.1}" width="{width:.2}%" height="{height:.1}" style="fill:{colour}""#);
        self.shape("rect", &attributes, value);
    }

    fn shape(&mut self, tag: &str, attributes: &str, value: &str) {
        if let Some(lane) = self.lanes.last_mut() {
            *lane += &format!("<{tag} {attributes}><title>{}</title></{tag}>", escape(value));
        }
    }
}
