//! Reads the LEB128 numbers in eight bytes at once. A table says which bytes go to which number's lane.

use std::arch::x86_64::{
    __m256i, _mm256_and_si256, _mm256_andnot_si256, _mm256_madd_epi16, _mm256_maddubs_epi16, _mm256_movemask_epi8,
    _mm256_or_si256, _mm256_set1_epi8, _mm256_set1_epi16, _mm256_set1_epi32, _mm256_set1_epi64x, _mm256_shuffle_epi8,
    _mm256_srli_epi64,
};

const CONTINUES: u64 = 0x8080_8080_8080_8080;

#[repr(align(64))]
struct Shuffles([[[u8; 8]; 8]; 256]);

/// By the eight continuation flags: for each number, the indices of its bytes, and then 0x80, which gives zero.
static SHUFFLES: Shuffles = {
    let mut shuffles = [[[0x80; 8]; 8]; 256];
    let mut flags = 0;
    while flags < 256 {
        let (mut byte, mut number, mut place) = (0, 0, 0);
        while byte < 8 {
            shuffles[flags][number][place] = byte;
            (number, place) = if flags >> byte & 1 == 1 { (number, place + 1) } else { (number + 1, 0) };
            byte += 1;
        }
        flags += 1;
    }
    Shuffles(shuffles)
};

pub(super) fn is_available() -> bool {
    is_x86_feature_detected!("avx2") && is_x86_feature_detected!("lzcnt") && is_x86_feature_detected!("popcnt")
}

/// Reads whole numbers until one is longer than ten bytes or too few bytes are left. Gives the bytes and the numbers
/// that it read.
#[target_feature(enable = "avx2,lzcnt,popcnt")]
pub(super) fn read(bytes: &[u8], out: &mut [[u8; 8]]) -> (usize, usize) {
    let (mut used, mut count) = (0, 0);
    while let (Some(&eight), Some(lanes)) = (bytes[used..].first_chunk(), out[count..].first_chunk_mut::<8>()) {
        let word = u64::from_le_bytes(eight);
        let ends = !word & CONTINUES;
        if ends == 0 {
            let Some((number, length)) = long_number(&bytes[used..]) else { break };
            lanes[0] = number.to_le_bytes();
            (used, count) = (used + length, count + 1);
            continue;
        }
        let copies = _mm256_set1_epi64x(word.cast_signed());
        let shuffles: [__m256i; 2] = bytemuck::cast(SHUFFLES.0[_mm256_movemask_epi8(copies) as u8 as usize]);
        let digits = _mm256_and_si256(copies, _mm256_set1_epi8(0x7f));
        *lanes = bytemuck::cast([join(digits, shuffles[0]), join(digits, shuffles[1])]);
        used += 8 - ends.leading_zeros() as usize / 8;
        count += ends.count_ones() as usize;
    }
    (used, count)
}

/// The number that starts `bytes` and has more than eight of them, as a random word has, and its length.
#[inline(always)]
fn long_number(bytes: &[u8]) -> Option<(u64, usize)> {
    let &[low @ .., ninth, tenth] = bytes.first_chunk::<10>()?;
    let has_tenth = ninth >> 7;
    // Joins the digits by halves.
    let low = u64::from_le_bytes(low);
    let low = low & 0x007f_007f_007f_007f | (low & 0x7f00_7f00_7f00_7f00) >> 1;
    let low = low & 0x0000_3fff_0000_3fff | (low & 0x3fff_0000_3fff_0000) >> 2;
    let low = low & 0x0fff_ffff | (low & 0x0fff_ffff_0000_0000) >> 4;
    let number = low | u64::from(ninth & 0x7f) << 56 | u64::from(tenth & has_tenth) << 63;
    (ninth & tenth < 0x80).then_some((number, 9 + usize::from(has_tenth)))
}

/// Deals 7-bit digits to four lanes, and joins those of each lane: into 14 bits, 28, and then 56.
#[target_feature(enable = "avx2")]
#[inline]
fn join(digits: __m256i, shuffle: __m256i) -> __m256i {
    let pairs = _mm256_maddubs_epi16(_mm256_set1_epi16(0x8001_u16.cast_signed()), _mm256_shuffle_epi8(digits, shuffle));
    let fours = _mm256_madd_epi16(pairs, _mm256_set1_epi32(1 << 30 | 1));
    let low = _mm256_set1_epi64x((1 << 28) - 1);
    _mm256_or_si256(_mm256_and_si256(low, fours), _mm256_andnot_si256(low, _mm256_srli_epi64::<4>(fours)))
}
