//! What `inspect` found: the answer and its tables, a page, and exports.

mod answer;
mod export;
mod page;
mod tables;

use faultline_account::names::short_name;
use faultline_account::text::{bytes, count, counted};
use faultline_locality::{Inspection, Object, ObjectKind, PAGE};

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
    /// For a terminal. Sentences wrap at `width`, and tables keep their names whole.
    pub fn text(&self, colour: bool, width: usize) -> String {
        let heading = Block::Heading(format!("{}  {}", self.name, self.summary("  ")));
        let blocks = [heading].into_iter().chain(answer::answer(self.found)).chain(self.tables());
        let part = |block| match block {
            Block::Section(_) => None,
            Block::Table(_) => Some(document::text(&[block], colour)),
            _ => Some(document::fitted(&[block], colour, width)),
        };
        blocks.filter_map(part).collect::<Vec<_>>().join("\n")
    }

    fn summary(&self, separator: &str) -> String {
        let found = self.found;
        let pages = format!("{} ({})", counted(found.pages, "page"), bytes(found.pages * PAGE));
        let mut parts = vec![
            found.format.to_string(),
            format!("{} accesses", count(found.accesses)),
            format!("{pages}, {} written", count(found.pages_written)),
        ];
        parts.extend(found.partial.then(|| "PARTIAL: stopped before the end".to_owned()));
        parts.join(separator)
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

/// An object's name, with its size where that is not mostly addresses held in reserve.
fn sized_name(object: &Object) -> String {
    let (name, size) = (short_name(&object.name), bytes(object.bytes));
    match object.kind {
        ObjectKind::Stack | ObjectKind::Heap if object.allocated_at.is_none() => name,
        ObjectKind::Unknown => format!("{name} ({size} touched)"),
        _ => format!("{name} ({size})"),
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
