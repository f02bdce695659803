//! Pin's pinatrace: `0x4005b6: W 0x7ffc0398`, to which one version of the tool adds a decimal size and the value.

use crate::decode::{Base, Fields, Line, Sink, Syntax, after_0x, is_hex, number};
use crate::error::Flaw;
use crate::record::Kind;

pub(super) const SYNTAX: Syntax = Syntax::new(line, Base::UsuallyHex);

fn line(fields: &mut Fields, sink: &mut Sink) -> Result<Line, Flaw> {
    let ip = fields.word();
    if !(is_hex(ip) || after_0x(ip).is_some()) || !fields.eat(b':') {
        return Ok(Line::Foreign);
    }
    let was_cut = fields.at_end() && after_0x(ip).is_some();
    let kind = match fields.letter() {
        Some(b'r') => Kind::Load,
        Some(b'w') => Kind::Store,
        Some(b'a'..=b'z') if fields.number_ahead() => return Err(Flaw::Expected("R or W")),
        _ if was_cut => return Err(Flaw::Expected("R or W")),
        _ => return Ok(Line::Foreign),
    };
    if !is_hex(ip) {
        return Err(Flaw::Expected("a hexadecimal instruction address"));
    }
    // `%p` prints a null pointer as a word.
    let address = if fields.eat_text(b"(nil)") { 0 } else { fields.address()? };
    let Some(size) = fields.optional(|word| number(word, 10).filter(|_| after_0x(word).is_none())) else {
        sink.push(kind, address, sink.size_or(8))?;
        return Ok(Line::Record);
    };
    let value = if matches!(size, 1 | 2 | 4 | 8) {
        fields.optional(|word| number(word, 16).filter(|value| size == 8 || value >> (8 * size) == 0))
    } else {
        // Other sizes are printed a byte at a time without padding, which cannot be read back.
        fields.optional(|word| is_hex(word).then_some(()));
        None
    };
    sink.push_with(kind, address, size, value.map(u64::to_le_bytes).as_ref().map(|bytes| &bytes[..]))?;
    Ok(Line::Record)
}
