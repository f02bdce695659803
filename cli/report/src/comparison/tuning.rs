//! The report of `tune`.

use faultline_account::text::{bytes, count, duration, known, shell_word};
use faultline_results::Ratio;
use faultline_results::text::{factor, span};
use faultline_results::tuning::{Candidate, HugePages, Outcome, Tuning};

use super::{Form, Report, figures, spreadsheet};
use crate::document::{Block, Table};

impl Report for Tuning {
    fn render(&self, form: Form) -> String {
        let command = &self.command_line;
        let title = format!("Tuning {command}");
        let mut blocks = vec![Block::Heading(title.clone()), Block::Verdict(self.reason.clone())];
        if let Some(best) = &self.best {
            blocks.extend(what_to_do(best, command));
            blocks.push(Block::Table(costs(&self.baseline, best)));
        }
        blocks.push(Block::Section("The evidence"));
        blocks.push(Block::Paragraph(self.diagnosis.findings.join(" ")));
        let names: Vec<String> = self.confirmation.iter().map(|arm| arm.name().to_owned()).collect();
        blocks.extend(figures::runs(&self.confirmation, &names).map(Block::Figure));
        if !self.candidates.is_empty() {
            blocks.push(Block::Section("What was tried"));
            blocks.push(Block::Table(search(&self.candidates)));
            blocks.extend(speeds(&self.candidates).map(Block::Figure));
        }
        let mishaps = self.candidates.iter().filter(|candidate| candidate.outcome != Outcome::NoEffect);
        let mishaps = mishaps.filter_map(|candidate| Some(format!("{}: {}.", candidate.name, candidate.why.as_ref()?)));
        let notes: Vec<String> = mishaps.chain(self.notes.iter().cloned()).collect();
        blocks.push(Block::Section("Notes"));
        blocks.extend((!notes.is_empty()).then_some(Block::Notes(notes)));
        blocks.push(Block::Paragraph(format!(
            "The command ran {} times in {}{}. The search picks from few runs, which flatters its leaders; only fresh \
             runs decide. Machine: {}.",
            self.runs,
            duration(self.elapsed_ns),
            if self.partial { ", until interrupted" } else { "" },
            self.machine
        )));
        super::render(form, &title, &blocks, || spreadsheet::tuning(self))
    }
}

/// The line to paste, and the change to make in the program.
fn what_to_do(best: &Candidate, command: &str) -> Vec<Block> {
    let mut blocks = Vec::new();
    if !best.environment.is_empty() {
        blocks.push(Block::Code(format!("{} {command}", assignments(best))));
    }
    let also = if blocks.is_empty() { "" } else { " also" };
    let call = "madvise(start, length, MADV_HUGEPAGE), with start rounded down to a page and before the first touch,";
    let words = match best.huge_pages {
        HugePages::Unchanged => return blocks,
        HugePages::None => format!("The program or its parent must{also} call prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0)."),
        HugePages::Sites => format!("The program must{also} call {call} on:"),
        HugePages::All if best.advise.is_empty() => {
            "No one site makes this memory. A host whose THP mode is always comes \
                                                     closest; for one run, use faultline stat --thp madvise."
                .to_owned()
        }
        HugePages::All => format!(
            "A host whose THP mode is always comes closest to that. Otherwise the program must call {call} on its heap, \
             its smaller mappings and:"
        ),
    };
    blocks.push(Block::Paragraph(words));
    blocks
        .extend((!best.advise.is_empty()).then(|| Block::Notes(best.advise.iter().map(ToString::to_string).collect())));
    blocks
}

/// A candidate's variables, as a shell takes them before a command.
pub(super) fn assignments(candidate: &Candidate) -> String {
    let each = candidate.environment.iter().map(|(variable, value)| format!("{variable}={}", shell_word(value)));
    each.collect::<Vec<_>>().join(" ")
}

fn costs(baseline: &Candidate, best: &Candidate) -> Table {
    let row = |name: &str, figure: fn(&Candidate) -> Option<u64>, show: fn(u64) -> String| {
        let both = figure(baseline).filter(|&before| before > 0).zip(figure(best));
        let change = both.map(|(before, after)| format!("{:+.0}%", (after as f64 / before as f64 - 1.0) * 100.0));
        vec![name.to_owned(), known(figure(baseline), show), known(figure(best), show), change.unwrap_or_default()]
    };
    let corner = format!("{} fresh rounds, median", best.runs_ns.len());
    let rows = vec![
        vec![corner, "baseline".to_owned(), "cured".to_owned(), "change".to_owned()],
        row("wall time", |side| side.median_ns, duration),
        row("page faults", |side| side.fault_count, count),
        row("peak resident", |side| side.peak_resident_bytes, bytes),
        row("in huge pages", |side| side.huge_bytes, bytes),
        row("host's compaction stalls, in all", |side| side.compaction_stalls, count),
    ];
    Table { word_columns: 1, last_word_columns: 0, rows }
}

fn search(candidates: &[Candidate]) -> Table {
    let header = ["the search", "runs", "speed", "95% interval", "peak resident", "outcome"].map(String::from).to_vec();
    let rows = candidates.iter().zip(1..).map(|(candidate, number)| {
        vec![
            format!("[{number}] {}", candidate.name),
            candidate.runs_ns.len().to_string(),
            known(candidate.ratio, factor),
            known(candidate.interval, span),
            known(candidate.peak_resident_bytes, bytes),
            candidate.outcome.text().to_owned(),
        ]
    });
    Table { word_columns: 1, last_word_columns: 1, rows: std::iter::once(header).chain(rows).collect() }
}

fn speeds(candidates: &[Candidate]) -> Option<String> {
    let numbers: Vec<String> = (1..=candidates.len()).map(|number| format!("[{number}]")).collect();
    let timed = candidates.iter().zip(&numbers).filter_map(|(candidate, number)| {
        Some((number.as_str(), Some(Ratio { ratio: candidate.ratio?, interval: candidate.interval })))
    });
    figures::intervals(&std::iter::once(("baseline", None)).chain(timed).collect::<Vec<_>>())
}
