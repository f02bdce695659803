//! A chunk of whole lines, and what parsing makes of it.

use std::sync::Arc;

use super::{Fields, Line, Syntax, Tail, classify};
use crate::decode::Sink;
use crate::error::{Flaw, excerpt};
use crate::source::MappedBytes;

/// How to read each line of one trace.
pub(super) struct Parser {
    pub(super) syntax: Arc<dyn Syntax>,
    pub(super) radix: u32,
    pub(super) strict: bool,
    /// A carriage return always ends a line, but counts as one only in a file without line feeds.
    pub(super) counted_ending: u8,
}

pub(super) struct Chunk {
    /// The text where it lies in a mapped file. Without one, it is in `copy`.
    pub(super) mapped: Option<MappedBytes>,
    pub(super) copy: Vec<u8>,
    /// The bytes of text that have been parsed. Parsing pauses when the sink is full.
    parsed: usize,
    pub(super) sink: Sink,
    pub(super) findings: Findings,
    /// What is wrong with the line after those of `findings`, and how it starts.
    pub(super) broken: Option<(Flaw, String)>,
}

/// What a stretch of lines held, besides the records themselves.
#[derive(Default)]
pub(super) struct Findings {
    pub(super) lines: u64,
    pub(super) records: u64,
    pub(super) has_other_text: bool,
    pub(super) foreign: Occurrences,
    /// Records with a [`Tail::Words`] or a [`Tail::Column`], and those with the second.
    pub(super) tails: Occurrences,
    pub(super) column_tails: Occurrences,
}

#[derive(Default)]
pub(super) struct Occurrences {
    pub(super) count: u64,
    /// The first line's number within the stretch, from 1, and how it starts.
    pub(super) first: Option<(u64, String)>,
}

impl Occurrences {
    fn note(&mut self, number: u64, line: &[u8]) {
        self.count += 1;
        self.first.get_or_insert_with(|| (number, excerpt(line)));
    }

    fn add(&mut self, later: Self, lines_before: u64) {
        self.count += later.count;
        self.first = self.first.take().or(later.first.map(|(number, text)| (lines_before + number, text)));
    }
}

impl Findings {
    /// Adds those of the stretch that comes next.
    pub(super) fn add(&mut self, later: Self) {
        self.foreign.add(later.foreign, self.lines);
        self.tails.add(later.tails, self.lines);
        self.column_tails.add(later.column_tails, self.lines);
        self.has_other_text |= later.has_other_text;
        self.records += later.records;
        self.lines += later.lines;
    }
}

impl Chunk {
    /// A chunk without text, whose records will go on to `sink`.
    pub(super) fn new(sink: &Sink) -> Self {
        let (sink, findings) = (sink.part(), Findings::default());
        Self { mapped: None, copy: Vec::new(), parsed: 0, sink, findings, broken: None }
    }

    /// Drops the text, and keeps the buffers for another.
    pub(super) fn clear(&mut self) {
        (self.mapped, self.parsed) = (None, 0);
        self.copy.clear();
    }

    pub(super) fn is_parsed(&self) -> bool {
        self.parsed == self.mapped.as_deref().unwrap_or(&self.copy).len()
    }

    /// Parses lines until the text ends, one is broken or the sink is full.
    pub(super) fn parse(&mut self, parser: &Parser) {
        let Self { mapped, copy, parsed, sink, findings, broken } = self;
        let text = mapped.as_deref().unwrap_or(copy);
        loop {
            if parser.counted_ending == b'\n' {
                let (bytes, lines) = parser.syntax.quick(&text[*parsed..], parser.radix, sink);
                *parsed += bytes;
                findings.lines += lines;
                findings.records += lines;
            }
            let rest = &text[*parsed..];
            if rest.is_empty() || sink.is_full() {
                return;
            }
            let (line, after) = rest.split_at(memchr::memchr2(b'\n', b'\r', rest).unwrap_or(rest.len()));
            if let Err(flaw) = parser.line(line, sink, findings) {
                *broken = Some((flaw, excerpt(line)));
                return;
            }
            let ending = &after[..if after.starts_with(b"\r\n") { 2 } else { after.len().min(1) }];
            findings.lines += u64::from(ending.last() == Some(&parser.counted_ending));
            *parsed += line.len() + ending.len();
        }
    }
}

impl Parser {
    fn line(&self, line: &[u8], sink: &mut Sink, findings: &mut Findings) -> Result<(), Flaw> {
        let (longest, too_long) = self.syntax.longest_line();
        if line.len() > longest {
            return Err(too_long);
        }
        let (mut fields, number) = (Fields::new(line, self.radix), findings.lines + 1);
        match classify(&*self.syntax, &mut fields, sink)? {
            Line::Record => {
                match Tail::of(&mut fields) {
                    Tail::Nothing => {}
                    _ if self.strict => return Err(Flaw::ExtraText),
                    Tail::Harmless => {}
                    Tail::Words => findings.tails.note(number, line),
                    Tail::Column => {
                        findings.tails.note(number, line);
                        findings.column_tails.note(number, line);
                    }
                }
                findings.records += 1;
            }
            Line::Blank => {}
            Line::Comment | Line::Banner => findings.has_other_text = true,
            Line::Foreign if self.strict => return Err(Flaw::NotARecord),
            Line::Foreign => {
                findings.has_other_text = true;
                findings.foreign.note(number, line);
            }
        }
        Ok(())
    }
}
