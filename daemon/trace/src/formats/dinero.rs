//! Dinero's din, `2 408ed4`, and Dinero IV's extended din, `i 408ed4 4`.
//!
//! Both have three more kinds, which are no accesses of the program: miscellaneous, copy-back and invalidate.

use crate::decode::{Base, Fields, Line, Sink, Syntax, number};
use crate::error::Flaw;
use crate::record::Kind;

pub(super) const TRADITIONAL: Syntax = Syntax::new(traditional, Base::UsuallyHex);
pub(super) const EXTENDED: Syntax = Syntax::new(extended, Base::Hex);

const WORD: u64 = 4;

fn traditional(fields: &mut Fields, sink: &mut Sink) -> Result<Line, Flaw> {
    let Some(label) = number(fields.word(), 10).filter(|_| fields.operand_ahead()) else { return Ok(Line::Foreign) };
    let kind = match label {
        0 => Some(Kind::Load),
        1 => Some(Kind::Store),
        2 => Some(Kind::Fetch),
        3..=5 => None,
        _ if fields.number_ahead() => return Err(Flaw::Expected("a label from 0 to 5")),
        _ => return Ok(Line::Foreign),
    };
    let size = sink.size_or(WORD);
    // Aligned down to a word, or as far as a smaller `--size` calls for.
    let address = fields.address()? & !((1 << size.min(WORD).ilog2()) - 1);
    sink.push_or_leave_out(kind, address, size)?;
    Ok(Line::Record)
}

fn extended(fields: &mut Fields, sink: &mut Sink) -> Result<Line, Flaw> {
    let kind = match fields.letter().filter(|_| fields.operand_ahead()) {
        Some(b'r') => Some(Kind::Load),
        Some(b'w') => Some(Kind::Store),
        Some(b'i') => Some(Kind::Fetch),
        Some(b'm' | b'c' | b'v') => None,
        Some(b'a'..=b'z') if fields.number_ahead() => return Err(Flaw::Expected("r, w, i, m, c or v")),
        _ => return Ok(Line::Foreign),
    };
    let address = fields.address()?;
    sink.push_or_leave_out(kind, address, fields.number(16, "a hexadecimal size")?)?;
    Ok(Line::Record)
}
