//! Findings as people read them. `stat`, `report`, `footprint` and the pages all ask here.

use faultline_account::text::printable;
use faultline_findings::{Diagnosis, Finding, Note};

use crate::document::{Block, wrap};

/// The numbered findings, each with its cure, in lines of up to `width`.
pub fn lines(findings: &[Finding], width: usize) -> Vec<String> {
    let texts = (1..).zip(findings).flat_map(|(number, finding)| {
        let indent = " ".repeat(format!("{number}. ").len());
        [wrap(&finding.summary, &format!("{number}. "), &indent, width), wrap(&finding.cure, &indent, &indent, width)]
    });
    split(texts)
}

/// The first `most` findings, or else the verdict.
pub fn answer(diagnosis: &Diagnosis, most: usize, width: usize) -> Vec<String> {
    let verdict = split(diagnosis.conclusion.iter().map(|text| wrap(text, "", "", width)));
    [lines(&diagnosis.findings[..most.min(diagnosis.findings.len())], width), verdict].concat()
}

/// The notes. A command is never wrapped, so that it can be copied.
pub fn notes(notes: &[Note], width: usize) -> Vec<String> {
    split(notes.iter().map(|note| {
        let text = wrap(&note.text, "", "", width);
        match note.command.as_deref().map(printable) {
            Some(command) if text.chars().count() + command.chars().count() < width => format!("{text} {command}"),
            Some(command) => format!("{text}\n  {command}"),
            None => text,
        }
    }))
}

/// The same for a page or Markdown.
pub(crate) fn blocks(diagnosis: &Diagnosis) -> Vec<Block> {
    let findings = (1..).zip(&diagnosis.findings).flat_map(|(number, finding)| {
        [Block::Verdict(format!("{number}. {}", finding.summary)), Block::Paragraph(finding.cure.clone())]
    });
    let notes = diagnosis.notes.iter().flat_map(|note| {
        std::iter::once(Block::Paragraph(note.text.clone())).chain(note.command.clone().map(Block::Code))
    });
    findings.chain(diagnosis.conclusion.clone().map(Block::Verdict)).chain(notes).collect()
}

fn split(texts: impl Iterator<Item = String>) -> Vec<String> {
    texts.flat_map(|text| text.lines().map(str::to_owned).collect::<Vec<_>>()).collect()
}
