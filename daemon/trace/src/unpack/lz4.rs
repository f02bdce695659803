//! lz4 frames, read to the end. By itself the decoder stops after one frame, and takes a missing end for an end.

use std::io::{self, BufRead, Read};

use lz4_flex::frame::FrameDecoder;

use crate::error::TraceError;

pub(super) struct Frames<R: BufRead> {
    decoder: FrameDecoder<Unending<R>>,
    ended: bool,
}

impl<R: BufRead> Frames<R> {
    pub(super) fn new(input: R) -> Self {
        Self { decoder: FrameDecoder::new(Unending(input)), ended: false }
    }
}

impl<R: BufRead> Read for Frames<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while !self.ended && !buffer.is_empty() {
            match self.decoder.read(buffer)? {
                0 => self.ended = self.decoder.get_mut().0.fill_buf()?.is_empty(),
                count => return Ok(count),
            }
        }
        Ok(0)
    }
}

/// Input whose end is an error.
struct Unending<R>(R);

impl<R: Read> Read for Unending<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.0.read(buffer)? {
            0 if !buffer.is_empty() => {
                Err(io::Error::other(TraceError::Archive { container: "lz4", problem: super::CUT_OFF.to_owned() }))
            }
            count => Ok(count),
        }
    }
}

/// The most bytes that a block decodes to, in a file of `length` bytes that opens with `start`.
pub(super) fn block_bytes(start: &[u8], length: u64) -> u64 {
    const BEST_RATIO: u64 = 255;
    let code = start.get(5).map_or(0, |descriptor| descriptor >> 4 & 7);
    length.saturating_mul(BEST_RATIO).min(256 << (2 * code))
}
