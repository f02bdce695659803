//! Pin's pinatrace: `0x4005b6: W 0x7ffc0398`, to which one version of the tool adds a decimal size and the value.

use crate::decode::text::{Base, Fields, Line, Op, Scan, Syntax, after_0x, is_hex, number, scan_lines};
use crate::decode::{Batch, Sink};
use crate::error::Flaw;
use crate::record::Kind;

pub(super) struct Pinatrace;

impl Syntax for Pinatrace {
    fn line(&self, fields: &mut Fields, sink: &mut Sink) -> Result<Line, Flaw> {
        line(fields, sink)
    }

    fn quick(&self, text: &[u8], radix: u32, sink: &mut Sink) -> (usize, u64) {
        let size = sink.size_or(8);
        scan_lines::<96>(
            text,
            sink,
            #[inline(always)]
            |scan, batch| quick_line(scan, radix, size, batch),
        )
    }

    fn base(&self) -> Base {
        Base::Guess(16)
    }
}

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
        fields.optional(|word| number(word, 16).filter(|&value| fits(value, size)))
    } else {
        // Other sizes are printed a byte at a time without padding, which cannot be read back.
        fields.optional(|word| is_hex(word).then_some(()));
        None
    };
    sink.push_with(kind, address, size, value.map(u64::to_le_bytes).as_ref().map(|bytes| &bytes[..]))?;
    Ok(Line::Record)
}

fn fits(value: u64, size: u64) -> bool {
    size == 8 || value >> (8 * size) == 0
}

#[inline(always)]
fn quick_line(scan: &mut Scan, radix: u32, usual_size: u64, batch: &mut Batch) -> Option<()> {
    scan.number(16)?;
    let next = scan.peek()?;
    let (loads, stores) = (next == b": R ", next == b": W ");
    let op = if stores { Op::Store } else { Op::Load };
    scan.skip(4).filter(|()| loads | stores)?;
    scan.blanks();
    let address = scan.number(radix)?;
    if scan.end().is_some() {
        return batch.add(op, address, usual_size, None);
    }
    let size = scan.blanks().then(|| scan.decimal())?.filter(|size| matches!(size, 1 | 2 | 4 | 8))?;
    let value = scan.blanks().then(|| scan.number(16))?.filter(|&value| fits(value, size))?;
    scan.end()?;
    batch.add(op, address, size, Some(value))
}
