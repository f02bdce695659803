//! What `inspect` found: the answer and its tables, a page, and exports.

mod answer;
mod export;
mod page;
mod tables;

use faultline_account::text::{bytes, count};
use faultline_locality::{Inspection, PAGE};

pub use self::export::Export;
use crate::document::{self, Block};

/// An inspection, and how much of it to show.
pub struct InspectionView<'a> {
    /// The trace as the user named it.
    pub name: &'a str,
    /// What was found.
    pub found: &'a Inspection,
    /// Whether to show every table, and more rows of each.
    pub is_verbose: bool,
}

impl InspectionView<'_> {
    /// For a terminal.
    pub fn text(&self, colour: bool) -> String {
        let heading = Block::Heading(format!("{}  {}", self.name, self.summary()));
        let blocks = [heading].into_iter().chain(answer::answer(self.found)).chain(self.tables());
        document::text(&blocks.collect::<Vec<_>>(), colour)
    }

    fn summary(&self) -> String {
        let found = self.found;
        format!(
            "{}  {} accesses  {} pages ({}), {} written{}",
            found.format,
            count(found.accesses),
            count(found.pages),
            bytes(found.pages * PAGE),
            count(found.pages_written),
            if found.partial { "  PARTIAL: stopped before the end" } else { "" }
        )
    }

    fn tables(&self) -> Vec<Block> {
        let mut blocks = Vec::new();
        let has_own_question = !self.found.page_sizes.is_empty() || self.found.cache.is_some();
        if self.found.accesses > 0 {
            blocks.extend(tables::page_sizes(&self.found.page_sizes));
        }
        blocks.extend(self.found.cache.into_iter().flat_map(tables::lab_cache));
        if self.found.accesses > 0 && (self.is_verbose || !has_own_question) {
            blocks.extend(tables::costs(self.found, self.is_verbose));
        }
        if self.is_verbose {
            blocks.extend(tables::details(self.found));
        }
        blocks.extend((self.found.accesses > 0).then(|| answer::method(self.found)));
        blocks
    }
}

/// Rounding never makes some look like none, or most like all.
fn share(part: u64, whole: u64) -> String {
    match 100.0 * part as f64 / whole.max(1) as f64 {
        ..1.0 if part > 0 => "<1%".to_owned(),
        99.0.. if part < whole => "99%".to_owned(),
        share => format!("{share:.0}%"),
    }
}
