//! Tells formats apart by the opening of a trace. The answer depends on the content alone, never on how it arrives.

use super::text::{self, Choice};
use super::trial::is_binary;
use super::{Format, Layout, TABLE, raw};
use crate::decode::text::{Sample, TextDecoder};
use crate::decode::{BinaryDecoder, Decoder, Fit};
use crate::error::{Result, TraceError};
use crate::source::{LOOKAHEAD, Source};
use crate::{ReadOptions, Remark};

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
    if source.bytes().is_empty() {
        remarks.push("the trace is empty".to_owned().into());
    }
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
    for &(format, layout) in TABLE.iter().filter(|entry| options.format.is_none_or(|named| named == entry.0)) {
        let Layout::Binary(binary) = layout else { continue };
        match (binary.fit)(sample) {
            Fit::Variant(error) if !maybe_raw => return Err(error),
            Fit::Variant(_) => {}
            Fit::No if options.format.is_none() => {}
            Fit::Yes if maybe_raw && sample.len() < LONG_SAMPLE => {}
            Fit::Yes | Fit::No => {
                return Ok(Found::Other(format, Box::new(BinaryDecoder::new(source, format, binary))));
            }
        }
    }
    if maybe_raw {
        return Ok(Found::Raw(source));
    }

    let chosen = text::choose(Sample { bytes: sample, whole }, options, remarks).map_err(|error| match doubt {
        Some(raw::Doubt { offset, flaw, .. }) if is_binary(sample) => TraceError::NotATrace(format!(
            "it is binary and fits no format; as a raw record at byte offset {offset}, {flaw}"
        )),
        _ => error,
    });
    let Choice { format, syntax, radix, endings } = chosen.map_err(|error| source.explain(error))?;
    Ok(Found::Other(format, Box::new(TextDecoder::new(source, format, syntax, radix, endings, options))))
}
