//! Valgrind's Lackey with `--trace-mem=yes`, and the cache lab's traces: `I  0400d7d4,8` and ` S 7ff0005c8,8`.

use crate::decode::{Base, Fields, Line, Sink, Syntax, digit, is_hex};
use crate::error::Flaw;
use crate::record::Kind;

pub(super) const SYNTAX: Syntax = Syntax {
    exact: Some(exact),
    no_accesses: Some("run Valgrind with --tool=lackey --trace-mem=yes"),
    ..Syntax::new(line, Base::Hex)
};

fn line(fields: &mut Fields, sink: &mut Sink) -> Result<Line, Flaw> {
    if is_banner(fields.clone()) {
        return Ok(Line::Banner);
    }
    let kinds: &[Kind] = match fields.letter() {
        Some(b'i') => &[Kind::Fetch],
        Some(b'l') => &[Kind::Load],
        Some(b's') => &[Kind::Store],
        Some(b'm') => &[Kind::Load, Kind::Store],
        Some(b'a'..=b'z') if is_hex(fields.peek_word()) && has_operands(fields.clone()) => {
            return Err(Flaw::Expected("I, L, S or M"));
        }
        _ => return Ok(Line::Foreign),
    };
    if !fields.number_ahead() && !fields.at_end() && !has_operands(fields.clone()) {
        return Ok(Line::Foreign);
    }
    let address = fields.address()?;
    if !fields.eat(b',') {
        return Err(Flaw::Expected("a comma and a size after the address"));
    }
    let size = fields.size()?;
    kinds.iter().try_for_each(|&kind| sink.push(kind, address, size))?;
    Ok(Line::Record)
}

/// Whether a word, a comma and a digit come next.
fn has_operands(mut fields: Fields) -> bool {
    fields.word();
    fields.eat(b',') && fields.rest().first().is_some_and(u8::is_ascii_digit)
}

/// `==pid==`, `--pid--` or `**pid**`, perhaps with a time stamp, or `SB address` from `--trace-superblocks`.
fn is_banner(mut fields: Fields) -> bool {
    match fields.rest() {
        [first @ (b'=' | b'-' | b'*'), second, b'0'..=b'9', ..] => first == second,
        _ => fields.word().eq_ignore_ascii_case(b"sb") && is_hex(fields.word()) && fields.at_end(),
    }
}

/// Reads lines spelt just as Valgrind spells them, which is nearly all of any log.
fn exact(text: &[u8], sink: &mut Sink) -> (usize, u64) {
    let (mut rest, mut lines) = (text, 0);
    while !sink.is_full()
        && let Some(length) = rest.first_chunk().and_then(|window| exact_line(window, sink))
    {
        rest = &rest[length..];
        lines += 1;
    }
    (text.len() - rest.len(), lines)
}

/// Reads one line and gives its length, or leaves it to [`line`] untouched.
#[inline(always)]
fn exact_line(window: &[u8; 32], sink: &mut Sink) -> Option<usize> {
    const FETCH: u32 = u32::from_le_bytes(*b"I  \0");
    const LOAD: u32 = u32::from_le_bytes(*b" L \0");
    const STORE: u32 = u32::from_le_bytes(*b" S \0");
    const MODIFY: u32 = u32::from_le_bytes(*b" M \0");
    const LAST_COMMA: usize = 3 + 16;
    let mut address = eight_hex_digits(*window[3..].first_chunk()?)?;
    let mut at = 3 + 8;
    while window[at] != b',' {
        address = address << 4 | u64::from(digit(window[at], 16).filter(|_| at < LAST_COMMA)?);
        at += 1;
    }
    let (size, length) = match *window[at + 1..].first_chunk::<4>()? {
        [units @ b'0'..=b'9', b'\n', ..] => (units - b'0', 3),
        [units @ b'0'..=b'9', b'\r', b'\n', _] => (units - b'0', 4),
        [tens @ b'0'..=b'9', units @ b'0'..=b'9', b'\n', _] => (10 * (tens - b'0') + (units - b'0'), 4),
        _ => return None,
    };
    let size = u64::from(size);
    // A push that fails has added nothing, and fails again for `line`.
    match u32::from_le_bytes(*window.first_chunk()?) & 0x00ff_ffff {
        FETCH => sink.push(Kind::Fetch, address, size),
        LOAD => sink.push(Kind::Load, address, size),
        STORE => sink.push(Kind::Store, address, size),
        MODIFY => sink.push(Kind::Load, address, size).and_then(|()| sink.push(Kind::Store, address, size)),
        _ => return None,
    }
    .ok()?;
    Some(at + length)
}

/// Converts eight digits at once, in the bytes of one word.
#[inline(always)]
fn eight_hex_digits(digits: [u8; 8]) -> Option<u64> {
    const EACH: u64 = 0x0101_0101_0101_0101;
    let text = u64::from_be_bytes(digits);
    // Letters have bit 6 set, and their low four bits count from 1.
    let nibbles = ((text & (EACH * 0x0f)) + 9 * (text >> 6 & EACH)) & (EACH * 0x0f);
    // The digits were valid if printing the result gives them back.
    let letters = (nibbles + EACH * 6) >> 4 & EACH;
    if nibbles + EACH * u64::from(b'0') + letters * u64::from(b'a' - b'0' - 10) != text | letters << 5 {
        return None;
    }
    let bytes = (nibbles | nibbles >> 4) & 0x00ff_00ff_00ff_00ff;
    let halves = (bytes | bytes >> 8) & 0x0000_ffff_0000_ffff;
    Some((halves | halves >> 16) & 0xffff_ffff)
}
