//! What all formats share: the drivers that walk lines and binary records, and the sink that they fill.

mod binary;
mod sink;
pub(crate) mod text;

pub(crate) use self::binary::{Binary, BinaryDecoder, Fit, Records};
pub(crate) use self::sink::{Batch, Sink};
use crate::error::Result;
use crate::packed::Runs;

/// Turns the bytes of a trace into records.
pub(crate) trait Decoder: Send {
    /// Does a bounded amount of work, which may add no record to `sink`. Gives false once the trace has ended.
    fn decode(&mut self, sink: &mut Sink) -> Result<bool>;

    /// From now on, starts no thread to share the decoding.
    fn decode_alone(&mut self) {}

    /// How many bytes of the files, as stored, have been read.
    fn bytes_done(&self) -> u64;

    /// What the user should know about the part read so far.
    fn remarks(&self) -> Vec<String>;

    /// Whether the trace itself says that a value so far was made up.
    fn values_made_up(&self) -> bool {
        false
    }

    /// Whether the reading has come to the end of a trace that says that it should go on.
    fn is_cut_off(&self) -> bool {
        false
    }

    /// The decoder, if it is that of a packed trace.
    fn runs(&mut self) -> Option<&mut Runs> {
        None
    }
}
