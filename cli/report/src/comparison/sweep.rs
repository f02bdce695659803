//! The same comparison on several traces.

use serde::Serialize;

use super::verdict::{factor, span};
use super::{Comparison, Finding, Form, layout};
use crate::document::{Block, Table};
use faultline_account::text::known;

/// A comparison for each trace, and a summary.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Sweep {
    /// The comparisons that were made, in the order of their traces.
    pub comparisons: Vec<Comparison>,
    /// The traces that have none.
    pub failed: Vec<Failure>,
    /// The verdicts, counted.
    pub summary: Summary,
}

/// A trace whose comparison failed or never ran.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Failure {
    /// The trace as the user named it.
    pub trace: String,
    /// Why.
    pub error: String,
}

/// The verdicts of a sweep, counted.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Summary {
    /// Each arm's record.
    pub arms: Vec<ArmSummary>,
    /// Traces on which no difference was shown.
    pub no_difference: usize,
    /// Traces that were compared, but got no verdict.
    pub no_verdict: usize,
}

/// One arm's record over a sweep.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct ArmSummary {
    /// The arm's name.
    pub name: String,
    /// The traces on which it won.
    pub wins: usize,
    /// The geometric mean of its speed against the first arm's. It describes these traces, and has no interval.
    pub speed: Option<f64>,
}

impl Sweep {
    /// Sums up `comparisons`, which all have the same arms.
    pub fn new(comparisons: Vec<Comparison>, failed: Vec<Failure>) -> Self {
        let verdicts = || comparisons.iter().map(|comparison| &comparison.verdict);
        let arms = comparisons.iter().take(1).flat_map(|first| first.arms.iter().enumerate()).map(|(index, arm)| {
            let speeds = comparisons.iter().filter_map(|comparison| comparison.arms.get(index)?.speed);
            let logs: Vec<f64> = speeds.map(|speed| speed.ratio.ln()).collect();
            ArmSummary {
                name: arm.name().to_owned(),
                wins: verdicts().filter(|verdict| verdict.winner.as_deref() == Some(arm.name())).count(),
                speed: (!logs.is_empty()).then(|| (logs.iter().sum::<f64>() / logs.len() as f64).exp()),
            }
        });
        let found = |finding| verdicts().filter(|verdict| verdict.finding == finding).count();
        let no_difference = found(Finding::NoDifference);
        let no_verdict = comparisons.len() - no_difference - found(Finding::Winner);
        let summary = Summary { arms: arms.collect(), no_difference, no_verdict };
        Self { comparisons, failed, summary }
    }

    /// The report in one of its forms. A page opens with the summary; the rest end with it.
    pub fn render(&self, form: Form) -> String {
        let title = format!("Summary of {} traces", self.comparisons.len() + self.failed.len());
        let mut parts: Vec<Vec<Block>> = self.comparisons.iter().map(layout::blocks).collect();
        parts.insert(if form == Form::Html { 0 } else { parts.len() }, self.summary_blocks(&title));
        let blocks: Vec<Block> = parts.into_iter().flatten().collect();
        super::render(form, &title, &blocks, &self.comparisons, &self.failed)
    }

    fn summary_blocks(&self, title: &str) -> Vec<Block> {
        let mut blocks = vec![Block::Heading(title.to_owned())];
        if let Some(first) = self.summary.arms.first() {
            let mut traces = vec![["trace", "winner", "against", "ratio", "95% interval"].map(String::from).to_vec()];
            traces.extend(self.comparisons.iter().map(trace_row));
            let speed = format!("speed against {} (geometric mean)", first.name);
            let mut arms = vec![vec!["arm".to_owned(), "wins".to_owned(), speed]];
            arms.extend(self.summary.arms.iter().enumerate().map(|(index, arm)| {
                let speed = if index == 0 { "1".to_owned() } else { known(arm.speed, factor) };
                vec![arm.name.clone(), arm.wins.to_string(), speed]
            }));
            blocks.extend([
                Block::Table(Table { word_columns: 3, last_word_columns: 0, rows: traces }),
                Block::Table(Table { word_columns: 1, last_word_columns: 0, rows: arms }),
                Block::Paragraph(
                    "Each verdict holds at 95% by itself, so among many traces an odd winner may be chance.".to_owned(),
                ),
            ]);
        }
        if !self.failed.is_empty() {
            let failures = self.failed.iter().map(|failure| format!("{} failed: {}", failure.trace, failure.error));
            blocks.push(Block::Notes(failures.collect()));
        }
        blocks
    }
}

fn trace_row(comparison: &Comparison) -> Vec<String> {
    let verdict = &comparison.verdict;
    let level = verdict.finding == Finding::NoDifference;
    let no_winner = if level { "(no difference shown)" } else { "(no verdict)" };
    vec![
        comparison.conditions.trace.clone().unwrap_or_default(),
        verdict.winner.clone().unwrap_or_else(|| no_winner.to_owned()),
        verdict.winner.as_ref().and(verdict.slower.clone()).unwrap_or_default(),
        known(verdict.ratio, factor),
        known(verdict.interval, span),
    ]
}
