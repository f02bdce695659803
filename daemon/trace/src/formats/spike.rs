//! Spike's `--log-commits`: `core 0: 3 0x80000034 (0x00f72023) mem 0x80020000 0xcafebabe`.
//!
//! A line is a fetch of the instruction, then the registers written, the loads (`mem address`) and the stores
//! (`mem address value`). Lines of `-l`'s disassembly differ in lacking the privilege level. Old versions log no `mem`
//! at all, which shows in a load or store instruction without one.

use crate::decode::text::{Base, Fields, Line, Op, Scan, Syntax, after_0x, is_hex, number, scan_lines};
use crate::decode::{Batch, Sink};
use crate::error::Flaw;
use crate::record::Kind;

const MAX_VALUE_BYTES: usize = 64;
/// A vector instruction lists every element on its one line, and may have 65,536 of them.
const MAX_LINE: usize = 4 << 20;

pub(super) struct Spike;

impl Syntax for Spike {
    fn line(&self, fields: &mut Fields, sink: &mut Sink) -> Result<Line, Flaw> {
        line(fields, sink)
    }

    fn quick(&self, text: &[u8], radix: u32, sink: &mut Sink) -> (usize, u64) {
        if radix != 16 {
            return (0, 0);
        }
        #[expect(clippy::redundant_closure, reason = "a function's name would be called through a shim")]
        scan_lines::<144>(
            text,
            sink,
            #[inline(always)]
            |scan, batch| quick_line(scan, batch),
        )
    }

    fn base(&self) -> Base {
        Base::Hex
    }

    fn no_accesses(&self) -> Option<&'static str> {
        Some("run Spike with --log-commits")
    }

    fn longest_line(&self) -> (usize, Flaw) {
        (MAX_LINE, Flaw::Other("the line is longer than the limit of 4 MiB"))
    }
}

fn line(fields: &mut Fields, sink: &mut Sink) -> Result<Line, Flaw> {
    // The prompt of `spike -d` is followed by whatever is logged next.
    while fields.eat_text(b"(spike)") {}
    if fields.at_end() || fields.eat_text(b"warning: tohost") {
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
    sink.push(Kind::Fetch, pc, instruction_bytes(instruction))?;

    let element_bytes = skip_registers(fields);
    if !fields.peek_word().eq_ignore_ascii_case(b"mem") {
        certain_accesses(instruction).iter().for_each(|&kind| sink.lacks_address(kind));
    }
    while fields.optional(|word| word.eq_ignore_ascii_case(b"mem").then_some(())).is_some() {
        let address = fields.address()?;
        let prefixed = after_0x(fields.address_text()).is_some();
        match fields.optional(|word| (after_0x(word).is_some() || !prefixed && is_hex(word)).then_some(word)) {
            Some(value) => store(address, digits(value), sink)?,
            None => {
                let size = load_size(instruction, register_bytes, element_bytes);
                sink.push(Kind::Load, address, size.unwrap_or(sink.size_or(8).min(MAX_VALUE_BYTES as u64)))?;
            }
        }
    }
    Ok(Line::Record)
}

/// Reads a line of today's Spike with at most one scalar register and one access.
#[inline(always)]
fn quick_line(scan: &mut Scan, batch: &mut Batch) -> Option<()> {
    scan.text(b"core")?;
    scan.blanks();
    scan.decimal()?;
    let [b':', b' ', b'0'..=b'9', b' ', b'0', b'x'] = scan.peek()? else { return None };
    scan.skip(6)?;
    let (pc, pc_digits) = scan.digits()?;
    scan.text(b" (0x")?;
    let instruction = scan.hex()?;
    scan.text(b")")?;
    if let [b' ', b'x' | b'f', b'0'..=b'9', b' ' | b'0'..=b'9', b' ', b'0', b'x'] = scan.peek()? {
        scan.skip(7)?;
        scan.hex()?;
    }
    if scan.end().is_some() {
        let is_whole = certain_accesses(instruction).is_empty();
        return is_whole.then(|| batch.add(Op::Fetch, pc, instruction_bytes(instruction), None))?;
    }
    scan.text(b" mem 0x")?;
    let address = scan.hex()?;
    let (op, size, value) = if scan.text(b" 0x").is_some() {
        let (value, digits) = scan.digits().filter(|(_, digits)| digits.is_power_of_two())?;
        (Op::Store, digits.div_ceil(2) as u64, value)
    } else {
        (Op::Load, load_size(instruction, if pc_digits <= 8 { 4 } else { 8 }, None)?, 0)
    };
    scan.end().filter(|()| Batch::takes(address, size))?;
    batch.add(Op::Fetch, pc, instruction_bytes(instruction), None)?;
    batch.add(op, address, size, Some(value))
}

fn instruction_bytes(instruction: u64) -> u64 {
    if instruction & 3 == 3 { 4 } else { 2 }
}

/// The accesses that a RISC-V instruction always makes. A vector or conditional one may make none.
#[inline]
fn certain_accesses(instruction: u64) -> &'static [Kind] {
    let bits = |low: u32, count: u32| instruction >> low & ((1 << count) - 1);
    match (bits(0, 2), bits(13, 3), bits(0, 7), bits(12, 3)) {
        (0 | 2, 1..=3, ..) | (.., 0x03, _) | (.., 0x07, 1..=4) => &[Kind::Load],
        (0, 5..=7, ..) | (2, 6 | 7, ..) | (.., 0x23, _) | (.., 0x27, 1..=4) => &[Kind::Store],
        (.., 0x2f, _) => match bits(27, 5) {
            2 => &[Kind::Load],                                                   // lr
            0 | 1 | 4 | 8 | 12 | 16 | 20 | 24 | 28 => &[Kind::Load, Kind::Store], // amo
            _ => &[],
        },
        _ => &[],
    }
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
