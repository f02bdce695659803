//! The report of `tune`.

use faultline_account::text::{bytes, count, counted, duration, known, printable, shell_word};
use faultline_results::text::{factor, span};
use faultline_results::tuning::{Candidate, HugePages, Outcome, Tuning};
use faultline_results::{Goal, Measure, Ratio};

use super::{Form, Report, figures, spreadsheet};
use crate::document::{Block, Table};

/// A terminal shows this many of the best cures, unless it is asked for all.
const MOST_SHOWN: usize = 5;

impl Report for Tuning {
    fn render(&self, form: Form) -> String {
        let is_verbose = !matches!(form, Form::Text { verbose: false, .. });
        let title = format!("Tuning {}", self.command_line);
        let mut blocks = vec![Block::Heading(title.clone()), Block::Verdict(self.reason.clone())];
        if let Some(best) = &self.best {
            blocks.extend(what_to_do(best, &self.command_line));
            blocks.extend(for_services(best).filter(|_| is_verbose).into_iter().flatten());
            blocks.push(Block::Table(costs(&self.baseline, best)));
        }
        if let Some(line) = &self.resume {
            blocks.extend([
                Block::Paragraph("To go on where this search stopped:".to_owned()),
                Block::Code(line.clone()),
            ]);
        }
        blocks.push(Block::Section("The evidence"));
        let findings = &self.diagnosis.findings;
        blocks.push(Block::Paragraph(
            findings[..if is_verbose { findings.len() } else { findings.len().min(2) }].join(" "),
        ));
        let names = ["baseline", "cured"].map(String::from);
        blocks.extend(figures::runs(&self.confirmation, &names, self.objective.measure()).map(Block::Figure));
        let is_news = |candidate: &Candidate| {
            candidate.why.is_some()
                && (is_verbose || !matches!(candidate.outcome, Outcome::NoEffect | Outcome::TooSlow))
        };
        let is_shown = |&(candidate, place): &(&Candidate, usize)| {
            let is_leading =
                candidate.outcome == Outcome::Confirmed || (place < MOST_SHOWN && candidate.ratio.is_some());
            is_verbose || is_leading || is_news(candidate)
        };
        let shown: Vec<&Candidate> =
            self.candidates.iter().zip(0..).filter(is_shown).map(|(candidate, _)| candidate).collect();
        if !shown.is_empty() {
            blocks.push(Block::Section("What was tried"));
            blocks.push(Block::Table(search(&shown, self.objective.goal, is_verbose)));
            blocks.extend(gains(&shown).map(Block::Figure));
        }
        let mishaps = shown.iter().zip(1..).filter(|(candidate, _)| is_news(candidate));
        let mishaps =
            mishaps.filter_map(|(candidate, number)| Some(format!("In [{number}], {}.", candidate.why.as_ref()?)));
        let notes: Vec<String> = self.notes.iter().cloned().chain(mishaps).collect();
        blocks.push(Block::Section("Notes"));
        blocks.extend((!notes.is_empty()).then_some(Block::Notes(notes)));
        let ending = if self.partial { ", until interrupted" } else { "" };
        let more = match self.candidates.len() - shown.len() {
            _ if is_verbose => format!(" Machine: {}.", self.machine),
            0 => String::new(),
            hidden => format!(" -v shows {}.", counted(hidden as u64, "more cure")),
        };
        let (runs, elapsed) = (counted(self.runs as u64, "run"), duration(self.elapsed_ns));
        blocks.push(Block::Paragraph(format!("{runs} in {elapsed}{ending}.{more}")));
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
    blocks.extend(best.caveats.iter().cloned().map(Block::Paragraph));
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

/// The variables as a systemd unit and a Dockerfile set them.
fn for_services(best: &Candidate) -> Option<[Block; 4]> {
    let lines = |line: fn(&str, &str) -> String| {
        let quoted = |value: &str| printable(&value.replace('\\', r"\\").replace('"', "\\\""));
        Block::Code(best.environment.iter().map(|(variable, value)| line(variable, &quoted(value)) + "\n").collect())
    };
    (!best.environment.is_empty()).then(|| {
        [
            Block::Paragraph("In a systemd unit, under [Service]:".to_owned()),
            lines(|variable, value| format!("Environment=\"{variable}={}\"", value.replace('%', "%%"))),
            Block::Paragraph("In a Dockerfile:".to_owned()),
            lines(|variable, value| format!("ENV {variable}=\"{}\"", value.replace('$', r"\$"))),
        ]
    })
}

fn costs(baseline: &Candidate, best: &Candidate) -> Table {
    let row = |name: &str, figure: &dyn Fn(&Candidate) -> Option<f64>, show: &dyn Fn(f64) -> String| {
        let (before, after) = figure(baseline).zip(figure(best)).filter(|&(before, after)| before + after > 0.0)?;
        let change = if before > 0.0 { format!("{:+.0}%", (after / before - 1.0) * 100.0) } else { String::new() };
        Some(vec![name.to_owned(), show(before), show(after), change])
    };
    let counts = |name, figure: fn(&Candidate) -> Option<u64>, show: fn(u64) -> String| {
        row(name, &|side| figure(side).map(|count| count as f64), &|count| show(count as u64))
    };
    let header =
        [&format!("{} fresh rounds, median", best.runs_ns.len()), "baseline", "cured", "change"].map(String::from);
    let rows = [
        Some(header.to_vec()),
        row("the metric", &|side| side.metric, &|figure| Measure::Metric.show(figure)),
        counts("wall time", |side| side.median_ns, duration),
        counts("page faults", |side| side.fault_count, count),
        counts("peak resident", |side| side.peak_resident_bytes, bytes),
        counts("in huge pages", |side| side.huge_bytes, bytes),
        counts("of that never touched, about", |side| side.padding_bytes, bytes),
        counts("host's compaction stalls, in all", |side| side.compaction_stalls, count),
    ];
    Table { word_columns: 1, last_word_columns: 0, rows: rows.into_iter().flatten().collect() }
}

fn search(candidates: &[&Candidate], goal: Goal, is_verbose: bool) -> Table {
    type Cell = fn(&Candidate) -> String;
    let columns: [(&str, bool, Cell); 8] = [
        ("runs", true, |it| it.runs_ns.len().to_string()),
        ("gain", true, |it| known(it.ratio, factor)),
        ("95% interval", is_verbose, |it| known(it.interval, span)),
        ("at most", is_verbose && goal == Goal::Time, |it| known(it.most_gain, factor)),
        ("speed", goal == Goal::Memory, |it| known(it.pace, |pace| factor(pace.ratio))),
        ("peak", true, |it| known(it.peak_resident_bytes, bytes)),
        ("outcome", true, |it| it.outcome.text().to_owned()),
        ("when", true, |it| it.name.clone()),
    ];
    let columns = columns.iter().filter(|(_, is_shown, _)| *is_shown);
    let header = std::iter::once(String::new()).chain(columns.clone().map(|(name, ..)| (*name).to_owned())).collect();
    let rows = candidates.iter().zip(1..).map(|(candidate, number)| {
        std::iter::once(format!("[{number}]")).chain(columns.clone().map(|(_, _, cell)| cell(candidate))).collect()
    });
    Table { word_columns: 1, last_word_columns: 2, rows: std::iter::once(header).chain(rows).collect() }
}

fn gains(candidates: &[&Candidate]) -> Option<String> {
    let numbers: Vec<String> = (1..=candidates.len()).map(|number| format!("[{number}]")).collect();
    let timed = candidates.iter().zip(&numbers).filter_map(|(candidate, number)| {
        Some((number.as_str(), Some(Ratio { ratio: candidate.ratio?, interval: candidate.interval })))
    });
    figures::intervals(&std::iter::once(("baseline", None)).chain(timed).collect::<Vec<_>>())
}
