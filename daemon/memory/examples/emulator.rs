//! An emulator of somebody else's that takes only the memory: a few RV64I instructions, enough to fill a table of
//! Fibonacci numbers at the very top of the address space.
//!
//!     cargo run -p faultline-memory --example emulator

use std::error::Error;

use faultline_memory::Memory;

const ENTRY: u64 = 0x8000_0000;

#[rustfmt::skip]
const PROGRAM: [u32; 11] = [
    0xd300_0513, //       addi a0, zero, -720    the table: 90 words that end at 2^64
    0x0000_0593, //       addi a1, zero, 0
    0x0010_0613, //       addi a2, zero, 1
    0x00c5_3023, // loop: sd   a2, 0(a0)
    0x0005_3683, //       ld   a3, 0(a0)
    0x00d5_8633, //       add  a2, a1, a3
    0x0006_8593, //       addi a1, a3, 0
    0x0085_0513, //       addi a0, a0, 8
    0xfe05_16e3, //       bne  a0, zero, loop
    0x0000_0013, //       nop
    0x0010_0073, //       ebreak
];

/// Runs from `pc` to an `ebreak`, and gives the number of instructions.
fn run(memory: &mut Memory, mut pc: u64) -> Result<u64, Box<dyn Error>> {
    let mut x = [0u64; 32];
    for executed in 0.. {
        let word = memory.load::<u32>(pc)?;
        let field = |low: u32, bits: u32| u64::from(word >> low) & ((1 << bits) - 1);
        let signed = |low: u32| i64::from(word.cast_signed() >> low).cast_unsigned();
        let (rd, rs1, rs2) = (field(7, 5) as usize, x[field(15, 5) as usize], x[field(20, 5) as usize]);
        let mut step = 4;
        match (field(0, 7), field(12, 3)) {
            (0x13, 0) => x[rd] = rs1.wrapping_add(signed(20)),
            (0x33, 0) => x[rd] = rs1.wrapping_add(rs2),
            (0x03, 3) => x[rd] = memory.load(rs1.wrapping_add(signed(20)))?,
            (0x23, 3) => memory.store(rs1.wrapping_add(signed(25) << 5 | field(7, 5)), rs2)?,
            (0x63, 1) if rs1 == rs2 => {}
            (0x63, 1) => step = signed(31) << 12 | field(7, 1) << 11 | field(25, 6) << 5 | field(8, 4) << 1,
            (0x73, 0) => return Ok(executed),
            _ => return Err(format!("unknown instruction {word:#010x} at {pc:#x}").into()),
        }
        x[0] = 0;
        pc = pc.wrapping_add(step);
    }
    unreachable!("the count does not run out")
}

fn main() -> Result<(), Box<dyn Error>> {
    let mut memory = Memory::new()?;
    memory.write(ENTRY, PROGRAM.map(u32::to_le_bytes).as_flattened())?;
    let executed = run(&mut memory, ENTRY)?;
    let last = memory.load::<u64>(u64::MAX - 7)?;
    assert_eq!(last, 2_880_067_194_370_816_120);
    println!("{executed} instructions; the 90th Fibonacci number is {last}");
    println!("{} pages written; digest {:016x}", memory.usage().resident_pages, memory.digest()?);
    Ok(())
}
