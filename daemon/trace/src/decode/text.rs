//! The driver of every text format: splits lines, and applies the rules on what is ignored, skipped and refused.

use super::{Decoder, Fields, Sink};
use crate::error::{Flaw, Result, TraceError, excerpt};
use crate::source::Source;
use crate::{Format, MAX_LINE, Remedy};

/// The text handled by one call of `decode`, at most.
const STEP: usize = 1 << 20;

/// Reads whole lines in the tool's exact spelling, with hexadecimal addresses, as [`Syntax::line`] would but
/// quicker. Gives the bytes and the lines that it read.
type ReadExact = fn(&[u8], &mut Sink) -> (usize, u64);

/// What a text format tells the driver.
pub(crate) struct Syntax {
    /// Reads one line that is neither blank nor a comment, and stops after the record's last field.
    pub(crate) line: fn(&mut Fields, &mut Sink) -> Result<Line, Flaw>,
    pub(crate) exact: Option<ReadExact>,
    pub(crate) base: Base,
    /// What to tell the user whose log holds no accesses.
    pub(crate) no_accesses: Option<&'static str>,
}

impl Syntax {
    pub(crate) const fn new(line: fn(&mut Fields, &mut Sink) -> Result<Line, Flaw>, base: Base) -> Self {
        Self { line, exact: None, base, no_accesses: None }
    }
}

/// The base of addresses that are written without `0x`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Base {
    Hex,
    Decimal,
    /// Edited tools write decimal.
    UsuallyHex,
    /// Hexadecimal if letters occur.
    UsuallyDecimal,
}

/// What a line that is not broken turned out to be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Line {
    Record,
    /// A line that this format's tool writes besides its records.
    Banner,
    Blank,
    /// A comment or a rule.
    Comment,
    /// Plainly not a record.
    Foreign,
}

/// Reads one line by `syntax`, after the rules that all formats share.
#[inline]
pub(crate) fn classify(syntax: &Syntax, fields: &mut Fields, sink: &mut Sink) -> Result<Line, Flaw> {
    match fields.rest() {
        // 0x1a ends a DOS text file.
        [] | [0x1a, ..] => Ok(Line::Blank),
        [b'#' | b';', ..] | [b'/', b'/', ..] => Ok(Line::Comment),
        [first @ (b'=' | b'-' | b'*'), second, ..] if first == second => match (syntax.line)(fields, sink) {
            Ok(Line::Banner) => Ok(Line::Banner),
            _ => Ok(Line::Comment),
        },
        _ => (syntax.line)(fields, sink),
    }
}

/// The lines of a sample, less the last if the trace goes on and may have more of it.
pub(crate) fn lines(sample: &[u8], whole: bool) -> impl Iterator<Item = &[u8]> {
    let end = if whole { sample.len() } else { memchr::memrchr2(b'\n', b'\r', sample).unwrap_or(0) };
    sample[..end].split(|&byte| byte == b'\n' || byte == b'\r')
}

pub(crate) struct TextDecoder {
    source: Source,
    state: State,
}

struct State {
    format: Format,
    syntax: &'static Syntax,
    radix: u32,
    strict: bool,
    /// A carriage return always ends a line, but counts as one only in a file without line feeds.
    counted_ending: u8,
    lines_done: u64,
    has_records: bool,
    has_other_text: bool,
    skipped: u64,
    first_skipped: Option<(u64, String)>,
}

impl TextDecoder {
    pub(crate) fn new(source: Source, format: Format, syntax: &'static Syntax, radix: u32, strict: bool) -> Self {
        let counted_ending = if memchr::memchr(b'\n', source.sample().0).is_some() { b'\n' } else { b'\r' };
        let state = State {
            format,
            syntax,
            radix,
            strict,
            counted_ending,
            lines_done: 0,
            has_records: false,
            has_other_text: false,
            skipped: 0,
            first_skipped: None,
        };
        Self { source, state }
    }

    fn step(&mut self, sink: &mut Sink) -> Result<bool> {
        let text = self.source.bytes();
        let used = self.state.whole_lines(text.get(..STEP).unwrap_or(text), sink)?;
        self.source.consume(used);
        if used > 0 || sink.is_full() || self.source.refill()? {
            return Ok(true);
        }
        self.state.line(self.source.bytes(), sink)?;
        self.source.consume(self.source.bytes().len());
        if !self.state.has_records && self.state.has_other_text {
            let format = self.state.format;
            return Err(match self.state.syntax.no_accesses {
                Some(advice) => TraceError::NoAccesses { format, advice },
                None => TraceError::Unclear {
                    problem: format!("it holds no accesses: no line is a {format} record"),
                    remedy: Remedy::DetectFormat,
                },
            });
        }
        Ok(false)
    }
}

impl Decoder for TextDecoder {
    fn decode(&mut self, sink: &mut Sink) -> Result<bool> {
        self.step(sink).map_err(|error| self.source.explain(error))
    }

    fn bytes_done(&self) -> u64 {
        self.source.bytes_done()
    }

    fn remarks(&self) -> Vec<String> {
        let State { format, skipped, first_skipped, .. } = &self.state;
        let remark = |(line, text): &(u64, String)| match skipped {
            1 => format!("skipped 1 line that is not a {format} record, line {line}: \"{text}\""),
            _ => format!("skipped {skipped} lines that are not {format} records; the first is line {line}: \"{text}\""),
        };
        first_skipped.iter().map(remark).collect()
    }
}

impl State {
    /// Reads lines until `sink` is full or none is whole, and gives the bytes used.
    fn whole_lines(&mut self, text: &[u8], sink: &mut Sink) -> Result<usize> {
        let exact = self.syntax.exact.filter(|_| self.radix == 16 && self.counted_ending == b'\n');
        let mut rest = text;
        while !sink.is_full() {
            if let Some(exact) = exact {
                let (bytes, lines) = exact(rest, sink);
                rest = &rest[bytes..];
                self.lines_done += lines;
                self.has_records |= lines > 0;
            }
            let Some(length) = memchr::memchr2(b'\n', b'\r', rest) else {
                self.check_length(rest)?;
                break;
            };
            self.line(&rest[..length], sink)?;
            let ending = if rest[length..].starts_with(b"\r\n") { length + 1 } else { length };
            self.lines_done += u64::from(rest[ending] == self.counted_ending);
            rest = &rest[ending + 1..];
        }
        Ok(text.len() - rest.len())
    }

    #[inline]
    fn line(&mut self, line: &[u8], sink: &mut Sink) -> Result<()> {
        self.check_length(line)?;
        let mut fields = Fields::new(line, self.radix);
        match classify(self.syntax, &mut fields, sink).map_err(|flaw| self.error(flaw, line))? {
            Line::Record if self.strict && !fields.at_end() => {
                return Err(self.error(Flaw::ExtraText, line));
            }
            Line::Record => self.has_records = true,
            Line::Blank => {}
            Line::Comment | Line::Banner => self.has_other_text = true,
            Line::Foreign if self.strict => {
                return Err(self.error(Flaw::NotARecord, line));
            }
            Line::Foreign => {
                self.has_other_text = true;
                self.skipped += 1;
                self.first_skipped.get_or_insert_with(|| (self.lines_done + 1, excerpt(line)));
            }
        }
        Ok(())
    }

    #[inline]
    fn check_length(&self, line: &[u8]) -> Result<()> {
        if line.len() > MAX_LINE { Err(self.error(Flaw::TooLong, line)) } else { Ok(()) }
    }

    #[cold]
    fn error(&self, flaw: Flaw, line: &[u8]) -> TraceError {
        TraceError::Line { format: self.format, line: self.lines_done + 1, flaw, text: excerpt(line) }
    }
}
