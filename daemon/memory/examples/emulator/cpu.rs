//! An interpreter for a part of RV64IM, over any bus. The benchmarks run it too.

/// What the processor needs of a memory.
pub(crate) trait Bus {
    type Error;
    fn fetch(&mut self, address: u64) -> Result<u32, Self::Error>;
    fn load_byte(&mut self, address: u64) -> Result<u8, Self::Error>;
    fn load_word(&mut self, address: u64) -> Result<u64, Self::Error>;
    fn store_byte(&mut self, address: u64, value: u8) -> Result<(), Self::Error>;
    fn store_word(&mut self, address: u64, value: u64) -> Result<(), Self::Error>;
}

/// Why a run ended, if the bus did not end it.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Stop {
    Break,
    UnknownInstruction(u32),
}

/// Runs from `pc` with the registers `x`, until an `ebreak`.
#[inline(never)]
pub(crate) fn run<B: Bus>(bus: &mut B, mut pc: u64, x: &mut [u64; 32]) -> Result<Stop, B::Error> {
    loop {
        let word = bus.fetch(pc)?;
        let field = |low: u32, bits: u32| u64::from(word >> low) & ((1 << bits) - 1);
        let signed = |low: u32| i64::from(word.cast_signed() >> low).cast_unsigned();
        let (rd, rs1, rs2) = (field(7, 5) as usize, x[field(15, 5) as usize], x[field(20, 5) as usize]);
        let load_address = || rs1.wrapping_add(signed(20));
        let store_address = || rs1.wrapping_add(signed(25) << 5 | field(7, 5));
        let branch = || signed(31) << 12 | field(7, 1) << 11 | field(25, 6) << 5 | field(8, 4) << 1;
        let mut step = 4;
        match (field(0, 7), field(12, 3), field(25, 7)) {
            (0x13, 0, _) => x[rd] = rs1.wrapping_add(signed(20)),
            (0x13, 5, 0 | 1) => x[rd] = rs1 >> field(20, 6),
            (0x33, 0, 0) => x[rd] = rs1.wrapping_add(rs2),
            (0x33, 0, 1) => x[rd] = rs1.wrapping_mul(rs2),
            (0x33, 7, 0) => x[rd] = rs1 & rs2,
            (0x03, 3, _) => x[rd] = bus.load_word(load_address())?,
            (0x03, 4, _) => x[rd] = bus.load_byte(load_address())?.into(),
            (0x23, 0, _) => bus.store_byte(store_address(), rs2 as u8)?,
            (0x23, 3, _) => bus.store_word(store_address(), rs2)?,
            (0x63, 1, _) if rs1 == rs2 => {}
            (0x63, 1, _) => step = branch(),
            (0x73, 0, _) => return Ok(Stop::Break),
            _ => return Ok(Stop::UnknownInstruction(word)),
        }
        x[0] = 0;
        pc = pc.wrapping_add(step);
    }
}
