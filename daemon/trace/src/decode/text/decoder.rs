//! Cuts a text trace into chunks, and puts what was parsed of them together again.

use std::mem::take;
use std::sync::Arc;

use super::chunk::{Chunk, Findings, Occurrences, Parser};
use super::endings::Ending;
use super::workers::Workers;
use super::{Endings, Syntax};
use crate::decode::{Decoder, Sink};
use crate::error::{Flaw, Result, TraceError, excerpt};
use crate::source::Source;
use crate::{Format, ReadOptions, Remedy};

/// The text in a chunk, at most, unless one line is longer. Parsing it takes far longer than handing it over.
const CHUNK: usize = 128 << 10;
/// A trace shorter than this is parsed before a thread would have started.
const WORTH_HELPERS: u64 = 1 << 20;
/// Beyond this many, the one thread that replays cannot keep up.
const DEFAULT_THREADS: u32 = 4;

pub(crate) struct TextDecoder {
    workers: Workers,
    /// The helpers that may yet be started.
    helpers: usize,
    source: Source,
    /// The start of a line whose end has not been read.
    partial: Vec<u8>,
    /// How the source ended, which matters once the chunks before that are done.
    end: Option<Result<()>>,
    /// The oldest chunk, if its sink filled up before its text was parsed.
    paused: Option<Chunk>,
    spare: Vec<Chunk>,
    format: Format,
    endings: Endings,
    findings: Findings,
    last_line_remark: Option<String>,
}

impl TextDecoder {
    pub(crate) fn new(
        source: Source,
        format: Format,
        syntax: Arc<dyn Syntax>,
        radix: u32,
        endings: Endings,
        options: &ReadOptions,
    ) -> Self {
        let has = |byte| memchr::memchr(byte, source.sample().0).is_some();
        let counted_ending = if has(b'\r') && !has(b'\n') { b'\r' } else { b'\n' };
        Self {
            workers: Workers::new(Parser { syntax, radix, strict: options.strict, counted_ending }),
            helpers: options.threads.unwrap_or(DEFAULT_THREADS) as usize - 1,
            source,
            partial: Vec::new(),
            end: None,
            paused: None,
            spare: Vec::new(),
            format,
            endings,
            findings: Findings::default(),
            last_line_remark: None,
        }
    }

    fn step(&mut self, sink: &mut Sink) -> Result<bool> {
        if self.helpers > 0 && self.source.offset() >= WORTH_HELPERS {
            let cores = std::thread::available_parallelism().map_or(1, usize::from);
            self.workers.start(take(&mut self.helpers).min(cores - 1));
        }
        let chunk = match self.paused.take() {
            Some(mut chunk) => {
                chunk.parse(self.workers.parser());
                Some(chunk)
            }
            None => {
                self.give_chunks(sink);
                self.workers.next()?
            }
        };
        let Some(mut chunk) = chunk else { return self.finish(sink).map(|()| false) };
        self.accept(&mut chunk, sink)?;
        if chunk.is_parsed() {
            chunk.clear();
            self.spare.push(chunk);
        } else {
            self.paused = Some(chunk);
        }
        Ok(true)
    }

    /// Gives the workers what they have room for, but never waits for a pipe while they hold earlier lines.
    fn give_chunks(&mut self, sink: &Sink) {
        while self.end.is_none() && self.workers.has_room() {
            let text = self.source.bytes();
            let text = text.get(..CHUNK).unwrap_or(text);
            if text.is_empty() {
                if !self.workers.is_empty() && self.source.stored_bytes().is_none() {
                    return;
                }
                self.end = self.source.refill().map(|more| (!more).then_some(())).transpose();
                continue;
            }
            let Some(last) = memchr::memrchr2(b'\n', b'\r', text) else {
                self.partial.extend_from_slice(text);
                self.source.consume(text.len());
                if self.partial.len() > self.workers.parser().syntax.longest_line().0 {
                    self.end = Some(Ok(()));
                }
                continue;
            };
            let mut chunk = self.spare.pop().unwrap_or_else(|| Chunk::new(sink));
            chunk.mapped = self.source.mapped(last + 1).filter(|_| self.partial.is_empty());
            if chunk.mapped.is_none() {
                chunk.copy.append(&mut self.partial);
                chunk.copy.extend_from_slice(&text[..=last]);
            }
            self.source.consume(last + 1);
            self.workers.give(chunk);
        }
    }

    /// Takes over what was parsed of the next lines of the trace.
    fn accept(&mut self, chunk: &mut Chunk, sink: &mut Sink) -> Result<()> {
        sink.absorb(&mut chunk.sink);
        self.findings.add(take(&mut chunk.findings));
        chunk.broken.take().map_or(Ok(()), |(flaw, text)| Err(self.error(flaw, text)))
    }

    fn finish(&mut self, sink: &mut Sink) -> Result<()> {
        self.end.replace(Ok(())).unwrap_or(Ok(()))?;
        // The last chunks were parsed after the source had ended.
        self.source.check()?;
        self.last_line(sink)?;
        if self.findings.records > 0 || !self.findings.has_other_text {
            return Ok(());
        }
        let format = self.format;
        Err(match self.workers.parser().syntax.no_accesses() {
            Some(advice) => TraceError::NoAccesses { format, advice },
            None => TraceError::Unclear {
                problem: format!("it holds no accesses: no line is a {}", format.describe("record")),
                remedy: Remedy::DetectFormat,
            },
        })
    }

    /// Reads what follows the last line end, unless it is the start of a line that was never finished.
    fn last_line(&mut self, sink: &mut Sink) -> Result<()> {
        let (parser, mut chunk) = (self.workers.parser(), Chunk::new(sink));
        chunk.copy = take(&mut self.partial);
        chunk.parse(parser);
        let ending = if self.findings.records == 0 || chunk.copy.len() > parser.syntax.longest_line().0 {
            Ending::Whole
        } else if chunk.findings.records > 0 {
            self.endings.judge(&chunk.copy)
        } else if !parser.strict && (chunk.broken.is_some() || chunk.findings.foreign.count > 0) {
            Ending::Cut
        } else {
            Ending::Whole
        };
        let (line, text) = (self.findings.lines + 1, excerpt(&chunk.copy));
        self.last_line_remark = match ending {
            Ending::Cut if parser.strict => return Err(self.error(Flaw::Unfinished, text)),
            Ending::Cut => Some(format!("dropped the unfinished last line, line {line}: \"{text}\"")),
            Ending::Unsure => Some(format!("the last line has no line end, and was read as it stands: \"{text}\"")),
            Ending::Whole => None,
        };
        if ending == Ending::Cut { Ok(()) } else { self.accept(&mut chunk, sink) }
    }

    fn error(&self, flaw: Flaw, text: String) -> TraceError {
        TraceError::Line { format: self.format, line: self.findings.lines + 1, flaw, text }
    }
}

impl Decoder for TextDecoder {
    fn decode(&mut self, sink: &mut Sink) -> Result<bool> {
        self.step(sink).map_err(|error| self.source.explain(error))
    }

    fn decode_alone(&mut self) {
        self.helpers = 0;
    }

    fn bytes_done(&self) -> u64 {
        self.source.bytes_done()
    }

    fn remarks(&self) -> Vec<String> {
        let (format, Findings { records, foreign, tails, column_tails, .. }) = (self.format, &self.findings);
        let (record, field) = (format.describe("record"), format.describe("field"));
        let skipped = foreign.first.as_ref().map(|(line, text)| match foreign.count {
            1 => format!("skipped 1 line that is not a {record}, line {line}: \"{text}\""),
            count => {
                format!("skipped {count} lines that are not {record}s; the first is line {line}: \"{text}\"")
            }
        });
        let Occurrences { count, first } = if 2 * tails.count > *records { tails } else { column_tails };
        let ignored = first.as_ref().map(|(line, text)| {
            format!(
                "ignored what follows the last {field} in {count} of {records} records; \
                 the first is line {line}: \"{text}\""
            )
        });
        [skipped, ignored, self.last_line_remark.clone()].into_iter().flatten().collect()
    }
}
