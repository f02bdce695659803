//! Valgrind's Lackey with `--trace-mem=yes`, and the cache lab's traces: `I  0400d7d4,8` and ` S 7ff0005c8,8`.

use crate::decode::{Base, Fields, Line, Sink, Syntax, is_hex};
use crate::error::Flaw;
use crate::record::Kind;

pub(super) const SYNTAX: Syntax =
    Syntax { no_accesses: "run Valgrind with --tool=lackey --trace-mem=yes", ..Syntax::new(line, Base::Hex) };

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
    if !fields.number_ahead() && !has_operands(fields.clone()) {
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
