//! The base of addresses that are written without `0x`.

use std::collections::BTreeSet;

use crate::decode::text::{Base, after_0x, is_hex, number};
use crate::{ReadOptions, Remark, Remedy};

/// A hexadecimal digit is a figure ten times in sixteen, so this many figures and no letter is under 1% likely.
const CONVINCING_FIGURES: usize = 10;

/// The base in which a format's trial reads addresses. Whatever is decimal is also hexadecimal.
pub(super) fn for_trial(base: Base, options: &ReadOptions) -> u32 {
    if base == Base::Decimal { options.radix.unwrap_or(10) } else { 16 }
}

/// The likelier base of a sample's `addresses`, and a warning if it is a guess.
pub(super) fn choose(base: Base, addresses: &[&[u8]]) -> (u32, Option<Remark>) {
    let bare: Vec<&[u8]> = addresses.iter().copied().filter(|word| after_0x(word).is_none() && is_hex(word)).collect();
    let has_letters = bare.iter().any(|word| word.iter().any(u8::is_ascii_alphabetic));
    match base {
        Base::Hex => (16, None),
        Base::Decimal => (10, None),
        _ if has_letters => (16, None),
        Base::UsuallyDecimal => (10, None),
        Base::Guess(_) if bare.iter().all(|word| number(word, 10) == number(word, 16)) => (16, None),
        Base::Guess(usual) => {
            let radix = by_digits(&bare).unwrap_or(usual);
            let name = if radix == 10 { "decimal" } else { "hexadecimal" };
            let warning = format!(
                "the first addresses have neither 0x nor a letter, so their base is unclear; \
                 reading them as {name}"
            );
            (radix, Some(Remark::with(warning, Remedy::ConfirmRadix(radix))))
        }
    }
}

/// The base that the digits of `words` speak for, if any.
fn by_digits(words: &[&[u8]]) -> Option<u32> {
    // Tools pad hexadecimal with zeros, and not decimal.
    if words.iter().any(|word| matches!(word, [b'0', _, ..])) {
        return Some(16);
    }
    let aligned = |radix| words.iter().all(|word| number(word, radix).is_some_and(|address| address % 4 == 0));
    if aligned(10) != aligned(16) {
        return Some(if aligned(10) { 10 } else { 16 });
    }
    // Addresses repeat and share their high digits, so each figure counts once in each place.
    let figures: BTreeSet<(usize, u8)> = words
        .iter()
        .flat_map(|word| word.iter().copied().rev().enumerate())
        .filter(|&(_, digit)| digit != b'0')
        .collect();
    (figures.len() >= CONVINCING_FIGURES).then_some(10)
}
