//! Spike's `--log-commits`: `core 0: 3 0x80000034 (0x00f72023) mem 0x80020000 0xcafebabe`.
//!
//! A line is a fetch of the instruction, then the registers written, the loads (`mem address`) and the stores
//! (`mem address value`). Lines of `-l`'s disassembly differ in lacking the privilege level.

use crate::decode::{Base, Fields, Line, Sink, Syntax, after_0x, is_hex, number};
use crate::error::Flaw;
use crate::record::Kind;

pub(super) const SYNTAX: Syntax =
    Syntax { no_accesses: Some("run Spike with --log-commits"), ..Syntax::new(line, Base::Hex) };

const MAX_VALUE_BYTES: usize = 64;

fn line(fields: &mut Fields, sink: &mut Sink) -> Result<Line, Flaw> {
    if fields.eat_text(b"warning: tohost") {
        return Ok(Line::Banner);
    }
    // Old versions print no core.
    let has_core = fields.eat_text(b"core");
    if has_core && !(number(fields.word(), 10).is_some() && fields.eat(b':')) {
        return Ok(Line::Foreign);
    }
    let is_commit = matches!(fields.letter(), Some(b'0'..=b'9'));
    let mut after_pc = fields.clone();
    if !is_commit || !(has_core || is_hex(after_pc.word()) && after_pc.eat(b'(')) {
        return Ok(if has_core { Line::Banner } else { Line::Foreign });
    }
    let pc = fields.address()?;
    let register_bytes = if digits(fields.address_text()).len() <= 8 { 4 } else { 8 };
    let instruction = fields.eat(b'(').then(|| number(fields.word(), 16)).flatten().filter(|_| fields.eat(b')'));
    let instruction = instruction.ok_or(Flaw::Expected("the instruction in brackets"))?;
    sink.push(Kind::Fetch, pc, if instruction & 3 == 3 { 4 } else { 2 })?;

    let element_bytes = skip_registers(fields);
    while fields.optional(|word| word.eq_ignore_ascii_case(b"mem").then_some(())).is_some() {
        let address = fields.address()?;
        let prefixed = after_0x(fields.address_text()).is_some();
        match fields.optional(|word| (after_0x(word).is_some() || !prefixed && is_hex(word)).then_some(word)) {
            Some(value) => store(address, digits(value), sink)?,
            None => {
                let size = load_size(instruction, register_bytes, element_bytes);
                sink.push(Kind::Load, address, size.unwrap_or(sink.size_or(8)))?;
            }
        }
    }
    Ok(Line::Record)
}

fn digits(word: &[u8]) -> &[u8] {
    after_0x(word).unwrap_or(word)
}

/// Moves to the first `mem`, or else past the registers. Gives the size of a vector element (`e32`), if one is shown.
fn skip_registers(fields: &mut Fields) -> Option<u64> {
    let (mut ahead, mut element_bytes, mut in_registers) = (fields.clone(), None, true);
    loop {
        let before = ahead.clone();
        match ahead.word() {
            [] => return element_bytes,
            word if word.eq_ignore_ascii_case(b"mem") => {
                *fields = before;
                return element_bytes;
            }
            word => {
                if let [b'e' | b'E', bits @ ..] = word {
                    element_bytes = element_bytes
                        .or(number(bits, 10).filter(|bits| [8, 16, 32, 64].contains(bits)).map(|bits| bits / 8));
                }
                in_registers &= word.len() == 1 || is_hex(word) || word.iter().any(u8::is_ascii_digit);
                if in_registers {
                    *fields = ahead.clone();
                }
            }
        }
    }
}

/// A store is as long as its value. Some versions print a small byte as one digit.
fn store(address: u64, digits: &[u8], sink: &mut Sink) -> Result<(), Flaw> {
    const FLAW: Flaw = Flaw::Expected("a stored value of 2, 4, 8, 16 or more hexadecimal digits");
    let size = digits.len().div_ceil(2);
    if !digits.len().is_power_of_two() || size > MAX_VALUE_BYTES {
        return Err(FLAW);
    }
    let mut value = [0; MAX_VALUE_BYTES];
    for (byte, pair) in value.iter_mut().zip(digits.rchunks(2)) {
        *byte = number(pair, 16).ok_or(FLAW)? as u8;
    }
    sink.push_with(Kind::Store, address, size as u64, Some(&value))
}

/// The bytes of each load that a RISC-V instruction makes.
fn load_size(instruction: u64, register_bytes: u64, element_bytes: Option<u64>) -> Option<u64> {
    let bits = |low: u32, count: u32| instruction >> low & ((1 << count) - 1);
    if bits(0, 2) != 3 {
        return match (bits(0, 2), bits(13, 3)) {
            (0 | 2, 1) => Some(8),              // c.fld, c.fldsp
            (0 | 2, 2) => Some(4),              // c.lw, c.lwsp
            (0 | 2, 3) => Some(register_bytes), // c.ld, c.ldsp; on RV32 c.flw, c.flwsp
            (0, 4) => Some(1 << bits(10, 1)),   // c.lbu, c.lh, c.lhu
            (2, 5) => Some(register_bytes),     // cm.pop
            _ => None,
        };
    }
    match (bits(0, 7), bits(12, 3)) {
        (0x03, width) => Some(1 << (width & 3)),
        (0x07, width @ 1..=4) | (0x2f, width @ 0..=4) => Some(1 << width), // floating point; atomics
        (0x07, _) if bits(26, 1) == 1 => element_bytes, // an indexed vector load names its index's width
        (0x07, width) => Some(1 << (width & 3)),        // other vector loads
        (0x73, 4) => Some(1 << bits(26, 2)),            // hlv
        _ => None,
    }
}
