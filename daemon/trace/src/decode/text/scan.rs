//! A cursor for the quick readers. It knows one spelling of each thing, and gives `None` at any other, or near the end
//! of the text. The line is then left to the format's tolerant reader.

use super::vector;
use crate::decode::{Batch, Sink};

pub(crate) struct Scan<'a> {
    rest: &'a [u8],
}

/// A reach for lines of any length.
pub(crate) const ANY_LENGTH: usize = 0;

/// Reads lines with `read`, until it gives `None` or `sink` is full. Gives the bytes and the lines read.
///
/// `read` must come to the [end](Scan::end) of its line before it adds a record, and may add two. It sees `REACH`
/// bytes, which lets the compiler drop most checks of bounds.
#[inline(always)]
pub(crate) fn scan_lines<const REACH: usize>(
    text: &[u8],
    sink: &mut Sink,
    read: impl Fn(&mut Scan, &mut Batch) -> Option<()>,
) -> (usize, u64) {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("bmi2") {
        // SAFETY: the processor has both extensions.
        return unsafe { scan_with_avx2::<REACH>(text, sink, read) };
    }
    scan_anywhere::<REACH>(text, sink, read)
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2,bmi2")]
fn scan_with_avx2<const REACH: usize>(
    text: &[u8],
    sink: &mut Sink,
    read: impl Fn(&mut Scan, &mut Batch) -> Option<()>,
) -> (usize, u64) {
    scan_anywhere::<REACH>(text, sink, read)
}

#[inline(always)]
fn scan_anywhere<const REACH: usize>(
    text: &[u8],
    sink: &mut Sink,
    read: impl Fn(&mut Scan, &mut Batch) -> Option<()>,
) -> (usize, u64) {
    let (mut rest, mut lines) = (text, 0);
    sink.push_lines(
        #[inline(always)]
        |batch| {
            let Some(line) = (if REACH == ANY_LENGTH { Some(rest) } else { rest.get(..REACH) }) else { return false };
            let mut scan = Scan { rest: line };
            if read(&mut scan, batch).is_none() {
                return false;
            }
            (rest, lines) = (&rest[line.len() - scan.rest.len()..], lines + 1);
            true
        },
    );
    (text.len() - rest.len(), lines)
}

impl<'a> Scan<'a> {
    #[inline(always)]
    pub(crate) fn peek<const N: usize>(&self) -> Option<&'a [u8; N]> {
        self.rest.first_chunk()
    }

    #[inline(always)]
    pub(crate) fn skip(&mut self, count: usize) -> Option<()> {
        self.rest = self.rest.get(count..)?;
        Some(())
    }

    /// Steps over `text`, which must come next.
    #[inline(always)]
    pub(crate) fn text<const N: usize>(&mut self, text: &[u8; N]) -> Option<()> {
        self.peek().filter(|&next| next == text).and_then(|_| self.skip(N))
    }

    /// Steps over any spaces and tabs, and tells whether there was one.
    #[inline(always)]
    pub(crate) fn blanks(&mut self) -> bool {
        let before = self.rest.len();
        while let [b' ' | b'\t', rest @ ..] = self.rest {
            self.rest = rest;
        }
        self.rest.len() < before
    }

    /// Steps over the end of the line, which must come next.
    #[inline(always)]
    pub(crate) fn end(&mut self) -> Option<()> {
        self.text(b"\n").or_else(|| self.text(b"\r\n"))
    }

    /// Up to 16 hexadecimal digits: their value, and how many they are.
    #[inline(always)]
    pub(crate) fn digits(&mut self) -> Option<(u64, usize)> {
        let (top, count) = vector::hex(self.peek()?);
        if count == 0 {
            return None;
        }
        self.skip(count.min(16))?;
        Some((top >> (64 - 4 * count), count))
    }

    #[inline(always)]
    pub(crate) fn hex(&mut self) -> Option<u64> {
        Some(self.digits()?.0)
    }

    /// The value of the next `COUNT` bytes, if they are hexadecimal digits. What follows need not wait for that test.
    #[inline(always)]
    pub(crate) fn hex_of<const COUNT: usize>(&mut self) -> Option<u64> {
        let (top, count) = vector::hex(self.peek()?);
        self.skip(COUNT).filter(|()| count >= COUNT).map(|()| top >> (64 - 4 * COUNT))
    }

    /// Up to 16 decimal digits.
    #[inline(always)]
    pub(crate) fn decimal(&mut self) -> Option<u64> {
        let digits = self.hex()?;
        // A nibble over 9 has its top bit and one of the next two.
        if digits & (digits << 1 | digits << 2) & 0x8888_8888_8888_8888 != 0 {
            return None;
        }
        // Each step takes from the upper half of each group what its place is worth too much.
        let pairs = digits - (16 - 10) * (digits >> 4 & 0x0f0f_0f0f_0f0f_0f0f);
        let fours = pairs - (256 - 100) * (pairs >> 8 & 0x00ff_00ff_00ff_00ff);
        let eights = fours - (65536 - 10_000) * (fours >> 16 & 0x0000_ffff_0000_ffff);
        Some(eights - ((1 << 32) - 100_000_000) * (eights >> 32))
    }

    /// A number: hexadecimal after `0x`, else in `radix`.
    #[inline(always)]
    pub(crate) fn number(&mut self, radix: u32) -> Option<u64> {
        if self.text(b"0x").is_some() || radix == 16 { self.hex() } else { self.decimal() }
    }

    /// Steps over a run of visible ASCII up to `stop`, and gives its length.
    #[inline(always)]
    pub(crate) fn word(&mut self, stop: u8) -> Option<usize> {
        const LONGEST: usize = 256;
        let mut length = 0;
        while length < LONGEST {
            let count = vector::word_length(self.peek()?, stop);
            self.skip(count)?;
            length += count;
            if count < 16 {
                return Some(length);
            }
        }
        None
    }
}
