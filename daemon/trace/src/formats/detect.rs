//! Tells formats apart by the opening of a trace. The answer depends on the content alone, never on how it arrives.

use std::cmp::Reverse;

use super::{Format, Layout, TABLE, radix, raw};
use crate::decode::{Base, BinaryDecoder, Decoder, Fields, Fit, Line, Sink, Syntax, TextDecoder, classify, lines};
use crate::error::{Result, TraceError, excerpt};
use crate::source::{LOOKAHEAD, Source};
use crate::{ReadOptions, Remark, Remedy};

/// A text format's trial ends once it has read this many records, broken or not.
const TRIAL_RECORDS: usize = 2000;
/// Binary formats without a header can be told from a damaged raw trace by this much, but not by less.
const LONG_SAMPLE: usize = 256;

/// A trace, ready to be read.
pub(crate) enum Found {
    Raw(Source),
    Packed(Source),
    Other(Format, Box<dyn Decoder>),
}

/// Finds the format of `source`, among the dialects of `options.format` if that is given.
pub(crate) fn detect(mut source: Source, options: &ReadOptions, remarks: &mut Vec<Remark>) -> Result<Found> {
    source.want(raw::OPENING)?;
    let doubt = match options.format {
        Some(Format::RAW) => return Ok(Found::Raw(source)),
        Some(Format::PACKED) => return Ok(Found::Packed(source)),
        None if source.bytes().starts_with(&crate::packed::MAGIC) => return Ok(Found::Packed(source)),
        Some(_) => None,
        None => match raw::check(source.bytes()) {
            Err(doubt) if !doubt.is_slight() => Some(doubt),
            _ => return Ok(Found::Raw(source)),
        },
    };
    source.want(LOOKAHEAD)?;
    let (sample, whole) = source.sample();
    if sample.get(257..262) == Some(b"ustar") && sample.contains(&0) {
        return Err(TraceError::Unsupported("it is a tar archive; pipe the trace in through `tar -xOf`".into()));
    }

    let maybe_raw = doubt.as_ref().is_some_and(|doubt| doubt.is_damaged_raw(sample));
    let mut trials = Vec::new();
    for &(format, layout) in TABLE.iter().filter(|entry| options.format.is_none_or(|named| named == entry.0)) {
        match layout {
            Layout::Raw | Layout::Packed => {}
            Layout::Text(syntax) => trials.push(Trial::run(format, syntax, sample, whole, options)),
            Layout::Binary(binary) => match (binary.fit)(sample) {
                Fit::Variant(error) if !maybe_raw => return Err(error),
                Fit::Variant(_) => {}
                Fit::No if options.format.is_none() => {}
                Fit::Yes if maybe_raw && sample.len() < LONG_SAMPLE => {}
                Fit::Yes | Fit::No => {
                    return Ok(Found::Other(format, Box::new(BinaryDecoder::new(source, format, binary))));
                }
            },
        }
    }
    if maybe_raw {
        return Ok(Found::Raw(source));
    }

    trials.sort_by_key(|trial| Reverse(trial.score()));
    let is_blank = whole && lines(sample, whole).all(|line| Fields::new(line, 16).at_end());
    let Some(best) = trials.first().filter(|best| options.format.is_some() || is_blank || best.convinces(sample))
    else {
        return Err(source.explain(not_a_trace(sample, doubt, trials.first())));
    };
    if let Some(rival) = trials.iter().find(|trial| trial.rivals(best, options)) {
        let (best, rival) = (best.format, rival.format);
        let text = format!("the first lines could be {best} or {rival}; reading them as {best}");
        remarks.push(Remark::with(text, Remedy::NameFormat));
    }
    let (radix, warning) =
        options.radix.map_or_else(|| radix::choose(best.syntax.base, &best.addresses), |radix| (radix, None));
    remarks.extend(warning);
    let (format, syntax) = (best.format, best.syntax);
    Ok(Found::Other(format, Box::new(TextDecoder::new(source, format, syntax, radix, options.strict))))
}

/// A stray control character in a program's output does not make its log binary.
fn is_binary(sample: &[u8]) -> bool {
    100 * sample.iter().filter(|&&byte| byte < b'\t').count() > sample.len()
}

fn not_a_trace(sample: &[u8], doubt: Option<raw::Doubt>, best: Option<&Trial>) -> TraceError {
    let found = match doubt {
        Some(raw::Doubt { offset, flaw, .. }) if is_binary(sample) => {
            format!("it is binary, but as a raw record at byte offset {offset}, {flaw}")
        }
        _ if best.is_some_and(|best| best.records() + best.broken + best.foreign == 0) => {
            "it holds comments but no accesses".to_owned()
        }
        _ => {
            let first = lines(sample, true).find(|line| !line.trim_ascii().is_empty()).unwrap_or_default();
            format!("it is text that starts \"{}\"", excerpt(first))
        }
    };
    TraceError::Unclear {
        problem: format!("not a trace: {found}. It fits none of {}", Format::names()),
        remedy: Remedy::NameFormat,
    }
}

/// How one text format fares on the sample.
struct Trial<'a> {
    format: Format,
    syntax: &'static Syntax,
    /// Records with nothing after them, and with something.
    exact: usize,
    loose: usize,
    /// The bytes after the loose records.
    left_over: usize,
    banners: usize,
    broken: usize,
    foreign: usize,
    addresses: Vec<&'a [u8]>,
}

impl<'a> Trial<'a> {
    fn run(format: Format, syntax: &'static Syntax, sample: &'a [u8], whole: bool, options: &ReadOptions) -> Self {
        let addresses = Vec::new();
        let mut trial =
            Self { format, syntax, exact: 0, loose: 0, left_over: 0, banners: 0, broken: 0, foreign: 0, addresses };
        let radix = if syntax.base == Base::Decimal { options.radix.unwrap_or(10) } else { 16 };
        let mut sink = Sink::new(options);
        sink.keep_uncut();
        for line in lines(sample, whole) {
            let mut fields = Fields::new(line, radix);
            match classify(syntax, &mut fields, &mut sink) {
                Ok(Line::Record) => {
                    *(if fields.at_end() { &mut trial.exact } else { &mut trial.loose }) += 1;
                    trial.left_over += fields.rest().len();
                    trial.addresses.push(fields.address_text());
                }
                Ok(Line::Banner) => trial.banners += 1,
                Ok(Line::Blank | Line::Comment) => {}
                Ok(Line::Foreign) => trial.foreign += 1,
                Err(_) => trial.broken += 1,
            }
            if trial.records() + trial.broken == TRIAL_RECORDS {
                break;
            }
        }
        trial
    }

    fn records(&self) -> usize {
        self.exact + self.loose
    }

    /// A format that explains whole lines beats one that explains their starts. One that finds no record is
    /// still likelier for knowing the banners, or for seeing a broken record.
    fn score(&self) -> (usize, Reverse<usize>, usize, Reverse<usize>) {
        (2 * self.exact + self.loose, Reverse(self.left_over), self.banners, Reverse(self.foreign))
    }

    /// Any long text has a few lines that pass for records, so they must be many or a good share.
    fn convinces(&self, sample: &[u8]) -> bool {
        let evidence = 10 * (self.exact + self.banners) + 2 * self.loose;
        let lone_broken_record = self.foreign == 0 && (1..=2).contains(&self.broken);
        self.exact >= 16.max(self.broken)
            || !is_binary(sample) && (evidence > self.foreign + self.broken || lone_broken_record)
    }

    /// Whether the trace could as well be in this other format, perhaps with one line broken.
    fn rivals(&self, best: &Self, options: &ReadOptions) -> bool {
        let ruled_out = self.syntax.base == Base::Decimal && options.radix == Some(16);
        self.format != best.format
            && !ruled_out
            && self.records() > 0
            && self.records() + 1 >= best.records()
            && self.left_over <= best.left_over
    }
}
