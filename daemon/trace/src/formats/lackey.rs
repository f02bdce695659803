//! Valgrind's Lackey with `--trace-mem=yes`, and the cache lab's traces: `I  0400d7d4,8` and ` S 7ff0005c8,8`.

use crate::decode::text::{Base, Fields, Line, Op, Scan, Syntax, is_hex, scan_lines};
use crate::decode::{Batch, Sink};
use crate::error::Flaw;

pub(super) struct Lackey;

impl Syntax for Lackey {
    fn line(&self, fields: &mut Fields, sink: &mut Sink) -> Result<Line, Flaw> {
        line(fields, sink)
    }

    fn quick(&self, text: &[u8], radix: u32, sink: &mut Sink) -> (usize, u64) {
        if radix != 16 {
            return (0, 0);
        }
        #[expect(clippy::redundant_closure, reason = "a function's name would be called through a shim")]
        scan_lines::<48>(
            text,
            sink,
            #[inline(always)]
            |scan, batch| quick_line(scan, batch),
        )
    }

    fn base(&self) -> Base {
        Base::Hex
    }

    fn claims(&self, line: &[u8]) -> bool {
        is_banner(Fields::new(line, 16))
    }

    fn no_accesses(&self) -> Option<&'static str> {
        Some("run Valgrind with --tool=lackey --trace-mem=yes")
    }
}

fn line(fields: &mut Fields, sink: &mut Sink) -> Result<Line, Flaw> {
    if is_banner(fields.clone()) {
        return Ok(Line::Banner);
    }
    let op = match fields.letter() {
        Some(b'i') => Op::Fetch,
        Some(b'l') => Op::Load,
        Some(b's') => Op::Store,
        Some(b'm') => Op::Modify,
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
    op.push(address, fields.size()?, None, sink)?;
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

/// Reads a line that is spelt just as Valgrind spells it, which is nearly all of any log.
#[inline(always)]
fn quick_line(scan: &mut Scan, batch: &mut Batch) -> Option<()> {
    /// How a line starts and what it does, by the sum of its first two bytes. A table spares a branch on the kind.
    static STARTS: [(u32, Op); 16] = {
        let known = [(*b"I  \0", Op::Fetch), (*b" L \0", Op::Load), (*b" S \0", Op::Store), (*b" M \0", Op::Modify)];
        let (mut starts, mut index) = ([(u32::MAX, Op::NoAccess); 16], 0);
        while index < known.len() {
            let (start, op) = known[index];
            starts[(start[0] + start[1]) as usize % 16] = (u32::from_le_bytes(start), op);
            index += 1;
        }
        starts
    };
    let start = *scan.peek::<4>()?;
    let (expected, op) = STARTS[usize::from(start[0].wrapping_add(start[1]) % 16)];
    scan.skip(3).filter(|()| u32::from_le_bytes(start) & 0x00ff_ffff == expected)?;
    // Most lines have this length, so the processor goes on to the next before it has read this one.
    if let [.., b',', units, b'\n'] = *scan.peek::<11>()? {
        let (address, size) = (scan.hex_of::<8>()?, Some(units.wrapping_sub(b'0')).filter(|&size| size < 10)?);
        return scan.skip(3).and_then(|()| batch.add(op, address, size.into(), None));
    }
    let address = scan.hex()?;
    let size = match *scan.peek()? {
        [b',', units @ b'0'..=b'9', b'\n'] => scan.skip(3).map(|()| u64::from(units - b'0'))?,
        _ => scan.text(b",").and_then(|()| scan.decimal()).filter(|_| scan.end().is_some())?,
    };
    batch.add(op, address, size, None)
}
