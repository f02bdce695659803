//! Tells formats apart by the opening of a trace. The answer depends on the content alone, never on how it arrives.

use std::cmp::Reverse;

use super::{Format, Layout, TABLE, radix, raw};
use crate::ReadOptions;
use crate::decode::{Base, Decoder, Fields, Line, Sink, Syntax, TextDecoder, classify, lines};
use crate::error::{Result, TraceError, excerpt};
use crate::source::{LOOKAHEAD, Source};

/// A format's trial ends once it has read this many records.
const TRIAL_RECORDS: usize = 2000;

/// A trace, ready to be read.
pub(crate) enum Found {
    Raw(Source),
    Other(Format, Box<dyn Decoder>),
}

/// Finds the format of `source`, among the dialects of `options.format` if that is given.
pub(crate) fn detect(mut source: Source, options: &ReadOptions, remarks: &mut Vec<String>) -> Result<Found> {
    let allowed = |format| options.format.is_none_or(|named| named == format);
    source.want(raw::OPENING)?;
    let doubt = match raw::check(source.bytes()) {
        Err(doubt) if options.format != Some(Format::RAW) => Some(doubt),
        _ if allowed(Format::RAW) => return Ok(Found::Raw(source)),
        _ => None,
    };
    source.want(LOOKAHEAD)?;
    let (sample, whole) = source.sample();

    let mut trials = Vec::new();
    for &(format, layout) in TABLE.iter().filter(|entry| allowed(entry.0)) {
        match layout {
            Layout::Raw => {}
            Layout::Text(syntax) => trials.push(Trial::run(format, syntax, sample, whole, options)),
        }
    }
    if allowed(Format::RAW) && doubt.as_ref().is_some_and(raw::Doubt::starts_well) {
        return Ok(Found::Raw(source));
    }
    trials.sort_by_key(|trial| Reverse(trial.score()));
    let Some(best) = trials.first().filter(|best| options.format.is_some() || best.convinces()) else {
        return Err(source.explain(not_a_trace(sample, doubt)));
    };
    let rival = trials.iter().find(|trial| trial.format != best.format && trial.score() == best.score());
    if let Some(rival) = rival.filter(|_| best.exact + best.loose > 0) {
        remarks.push(format!(
            "the first lines fit both {} and {}; reading them as {0} (--format settles it)",
            best.format, rival.format
        ));
    }
    let (radix, warning) =
        options.radix.map_or_else(|| radix::choose(best.syntax.base, &best.addresses), |radix| (radix, None));
    remarks.extend(warning);
    let (format, syntax) = (best.format, best.syntax);
    Ok(Found::Other(format, Box::new(TextDecoder::new(source, format, syntax, radix, options.strict))))
}

fn not_a_trace(sample: &[u8], doubt: Option<raw::Doubt>) -> TraceError {
    let found = match doubt {
        Some(raw::Doubt { offset, flaw }) if sample.contains(&0) => {
            format!("it is binary, but as a raw record at byte offset {offset}, {flaw}")
        }
        _ => {
            let first = lines(sample, true).find(|line| !line.trim_ascii().is_empty()).unwrap_or_default();
            format!("it is text that starts \"{}\"", excerpt(first))
        }
    };
    TraceError::NotATrace(format!("{found}. It fits none of {}; --format forces one", Format::names()))
}

/// How one text format fares on the sample.
struct Trial<'a> {
    format: Format,
    syntax: &'static Syntax,
    /// Records with nothing after them, and with something.
    exact: usize,
    loose: usize,
    banners: usize,
    broken: usize,
    foreign: usize,
    is_binary: bool,
    addresses: Vec<&'a [u8]>,
}

impl<'a> Trial<'a> {
    fn run(format: Format, syntax: &'static Syntax, sample: &'a [u8], whole: bool, options: &ReadOptions) -> Self {
        let is_binary = sample.contains(&0);
        let mut trial = Self {
            format,
            syntax,
            exact: 0,
            loose: 0,
            banners: 0,
            broken: 0,
            foreign: 0,
            is_binary,
            addresses: vec![],
        };
        let radix = options.radix.unwrap_or(if syntax.base == Base::Decimal { 10 } else { 16 });
        let mut sink = Sink::new(options);
        sink.keep_uncut();
        for line in lines(sample, whole) {
            let mut fields = Fields::new(line, radix);
            match classify(syntax, &mut fields, &mut sink) {
                Ok(Line::Record) => {
                    *(if fields.at_end() { &mut trial.exact } else { &mut trial.loose }) += 1;
                    trial.addresses.push(fields.address_text());
                }
                Ok(Line::Banner) => trial.banners += 1,
                Ok(Line::Comment) => {}
                Ok(Line::Foreign) => trial.foreign += 1,
                Err(_) => trial.broken += 1,
            }
            if trial.addresses.len() == TRIAL_RECORDS {
                break;
            }
        }
        trial
    }

    fn score(&self) -> (usize, Reverse<usize>, usize, usize) {
        (self.exact + self.loose, Reverse(self.broken), self.exact, self.banners)
    }

    /// Any long text has a few lines that pass for records, so they must be many or a good share.
    fn convinces(&self) -> bool {
        let records = self.exact + self.loose;
        records >= 16 || (!self.is_binary && 4 * (records + self.banners) + self.broken >= self.foreign)
    }
}
