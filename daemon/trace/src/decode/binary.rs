//! The driver of every binary format but raw: feeds it records, and says where one is bad or cut off.

use super::{Decoder, Sink};
use crate::Format;
use crate::error::{Flaw, Result, TraceError};
use crate::source::Source;

/// The bytes handled by one call of `decode`, roughly.
const STEP: usize = 1 << 20;

/// What a binary format tells the driver.
pub(crate) struct Binary {
    /// Judges the opening of a trace.
    pub(crate) fit: fn(&[u8]) -> Fit,
    pub(crate) start: fn() -> Box<dyn Records>,
}

pub(crate) enum Fit {
    Yes,
    No,
    /// The tool's trace, but in a layout that would be misread. The error says which.
    Variant(TraceError),
}

/// The state of one pass over a binary trace.
pub(crate) trait Records: Send {
    /// Reads the record at the start of `bytes`, and gives its length, which is at most [`crate::MAX_LINE`].
    /// [`Flaw::CutOff`] asks for more bytes.
    fn read(&mut self, bytes: &[u8], sink: &mut Sink) -> Result<usize, Flaw>;

    /// A doubt about a trace that has ended here.
    fn doubt_at_end(&self) -> Option<String> {
        None
    }
}

pub(crate) struct BinaryDecoder {
    source: Source,
    format: Format,
    records: Box<dyn Records>,
    doubt: Option<String>,
}

impl BinaryDecoder {
    pub(crate) fn new(source: Source, format: Format, binary: &Binary) -> Self {
        Self { source, format, records: (binary.start)(), doubt: None }
    }
}

impl Decoder for BinaryDecoder {
    fn decode(&mut self, sink: &mut Sink) -> Result<bool> {
        let bytes = self.source.bytes();
        let (mut used, mut stopped) = (0, None);
        while stopped.is_none() && used < STEP && !sink.is_full() {
            match self.records.read(&bytes[used..], sink) {
                Ok(length) => used += length,
                Err(flaw) => stopped = Some(flaw),
            }
        }
        self.source.consume(used);
        match stopped {
            None => Ok(true),
            Some(Flaw::CutOff) if used > 0 || self.source.refill()? => Ok(true),
            Some(Flaw::CutOff) if self.source.bytes().is_empty() => {
                if self.source.offset() > 0 && !sink.has_records() {
                    let advice = "none of its records is a plain read, write or instruction";
                    return Err(TraceError::NoAccesses { format: self.format, advice });
                }
                self.doubt = self.records.doubt_at_end();
                Ok(false)
            }
            Some(flaw) => {
                Err(self.source.explain(TraceError::Record { format: self.format, offset: self.source.offset(), flaw }))
            }
        }
    }

    fn bytes_done(&self) -> u64 {
        self.source.bytes_done()
    }

    fn remarks(&self) -> Vec<String> {
        self.doubt.iter().cloned().collect()
    }
}
