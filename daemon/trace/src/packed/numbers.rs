//! Numbers as a chunk stores them: LEB128, with differences in zigzag form.
//!
//! Lengths of one to three bytes alternate at random, so both directions avoid a branch for each byte.

#[cfg(target_arch = "x86_64")]
use super::numbers_avx2;

/// The bytes of the longest number.
const LONGEST: usize = 10;

/// Maps differences near zero, of either sign, to small numbers.
#[inline(always)]
pub(super) fn zigzag(difference: u64) -> u64 {
    difference << 1 ^ (difference.cast_signed() >> 63).cast_unsigned()
}

#[inline(always)]
pub(super) fn unzigzag(number: u64) -> u64 {
    number >> 1 ^ (number & 1).wrapping_neg()
}

/// Numbers being written.
#[derive(Default)]
pub(super) struct NumberWriter {
    /// The numbers up to `filled`, and room beyond.
    bytes: Vec<u8>,
    filled: usize,
    count: usize,
}

impl NumberWriter {
    pub(super) fn bytes(&self) -> &[u8] {
        &self.bytes[..self.filled]
    }

    pub(super) fn len(&self) -> usize {
        self.filled
    }

    pub(super) fn count(&self) -> usize {
        self.count
    }

    pub(super) fn clear(&mut self) {
        (self.filled, self.count) = (0, 0);
    }

    pub(super) fn push(&mut self, number: u64) {
        self.push_row(number, std::iter::empty());
    }

    /// Appends `first` and then `rest`.
    #[inline(always)]
    pub(super) fn push_row(&mut self, first: u64, rest: impl ExactSizeIterator<Item = u64>) {
        let count = 1 + rest.len();
        if self.bytes.len() < self.filled + count * LONGEST {
            self.grow(count * LONGEST);
        }
        let (bytes, mut filled) = (&mut self.bytes[..], self.filled);
        filled += encode(first, &mut bytes[filled..]);
        for number in rest {
            filled += encode(number, &mut bytes[filled..]);
        }
        (self.filled, self.count) = (filled, self.count + count);
    }

    #[cold]
    fn grow(&mut self, room: usize) {
        self.bytes.resize(self.filled + room.max(256 << 10), 0);
    }
}

/// Writes `number` at the start of `out`, which has room for the longest, and gives its length.
#[inline(always)]
fn encode(number: u64, out: &mut [u8]) -> usize {
    const CONTINUES: u64 = 0x8080_8080_8080_8080;
    /// By the index of a number's highest bit: its length, and the flags of its first eight bytes.
    static FORMS: [(usize, u64); 64] = {
        let mut forms = [(1, 0); 64];
        let mut bit = 7;
        while bit < 64 {
            let continued = if bit / 7 < 8 { bit / 7 } else { 8 };
            forms[bit] = (1 + bit / 7, CONTINUES >> (64 - 8 * continued));
            bit += 1;
        }
        forms
    };
    let (length, flags) = FORMS[(number | 1).ilog2() as usize];
    // Spreads the low 56 bits over eight bytes, by halves.
    let spread = number & 0x0fff_ffff | (number & 0x00ff_ffff_f000_0000) << 4;
    let spread = spread + (spread & 0x0fff_c000_0fff_c000) * 3;
    let spread = spread + (spread & 0x3f80_3f80_3f80_3f80);
    let out = &mut out[..LONGEST];
    out[..8].copy_from_slice(&(spread | flags).to_le_bytes());
    // The top bit is both the ninth byte's flag and the tenth byte.
    out[8..].copy_from_slice(&[(number >> 56) as u8, 1]);
    length
}

/// Reads numbers from bytes that come in any portions.
#[derive(Default)]
pub(super) struct NumberReader {
    partial: u64,
    shift: u32,
}

impl NumberReader {
    /// Writes each number that ends in `bytes` to `out`, which is at least as long, and gives how many did.
    pub(super) fn read(&mut self, bytes: &[u8], out: &mut [[u8; 8]]) -> usize {
        #[cfg(target_arch = "x86_64")]
        if numbers_avx2::is_available() {
            let (mut rest, mut count) = (bytes, 0);
            while !rest.is_empty() {
                // A number that began in the last portion, is very long, or lies at the end.
                let length = rest.iter().position(|&byte| byte < 0x80).map_or(rest.len(), |last| last + 1);
                count += self.read_bytewise(&rest[..length], &mut out[count..]);
                // SAFETY: the processor has the extensions.
                let (used, found) = unsafe { numbers_avx2::read(&rest[length..], &mut out[count..]) };
                (rest, count) = (&rest[length + used..], count + found);
            }
            return count;
        }
        self.read_bytewise(bytes, out)
    }

    fn read_bytewise(&mut self, bytes: &[u8], out: &mut [[u8; 8]]) -> usize {
        let (mut partial, mut shift, mut count) = (self.partial, self.shift, 0);
        for &byte in bytes {
            let continues = i64::from(byte.cast_signed() >> 7).cast_unsigned();
            partial |= u64::from(byte & 0x7f).wrapping_shl(shift);
            out[count] = partial.to_le_bytes();
            count = count.wrapping_add(continues as usize).wrapping_add(1);
            partial &= continues;
            shift = shift.wrapping_add(7) & continues as u32;
        }
        (self.partial, self.shift) = (partial, shift);
        count
    }

    pub(super) fn is_inside_a_number(&self) -> bool {
        self.shift != 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_of_every_length_are_leb128_and_come_back() {
        let numbers: Vec<u64> = (0..64).flat_map(|bit| [(1 << bit) - 1, 1 << bit, u64::MAX >> bit]).collect();
        let (mut writer, mut expected) = (NumberWriter::default(), Vec::new());
        for &number in &numbers {
            writer.push(number);
            prost::encoding::encode_varint(number, &mut expected);
            assert_eq!(unzigzag(zigzag(number)), number);
        }
        assert_eq!(writer.bytes(), expected);

        for read_portion in [NumberReader::read, NumberReader::read_bytewise] {
            for length in [1, 7, 8, 29, 1000] {
                let (mut reader, mut read, mut out) = (NumberReader::default(), Vec::new(), vec![[0; 8]; length]);
                for portion in expected.chunks(length) {
                    let count = read_portion(&mut reader, portion, &mut out);
                    read.extend(out[..count].iter().copied().map(u64::from_le_bytes));
                }
                assert_eq!(read, numbers);
            }
        }
    }
}
