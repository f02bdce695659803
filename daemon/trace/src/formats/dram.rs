//! The request traces of the DRAM simulators DRAMsim3 and Ramulator. A request moves one cache line.

use crate::decode::{Base, Fields, Line, Sink, Syntax, after_0x, number};
use crate::error::Flaw;
use crate::record::Kind;

/// `0x2000d5c0 READ 30`
pub(super) const DRAMSIM3: Syntax = Syntax::new(dramsim3, Base::UsuallyHex);
/// `0x12345680 R`
pub(super) const RAMULATOR_MEMORY: Syntax = Syntax::new(ramulator_memory, Base::UsuallyHex);
/// `LD 305419904` and `ST 0x4cbd56c0`
pub(super) const RAMULATOR_LOAD_STORE: Syntax = Syntax::new(ramulator_load_store, Base::UsuallyDecimal);
/// `14 11003136 11003072`: instructions since the last request, a read, and perhaps the write-back that it caused.
pub(super) const RAMULATOR_CPU: Syntax = Syntax::new(ramulator_cpu, Base::Decimal);

const LINE_BYTES: u64 = 64;

type Commands = [(&'static str, Kind)];

fn command(word: &[u8], commands: &Commands) -> Option<Kind> {
    commands.iter().find(|(name, _)| word.eq_ignore_ascii_case(name.as_bytes())).map(|&(_, kind)| kind)
}

fn dramsim3(fields: &mut Fields, sink: &mut Sink) -> Result<Line, Flaw> {
    // All but the first two come from DRAMSim2's bus traces, and count as DRAMsim3 counts them.
    const COMMANDS: &Commands = &[
        ("read", Kind::Load),
        ("write", Kind::Store),
        ("ifetch", Kind::Fetch),
        ("p_fetch", Kind::Fetch),
        ("p_mem_rd", Kind::Load),
        ("p_lock_rd", Kind::Load),
        ("p_lock_wr", Kind::Load),
        ("p_mem_wr", Kind::Store),
        ("boff", Kind::Store),
    ];
    let line = address_first(fields, sink, COMMANDS, "READ or WRITE")?;
    if line == Line::Record {
        fields.number(10, "a decimal cycle")?;
    }
    Ok(line)
}

fn ramulator_memory(fields: &mut Fields, sink: &mut Sink) -> Result<Line, Flaw> {
    const COMMANDS: &Commands = &[("r", Kind::Load), ("w", Kind::Store), ("read", Kind::Load), ("write", Kind::Store)];
    address_first(fields, sink, COMMANDS, "R or W")
}

fn address_first(fields: &mut Fields, sink: &mut Sink, commands: &Commands, names: &'static str) -> Result<Line, Flaw> {
    let mut ahead = fields.clone();
    let (first, kind) = (ahead.word(), command(ahead.word(), commands));
    ahead.optional(|cycle| number(cycle, 10));
    let nothing_else = ahead.at_end();
    match kind {
        Some(kind) if nothing_else || number(first, 16).is_some() || after_0x(first).is_some() => {
            sink.push(kind, fields.address()?, sink.size_or(LINE_BYTES))?;
            fields.word();
            Ok(Line::Record)
        }
        None if nothing_else && after_0x(first).is_some() => Err(Flaw::Expected(names)),
        _ => Ok(Line::Foreign),
    }
}

fn ramulator_load_store(fields: &mut Fields, sink: &mut Sink) -> Result<Line, Flaw> {
    let word = fields.word();
    match command(word, &[("ld", Kind::Load), ("st", Kind::Store)]) {
        Some(kind) if fields.operand_ahead() => sink.push(kind, fields.address()?, sink.size_or(LINE_BYTES))?,
        None if word.len() == 2 && word.iter().all(u8::is_ascii_alphabetic) && fields.number_ahead() => {
            return Err(Flaw::Expected("LD or ST"));
        }
        _ => return Ok(Line::Foreign),
    }
    Ok(Line::Record)
}

fn ramulator_cpu(fields: &mut Fields, sink: &mut Sink) -> Result<Line, Flaw> {
    let gap = fields.word();
    if number(gap, 10).is_none() || after_0x(gap).is_some() || !fields.operand_ahead() {
        return Ok(Line::Foreign);
    }
    sink.push(Kind::Load, fields.address()?, sink.size_or(LINE_BYTES))?;
    // -1 stands for no write-back.
    if !fields.eat_text(b"-1") && fields.rest().first().is_some_and(u8::is_ascii_digit) {
        sink.push(Kind::Store, fields.address()?, sink.size_or(LINE_BYTES))?;
    }
    Ok(Line::Record)
}
