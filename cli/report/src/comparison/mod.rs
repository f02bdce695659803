//! Comparisons: the order of the runs, their statistics, the verdict, and the reports made of them.
//!
//! A [`Comparison`] is of several [`Arm`]s on one trace, or of commands. A [`Sweep`] is one for each of several traces.

mod arm;
mod figures;
mod huge_pages;
mod layout;
mod order;
mod spreadsheet;
mod statistics;
mod sweep;
#[cfg(test)]
mod tests;
mod verdict;

use serde::{Deserialize, Serialize};

pub use arm::{Arm, Flag, Footprint, ProbedRun, Run, Setup};
pub use huge_pages::{HugePageHost, HugeSize, SimulatedTlb};
pub use order::rounds;
pub use statistics::{FEWEST_ROUNDS, Ratio, Stop, is_tight};
pub use sweep::{ArmSummary, Failure, Summary, Sweep};
pub use verdict::{Finding, Verdict, checksum_conflict};

use crate::machine::Machine;
use crate::{document, html};

/// Several arms, run against each other.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Comparison {
    /// The arms, in the order given.
    pub arms: Vec<Arm>,
    /// The answer.
    pub verdict: Verdict,
    /// What explains the answer or casts doubt on it, a sentence or two each.
    pub notes: Vec<String>,
    /// Where and how the arms ran.
    #[serde(flatten)]
    pub conditions: Conditions,
}

/// Where and how a comparison ran.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Conditions {
    /// The trace as the user named it. Commands have none.
    pub trace: Option<String>,
    /// The seed of the arms' order.
    pub seed: u64,
    /// Why the rounds ended.
    pub stopped: Stop,
    /// The machine.
    pub machine: Machine,
    /// What it offered in huge pages.
    pub thp: HugePageHost,
    /// Where THP varies and there are no counters, the misses of a model TLB.
    pub simulated_tlb: Option<SimulatedTlb>,
}

/// The forms that a report takes, besides JSON.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// Tables for a terminal.
    Text {
        /// Whether to use bold type.
        colour: bool,
    },
    /// GitHub's Markdown.
    Markdown,
    /// A line for each arm.
    Csv,
    /// One self-contained page.
    Html,
}

impl Comparison {
    /// Judges `arms`, which have all run the same rounds.
    pub fn new(mut arms: Vec<Arm>, conditions: Conditions) -> Self {
        let verdict = Verdict::of(&arms, conditions.stopped, &conditions.thp);
        let count = arms.len();
        if let (Some(_), [first, others @ ..]) = (verdict.ratio, arms.as_mut_slice()) {
            for arm in others {
                arm.speed = Ratio::paired(&first.runs_ns, &arm.runs_ns, count, conditions.stopped);
            }
        }
        let notes = [verdict.notes(&arms), conditions.thp.notes(&arms)].concat();
        Self { arms, verdict, notes, conditions }
    }

    /// The report in one of its forms.
    pub fn render(&self, form: Form) -> String {
        render(form, &layout::title(self), &layout::blocks(self), std::slice::from_ref(self), &[])
    }
}

fn render(form: Form, title: &str, blocks: &[document::Block], all: &[Comparison], failed: &[Failure]) -> String {
    match form {
        Form::Text { colour } => document::text(blocks, colour),
        Form::Markdown => document::markdown(blocks),
        Form::Csv => spreadsheet::csv(all, failed),
        // The first block is a heading with the title, which a page has already.
        Form::Html => html::page(title, &document::html(&blocks[1..])),
    }
}
