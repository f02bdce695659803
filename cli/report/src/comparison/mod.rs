//! The reports of comparisons, sweeps and tunings.

mod figures;
mod layout;
mod spreadsheet;
mod sweep;
#[cfg(test)]
mod tests;
mod tuning;

use faultline_results::Comparison;

use crate::{document, html};

/// The forms that a report takes, besides JSON.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// Tables for a terminal.
    Text {
        /// Whether to use bold type.
        colour: bool,
        /// Whether to add what few readers need.
        verbose: bool,
    },
    /// GitHub's Markdown.
    Markdown,
    /// A line for each arm.
    Csv,
    /// One self-contained page.
    Html,
}

/// A result that has a report.
pub trait Report {
    /// The report in one of its forms.
    fn render(&self, form: Form) -> String;
}

impl Report for Comparison {
    fn render(&self, form: Form) -> String {
        render(form, &layout::title(self), &layout::blocks(self), || spreadsheet::csv(std::slice::from_ref(self), &[]))
    }
}

fn render(form: Form, title: &str, blocks: &[document::Block], csv: impl FnOnce() -> String) -> String {
    match form {
        Form::Text { colour, .. } => document::text(blocks, colour),
        Form::Markdown => document::markdown(blocks),
        Form::Csv => csv(),
        // The first block is a heading with the title, which a page has already.
        Form::Html => html::page(title, &document::html(&blocks[1..]), ""),
    }
}
