//! Sixteen bytes of text at a time, with no branch on what they are.
//!
//! SSE2 is part of every x86-64, so nothing is picked at run time. Elsewhere the bytes go in two 64-bit words.

#[cfg(not(target_arch = "x86_64"))]
pub(super) use self::portable::{hex, word_length};
#[cfg(target_arch = "x86_64")]
pub(super) use self::sse2::{hex, word_length};

#[cfg(target_arch = "x86_64")]
mod sse2 {
    use std::arch::x86_64 as x86;

    /// The hexadecimal digits at the start of `bytes`, from the top of the word down, and how many there are.
    /// The bits below them mean nothing.
    #[inline(always)]
    pub(crate) fn hex(bytes: &[u8; 16]) -> (u64, usize) {
        // SAFETY: every x86-64 has SSE2, and the load is of the 16 bytes that `bytes` has.
        unsafe {
            let (text, each) = (x86::_mm_loadu_si128(bytes.as_ptr().cast()), |byte| x86::_mm_set1_epi8(byte));
            // Moved so that the range starts at the least signed byte, one comparison tests both of its ends.
            let within = |text, first: u8, count: i8| {
                let moved = x86::_mm_add_epi8(text, each(0x80u8.wrapping_sub(first).cast_signed()));
                x86::_mm_cmplt_epi8(moved, each(i8::MIN + count))
            };
            let (figures, letters) = (within(text, b'0', 10), within(x86::_mm_or_si128(text, each(0x20)), b'a', 6));
            let count = x86::_mm_movemask_epi8(x86::_mm_or_si128(figures, letters)).trailing_ones();
            let nibbles = x86::_mm_add_epi8(x86::_mm_and_si128(text, each(0x0f)), x86::_mm_and_si128(letters, each(9)));
            // The product has each pair's first nibble at bit 12, above the second at bit 8.
            let pairs = x86::_mm_srli_epi16(x86::_mm_mullo_epi16(nibbles, x86::_mm_set1_epi16(0x1001)), 8);
            let packed = x86::_mm_cvtsi128_si64(x86::_mm_packus_epi16(pairs, pairs));
            (packed.cast_unsigned().swap_bytes(), count as usize)
        }
    }

    /// How many of the first `bytes` are visible ASCII other than `stop`.
    #[inline(always)]
    pub(crate) fn word_length(bytes: &[u8; 16], stop: u8) -> usize {
        // SAFETY: every x86-64 has SSE2, and the load is of the 16 bytes that `bytes` has.
        unsafe {
            let text = x86::_mm_loadu_si128(bytes.as_ptr().cast());
            let visible = x86::_mm_cmpgt_epi8(text, x86::_mm_set1_epi8(0x20));
            let stops = x86::_mm_cmpeq_epi8(text, x86::_mm_set1_epi8(stop.cast_signed()));
            x86::_mm_movemask_epi8(x86::_mm_andnot_si128(stops, visible)).trailing_ones() as usize
        }
    }
}

#[cfg(any(test, not(target_arch = "x86_64")))]
mod portable {
    const EACH: u128 = u128::MAX / 0xff;
    const TOPS: u128 = EACH * 0x80;

    /// The top bit of each byte of `text` that is from `first` to `last`, which are ASCII.
    #[inline(always)]
    fn within(text: u128, first: u8, last: u8) -> u128 {
        let at_least = |least: u8| (text & !TOPS) + EACH * u128::from(0x80 - least);
        at_least(first) & !at_least(last + 1) & !text & TOPS
    }

    #[inline(always)]
    fn leading(tops: u128) -> usize {
        (!tops & TOPS).leading_zeros() as usize / 8
    }

    #[inline(always)]
    pub(crate) fn hex(bytes: &[u8; 16]) -> (u64, usize) {
        let text = u128::from_be_bytes(*bytes);
        let letters = within(text | (EACH * 0x20), b'a', b'f');
        let nibbles = (text & (EACH * 0x0f)) + 9 * (letters >> 7);
        let pack = |nibbles: u64| {
            let bytes = (nibbles | nibbles >> 4) & 0x00ff_00ff_00ff_00ff;
            let halves = (bytes | bytes >> 8) & 0x0000_ffff_0000_ffff;
            (halves | halves >> 16) & 0xffff_ffff
        };
        (pack((nibbles >> 64) as u64) << 32 | pack(nibbles as u64), leading(within(text, b'0', b'9') | letters))
    }

    #[inline(always)]
    pub(crate) fn word_length(bytes: &[u8; 16], stop: u8) -> usize {
        let text = u128::from_be_bytes(*bytes);
        leading(within(text, 0x21, 0x7f) & !within(text, stop, stop))
    }
}

#[cfg(test)]
mod tests {
    use super::{hex, portable, word_length};

    #[test]
    fn both_forms_agree_with_a_loop_on_any_byte_in_any_place() {
        for (place, byte) in (0..16).flat_map(|place| (0..=255).map(move |byte| (place, byte))) {
            let mut bytes = *b"09afAF1b2C3d4E58";
            bytes[place] = byte;
            let digits = bytes.iter().map_while(|&byte| char::from(byte).to_digit(16));
            let expected = digits.fold((0, 0), |(value, count), digit| (value << 4 | u64::from(digit), count + 1));
            for (top, count) in [hex(&bytes), portable::hex(&bytes)] {
                assert_eq!((top.unbounded_shr(64 - 4 * count as u32), count), expected, "{bytes:?}");
            }
            let expected = bytes.iter().take_while(|&&byte| (0x21..0x80).contains(&byte) && byte != b',').count();
            assert_eq!([word_length(&bytes, b','), portable::word_length(&bytes, b',')], [expected; 2], "{bytes:?}");
        }
    }
}
