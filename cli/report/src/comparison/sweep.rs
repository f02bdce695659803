//! The report of the same comparison on several traces.

use faultline_account::text::{bytes, known};
use faultline_results::sweep::Sweep;
use faultline_results::text::{factor, span};
use faultline_results::{Comparison, Finding};

use super::{Form, Report, layout, spreadsheet};
use crate::document::{Block, Table};

impl Report for Sweep {
    /// A page opens with the summary; the rest end with it.
    fn render(&self, form: Form) -> String {
        let title = format!("Summary of {} traces", self.comparisons.len() + self.failed.len());
        let mut parts: Vec<Vec<Block>> = self.comparisons.iter().map(layout::blocks).collect();
        parts.insert(if form == Form::Html { 0 } else { parts.len() }, summary_blocks(self, &title));
        let blocks: Vec<Block> = parts.into_iter().flatten().collect();
        super::render(form, &title, &blocks, || spreadsheet::csv(&self.comparisons, &self.failed))
    }
}

fn summary_blocks(sweep: &Sweep, title: &str) -> Vec<Block> {
    let mut blocks = vec![Block::Heading(title.to_owned())];
    if let Some(first) = sweep.summary.arms.first() {
        let mut traces =
            vec![["trace", "winner", "gain of", "ratio", "95% interval", "in huge pages"].map(String::from).to_vec()];
        traces.extend(sweep.comparisons.iter().map(trace_row));
        let speed = format!("speed against {} (geometric mean)", first.name);
        let mut arms = vec![vec!["arm".to_owned(), "wins".to_owned(), speed]];
        arms.extend(sweep.summary.arms.iter().enumerate().map(|(index, arm)| {
            let speed = if index == 0 { "1".to_owned() } else { known(arm.speed, factor) };
            vec![arm.name.clone(), arm.wins.to_string(), speed]
        }));
        blocks.extend([
            Block::Table(Table { word_columns: 3, last_word_columns: 0, rows: traces }),
            Block::Table(Table { word_columns: 1, last_word_columns: 0, rows: arms }),
            Block::Paragraph(
                "Huge pages are those that each arm got, in order. Each verdict holds at 95% by itself, so among many \
                 traces an odd winner may be chance."
                    .to_owned(),
            ),
        ]);
    }
    if !sweep.failed.is_empty() {
        let failures = sweep.failed.iter().map(|failure| format!("{} failed: {}", failure.trace, failure.error));
        blocks.push(Block::Notes(failures.collect()));
    }
    blocks
}

fn trace_row(comparison: &Comparison) -> Vec<String> {
    let verdict = &comparison.verdict;
    let level = verdict.finding == Finding::NoDifference;
    let no_winner = if level { "(no difference shown)" } else { "(no verdict)" };
    let arms = verdict.faster.as_ref().zip(verdict.slower.as_ref());
    vec![
        comparison.conditions.trace.clone().unwrap_or_default(),
        verdict.winner.clone().unwrap_or_else(|| no_winner.to_owned()),
        arms.map(|(faster, slower)| format!("{faster} on {slower}")).unwrap_or_default(),
        known(verdict.ratio, factor),
        known(verdict.interval, span),
        comparison.arms.iter().map(|arm| known(arm.huge_bytes, bytes)).collect::<Vec<_>>().join(" / "),
    ]
}
