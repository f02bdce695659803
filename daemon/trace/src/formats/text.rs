//! Finds the format of a text trace, by trying each on its first lines.
//!
//! A named format is taken only if it explains the columns. Otherwise their roles are inferred, and the trace is either
//! read with a remark on how, or refused. A refusal suggests roles only on good evidence.
//!
//! Comments play no part, unless the trace would be refused and one of them names its columns.

use std::cmp::Reverse;
use std::sync::Arc;

use super::columns::{Doubt, Inferred, Known, Survey, Trust, infer};
use super::lackey::Lackey;
use super::trial::Trial;
use super::{Format, Layout, TABLE, radix};
use crate::decode::text::{Endings, Sample, Syntax, is_comment};
use crate::error::{Result, TraceError, excerpt};
use crate::source::LOOKAHEAD;
use crate::{ReadOptions, Remark, Remedy};

/// How to read a text trace.
pub(super) struct Choice {
    pub(super) format: Format,
    pub(super) syntax: Arc<dyn Syntax>,
    pub(super) radix: u32,
    pub(super) endings: Endings,
}

/// A named format, and how it fared.
struct Candidate<'a> {
    trial: Trial<'a>,
    /// Set for a format in columns.
    known: Option<&'static Known>,
    trust: Trust,
}

pub(super) fn choose(sample: Sample, options: &ReadOptions, remarks: &mut Vec<Remark>) -> Result<Choice> {
    let is_blank = sample.whole && sample.lines().next().is_none();
    if is_blank && !sample.bytes.is_empty() {
        remarks.push("the trace is empty but for blank lines".to_owned().into());
    }
    let mut judge = Judge { sample, options, remarks };
    if is_blank {
        return Ok(judge.settle(judge.run(options.format.unwrap_or(Format::LACKEY), Arc::new(Lackey)), None));
    }
    if let Some(columns) = &options.columns {
        let trial = judge.run(Format::COLUMNS, Arc::new(Survey::of(sample).table(columns)));
        return Ok(judge.settle(trial, None));
    }
    let wanted = || TABLE.iter().filter(|entry| options.format.is_none_or(|named| named == entry.0));
    let mut candidates = Vec::new();
    for &(format, layout) in wanted() {
        let Layout::Text(syntax) = layout else { continue };
        let trial = judge.run(format, syntax());
        if trial.is_decisive() {
            return Ok(judge.settle(trial, None));
        }
        candidates.push(Candidate { trial, known: None, trust: Trust::Sure });
    }

    let survey = Survey::of(sample);
    let by_blanks = survey.by_blanks(sample);
    let by_blanks = by_blanks.as_ref().unwrap_or(&survey);
    if by_blanks.has_coordinates() {
        let problem = "its lines hold DRAM coordinates (channel, rank, bank, row, column), not addresses, as in \
                       Ramulator 2's read/write traces; only its LD/ST and CPU traces can be replayed";
        return Err(TraceError::Unsupported(problem.into()));
    }
    for &(format, layout) in wanted() {
        let Layout::Known(known) = layout else { continue };
        let table = (known.table)();
        let trust = if survey.names_address() { Trust::No } else { known.trust(&table, by_blanks) };
        if trust == Trust::No && options.format.is_none() {
            continue;
        }
        let trial = judge.run(format, Arc::new(table));
        let trust = if trial.leaves_a_column() { Trust::No } else { trust };
        candidates.push(Candidate { trial, known: Some(known), trust });
    }
    candidates.retain(|candidate| options.format.is_some() || candidate.trust != Trust::No);
    candidates.sort_by_key(|candidate| Reverse((candidate.trial.score(), candidate.trust != Trust::No)));
    let commented = survey.headed_by_comment(sample).filter(|_| options.format.is_none());
    let Some(commented) = commented else { return judge.decide(candidates, &survey) };
    match judge.decide(candidates, &survey) {
        Ok(choice) => {
            judge.mention_comment(&survey, &commented);
            Ok(choice)
        }
        Err(refusal) => judge.decide(Vec::new(), &commented).map_err(|_| refusal),
    }
}

struct Judge<'a, 'b> {
    sample: Sample<'a>,
    options: &'b ReadOptions,
    remarks: &'b mut Vec<Remark>,
}

impl<'a> Judge<'a, '_> {
    fn run(&self, format: Format, syntax: Arc<dyn Syntax>) -> Trial<'a> {
        let radix = radix::for_trial(syntax.base(), self.options);
        Trial::run(format, syntax, radix, self.sample, self.options)
    }

    /// Picks between the named formats, best first, and the inferred columns.
    fn decide(&mut self, mut candidates: Vec<Candidate<'a>>, survey: &Survey) -> Result<Choice> {
        let is_named = self.options.format.is_some();
        let best = (!candidates.is_empty()).then(|| candidates.remove(0));
        let fallback = best.as_ref().filter(|best| best.trial.records() > 0).map(|best| best.trial.format);
        let best = best.filter(|best| is_named || best.trial.convinces(self.sample));
        if (!is_named || best.is_none())
            && let Some(inferred) = infer(survey)
        {
            let account = inferred.account(self.options.size.unwrap_or(inferred.table.size));
            let Inferred { columns, table, is_weak, doubt } = inferred;
            let trial = self.run(Format::COLUMNS, Arc::new(table));
            let is_plausible = is_named || survey.names_address() || trial.is_mostly_read(self.sample);
            if is_plausible && best.as_ref().is_none_or(|best| !is_weak && trial.outdoes(&best.trial)) {
                if let Some(Doubt { reasons, is_likely }) = doubt {
                    let (reasons, cells) = (reasons.join("; "), survey.numbered_cells());
                    let problem = format!("the columns are unclear: {reasons}. One line has {cells}");
                    let remedy = if is_likely { Remedy::Columns(columns) } else { Remedy::NameColumns };
                    return Err(TraceError::Unclear { problem, remedy });
                }
                self.remarks.push(Remark::with(account, Remedy::ConfirmColumns(columns)));
                return Ok(self.settle(trial, None));
            }
        }
        let Some(best) = best else { return Err(self.not_a_trace(fallback)) };
        if let Some(rival) = candidates.iter().find(|other| other.trial.rivals(&best.trial, self.options)) {
            let (best, rival) = (best.trial.format, rival.trial.format);
            let text = format!("the first lines could be {best} or {rival}; reading them as {best}");
            self.remarks.push(Remark::with(text, Remedy::NameFormat));
        }
        Ok(self.settle(best.trial, best.known.filter(|_| !is_named).map(|known| (known, best.trust))))
    }

    /// Remarks on a comment that gives the columns other roles than they seem to have without it.
    fn mention_comment(&mut self, survey: &Survey, commented: &Survey) {
        let Some(named) = infer(commented).filter(|named| named.doubt.is_none()) else { return };
        if infer(survey).is_none_or(|plain| !plain.columns.has_roles_of(&named.columns)) {
            let text = "a comment seems to name the columns, but comments do not change how a trace is read";
            self.remarks.push(Remark::with(text.to_owned(), Remedy::Columns(named.columns)));
        }
    }

    /// Chooses the base of the addresses, and remarks on what is then doubtful.
    fn settle(&mut self, mut trial: Trial<'a>, known: Option<(&Known, Trust)>) -> Choice {
        let guess = || radix::choose(trial.syntax.base(), &trial.addresses);
        let (radix, warning) = self.options.radix.map_or_else(guess, |radix| (radix, None));
        self.remarks.extend(warning);
        let (format, endings) = (trial.format, std::mem::take(&mut trial.endings));
        let addresses: Vec<u64> = trial.address_values(radix).collect();
        if let Some((known, trust)) = known {
            let size = (known.table)().size;
            let is_misaligned =
                size > 8 && self.options.size.is_none() && addresses.iter().any(|address| address % size != 0);
            if trust == Trust::Likely || is_misaligned {
                let mut text = format!("reading the columns as {format}'s: {}", known.columns);
                if size > 8 {
                    text += &format!("; an access has {} bytes", self.options.size.unwrap_or(size));
                }
                self.remarks.push(Remark::with(text, Remedy::ConfirmFormat(format)));
            }
        }
        // The lines of the others leave no doubt which field is the address.
        let has_columns = format != Format::LACKEY && format != Format::SPIKE;
        if has_columns && addresses.iter().max().is_some_and(|&address| address < 4096) {
            let survey = Survey::of(self.sample);
            if survey.has_addresses() {
                let text =
                    "the first addresses all lie in page 0, while another column looks like addresses".to_owned();
                let likely = infer(&survey).filter(|found| found.doubt.as_ref().is_none_or(|doubt| doubt.is_likely));
                let remedy = likely.filter(|_| !survey.names_address()).map(|found| Remedy::Columns(found.columns));
                self.remarks.push(Remark { text, remedy });
            }
        }
        Choice { format, syntax: trial.syntax, radix, endings }
    }

    /// `fallback` is a format that can read a few of the lines.
    fn not_a_trace(&self, fallback: Option<Format>) -> TraceError {
        let first = self.sample.lines().map(|(line, _)| line).find(|line| !is_comment(line));
        let found = match first {
            Some(line) => format!("it is text that starts \"{}\", which fits no format", excerpt(line)),
            None => "it holds comments but no accesses".to_owned(),
        };
        let (more, remedy) = match fallback {
            Some(format) => (format!("; only a few lines could be {format} records"), Remedy::Format(format)),
            None if self.sample.whole => return TraceError::NotATrace(found),
            None => (format!("; only its first {} KiB were looked at", LOOKAHEAD >> 10), Remedy::NameFormat),
        };
        TraceError::Unclear { problem: format!("not a trace: {found}{more}"), remedy }
    }
}
