//! The traces of cache-simulator courses: `r 7b034dd4` and `w dfcfa8`.

use crate::decode::{Base, Fields, Line, Sink, Syntax};
use crate::error::Flaw;
use crate::record::Kind;

pub(super) const SYNTAX: Syntax = Syntax::new(line, Base::UsuallyHex);

fn line(fields: &mut Fields, sink: &mut Sink) -> Result<Line, Flaw> {
    let kind = match fields.letter().filter(|_| fields.operand_ahead()) {
        Some(b'r') => Kind::Load,
        Some(b'w') => Kind::Store,
        Some(b'a'..=b'z') if fields.number_ahead() => return Err(Flaw::Expected("r or w")),
        _ => return Ok(Line::Foreign),
    };
    sink.push(kind, fields.address()?, sink.size_or(8))?;
    Ok(Line::Record)
}
