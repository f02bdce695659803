//! Text in UTF-16, as PowerShell's `>` writes it. Records are ASCII, so any other character only has to stay other.

use std::io::{self, BufRead, Read};

pub(super) struct Narrowed<R> {
    input: R,
    big_endian: bool,
    /// The first byte of a code unit whose second has not come yet.
    half: Option<u8>,
}

impl<R> Narrowed<R> {
    pub(super) fn new(input: R, big_endian: bool) -> Self {
        Self { input, big_endian, half: None }
    }
}

impl<R: BufRead> Read for Narrowed<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut filled = 0;
        while filled == 0 && !buffer.is_empty() {
            let bytes = self.input.fill_buf()?;
            if bytes.is_empty() {
                return if self.half.is_some() { Err(io::ErrorKind::UnexpectedEof.into()) } else { Ok(0) };
            }
            let used = bytes.len().min(2 * buffer.len() - 1);
            for &second in &bytes[..used] {
                let Some(first) = self.half.take() else {
                    self.half = Some(second);
                    continue;
                };
                buffer[filled] =
                    match u16::from_le_bytes(if self.big_endian { [second, first] } else { [first, second] }) {
                        unit @ ..0x80 => unit as u8,
                        0xa0 | 0xfeff => b' ',
                        _ => b'?',
                    };
                filled += 1;
            }
            self.input.consume(used);
        }
        Ok(filled)
    }
}
